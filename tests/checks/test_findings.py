from pathlib import Path

import pytest

import envforge as api
from support.fake_stack import FakeEnvironment
from support.findings import found, write_notebook
from support.stack import IMAGE, versions_in, write_freeze
from support.wheels import make_sdist, metadata_text


def test_a_sound_file_passes_and_is_not_called_proved(check, envforge):
    assert check(["torch", "numpy"]).json["findings"] == []
    assert "Nothing was run" in envforge("check", "-t", "cpu").stdout


def test_a_finding_has_its_line_symptom_evidence_and_fix(check):
    outcome = check(["# TPU", "torch==2.9.0", "numpy", "torch_xla==2.8.1"], "--python", "3.12", target="colab-tpu")
    finding = next(each for each in outcome.json["findings"] if each["rule"] == "torch-xla-abi")
    assert (outcome.status, finding["file"], finding["line"]) == (1, "requirements.txt", 4)
    assert finding["packages"] == ["torch-xla", "torch"]
    assert "undefined symbol" in finding["symptom"]
    assert finding["evidence"]
    assert finding["fix"].startswith("torch-xla>=2.9")


def test_a_fault_in_a_package_that_the_file_never_names(check, stack):
    stack.add("torch", "2.2.2")
    stack.add("plots", "1.0", requires=["numpy"])
    outcome = check(["plots", "torch==2.2.2"])
    assert found(outcome) == [("torch-numpy-2", 2)]
    assert outcome.json["findings"][0]["fix"].startswith("numpy<2")


@pytest.mark.parametrize(
    ("line", "options", "rule"),
    [
        ("torch-xla==2.8.1", (), "torch-xla-on-gpu"),
        ("torch==2.16.0+cpu", (), "cpu-build-on-gpu"),
        ("torch", ("--torch-build", "cpu"), "cpu-build-on-gpu"),
        ("torch", ("--gpu", "V100"), "gpu-architecture"),
        ("torch", ("--driver", "550.54"), "driver-too-old"),
        ("torch==2.9.5", (), "missing-version"),
        ("tortch", (), "missing-package"),
        ("only37", (), "no-wheel"),
        ("withdrawn", (), "yanked"),
        ("{origin}/only37-1.0-cp37-cp37m-linux_x86_64.whl", (), "wrong-wheel"),
    ],
)
def test_one_cause_is_one_error(check, stack, line, options, rule):
    stack.add("only37", "1.0", tag="cp37-cp37m-manylinux1_x86_64")
    stack.add("withdrawn", "1.0", yanked="broken")
    assert found(check(["filelock", line.format(origin=stack.origin)], *options, target="gcp-vm")) == [(rule, 2)]


def test_every_conflict_is_found_and_the_rest_is_still_judged(check):
    lines = ["torch==2.8.0", "torchvision==0.24.0", "filelock==9", "peft", "torchao==0.10.0"]
    assert {rule for rule, _ in found(check(lines))} == {"declared-conflict", "missing-version", "peft-torchao-floor"}


def test_what_only_might_break_is_a_warning_and_strict_fails_on_it(check, stack):
    stack.add("old", "1.0", yanked="")
    stack.add("speedups", "1.0", tag="cp37-cp37m-manylinux1_x86_64")
    stack.add("speedups", "1.0", sdist=True)
    lines = ["old==1.0", "speedups"]
    assert (check(lines).status, found(check(lines), "warning")) == (0, [("yanked", 1), ("no-wheel", 2)])
    assert check(lines, "--strict").status == 1
    assert check(lines, "--strict", "--ignore", "yanked,no-wheel").status == 0


def test_an_index_line_decides_the_build_without_asking_that_index(check, monkeypatch, stack):
    monkeypatch.setenv("ENVFORGE_TORCH_INDEX", f"{stack.origin}/whl")
    only = check([f"--index-url {stack.origin}/whl/cu126", "torch"], "--gpu", "V100", target="gcp-vm")
    assert versions_in(only)["torch"] == "2.14.1+cu126"
    beside = check([f"--extra-index-url {stack.origin}/whl/cu126", "torch"], "--gpu", "V100", target="gcp-vm")
    assert found(beside) == [("gpu-architecture", 2)]  # pip takes the default index's newer torch
    assert stack.paths("/whl") == []


def test_the_image_is_kept_and_its_bystanders_are_judged(check):
    assert versions_in(check(["torch", "filelock"], image={})) == {"torch": "2.11.0+cu128", "filelock": "3.0"}
    assert found(check(["peft"], image={"torchao": "0.10.0"})) == [("peft-torchao-floor", 1)]
    assert found(check(["torch"], image={"torch-xla": "2.9.0"})) == [("torch-xla-on-gpu", None)]


def test_a_clash_between_unused_preinstalled_packages_is_no_finding(check, stack):
    stack.add("transformers", "5.15.0")
    image = {"transformers": "5.15.0", "accelerate": "1.14.0", "peft": "0.20.0", "torchao": "0.10.0"}
    assert check(["transformers"], image=image).json["findings"] == []


def test_replacing_colabs_torch_is_priced_and_strands_torchvision(check, stack):
    stack.add("torch", "2.9.1", size=900_000_000)
    outcome = check(["torch==2.9.1"], image={})
    assert (found(outcome), found(outcome, "warning")) == ([("torchvision-abi", 1)], [("replaces-torch", 1)])
    assert "900 MB" in outcome.json["findings"][1]["message"]


def test_a_freeze_of_the_image_is_sound_there(check):
    assert check([f"{name}=={version}" for name, version in IMAGE.items()], image={}).json["findings"] == []


def test_a_vms_own_packages_count_only_if_they_take_the_job(check):
    assert check(["torch==2.10.0", "numpy"], "--strict", target="gcp-vm").status == 0
    old_image = check(["filelock"], "--image", "pytorch-1-13-cu113-debian-11-py310", target="gcp-vm")
    assert [rule for rule, _ in found(old_image)] == ["torch-xla-on-gpu"]


def test_a_notebooks_commands_run_in_order(check):
    def errors(*cells):
        outcome = check(None, write_notebook(*cells), image={"torchao": "0.10.0"})
        return [(each["rule"], each["cell"]) for each in outcome.json["findings"] if each["severity"] == "error"]

    assert errors("x = 1", "!pip install peft") == [("peft-torchao-floor", 2)]
    assert errors("!pip install peft", "!pip install torchao") == [("peft-torchao-floor", 1)]
    assert errors("!pip install peft", "!pip install -U torchao") == []
    assert errors("!pip install peft", "!pip uninstall -y torchao") == []
    assert errors("!pip install torchvision==0.24.0", "!pip install torch==2.8.0") == [("torchvision-abi", 1)]
    assert errors("!pip install --no-deps torchvision==0.24.0") == [("torchvision-abi", 1)]


def test_offline_a_pinned_file_is_judged_from_the_matrix(check, stack):
    broken = check(["torch==2.2.2", "numpy==2.1.3"], "--offline")
    assert (found(broken), found(broken, "info")) == ([("torch-numpy-2", 1)], [("not-judged", None)])
    assert check(["torch==2.9.0", "numpy==2.1.3"], "--offline").status == 0
    assert check(["torch", "numpy==2.1.3"], "--offline").status == 3
    assert stack.requests == []


def test_a_fault_of_the_index_is_no_verdict(check, stack):
    stack.fail("numpy", 401)
    assert check(["numpy"]).status == 3


def test_no_code_of_a_package_runs(check, stack, tmp_path):

    spy = f"open({str(tmp_path / 'ran')!r}, 'w')"
    archive = stack.add_file("legacy", *make_sdist("legacy", "1.0", dynamic=True, tree={"backend.py": spy}))
    for line in ("legacy", archive.url):
        outcome = check(["torch", "numpy", line])
        assert (outcome.status, [each["rule"] for each in outcome.json["findings"]]) == (0, ["not-judged"])
        assert outcome.json["complete"] is False
    assert not Path("ran").exists()


def test_an_installed_environment_is_read_and_never_imported(envforge):
    bomb = "raise SystemExit('imported')"
    environment = FakeEnvironment(Path("env").absolute())
    environment.add("torch", "2.2.2", source=bomb).add("numpy", "2.1.3", source=bomb).add("peft", "0.10.0")
    next(Path("env").glob("lib/*/*/peft-*/METADATA")).write_text(metadata_text("peft", "0.10.0", requires=["tqdm"]))
    result = api.check(env="env", target="cpu")
    assert [finding.rule for finding in result.findings] == ["torch-numpy-2", "declared-conflict"]
    assert envforge("check", "--env", environment.python, "-t", "cpu").status == 1


def test_inputs_are_installed_on_top_of_an_environment(check):
    FakeEnvironment(Path("env").absolute()).add_torch("2.9.0").add("torchao", "0.10.0")
    assert found(check(["peft"], "requirements.txt", "--env", "env")) == [("peft-torchao-floor", 1)]


@pytest.mark.parametrize("kind", ["requirements", "pylock", "cell"])
def test_a_lock_is_sound_until_its_machine_changes(stack, envforge, kind):
    image = ("--preinstalled", write_freeze({**IMAGE, "torch-xla": "2.9.0"}))
    lock = envforge("lock", "-t", "colab-gpu", *image, "--format", kind, "--json", "torch").json["path"]
    assert envforge("check", lock, *image, "--strict").status == 0
    assert found(envforge("check", lock, *image, "--gpu", "V100", "--json"))[0][0] == "gpu-architecture"
    assert found(envforge("check", lock, *image, "--python", "3.12", "--json")) == [("lock-does-not-fit", 1)]
    moved_on = envforge("check", lock, "--preinstalled", write_freeze({"torch": "2.14.1+cu130"}), "--json")
    assert found(moved_on) == [("lock-does-not-fit", 1)]
    assert f"envforge lock {lock}" in moved_on.json["findings"][0]["fix"]


def test_what_has_an_upper_bound_is_decided_first_as_pip_does(check, stack):
    for version in ("1.0", "2.0"):
        stack.add("hub", version)
        stack.add("data", version, requires=[f"hub>={version}"])
    stack.add("models", "0.1")
    stack.add("models", "4.0", requires=["hub<2"])
    assert versions_in(check(["data", "models<5"])) == {"data": "1.0", "hub": "1.0", "models": "4.0"}


def test_a_wheel_url_is_judged_by_its_name_whatever_its_server_says(check, stack):
    lines = ["torch==2.9.0", f"{stack.origin}/torch_xla-2.8.1-cp312-cp312-linux_x86_64.whl"]
    assert found(check(lines, "--python", "3.12")) == [("missing-file", 2), ("torch-xla-abi", 2)]
    assert found(check(lines, "--python", "3.12", "--offline")) == [("torch-xla-abi", 2)]
    [finding] = (each for each in check(lines, "--offline", target="gcp-vm").json["findings"] if each["line"] == 2)
    assert (finding["rule"], finding["fix"][:16]) == ("torch-xla-on-gpu", "remove torch-xla")


def test_mixed_cuda_on_an_image_depends_on_what_is_installed_last(check, stack):
    stack.add("nvidia-nccl-cu13", "2.29")
    stack.add("torch", "2.13.0", requires=["nvidia-nccl-cu13==2.29"])

    def mixed(lines, **image):
        findings = check(lines, image={"nvidia-nccl-cu12": "2.28", **image}).json["findings"]
        return [(each["severity"], each["message"]) for each in findings if each["rule"] == "mixed-cuda"]

    assert mixed(["torch"]) == mixed(["torch"], **{"nvidia-nccl-cu13": "2.29"}) == []
    assert [severity for severity, _ in mixed(["nvidia-nccl-cu13"])] == ["error"]
    [(severity, message)] = mixed(["torch==2.13.0"])
    assert (severity, "overwrite the files of nvidia-nccl-cu12" in message) == ("warning", True)
    [(severity, message)] = mixed(["torch==2.13.0"], **{"nvidia-nccl-cu13": "2.29"})
    assert (severity, "pip rewrites neither" in message) == ("warning", True)


def test_a_package_is_blamed_on_the_line_that_holds_it_back(check, stack):
    stack.add("torch", "2.2.2")
    stack.add("plots", "1.0", requires=["numpy"])
    stack.add("core", "1.0", tag="cp37-cp37m-manylinux1_x86_64")
    stack.add("core", "1.0", sdist=True)
    stack.add("core", "2.0")
    stack.add("loose", "1.0", requires=["core"])
    stack.add("tight", "1.0", requires=["core<2"])
    outcome = check(["loose", "tight"])
    assert found(outcome, "warning") == [("no-wheel", 2)]
    assert outcome.json["findings"][0]["fix"].startswith("use a release of tight that allows core 2.0")


def test_a_find_links_page_that_is_gone_does_not_hide_the_verdict(check, stack):
    outcome = check([f"-f {stack.origin}/gone.html", "peft", "torchao==0.10.0"])
    assert found(outcome) == [("peft-torchao-floor", 3)]
    assert ("not-judged", None) in found(outcome, "warning")


@pytest.mark.parametrize("wanted", ["private", "peft==99"])
def test_what_a_silent_source_may_have_is_not_called_missing(check, stack, wanted):
    outcome = check([f"-f {stack.origin}/gone.html", wanted])
    assert outcome.status == 3
    assert "gone.html" in outcome.json["error"]["message"]


def test_the_images_torch_xla_is_not_offered_as_what_to_move(check):
    image = write_freeze({"torch": "2.9.0+cpu", "torch-xla": "2.9.0", "libtpu": "0.0.21.1"})
    finding = check(["libtpu==0.0.55"], "--preinstalled", image, target="colab-tpu").json["findings"][0]
    assert (finding["rule"], "torch-xla" in finding["fix"]) == ("libtpu-version", False)


def test_the_rule_does_not_depend_on_the_words_of_a_yank(check, stack):
    stack.add("withdrawn", "1.0", yanked="needs Python 3.9 metadata fix")
    assert found(check(["withdrawn", "torch"])) == [("yanked", 1)]


@pytest.mark.parametrize(("asked", "advice"), [(">=3.12", "use Python 3.12 (--python 3.12), or "), (">=3.28", "")])
def test_only_a_python_that_exists_is_advised(envforge, stack, asked, advice):
    Path("pyproject.toml").write_text(f'[project]\nname = "a"\nrequires-python = "{asked}"\ndependencies = ["torch"]')
    findings = envforge("check", "-t", "cpu", "--python", "3.11", "--json").json["findings"]
    assert [each["fix"] for each in findings if each["rule"] == "wrong-python"] == [f"{advice}widen it"]

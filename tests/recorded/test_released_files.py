"""Files that the released commit dbb013d wrote still open whole, and its Python API still stands.

Never write dbb013d/ again: it stands for the files in users' repositories. That commit has no command that writes a
target file, so lab.toml.txt is one that it read. The locks name an index at ORIGIN, which is swapped for the live one.
"""

import inspect
import re
from pathlib import Path

import pytest
import tomli

import envforge as api
from support.fake_stack import FakeEnvironment
from support.index_server import LoopbackIndex

RELEASED = Path(__file__).parent / "dbb013d"
ORIGIN = "http://127.0.0.1:8765"
FORMATS = ["requirements.{}.txt", "pylock.{}.toml", "cell.{}.py"]
INPUTS = ["torch", "plots[web]>=1", 'helper; sys_platform == "linux"', 'colorama; os_name == "nt"']
IMAGE = "torch==2.11.0+cu128\nnvidia-cublas-cu12==12.8\nnumpy==2.1.3\nfilelock==3.0\nhelper==0.9\ntorch-xla==2.9.0\n"
COMMON = {"filelock": "3.0", "helper": "1.0", "plots": "1.0", "requests": "2.32.4"}
PINS = {
    "overlay": COMMON | {"numpy": "2.1.3", "torch": "2.11.0"},
    "standalone": COMMON | {"numpy": "2.1.3", "torch": "2.9.0", "nvidia-cublas-cu12": "12.8"},
}
LAB = {
    "name": "lab",
    "accelerator": "gpu",
    "python": "3.12.4",
    "system": "linux",
    "machine": "x86_64",
    "glibc": "2.35",
    "os": "Ubuntu 24.04",
    "driver": "550.54",
    "gpus": ["A100 (8.0)", "sm_86"],
}
COLAB = {"name": "colab-gpu", "accelerator": "gpu", "python": "3.13.15", "image": "2026.08", "driver": "580.82.07"}
TARGETS = {"overlay": COLAB, "standalone": LAB}


def publish(index):
    """What the index held when the locks were written."""
    index.add("torch", "2.9.0", requires=["nvidia-cublas-cu12", "filelock"])
    index.add("torch", "2.11.0", requires=["nvidia-cublas", "filelock"])
    index.add("plots", "1.0", requires=["helper>=1", "requests; extra == 'web'"], extras=["web"])
    releases = "nvidia-cublas-cu12==12.8 nvidia-cublas==13.0 numpy==2.1.3 filelock==3.0 filelock==3.1 helper==1.0"
    for release in [*releases.split(), "requests==2.32.4", "torch-xla==2.9.0"]:
        index.add(*release.split("=="))


@pytest.fixture
def index(monkeypatch):
    with LoopbackIndex() as index:
        publish(index)
        for name in ("plots", "helper"):  # a lock whose pins were lost would take these
            index.add(name, "1.1", extras=["web"])
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("ENVFORGE_ONLY_INDEX", "1")
        for file in RELEASED.iterdir():
            name = file.name.removesuffix(".txt") if file.name.endswith((".py.txt", ".toml.txt")) else file.name
            Path(name).write_text(file.read_text().replace(ORIGIN, index.origin))
        Path("image.txt").write_text(IMAGE)
        yield index


@pytest.fixture(params=PINS)
def kind(request):
    return request.param


@pytest.fixture(params=FORMATS)
def lock(request, kind, index):
    return request.param.format(kind)


def machine(kind):
    return ["--preinstalled", "image.txt"] if kind == "overlay" else ["-t", "lab.toml"]


def pins(outcome):
    return {each["name"]: each["version"].partition("+")[0] for each in outcome.json["packages"]}


def header(text):
    return tomli.loads("\n".join(re.findall(r"(?m)^# ([\w.-]+ = .*|\[.*|\]|  +\".*)$", text)))


def test_check_reads_every_pin(envforge, kind, lock):
    outcome = envforge("check", lock, "--json")
    assert (outcome.status, outcome.json["target"]) == (0, TARGETS[kind]["name"])
    assert pins(outcome).items() >= PINS[kind].items()


def test_it_is_still_up_to_date(envforge, kind, lock):
    before = Path(lock).read_bytes()
    outcome = envforge("lock", lock, *machine(kind), "--locked", "--json")
    assert (pins(outcome), outcome.json["remove"]) == (PINS[kind], ["torch-xla"])
    assert Path(lock).read_bytes() == before
    if outcome.status and lock.startswith("cell"):  # as documented, once envforge would write another program
        assert [each["rule"] for each in outcome.json["findings"] if each["severity"] == "error"] == [
            "lock-out-of-date"
        ]
    else:
        assert outcome.status == 0


def test_locking_again_keeps_what_was_asked_for(envforge, kind, lock, index):
    outcome = envforge("lock", lock, *machine(kind), "--format", "pylock", "-o", "-")
    assert outcome.status == 0, outcome.stderr
    table = tomli.loads(outcome.stdout)["tool"]["envforge"]
    released = tomli.loads(Path(f"pylock.{kind}.toml").read_text())["tool"]["envforge"]
    assert set(table["inputs"]) == set(released["inputs"]) >= set(INPUTS[:3])
    assert (table["constraints"], table["remove"]) == (["filelock<3.1"], ["torch-xla"])
    assert table.get("overlay", False) == (kind == "overlay")
    assert table["target"].items() >= TARGETS[kind].items()


def test_a_dockerfile_installs_its_pins_and_hashes_for_its_target(envforge, kind, lock):
    outcome = envforge("dockerfile", lock, "-o", "image")
    assert outcome.status == 0, outcome.stderr
    written, released = Path("image/requirements.txt").read_text(), Path(f"requirements.{kind}.txt").read_text()
    assert dict(re.findall(r"(?m)^([\w-]+)==(\S+)", written)).items() >= PINS[kind].items()
    hashes = set(re.findall(r"sha256:\w+", released))
    assert len(hashes) == len(PINS[kind])
    assert hashes <= set(re.findall(r"sha256:\w+", written))
    assert header(written)["envforge"]["target"].items() >= TARGETS[kind].items()


def test_the_target_file_keeps_its_values(envforge, index):
    shown = envforge("targets", "show", "-t", "lab.toml", "-v", "--json").json["target"]
    assert shown.items() >= LAB.items()
    assert shown["preinstalled"] == {"numpy": "2.1.3", "torch-xla": "2.9.0"}
    assert (shown["overlay"], shown["platform-pins"]) == (False, ["numpy"])
    outcome = envforge("lock", "-t", "lab.toml", "torch", "--json")
    assert (pins(outcome)["torch"], outcome.json["path"]) == ("2.9.0", "requirements.lab.txt")


SIGNATURES = {
    "lock": "inputs=() target=None * output=None format=None constraints=() standalone=False upgrade=False "
    "upgrade_packages=() exclude_newer=None no_build=False locked=False index_url=None offline=False",
    "check": "inputs=() target=None * env=None constraints=() fix=False strict=False ignore=() index_url=None "
    "offline=False",
    "explain": "log * env=None",
    "validate": "target=None * env=None lock=None device='auto' timeout=300.0 require_accelerator=False nproc=None",
    "preflight": "model=None dataset=None tokenizer=None * trainer=None seconds=10.0 max_rows=None",
    "EnvforgeError": "id message * hint=None origin=None",
}


def test_the_public_names_are_there():
    assert set(api.__all__) >= SIGNATURES.keys()


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_only_gains_parameters(name):
    positional, keywords = (part.split() for part in SIGNATURES[name].split("*"))
    parameters = inspect.signature(getattr(api, name)).parameters.values()
    shown = [(str(each.replace(annotation=each.empty)), each.kind) for each in parameters]
    assert [text for text, kind in shown if kind is inspect.Parameter.POSITIONAL_OR_KEYWORD][
        : len(positional)
    ] == positional
    assert set(keywords) <= {text for text, _ in shown}


def test_the_result_of_lock(index):
    options = {"python": "3.13", "gpus": ["T4"], "driver": "580", "image": "2026.08", "torch_build": None}
    result = api.lock(["torch", "helper==1.0"], "colab-gpu", preinstalled="image.txt", **options)
    packages = {each.name: (each.version, each.preinstalled, each.replaces) for each in result.packages}
    assert (packages["torch"], packages["helper"]) == (("2.11.0", True, None), ("1.0", False, "0.9"))
    assert (result.ok, result.path, result.remove) == (True, None, ("torch-xla",))
    assert result.download_bytes > 0
    assert "helper==1.0" in result.text
    assert "torch-xla-on-gpu" in [each.rule for each in result.findings]
    assert result.to_json().keys() >= {"ok", "packages", "remove", "download_bytes", "findings", "target", "path"}
    assert api.lock("torch", "cpu", output="out.txt").path == Path("out.txt")


def test_the_errors_of_lock(index):
    with pytest.raises(api.EnvforgeError) as caught:
        api.lock(["torch-xla"], "gcp-vm")
    assert (caught.value.exit_status, [each.rule for each in caught.value.findings]) == (1, ["torch-xla-on-gpu"])
    with pytest.raises(api.EnvforgeError) as caught:
        api.lock("torch", "colab")
    assert (caught.value.exit_status, caught.value.id) == (2, "unknown-target")
    assert "colab" in caught.value.message
    assert "colab-gpu" in caught.value.hint
    with pytest.raises(TypeError):
        api.lock("torch", "cpu", gpu="T4")


def test_the_result_of_check(index):
    Path("wanted.txt").write_text("torch==2.9.0\ntorch-xla\n")
    result = api.check("wanted.txt", "gcp-vm", gpus="T4")
    assert (result.ok, result.target, result.versions["torch"]) == (False, "gcp-vm", "2.9.0")
    finding = result.findings[0]
    assert (finding.rule, finding.severity, finding.packages) == ("torch-xla-on-gpu", "error", ("torch-xla",))
    assert (finding.origin.file, finding.origin.line, finding.origin.cell) == ("wanted.txt", 2, None)
    assert all([finding.message, finding.fix, finding.symptom, finding.evidence])
    fixed = api.check("wanted.txt", "gcp-vm", fix=True)
    assert (fixed.ok, fixed.edits) == (True, ("remove torch-xla",))
    assert "-torch-xla" in fixed.diff
    assert fixed.to_json().keys() >= {"ok", "target", "findings", "packages", "edits", "diff"}


def test_the_result_of_explain():
    result = api.explain("torch.OutOfMemoryError: CUDA out of memory.")
    cause = result.causes[0]
    assert result.ok
    assert "out of memory" in result.error
    fields = {"id": cause.id, "class": cause.kind, "message": cause.message, "fix": cause.fix}
    assert result.to_json()["causes"][0].items() >= (fields | {"packages": list(cause.packages)}).items()
    assert result.to_json()["last_error"] == result.error


def test_the_result_of_validate():
    result = api.validate("cpu", env=FakeEnvironment(Path("env").absolute()).add_torch().root)
    assert (result.ok, result.device, result.causes) == (True, "cpu", ())
    train = next(stage for stage in result.stages if stage.name == "train")
    assert (train.status, train.seconds >= 0, "12 steps" in train.detail) == ("passed", True, True)
    assert result.to_json().keys() >= {"ok", "device", "stages", "causes"}


def test_the_result_of_preflight():
    result = api.preflight(dataset=[{"input_ids": [1, 2]}, {"input_ids": [3, 4]}])
    assert (result.ok, bool(result), result.rows_read, result.rows_total) == (True, True, 2, 2)
    assert [(each.rows_read, each.rows_total) for each in result.datasets] == [(2, 2)]
    assert [each for each in result.findings if each.severity == "error"] == []
    assert result.to_json().keys() >= {"ok", "findings", "rows_read", "rows_total", "datasets"}
    result.raise_for_errors()

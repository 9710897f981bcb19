"""`--prebuilt`, against a loopback copy of the extension index's form."""

from pathlib import Path

import pytest

from envforge.formats.lock_file import read_lock
from envforge.solver import prebuilt
from support.index_server import LoopbackIndex
from support.stack import IMAGE, rules_in, versions_in, write_freeze

A100 = ("-t", "gcp-vm", "--gpu", "A100", "--json")


def publish(index, name, version, cuda, torch, *, label=None, requires=()):
    label = label or f"cu.{cuda}.torch.{torch}"
    variant = "cu" + cuda.replace(".", "")
    return index.add(name, f"{version}+{label}", requires=[f"torch=={torch}.*", *requires], variant=variant)


@pytest.fixture
def extensions(stack, monkeypatch):
    stack.add("flash-attn", "2.8.3", sdist=True)
    stack.add("einops", "0.8")
    with LoopbackIndex() as index:
        publish(index, "flash-attn", "2.8.3", "12.8", "2.9", label="cu12.8torch2.9.0cxx11abiTRUE", requires=["einops"])
        publish(index, "flash-attn", "2.8.3", "12.8", "2.11")
        publish(index, "flash-attn", "2.8.3", "13.0", "2.11", requires=["einops"])
        publish(index, "flash-attn", "2.8.3", "12.6", "2.14")  # not the default build of that torch
        publish(index, "causal-conv1d", "1.7.0", "12.8", "2.9")
        for name in ("einops", "torch", "filelock"):
            index.add(name, "99", variant="cu130")
        monkeypatch.setenv("ENVFORGE_EXTENSION_INDEX", index.url)
        yield index


def test_a_matching_pair_is_locked_and_nothing_else_comes_from_that_index(extensions, envforge):
    outcome = envforge("lock", *A100, "torch", "flash-attn", "--prebuilt")
    versions = versions_in(outcome)
    assert (versions["torch"], versions["flash-attn"]) == ("2.11.0", "2.8.3+cu.13.0.torch.2.11")
    assert "prebuilt-holds-torch" in rules_in(outcome)
    assert versions["einops"] == "0.8"
    assert all("flash" in path for path in extensions.paths())
    text = Path("requirements.gcp-vm.txt").read_text()
    assert f"flash-attn @ {extensions.origin}/files/" in text
    assert "index-url" not in text


def test_torch_is_the_newest_for_which_they_all_exist(extensions, envforge, monkeypatch):
    monkeypatch.setenv("ENVFORGE_EXTENSION_INDEX", extensions.origin)
    versions = versions_in(envforge("lock", *A100, "flash-attn", "causal-conv1d", "--prebuilt"))
    assert (versions["torch"], versions["flash-attn"]) == ("2.9.0", "2.8.3+cu12.8torch2.9.0cxx11abitrue")


def test_an_older_gpu_is_refused_with_the_reason(extensions, envforge):
    outcome = envforge("lock", "-t", "gcp-vm", "--gpu", "T4", "torch", "flash-attn", "--prebuilt")
    assert outcome.status == 1
    assert "needs a GPU of capability 8.0 or later, and so cannot run on the T4" in outcome.stdout + outcome.stderr


@pytest.mark.parametrize(
    ("name", "gpu", "status"),
    [
        ("flash-attn-3", "H100", 0),
        ("flash-attn-3", "A100", 1),
        ("flash-attn-3", "B200", 1),
        ("flash-attn-3", "RTX PRO 6000", 1),
        ("pytorch3d", "B200", 0),
        ("detectron2", "T4", 0),
    ],
)
def test_a_wheel_is_locked_only_for_the_gpus_that_it_has_kernels_for(extensions, envforge, name, gpu, status):
    publish(extensions, name, "3.0", "12.8", "2.9")
    outcome = envforge("lock", "-t", "gcp-vm", "--gpu", gpu, name, "--prebuilt")
    refusal = f"needs a GPU of capability 9.0, and so cannot run on the {gpu}"
    assert (outcome.status, refusal in outcome.stdout + outcome.stderr) == (status, status == 1)


def test_a_package_that_the_index_does_not_build_is_compiled_from_source(extensions, stack, envforge):
    stack.add("torch-sparse", "0.6.18", sdist=True)
    assert "prebuilt-available" not in rules_in(envforge("lock", *A100, "torch-sparse"))
    stack.add("scipy", "1.16.0")
    assert versions_in(envforge("lock", *A100, "torch-sparse", "--prebuilt"))["torch-sparse"] == "0.6.18"


def test_a_label_may_spell_cuda_without_a_dot(extensions, envforge):
    publish(extensions, "deepspeed", "0.17.5", "12.8", "2.9", label="cu128torch2.9")
    assert (
        versions_in(envforge("lock", *A100, "deepspeed==0.17.5", "--prebuilt"))["deepspeed"] == "0.17.5+cu128torch2.9"
    )
    assert envforge("lock", *A100, "deepspeed==0.17.5", "--locked").status == 0


@pytest.mark.parametrize(("inputs", "way_out"), [(["torch==2.16.0", "flash-attn"], "kernels"), (["mmcv"], "mmcv-lite")])
def test_with_no_wheel_it_says_what_else_would_do(extensions, envforge, inputs, way_out):
    outcome = envforge("lock", *A100, *inputs, "--prebuilt")
    assert outcome.status == 1
    assert way_out in outcome.json["findings"][0]["fix"]


def test_a_lock_for_a_machine_without_cuda_says_that_it_will_not_install(extensions, envforge):
    assert "needs-cuda" in rules_in(envforge("lock", "-t", "cpu", "--json", "flash-attn"))
    assert "needs-cuda" not in rules_in(envforge("lock", *A100, "flash-attn"))


def test_the_index_is_opt_in_and_the_lock_names_the_flag(extensions, envforge):
    outcome = envforge("lock", *A100, "flash-attn")
    assert "--prebuilt" in outcome.json["findings"][rules_in(outcome).index("prebuilt-available")]["fix"]
    assert extensions.requests == []
    assert "+cu" in versions_in(envforge("lock", *A100, "flash-attn", "--prebuilt"))["flash-attn"]
    assert envforge("lock", *A100, "flash-attn", "--locked").status == 0


def test_the_flag_is_refused_when_the_index_is_off(stack, envforge):
    outcome = envforge("lock", *A100, "torch", "--prebuilt")
    assert (outcome.status, "ENVFORGE_EXTENSION_INDEX" in outcome.stdout + outcome.stderr) == (2, True)


def test_an_overlay_takes_the_wheel_for_the_images_build_and_an_empty_machine_its_own(extensions, envforge):
    colab = ("-t", "colab-gpu", "--gpu", "A100", "--preinstalled", write_freeze(IMAGE), "--json", "--prebuilt")
    assert versions_in(envforge("lock", *colab, "flash-attn"))["flash-attn"] == "2.8.3+cu.12.8.torch.2.11"
    assert envforge("dockerfile").status == 0
    assert "cu.13.0.torch.2.11" in Path("docker-colab-gpu/layer-wheels.txt").read_text()
    outcome = envforge("lock", *colab, "-o", "other.txt", "causal-conv1d")
    assert "kernels" in outcome.json["findings"][rules_in(outcome).index("prebuilt-replaces-torch")]["fix"]


@pytest.mark.parametrize("file", ["lock.txt", "pylock.toml"])
def test_such_a_lock_is_clean_and_downloads_from_a_private_mirror(extensions, envforge, monkeypatch, file):
    extensions.auth = ("me", "hunter2")
    monkeypatch.setenv("ENVFORGE_EXTENSION_INDEX", extensions.url.replace("://", "://me:hunter2@"))
    assert envforge("lock", *A100, "flash-attn", "--prebuilt", "-o", file).status == 0
    assert "hunter2" not in Path(file).read_text()
    assert [rule for rule in rules_in(envforge("check", file, "--json")) if "flash" in rule or "wheel" in rule] == []
    assert envforge("download", file, "-o", "house").status == 0
    assert Path("house/flash_attn-2.8.3+cu.13.0.torch.2.11-py3-none-any.whl").is_file()


@pytest.fixture
def old_project(extensions, stack):
    """Its torch has no kernels for an H100, on which it becomes 2.8."""
    stack.add("torch", "1.7.1", tag="cp38-cp38-manylinux1_x86_64")
    stack.add("deepspeed", "0.9", sdist=True)
    for version in ("2.0.7", "2.1.2"):
        stack.add("torch-scatter", version, sdist=True)
    publish(extensions, "deepspeed", "0.17.5", "12.8", "2.8")
    Path("requirements.txt").write_text("torch==1.7.1\ntorch-scatter==2.0.7\ndeepspeed==0.9\n")
    return "lock", "requirements.txt", "-t", "gcp-vm", "--gpu", "H100", "--python", "3.12", "--quick", "--json"


def test_forward_takes_the_wheel_for_the_torch_that_it_moved_to(old_project, extensions, envforge):
    publish(extensions, "torch-scatter", "2.1.2", "12.8", "2.8")
    outcome = envforge(*old_project, "--forward")
    expected = {"torch": "2.8.0", "torch-scatter": "2.1.2+cu.12.8.torch.2.8", "deepspeed": "0.9"}
    assert expected.items() <= versions_in(outcome).items()
    assert [move["name"] for move in outcome.json["moved"]] == ["torch", "torch-scatter"]
    assert {"must-compile", "prebuilt-holds-torch"}.isdisjoint(rules_in(outcome))
    assert envforge(*old_project, "--locked").status == 0
    assert versions_in(envforge(*old_project, "-U")) == versions_in(outcome)


@pytest.mark.parametrize("obstacle", ["another torch", "another major version", "a fault", "ENVFORGE_ONLY_INDEX"])
def test_else_forward_says_what_is_compiled_and_with_what(old_project, extensions, envforge, monkeypatch, obstacle):
    version = "3.0" if obstacle == "another major version" else "2.1.2"
    publish(extensions, "torch-scatter", version, "12.8", "2.9" if obstacle == "another torch" else "2.8")
    if obstacle == "a fault":
        extensions.fail("", 401)
    if obstacle == "ENVFORGE_ONLY_INDEX":
        monkeypatch.setattr(prebuilt, "EXTENSION_INDEX", extensions.url)
        monkeypatch.delenv("ENVFORGE_EXTENSION_INDEX")
        monkeypatch.setenv(obstacle, "1")
    outcome = envforge(*old_project, "--forward")
    assert (versions_in(outcome)["torch"], "+" in versions_in(outcome)["torch-scatter"]) == ("2.8.0", False)
    message = outcome.json["findings"][rules_in(outcome).index("must-compile")]["message"]
    assert "compiles torch-scatter against torch 2.8.0" in message
    assert "nvcc of CUDA 12.8" in message
    assert bool(extensions.requests) == (obstacle != "ENVFORGE_ONLY_INDEX")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/whl/torch-1.7.1+cu110.html", "/whl/torch-2.8.0+cu128.html"),
        ("/dist/cu110/torch1.7/index.html", "/dist/cu128/torch2.8/index.html"),
        ("/whl/torch-2.8.0+cu126.html", "/whl/torch-2.8.0+cu126.html"),
        ("/whl/torch-1.7.1+cu110.html", None),
    ],
)
def test_a_page_of_wheels_for_one_torch_follows_the_locked_one(old_project, envforge, old, new):
    with LoopbackIndex() as pages:
        for path, version in {old: "2.0.7", **({new: "2.0.7+pt28"} if new else {})}.items():
            pages.static[path] = f'<a href="{pages.add("torch-scatter", version).url}">wheel</a>'.encode()
        Path("requirements.txt").write_text(f"-f {pages.origin}{old}\ntorch==1.7.1\ntorch-scatter==2.0.7\n")
        outcome = envforge(*old_project, "--forward")
        assert envforge(*old_project, "--locked").status == 0
        assert envforge("lock", "requirements.gcp-vm.txt", "--quick", "--locked").status == 0
    assert read_lock(Path("requirements.gcp-vm.txt")).find_links == ((pages.origin + new,) if new else ())
    assert versions_in(outcome)["torch-scatter"] == ("2.0.7+pt28" if new else "2.0.7")
    assert ("page-moved" in rules_in(outcome), "must-compile" in rules_in(outcome)) == (old != new, not new)


def test_forward_on_an_image_takes_the_wheel_for_the_images_torch(old_project, extensions, envforge):
    for cuda in ("12.8", "13.0"):
        publish(extensions, "torch-scatter", "2.1.2", cuda, "2.11")
    image = ("-t", "colab-gpu", "--preinstalled", write_freeze(IMAGE), "--forward", "--quick", "--json")
    overlay, whole = (
        versions_in(envforge("lock", "requirements.txt", *image, *more)) for more in ([], ["--standalone"])
    )
    assert (overlay["torch"], overlay["torch-scatter"]) == ("2.11.0", "2.1.2+cu.12.8.torch.2.11")
    assert (whole["torch"], whole["torch-scatter"]) == ("2.11.0", "2.1.2+cu.13.0.torch.2.11")


def test_forward_takes_the_wheel_of_an_extension_that_no_other_index_has(old_project, extensions, envforge):
    publish(extensions, "pytorch3d", "0.7.8", "12.8", "2.9")
    versions = versions_in(envforge(*old_project, "pytorch3d", "--forward"))
    assert (versions["torch"], versions["pytorch3d"]) == ("2.9.0", "0.7.8+cu.12.8.torch.2.9")
    assert envforge(*old_project, "pytorch3d", "--locked").status == 0


def test_the_flag_still_asks_for_every_wheel_under_forward(old_project, extensions, envforge):
    publish(extensions, "torch-scatter", "2.1.2", "12.8", "2.8")
    assert versions_in(envforge(*old_project, "--forward", "--prebuilt"))["deepspeed"] == "0.17.5+cu.12.8.torch.2.8"
    assert envforge(*old_project, "--locked").status == 0

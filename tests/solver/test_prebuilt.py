"""`--prebuilt`, against a loopback copy of the extension index's form."""

from pathlib import Path

import pytest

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

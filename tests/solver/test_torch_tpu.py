"""Colab's TPU image with torch-tpu in place of torch_xla."""

from pathlib import Path

import pytest

from support.fake_stack import run_probe
from support.live import HERE, LiveEnvironment
from support.stack import rules_in, versions_in, write_freeze

IMAGE = {"torch": "2.14.1+cpu", "torch-tpu": "0.2.0", "libtpu": "0.0.55", "filelock": "3.0", "numpy": "2.3.0"}
XLA_IMAGE = {"torch": "2.9.0+cpu", "torch-xla": "2.9.0", "libtpu": "0.0.21.1", "filelock": "3.0", "numpy": "2.3.0"}


@pytest.fixture
def on_tpu(stack, envforge):
    stack.add("torch-tpu", "0.2.0", requires=["torch>=2.11.0,<=2.15.0", "libtpu>=0.0.50"])

    def run(command, *arguments, image=IMAGE):
        return envforge(command, "-t", "colab-tpu", *HERE, "--preinstalled", write_freeze(image), "--json", *arguments)

    return run


def test_the_images_torch_tpu_and_its_torch_stay_also_over_a_lock_for_xla(on_tpu):
    assert "torch-xla" in versions_in(on_tpu("lock", "torch", image=XLA_IMAGE))
    outcome = on_tpu("lock", "torch")
    assert versions_in(outcome) == IMAGE | {"torch": "2.14.1"}
    assert (outcome.json["download_bytes"], outcome.json["remove"]) == (0, [])


@pytest.mark.parametrize("asking", ["torch_xla", "train.py"])
def test_asking_for_torch_xla_removes_torch_tpu(on_tpu, asking):
    Path("train.py").write_text("import torch_xla\n")
    outcome = on_tpu("lock", asking)
    assert {"torch": "2.9.0", "torch-xla": "2.9.0", "libtpu": "0.0.21.1"}.items() <= versions_in(outcome).items()
    assert (outcome.json["remove"], "torch-xla-beside-torch-tpu" in rules_in(outcome)) == (["torch-tpu"], True)


def test_asking_for_torch_tpu_removes_torch_xla(on_tpu):
    outcome = on_tpu("lock", "torch-tpu", image=XLA_IMAGE)
    assert (versions_in(outcome)["torch"], outcome.json["remove"]) == ("2.14.1", ["torch-xla"])


def test_a_torch_that_is_too_old_for_torch_tpu_is_offered_xla(on_tpu):
    assert (
        "ask for torch-xla, in place of torch-tpu; that locks" in on_tpu("lock", "torch==2.9.0").json["error"]["hint"]
    )


@pytest.mark.parametrize(("first", "status"), [("", 1), ("!pip uninstall -y torch-tpu\n", 0)])
def test_check_wants_torch_tpu_gone_before_torch_xla_comes(on_tpu, first, status):
    Path("cells.py").write_text(f"{first}!pip install torch==2.9.0 torch_xla==2.9.0 libtpu==0.0.21.1\n")
    outcome = on_tpu("check", "cells.py")
    assert (outcome.status, "torch-xla-beside-torch-tpu" in rules_in(outcome)) == (status, bool(status))


def test_without_a_chip_the_cpu_trains_and_the_tpu_step_is_not_proved(on_tpu):
    assert on_tpu("lock", "torch").status == on_tpu("lock", "torch", "-o", "cell.py").status == 0
    live = LiveEnvironment(IMAGE)
    (live.site / "torch_tpu/__init__.py").touch()
    printed = live.run("cell.py").stdout
    assert ("the TPU step is not proved" in printed, "The environment trains on cpu" in printed) == (True, True)
    for how in (["--lock", "requirements.colab-tpu.txt"], ["--accelerator", "tpu"]):
        options = [*how, "--only", "accelerator", "--only", "train"]
        stages, summary = run_probe(live.python, *options)
        assert (stages["accelerator"]["status"], summary["device"]) == ("skipped", "cpu")
        assert "not proved" in stages["accelerator"]["detail"]
        assert not run_probe(live.python, *options, "--require-accelerator")[1]["ok"]


@pytest.mark.parametrize(("asked", "is_xla"), [("torch", False), ("torch-xla", True)])
def test_a_dockerfile_follows_the_locks_back_end_and_leaves_the_chip_alone(on_tpu, asked, is_xla):
    assert on_tpu("dockerfile", asked, "-o", "context").status == 0
    text = Path("context/Dockerfile").read_text()
    assert ("PJRT_DEVICE" in text, "--xla-on-cpu" in text) == (is_xla, True)

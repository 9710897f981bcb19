"""Kaggle, TPU VMs and Macs."""

import platform
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.core.target import TargetOptions
from envforge.targets.builtin import builtin_target
from envforge.targets.detect import detect_local
from envforge.targets.load import load_target
from support.fake_stack import FakeEnvironment, run_probe
from support.machines import T4
from support.stack import versions_in

APPLE_GPU = """
device.type = property(lambda self: str(self))
backends = SimpleNamespace(mps=SimpleNamespace(is_available=lambda: {available}))
Anything.to = lambda self, where: setattr(Anything, "device", where) or self
"""


def test_kaggle_is_an_overlay_for_t4s_that_says_its_list_is_inferred(envforge, stack):
    outcome = envforge("lock", "-t", "kaggle-gpu", "--json", "torch")
    torch = next(each for each in outcome.json["packages"] if each["name"] == "torch")
    assert (torch["version"], torch["preinstalled"]) == ("2.11.0", True)
    assert "inferred" in outcome.stderr
    assert [gpu.name for gpu in builtin_target("kaggle-gpu").gpus] == ["T4"]
    assert envforge("lock", "requirements.kaggle-gpu.txt", "--locked").status == 0
    assert envforge("lock", "-t", "kaggle-gpu", "--image", "v1", "torch").status == 2


@pytest.mark.parametrize("on_kaggle", [True, False])
def test_kaggle_is_told_from_colab_whose_variable_it_inherits(machine, monkeypatch, on_kaggle):
    machine.colab(torch="2.12.0+cu130")
    machine.gpus(T4, T4.replace("0, GPU-aaaa", "1, GPU-cccc"))
    if on_kaggle:
        monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    is_live = {name: load_target(TargetOptions(name)).image == "live" for name in ("kaggle-gpu", "colab-gpu")}
    assert is_live == {"kaggle-gpu": on_kaggle, "colab-gpu": not on_kaggle}
    assert (detect_local().overlay, detect_local().looks_like_colab) == (True, not on_kaggle)


def test_a_tpu_vm_gets_its_back_end_and_all_that_torch_needs(envforge, stack):
    versions = versions_in(envforge("lock", "-t", "gcp-tpu", "--json", "torch_xla"))
    assert versions.keys() >= {"torch", "torch-xla", "libtpu", "filelock"}
    assert not builtin_target("gcp-tpu").overlay


def test_a_mac_gets_its_own_wheels_and_markers(envforge, stack):
    stack.add("fast", "1.0", tag="py3-none-macosx_11_0_arm64", requires=["absent; sys_platform == 'linux'"])
    for tag in ("manylinux_2_17_x86_64", "macosx_10_9_x86_64", "macosx_15_0_arm64"):
        stack.add("fast", "2.0", tag=f"py3-none-{tag}")
    assert versions_in(envforge("lock", "-t", "mac", "--json", "fast"))["fast"] == "1.0"
    assert envforge("check", "requirements.mac.txt").status == 0
    assert "an image runs Linux" in envforge("dockerfile", "requirements.mac.txt").stderr
    assert "no CUDA build for macOS" in envforge("lock", "-t", "mac", "--gpu", "T4", "torch").stderr


def test_only_a_mac_has_mps():
    Path("box.toml").write_text('format = 1\npython = "3.12"\naccelerator = "mps"\n')
    with pytest.raises(InputError, match=r"box\.toml:3: only macOS"):
        load_target(TargetOptions("box.toml"))


@pytest.mark.parametrize(("processor", "accelerator"), [("arm64", "mps"), ("x86_64", "cpu")])
def test_apple_silicon_is_detected_and_still_takes_a_cpu_lock(monkeypatch, processor, accelerator):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: processor)
    local = detect_local()
    assert local.accelerator == accelerator
    assert local.backend.suits_lock_for(replace(local, accelerator="cpu"))
    assert not local.backend.suits_lock_for(replace(local, accelerator="gpu"))


@pytest.mark.parametrize(("available", "device"), [(True, "mps"), (False, "cpu")])
def test_the_probe_trains_on_mps_where_there_is_one(tmp_path, available, device):
    env = FakeEnvironment(tmp_path / "env").add_torch(on_import=APPLE_GPU.format(available=available))
    assert run_probe(env.python, "--accelerator=mps", "--only=train")[1]["device"] == device


def test_the_probe_says_when_there_is_no_mps(tmp_path):
    env = FakeEnvironment(tmp_path / "env").add_torch()
    for option, status in (("--accelerator=mps", "skipped"), ("--device=mps", "failed")):
        assert run_probe(env.python, option, "--only=accelerator")[0]["accelerator"]["status"] == status

"""The real index, and real torch."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.fake_stack import THIS_PYTHON
from support.mirror import skip_if_refused
from support.real_stack import CUTOFF
from support.stack import rules_in, versions_in

pytestmark = pytest.mark.real
FINE_TUNING = ["torch", "transformers", "accelerate", "datasets", "peft", "trl", "bitsandbytes", "evaluate"]
THEN = ["--exclude-newer", CUTOFF]


def test_a_fine_tuning_stack_leans_on_colabs_image(envforge):
    outcome = envforge("lock", "-t", "colab-gpu", "--image", "2026.08", "--json", *THEN, *FINE_TUNING)
    packages = {package["name"]: package for package in outcome.json["packages"]}
    assert packages["torch"]["preinstalled"]
    assert packages["torchao"]["replaces"] == "0.10.0"
    assert sum(bool(package["replaces"]) for package in packages.values()) <= 8
    assert 0 < outcome.json["download_bytes"] <= 200e6


def test_the_tpu_lock_has_a_matching_trio_and_a_trainer_whose_optimizer_runs_there(envforge):
    outcome = envforge("lock", "-t", "colab-tpu", "--image", "2026.08", "--json", *THEN)
    versions = versions_in(outcome)
    assert (versions["torch"], versions["torch-xla"], versions["libtpu"]) == ("2.9.0", "2.9.0", "0.0.21.1")
    assert versions["transformers"].startswith("4.53.")
    assert "xla-fused-optimizer" not in rules_in(outcome)


@pytest.mark.parametrize("hardware", [("--gpu", "V100"), ("--driver", "550.54")])
def test_old_hardware_gets_a_cuda_12_torch(envforge, hardware):
    versions = versions_in(envforge("lock", "-t", "gcp-vm", *hardware, "--json", *THEN))
    assert versions["torch"] == "2.10.0"
    assert "nvidia-cublas-cu12" in versions


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize(
    ("target", "inputs", "device", "proved"),
    [
        ("colab-gpu", FINE_TUNING, "cpu", {"train", "trainer", "lora", "datasets"}),
        ("colab-tpu", [], "xla:0", {"train", "trainer"}),
    ],
)
def test_if_it_locks_it_trains(envforge, target, inputs, device, proved):
    if target == "colab-tpu":
        skip_if_refused("libtpu")
    assert envforge("lock", "-t", target, "--python", THIS_PYTHON, *THEN, *inputs).status == 0
    try:
        outcome = envforge("build", "--venv", "env", "--json")
    finally:
        shutil.rmtree("env", ignore_errors=True)
    assert outcome.status == 0, outcome.stdout
    assert outcome.json["device"] == device
    assert proved <= {stage["name"] for stage in outcome.json["stages"] if stage["status"] == "passed"}


@pytest.mark.parametrize(
    ("target", "python", "platform"),
    [
        (["kaggle-gpu"], "3.13", "x86_64-manylinux_2_39"),
        (["gcp-tpu"], "3.12", "x86_64-manylinux_2_35"),
        (["mac"], "3.12", "aarch64-apple-darwin"),
        (["gcp-vm", "--gpu", "GH200"], "3.12", "aarch64-manylinux_2_39"),
    ],
)
def test_uv_accepts_the_lock_of_another_machine(envforge, monkeypatch, target, python, platform):
    if "gcp-tpu" in target:
        skip_if_refused("libtpu")
    assert envforge("lock", "-t", *target, "-o", "lock.txt", *THEN).status == 0
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    machine = ["--python-version", python, "--python-platform", platform, "--target", "site"]
    # An overlay leaves torch's CUDA libraries to the image, which is not here.
    checks = ["--require-hashes", "--only-binary", ":all:", *(["--no-deps"] if "kaggle-gpu" in target else [])]
    command = [find_uv_bin(), "pip", "install", "--dry-run", "--python", sys.executable, *machine, *checks]
    done = subprocess.run([*command, "-r", "lock.txt"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

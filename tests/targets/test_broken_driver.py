"""A GPU machine that nvidia-smi cannot describe must never pass for one with no GPU."""

import sys
from pathlib import Path

import pytest

from envforge.core.target import TargetOptions
from envforge.formats.cell import render_cell
from envforge.runtime import hardware
from envforge.targets.load import load_target
from support.fake_stack import FakeEnvironment, lock_of
from support.live import LiveEnvironment
from support.stack import rules_in, versions_in

MISMATCH = "echo 'Failed to initialize NVML: Driver/library version mismatch' >&2; exit 18"
UNLOADED = 'echo "NVIDIA-SMI has failed because it couldn\'t communicate with the NVIDIA driver."; exit 9'
LOST = "echo 'Unable to determine the device handle for GPU0000:07:00.0: Unknown Error'; exit 15"
HANGS = f"exec {sys.executable} -c 'import time; time.sleep(60)'"


@pytest.mark.parametrize(
    ("script", "words"),
    [(MISMATCH, "version mismatch"), (UNLOADED, "couldn't communicate"), (LOST, "0000:07"), (HANGS, "did not answer")],
)
def test_lock_names_the_cause(machine, monkeypatch, envforge, stack, script, words):
    if script is HANGS:
        monkeypatch.setattr(hardware, "SMI_TIMEOUT", 0.2)
    machine.pci_device("0x10de", "0x1eb8", kind="0x030200")
    machine.program("nvidia-smi", script)
    outcome = envforge("lock", "torch")
    assert (outcome.status, words in outcome.stderr) == (2, True)
    assert not list(Path().glob("requirements*"))


@pytest.mark.parametrize("command", [["check"], ["build"], ["build", "--system"], ["lock", "-t", "here.toml"]])
def test_whatever_chooses_versions_stops(machine, envforge, stack, command):
    machine.program("nvidia-smi", MISMATCH)
    Path("here.toml").write_text('format = 1\nbase = "local"\n')
    outcome = envforge(*command, "torch")
    assert (outcome.status, "version mismatch" in outcome.stderr) == (2, True)


def test_the_hint_can_be_followed(machine, envforge, stack, tmp_path):
    machine.program("nvidia-smi", MISMATCH)
    options = ["--gpu", "T4", "--driver", "580"]
    env = FakeEnvironment(tmp_path / "env").root
    assert envforge("build", "--system", "--env", env, "--dry-run", "torch", *options).status == 0
    assert versions_in(envforge("lock", "--json", "torch", *options))["torch"] == "2.16.0"


def test_validate_diagnoses_it_and_the_targets_are_still_listed(machine, envforge, tmp_path):
    machine.program("nvidia-smi", MISMATCH)
    outcome = envforge("validate", "--env", FakeEnvironment(tmp_path / "env").add_torch().root, "--json")
    assert (outcome.status, outcome.json["causes"][0]["id"]) == (1, "driver-library-mismatch")
    assert envforge("targets").status == 0


def test_the_cell_stops(machine):
    live = LiveEnvironment({"torch": "2.9.0"})
    machine.program("nvidia-smi", MISMATCH)
    Path("cell.py").write_text(render_cell(lock_of("torch==2.9.0"), folder=Path()))
    done = live.run("cell.py")
    assert done.returncode
    assert "version mismatch" in done.stdout + (done.stderr or "")


@pytest.mark.parametrize("script", [UNLOADED, "echo 'No devices were found'; exit 6"])
def test_the_tool_alone_does_not_make_a_gpu_machine(machine, script):
    machine.program("nvidia-smi", script)
    assert load_target(TargetOptions()).accelerator == "cpu"


def test_hidden_gpus_are_not_asked_about(machine, monkeypatch):
    machine.program("nvidia-smi", MISMATCH)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert load_target(TargetOptions()).accelerator == "cpu"


@pytest.mark.parametrize(("version", "is_mentioned"), [(90402, True), (0, False)])
def test_an_amd_gpu_here_is_mentioned(machine, envforge, stack, version, is_mentioned):
    (machine.root / "kfd/1").mkdir(parents=True)
    (machine.root / "kfd/1/properties").write_text(f"simd_count 1216\ngfx_target_version {version}\n")
    assert ("unsupported-gpu" in rules_in(envforge("lock", "--json", "torch"))) == is_mentioned


@pytest.mark.parametrize(
    "options",
    [("--gpu", name) for name in ("MI300X", "mi250", "Radeon RX 7900 XTX", "gfx942", "AMD Instinct")]
    + [("--torch-build", "rocm7.2")],
)
def test_an_amd_gpu_is_plainly_refused(envforge, options):
    outcome = envforge("lock", "-t", "gcp-vm", *options, "torch")
    assert (outcome.status, "not supported yet" in outcome.stderr, "did you mean" in outcome.stderr) == (2, True, False)

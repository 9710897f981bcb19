"""When the CPU stands in for CUDA. tests/real has what it then does."""

import dataclasses
from pathlib import Path

import pytest

from envforge.analysis.adapters import uses_in
from envforge.commands.run_causes import _under_the_stand_in
from envforge.core.requirements import Program
from envforge.core.target import Target
from envforge.install.command import Command
from envforge.logs.causes import explain_log
from envforge.matrix.adapters import adapters
from support.machines import V100, Machine
from support.trials import stand_in_venv

ADAPTER = adapters()["cuda-stand-in"]
HARDWARE = {
    "nothing": lambda machine: None,
    "a hidden GPU": lambda machine: machine.gpus(V100),
    "a GPU with no driver": lambda machine: machine.pci_device("0x10de", "0x1db1", "0x030200"),
    "a stale driver": lambda machine: machine.gpus("Failed to initialize NVML: Driver/library version mismatch"),
    "a TPU": lambda machine: machine.pci_device("0x1ae0", "0x0063"),
}


@pytest.mark.parametrize("hardware", HARDWARE)
def test_a_trial_has_it_only_on_a_machine_with_no_accelerator(hardware, tmp_path, monkeypatch):
    venv = stand_in_venv(Path("venv"))
    HARDWARE[hardware](Machine(tmp_path / "machine", monkeypatch))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    attempt = Command(("python", "-c", "import sys; print(hasattr(sys, '_envforge_stand_in'))"), trial=True).run(venv)
    assert (attempt.output.strip(), attempt.stand_in) == (str(hardware == "nothing"), None)


def test_the_adapter_is_only_for_targets_with_no_cuda():
    targets = (Target("any", accelerator, "3.12") for accelerator in ("cpu", "mps", "gpu", "tpu"))
    assert [ADAPTER.applies_to({"torch": "2.9.0"}, target) for target in targets] == [True, True, False, False]


@pytest.mark.parametrize(
    ("source", "is_needed"),
    [
        ("model.cuda()", True),
        ("device = torch.device('cuda:0')", True),
        ("dist.init_process_group('nccl')", True),
        ("if args.resume:\n    model.cuda()", True),
        ("if not torch.cuda.is_available():\n    raise SystemExit", True),
        ("if use_cuda:\n    pass\nx = x.cuda()", True),
        ("pl.Trainer(\n    gpus=1)", True),
        ("device = 'cuda' if torch.cuda.is_available() else 'cpu'", False),
        ("if args.cuda:\n    for x in rows:\n        x = x.cuda()", False),
        ("if device.type == 'cuda':\n    torch.cuda.synchronize()", False),
        ("with torch.autocast('cuda'):\n    torch.cuda.manual_seed(0)", False),
    ],
)
def test_the_adapter_is_chosen_for_code_with_no_other_way(source, is_needed):
    assert any(uses_in([Program("a.py", ".", ((None, source),))], [ADAPTER])) is is_needed


def test_a_kernel_that_refuses_the_cpu_is_not_blamed_on_the_code():
    log = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nRuntimeError: input must be a CUDA tensor\n'
    (cause,) = explain_log(log)
    assert (cause.id, _under_the_stand_in(cause).id) == ("device-mismatch", "needs-real-gpu")
    assert _under_the_stand_in(dataclasses.replace(cause, id="file-missing")).id == "file-missing"

from pathlib import Path

import pytest

from envforge.formats.cell import render_cell
from envforge.runtime.hardware import runs_on
from envforge.targets.detect import detect_local
from support.fake_stack import lock_of, run_probe
from support.live import LiveEnvironment
from support.machines import Machine

# Shows another interpreter the stand-in's PCI devices.
SITECUSTOMIZE = """\
from pathlib import Path
glob = Path.glob
Path.glob = lambda self, pattern: glob(Path(str(self).replace("/sys/", {root!r} + "/sys/", 1)), pattern)
"""


@pytest.mark.parametrize(("device", "accelerator"), [("0x0062", "tpu"), ("0x0063", "tpu"), ("0x0042", "cpu")])
def test_the_probe_the_local_target_and_the_cell_agree_on_a_tpu(tmp_path, monkeypatch, device, accelerator):
    live = LiveEnvironment({"torch": "2.9.0"})
    machine = Machine(tmp_path / "machine", monkeypatch)
    machine.pci_device("0x1ae0", device)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (machine.root / "sitecustomize.py").write_text(SITECUSTOMIZE.format(root=str(machine.root)))
    monkeypatch.setenv("PYTHONPATH", str(machine.root))
    Path("cell.py").write_text(render_cell(lock_of("torch==2.9.0"), folder=Path()))

    assert detect_local().accelerator == accelerator
    assert run_probe(live.python, "--only=versions")[1]["accelerator"] == accelerator
    assert ("this machine has a TPU" if accelerator == "tpu" else "trains on cpu") in live.run("cell.py").stdout


def test_which_kernels_run_on_which_card():
    built = ["sm_80", "sm_86", "sm_90", "sm_90a", "sm_100f", "sm_120", "compute_90", "compute_90a"]
    served = {
        (8, 0): ["sm_80"],
        (8, 9): ["sm_80", "sm_86"],
        (9, 0): ["sm_90", "sm_90a", "compute_90", "compute_90a"],
        (10, 3): ["sm_100f", "compute_90"],
        (12, 1): ["sm_120", "compute_90"],
    }
    assert {card: [each for each in built if runs_on(each, card)] for card in served} == served

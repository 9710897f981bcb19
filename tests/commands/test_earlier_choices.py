"""Locking again keeps the hardware and the dates that the earlier lock was made for."""

from dataclasses import replace
from pathlib import Path

import pytest

from envforge.commands.lock_status import with_earlier_choices
from envforge.commands.run_setup import _for_todays_hardware
from envforge.core.options import InputOptions, Request
from envforge.core.reporting import Reporter
from envforge.core.target import TargetOptions
from envforge.formats.lock_file import read_lock
from envforge.targets.load import load_target
from support.machines import T4, Machine


@pytest.fixture
def lock(stack, envforge):
    stack.add("alpha", "1.0")
    Path("requirements.in").write_text("alpha\n")

    def locked(target, *options):
        outcome = envforge("lock", "-t", target, "--quick", "--json", *options)
        assert outcome.status == 0, outcome.stderr
        return read_lock(Path(outcome.json["path"]))

    return locked


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("gcp-vm", ["--gpu", "A100", "--gpu", "V100"]),
        ("gcp-vm", ["--driver", "535.54", "--torch-build", "cu128"]),
        ("colab-gpu", ["--gpu", "L4", "--driver", "535.54"]),
        ("local", ["--gpu", "A100", "--driver", "550.54"]),
        ("cpu", ["--exclude-newer", "2026-02-01", "--as-of", "2026-01-01"]),
    ],
)
def test_they_stay_until_force_drops_them(lock, target, options):
    usual = lock(target)
    chosen = lock(target, *options)
    assert chosen != usual
    assert lock(target, "--locked") == lock(target) == chosen
    upgraded = lock(target, "--upgrade")
    assert (upgraded.target, upgraded.exclude_newer) == (chosen.target, chosen.exclude_newer)
    forced = lock(target, "--force")
    assert (forced.target, forced.exclude_newer) == (usual.target, None)


def test_another_gpu_keeps_a_chosen_driver_but_not_one_that_was_lowered(lock):
    usual = lock("gcp-vm", "--gpu", "H100").target
    earlier = replace(lock("gcp-vm"), target=load_target(TargetOptions("gcp-vm", gpus=("K80",))))
    assert earlier.target.driver != usual.driver
    request = Request(target=TargetOptions("gcp-vm", gpus=("H100",)))
    assert with_earlier_choices(request, load_target(request.target), earlier, Reporter()) == request
    lock("gcp-vm", "--driver", "535.54")
    assert lock("gcp-vm", "--gpu", "A100").target.driver == "535.54"


def test_an_edited_target_file_and_the_settings_outrank_the_lock(lock):
    for gpu, day in (("A100", "2026-01-01"), ("H100", "2026-02-01")):
        Path("box.toml").write_text(f'format = 1\npython = "3.12"\ngpus = ["{gpu}"]\n')
        Path("envforge.toml").write_text(f'exclude-newer = "{day}"\n')
        locked = lock("box.toml")
        assert ([card.name for card in locked.target.gpus], locked.exclude_newer[:10]) == ([gpu], day)


@pytest.mark.parametrize("target", ["box.toml", "local"])
def test_an_option_outranks_what_a_file_or_this_machine_says_in_later_locks_too(lock, target, tmp_path, monkeypatch):
    Machine(tmp_path / "machine", monkeypatch).gpus(T4)
    Path("box.toml").write_text('format = 1\npython = "3.12"\ngpus = ["T4"]\n')
    usual = lock(target)
    chosen = lock(target, "--gpu", "A100", "--driver", "570.86", "--torch-build", "cu128")
    assert chosen.target != usual.target
    assert lock(target, "--locked") == lock(target) == lock(target) == chosen
    assert lock(target, "--gpu", "H100").target.driver == "570.86"
    assert lock(target, "--force").target == lock(target).target == usual.target


def test_run_adds_this_machines_gpu_to_a_chosen_one(lock, tmp_path, monkeypatch):
    machine = Machine(tmp_path / "machine", monkeypatch)
    lock("local", "--gpu", "A100")
    machine.gpus(T4)
    request = _for_todays_hardware(Request(InputOptions(arguments=("requirements.local.txt",))))
    assert [gpu.name for gpu in load_target(request.target).gpus] == ["T4", "A100"]

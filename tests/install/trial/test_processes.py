"""A trial reaches every process of the command, ends them all, and hears of each failure."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.install.command import Command
from support.fake_stack import eventually, is_running
from support.trials import TORCH

TRAIN = """
import os, sys
from torch.optim.optimizer import SGD, Weight
def train():
    optimizer = SGD([Weight()])
    for step in range(50):
        optimizer.step()
    print("went on")
"""
LAUNCHER = """
import subprocess, sys
ranks = [subprocess.Popen([sys.executable, "train.py", rank]) for rank in sys.argv[1]]
[rank.wait() for rank in ranks]
print("went on")
"""


@pytest.fixture
def trial(venv):
    def run(ending, *words):
        Path("train.py").write_text(TRAIN + ending)
        Path("launch.py").write_text(LAUNCHER)
        attempt = Command(words or ("python", "train.py"), steps=2).run(venv)
        assert "went on" not in attempt.output
        return attempt

    return run


@pytest.mark.parametrize(
    "line",
    [
        "python train.py && echo went on",
        "python train.py | cat; echo went on",
        "for seed in 1 2; do (python train.py); done; echo went on",
        "python -c 'import absent' 2> /dev/null || python -I train.py; echo went on",
        "python launch.py 00; echo went on",
    ],
)
def test_nothing_follows_the_last_step(trial, line):
    attempt = trial("train()", "bash", "-c", line)
    assert (attempt.ok, attempt.steps.taken) == (True, 2)


def test_what_a_pipeline_holds_is_printed_and_what_is_left_is_ended(trial, view):
    attempt = trial("print(os.getpid()); train()", "sh", "-c", "setsid sleep 99 & echo $!; python train.py | tail -1")
    pids = [int(word) for word in attempt.output.split()]
    assert (attempt.ok, len(pids)) == (True, 2)
    eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize(
    "ending",
    [
        "import threading; thread = threading.Thread(target=train); thread.start(); thread.join(); print('went on')",
        "import multiprocessing as mp\nif __name__ == '__main__':\n"
        "    worker = mp.get_context('spawn').Process(target=train); worker.start(); worker.join(); print('went on')",
        "import multiprocessing as mp; worker = mp.Process(target=train); worker.start(); worker.join(); 1 / 0",
        "import subprocess\nif sys.argv[1:]: train()\nsubprocess.run([sys.executable, 'train.py', 'child'], env={})",
        "import unittest; unittest.FunctionTestCase(train).run(); print('went on')",
        "try: sys.exit(3)\nexcept SystemExit: train()",
    ],
    ids=["thread", "spawn", "fork", "own-variables", "test-runner", "caught-exit"],
)
def test_steps_are_counted_wherever_they_are_taken(trial, ending):
    attempt = trial(ending)
    assert (attempt.ok, attempt.steps.taken) == (True, 2)


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("import absent", 1),
        ("import time; time.sleep(0.5); 1 / 0", 1),
        ("sys.exit(3)", 3),
        ("exit('no data')", 1),
        ("os._exit(4)", 4),
        ("raise SystemExit(1)", 1),
        ("os.kill(os.getpid(), 9)", 1),
    ],
)
def test_a_rank_that_fails_fails_the_trial(trial, fault, status):
    attempt = trial(f"if sys.argv[1] == '1':\n    {fault}\ntrain()", "python", "launch.py", "01")
    assert (attempt.ok, attempt.status, attempt.steps.taken) == (False, status, 2)


@pytest.mark.parametrize(
    ("fault", "words"), [("1 / 0", ("sh", "-c", "python train.py; true")), ("raise SystemExit(1)", ())]
)
def test_a_finally_block_that_fails_fails_the_trial(trial, fault, words):
    assert trial(f"try: train()\nfinally: {fault}", *words).status == 1


def test_a_crash_that_the_shell_ignores_fails_the_trial(trial):
    Path("prepare.py").write_text("1 / 0")
    assert trial("train()", "sh", "-c", "python prepare.py; python train.py").status == 1


def test_a_silent_death_that_the_shell_ignores_fails_the_trial(trial):
    assert trial("SGD([Weight()]).step(); os.kill(os.getpid(), 9)", "sh", "-c", "python train.py; true").status == 1


def test_a_process_that_is_not_the_trials_is_never_killed(trial):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        report = json.dumps({"pid": other.pid, "time": 1e12})  # as from another pid namespace
        trial("", "sh", "-c", f"echo '{report}' >> $ENVFORGE_TRIAL/reports.jsonl")
    assert other.returncode == 0


def test_the_hook_is_put_back_and_leaves_the_users_sitecustomize(trial, venv, monkeypatch):
    Path("mine").mkdir()
    Path("mine/sitecustomize.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", "mine")
    assert trial("train()").output == "mine\n"
    (pth,) = venv.glob("lib/*/site-packages/*envforge*.pth")
    assert trial("train()", "sh", "-c", f"rm {pth} || true; python train.py").output.endswith("mine\n")
    pth.unlink()
    assert trial("train()", "python", "-I", "train.py").ok


def test_another_python_is_stopped_before_it_trains(trial):
    for name, text in TORCH.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    with pytest.raises(InputError, match="outside the lock's environment"):
        trial("train()", "sh", "-c", f"{sys.executable} train.py")


def test_a_python_that_outlives_its_trial_does_not_start(trial, venv):
    folder = trial("print(os.environ['ENVFORGE_TRIAL'])").output.strip()
    late = subprocess.run([venv / "bin/python", "train.py"], env={"ENVFORGE_TRIAL": folder}, capture_output=True)
    assert (late.returncode, late.stdout) == (1, b"")


@pytest.fixture
def _other_environment(monkeypatch):
    Path("other").mkdir()
    for name, interpreter in {"accelerate": "/bin/sh", "my-launcher": sys.executable, "system-tool": "/bin/sh"}.items():
        Path("other", name).write_text(f"#!{interpreter}\n")
        Path("other", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('other').absolute()}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.usefixtures("_other_environment")
@pytest.mark.parametrize("program", ["accelerate", "my-launcher"])
def test_a_program_of_another_environment_is_refused(venv, program):
    with pytest.raises(InputError, match=f"there is no {program} in venv") as refusal:
        Command((program, "launch")).run(venv)
    assert refusal.value.exit_status == 127
    assert Command((f"other/{program}",)).run(venv).ok


@pytest.mark.usefixtures("_other_environment")
def test_a_shell_script_gets_system_programs_and_no_other_environments_launcher(venv):
    attempt = Command(("sh", "-c", "system-tool && accelerate launch")).run(venv)
    assert (attempt.status, "there is no accelerate in venv" in attempt.output) == (127, True)


@pytest.mark.parametrize("start", ["env -i {}", "{} -S", "unset ENVFORGE_TRIAL; {}", f"{sys.executable} -I"])
def test_a_python_that_loads_torch_without_the_hook_is_stopped(trial, venv, start):
    Path("libtorch_python.so").write_text("native code")
    load = "import mmap, time; file = open('libtorch_python.so', 'r+'); library = mmap.mmap(file.fileno(), 0)\n"
    Path("load.py").write_text(load + "time.sleep(60)")
    with pytest.raises(InputError) as refusal:
        trial("", "sh", "-c", start.format(venv / "bin/python") + " load.py")
    assert refusal.value.id == "unwatched-python"


def test_a_forked_worker_is_known_to_have_the_hook(trial):
    Path("libtorch_python.so").write_text("native code")
    load = "import mmap, time; file = open('libtorch_python.so', 'r+'); library = mmap.mmap(file.fileno(), 0)\n"
    assert trial(
        load + "os.fork() or time.sleep(0.3) or os._exit(0)\nos.wait(); train()", "python", "-E", "train.py"
    ).ok

import os
import shutil
import signal
import subprocess
from argparse import Namespace
from pathlib import Path

import pytest

from envforge.core.lock import LockedPackage
from envforge.core.target import Target
from envforge.formats.lock_requirements import render_requirements
from envforge.install.probe import probe_file
from envforge.runtime.probe import command
from envforge.runtime.probe.worker import STAGES
from support.fake_stack import FakeEnvironment, eventually, is_running, lock_of, run_probe

# It starts a child and then never frees the GIL, so no thread in the worker could clean up after it.
HANG = """
import ctypes, os, subprocess
def stuck_here():
    child = subprocess.Popen(["sleep", "600"])
    with open({pids!r} + ".tmp", "w") as file:
        file.write(f"{{os.getpid()}} {{child.pid}}")
    os.rename(file.name, {pids!r})
    ctypes.PyDLL(None).sleep(600)
"""


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return FakeEnvironment(tmp_path / "env")


def run(env, *options, lock=None):
    if lock:
        Path("lock.txt").write_text(render_requirements(lock, folder=Path.cwd()))
        options += ("--lock", "lock.txt")
    stages, summary = run_probe(env.python, *options)
    return {**stages, "ok": summary["ok"], "device": summary["device"]}


def test_trains_and_says_why_each_other_stage_is_skipped(env):
    result = run(env.add_torch(on_import="print('noise')"), "--accelerator", "gpu")
    assert (result["ok"], result["device"]) == (True, "cpu")
    assert "distributed" not in result
    passed = [name for name in STAGES if name in result and name != "device" and result[name]["status"] == "passed"]
    assert passed == ["imports", "train", "checkpoint"]
    assert "no NVIDIA GPU" in result["accelerator"]["detail"]
    assert result["lora"]["detail"] == "peft is not installed"
    assert os.listdir("scratch") == []


OLD_TRANSFORMERS = """
import sys, types, torch
lazy = sys.modules[__name__] = types.ModuleType(__name__)  # which has no __spec__
lazy.__file__ = __file__
lazy.AutoTokenizer = lazy.PreTrainedModel = lazy.BertConfig = lazy.BertForSequenceClassification = torch.Anything()
torch.tensor = torch.Anything()
"""


def test_an_old_transformers_trains_without_a_trainer(env):
    env.add_torch().add("transformers", "2.4.1", source=OLD_TRANSFORMERS)
    result = run(env, "--only", "imports", "--only", "device", "--only", "trainer")
    assert result["ok"]
    assert result["device"] == "cpu"
    assert (result["trainer"]["status"], result["trainer"]["detail"][-15:]) == ("passed", "with no Trainer")


@pytest.mark.parametrize("name", ["probe.py", "my check"])
def test_a_copy_runs_alone_and_ignores_the_files_beside_it(env, name):
    shutil.copy(probe_file(), name)
    for stray in ("json", "torch", "datasets"):
        Path(f"{stray}.py").write_text("raise SystemExit('shadowed')")
    done = subprocess.run([env.add_torch().python, name], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "It trains on cpu.")


def test_no_torch_fails(env):
    result = run(env)
    assert (result["ok"], result["device"], result["imports"]["detail"]) == (False, None, "torch is not installed")


@pytest.mark.parametrize(
    ("on_step", "detail"),
    [
        ("loss *= 0.9999", "does not learn"),
        ("loss = float('nan')", "not finite"),
        ("raise RuntimeError('no kernel image')", "RuntimeError: no kernel image"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("import ctypes; ctypes.string_at(0)", "crashed (Segmentation fault"),
    ],
)
def test_a_bad_step_fails_and_the_later_stages_are_still_reported(env, on_step, detail):
    result = run(env.add_torch(on_step=on_step))
    assert (result["ok"], result["train"]["status"]) == (False, "failed")
    assert detail in result["train"]["detail"]
    assert result["datasets"]["detail"] == "datasets is not installed"


def test_a_crash_on_import_names_the_package_and_spares_the_stages_without_it(env):
    result = run(env.add_torch().add("peft", "1.0", source="import os; os.abort()"))
    assert "while importing peft" in result["imports"]["detail"]
    assert "peft/__init__.py" in result["imports"]["log"]
    assert (result["train"]["status"], result["lora"]["detail"]) == ("passed", "peft does not import")


def test_a_failed_import_reports_its_root_cause(env):
    source = "raise ImportError('Could not import module') from OSError('undefined symbol: _ZN3c10')"
    stage = run(env.add_torch().add("torchaudio", "1.0", source=source))["imports"]
    assert stage["detail"] == "torchaudio: OSError: undefined symbol: _ZN3c10"
    assert "Could not import module" in stage["log"]


@pytest.mark.parametrize(
    ("message", "ok"),
    [("CUDA Setup failed despite GPU", True), ("gpu.so: undefined symbol", False), ("No module triton.ops", False)],
)
def test_only_a_missing_gpu_excuses_a_gpu_package(env, message, ok):
    result = run(env.add_torch().add("bitsandbytes", "1.0", source=f"raise RuntimeError({message!r})"))
    assert result["ok"] == ok
    assert ("bitsandbytes was skipped: it needs a GPU" in result["imports"]["detail"]) == ok


def test_a_hang_ends_with_its_stack_and_leaves_no_process(env, tmp_path):
    result = run(
        env.add_torch(on_import=HANG.format(pids=str(tmp_path / "pids")), on_step="stuck_here()"), "--timeout=3"
    )
    assert result["train"]["detail"].startswith("timed out after 3 s")
    assert "stuck_here" in result["train"]["detail"]
    eventually(lambda: not any(map(is_running, Path("pids").read_text().split())))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "reader leaves"])
def test_a_stopped_supervisor_leaves_nothing_behind(env, tmp_path, how):
    env.add_torch(on_import=HANG.format(pids=str(tmp_path / "pids")) + "stuck_here()")
    with subprocess.Popen([env.python, probe_file()], stdout=subprocess.PIPE) as supervisor:
        eventually(Path("pids").exists)
        if how == "reader leaves":
            supervisor.stdout.close()
        else:
            supervisor.send_signal(how)
        assert supervisor.wait(30) != 0
    eventually(lambda: not any(map(is_running, Path("pids").read_text().split())))
    eventually(lambda: not os.listdir("scratch"))


@pytest.mark.parametrize("options", [["--device=cuda"], ["--accelerator=gpu", "--require-accelerator"]])
def test_a_required_accelerator_that_is_absent_fails(env, options):
    result = run(env.add_torch(), *options)
    assert (result["ok"], result["accelerator"]["status"], result["device"]) == (False, "failed", "cpu")


def test_a_gpu_that_torch_cannot_use_fails_unless_the_cpu_was_asked_for(env, nvidia_smi):
    nvidia_smi({})
    assert "built without CUDA" in run(env.add_torch())["accelerator"]["detail"]
    assert run(env, "--device=cpu")["ok"]


def test_a_tpu_lock_needs_torch_xla(env):
    result = run(env.add_torch(), lock=lock_of("torch==2.9.0", target=Target("colab-tpu", "tpu", "3.13")))
    assert (result["ok"], result["imports"]["detail"]) == (False, "torch-xla is not installed")


def test_xla_on_cpu_overlooks_a_tpu(monkeypatch):
    monkeypatch.setattr(command, "has_tpu", lambda: True)
    options = {"lock": None, "device": "xla", "require_accelerator": False, "timeout": 1, "nproc": None, "only": None}
    probes = [command.make_probe(Namespace(imports=[], xla_on_cpu=flag, **options)) for flag in (False, True)]
    assert [probe.present for probe in probes] == [True, False]


def test_an_unlabelled_pin_takes_any_build_and_a_broken_bystander_is_harmless(env):
    env.add_torch("2.9.0+cu128").add("peft", "1.0", source="raise ImportError")
    result = run(env, lock=lock_of("torch==2.9.0"))
    assert (result["ok"], result["versions"]["status"]) == (True, "passed")
    assert result["lora"]["detail"] == "peft is not in the lock"


def test_every_difference_from_the_lock_is_named(env):
    env.add_torch("2.9.0+cu128").add("torch-xla", "2.9.0").add("mine", "1.0")
    mine = LockedPackage("mine", "2.0", url=Path("mine").absolute().as_uri())
    result = run(env, lock=lock_of("absent==1.0", mine, "torch==2.9.0+cpu", remove=("torch-xla", "torchao")))
    assert result["versions"]["detail"].split("; ") == [
        "torch-xla must be removed",
        "absent is not installed",
        "mine is 1.0, but the lock has 2.0",
        "torch is 2.9.0+cu128, but the lock has 2.9.0+cpu",
    ]


@pytest.mark.parametrize(
    "options",
    [
        ["--timeout=0"],
        ["--timeout=nan"],
        ["--nproc=0"],
        ["--only=distributed"],
        ["--lock=absent"],
        ["--lock", os.devnull],
    ],
)
def test_bad_usage_exits_2(env, options):
    done = subprocess.run([env.python, probe_file(), *options], capture_output=True, text=True)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr

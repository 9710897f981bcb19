import json
import subprocess
import sys
from pathlib import Path

import pytest

from envforge.commands.build import Build
from envforge.core.errors import DiskError
from envforge.core.validation import ValidationResult
from envforge.install import system
from envforge.install.system import choose_interpreter
from support.live import HERE, LiveEnvironment, with_gpu
from support.machines import T4, V100, make_venv
from support.stack import IMAGE, rules_in, write_freeze

LOCK = "requirements.colab-gpu.txt"
STRAYS = {"torch-xla": "2.9.0", "torchao": "0.10.0"}
KERNEL = (
    "import mmap, os, shlex, sys\n"
    "held = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, prot=mmap.PROT_READ)\n"
    "os.system(shlex.join(sys.argv[2:]) + '; true')\n"
)


@pytest.fixture
def overlay(stack, envforge):
    assert envforge("lock", "-t", "colab-gpu", *HERE, "--preinstalled", write_freeze(IMAGE), "peft").status == 0


@pytest.fixture
def build(envforge):
    return lambda live, *more: envforge("build", "--system", "--env", live.root, "--json", "--no-validate", *more)


def test_only_the_difference_is_installed_and_strays_go(overlay, build, monkeypatch):
    live = LiveEnvironment(IMAGE | STRAYS)
    before = live.records()
    for name, value in {"UV_SYSTEM_PYTHON": "true", "UV_CONSTRAINT": "/missing.txt", "UV_PRERELEASE": ""}.items():
        monkeypatch.setenv(name, value)
    assert sorted(build(live, "--dry-run").json["remove"]) == sorted(STRAYS)
    assert live.records() == before
    assert rules_in(build(live)) == ["no-accelerator"]
    assert live.versions == IMAGE | {"peft": "0.20.0"}
    after = live.records()
    assert after["torch-2.11.0+cu128.dist-info"] == before["torch-2.11.0+cu128.dist-info"]
    assert (build(live).json["install"], live.records()) == ([], after)


def test_locking_on_the_way_keeps_what_is_there_and_trains(stack, envforge):
    there = {"torch": "2.9.0", "nvidia-cublas-cu12": "12.8", "filelock": "3.0"}
    live = LiveEnvironment(there)
    outcome = envforge("build", "--system", "--env", live.root, "-t", "gcp-vm", "torch", "requests")
    assert "It trains on cpu" in outcome.stdout
    assert there.items() < live.versions.items()


@pytest.mark.parametrize("torch", [{}, {"torch": "2.9.0"}, {"torch": "2.11.0+cpu"}])
def test_an_overlay_without_its_torch_gets_the_runtime(overlay, build, torch):
    live = LiveEnvironment(torch)
    assert {"image-differs", "replaces-torch"} <= set(rules_in(build(live)))
    assert {"torch": "2.11.0", "nvidia-cublas": "13.0"}.items() <= live.versions.items()


def test_a_standalone_lock_leaves_another_build_of_its_torch_alone(stack, envforge):
    envforge("lock", "-t", "gcp-vm", *HERE, "torch==2.11.0")
    live = LiveEnvironment(IMAGE)
    assert envforge("build", "--system", "--env", live.root).status == 0
    assert live.versions["torch"] == "2.11.0+cu128"
    assert "nvidia-cublas" not in live.versions


@pytest.mark.parametrize(
    ("target", "gpu", "error"),
    [
        (["gcp-vm", "--python", "3.9"], None, "wrong-python"),
        (["arm.toml", *HERE], None, "wrong-platform"),
        (["cpu", *HERE], T4, "wrong-accelerator"),
        (["gcp-vm", *HERE], V100, "gpu-architecture"),
        (["gcp-vm", *HERE], T4.replace("580.82.07", "550.54"), "driver-too-old"),
    ],
)
def test_a_machine_that_does_not_fit_is_left_alone(stack, envforge, build, monkeypatch, target, gpu, error):
    Path("arm.toml").write_text(
        'format = 1\nname = "arm"\naccelerator = "cpu"\npython = "3.12"\nmachine = "s390x"\nglibc = "2.35"'
    )
    assert envforge("lock", "-t", *target, "-o", "lock.txt", "torch").status == 0
    live = LiveEnvironment(STRAYS)
    if gpu:
        with_gpu(monkeypatch, gpu)
    outcome = build(live, "lock.txt")
    assert (outcome.status, outcome.json["error"]["id"], live.versions) == (1, error, STRAYS)


@pytest.mark.parametrize(("tag", "status"), [("py3-none-any", 0), ("py3-none-manylinux_2_99_x86_64", 1)])
def test_an_older_glibc_is_refused_if_a_wheel_needs_the_newer(stack, envforge, build, tag, status):
    stack.add("native", "1.0", tag=tag)
    Path("new.toml").write_text(
        'format = 1\nname = "new"\naccelerator = "gpu"\npython = "3.12"\nglibc = "2.99"\ngpus = ["T4"]'
    )
    assert envforge("lock", "-t", "new.toml", *HERE, "native").status == 0
    live = LiveEnvironment(STRAYS)
    outcome = build(live)
    assert outcome.status == status
    assert (live.versions == STRAYS) == bool(status)
    assert outcome.json["error"]["id"] == "wrong-glibc" if status else "older-glibc" in rules_in(outcome)


@pytest.mark.parametrize(("needs", "harmed"), [("peft<0.20", True), ("peft>=0.1", False), ("peft<0.1", False)])
def test_a_bystander_that_the_install_would_break_is_named_beforehand(overlay, build, needs, harmed):
    live = LiveEnvironment(IMAGE | {"peft": "0.10.0", "my-tool": "1.0"}, requires={"my-tool": [needs]})
    assert ("declared-conflict" in rules_in(build(live, "--dry-run"))) == harmed


def test_a_failed_download_changes_nothing(overlay, stack, build):
    live = LiveEnvironment(IMAGE | STRAYS | {"filelock": "2.0"})
    before = live.records()
    stack.fail(r"peft.*whl", 404)
    assert (build(live).status, live.records()) == (3, before)


def test_a_copy_that_uv_cannot_remove_is_reported(overlay, build, monkeypatch):
    live, elsewhere = LiveEnvironment(IMAGE), LiveEnvironment(STRAYS, "elsewhere")
    monkeypatch.setenv("PYTHONPATH", str(elsewhere.site))
    assert build(live).json["error"]["id"] == "shadowed"


def test_what_the_kernel_has_loaded_is_told_from_what_cannot_be_known(overlay):
    live = LiveEnvironment(IMAGE | {"numpy": "1.26.4", "filelock": "2.0"})
    Path("ipykernel_launcher.py").write_text(KERNEL)
    command = [sys.executable, "-m", "envforge", "build", "--system", "--env", live.root, "--json", "--no-validate"]
    printed = subprocess.check_output([sys.executable, "ipykernel_launcher.py", live.site / "numpy/old.so", *command])
    assert json.loads(printed)["restart"] == {"imported": ["numpy"], "unknown": ["filelock"]}


@pytest.mark.parametrize("receipt", ["uv-receipt.toml", "pipx_metadata.json"])
def test_the_interpreter_is_the_users_and_never_a_tools(tmp_path, monkeypatch, receipt):
    for name in ("tool", "user", "active"):
        make_venv(tmp_path / name)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/tool/bin:{tmp_path}/user/bin")
    assert choose_interpreter(None)[0].executable == sys.executable
    (tmp_path / "tool" / receipt).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "tool"))
    assert choose_interpreter(None)[0].prefix == str(tmp_path / "user")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    assert choose_interpreter(None)[0].prefix == str(tmp_path / "active")
    assert choose_interpreter("user")[0].prefix == str(tmp_path / "user")


def files_of(live):
    files = (path for path in live.root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: path.read_bytes() for path in files if path.name != ".lock"}


@pytest.mark.parametrize("failing", ["validation", "install"])
def test_a_failure_puts_back_every_file(stack, envforge, monkeypatch, failing):
    stack.add("tool", "2.0", files={"tool/__init__.py": "", "other/old.so": "new"})
    assert envforge("lock", "-t", "colab-gpu", *HERE, "--preinstalled", write_freeze(IMAGE), "tool", "peft").status == 0
    live = LiveEnvironment(IMAGE | STRAYS | {"tool": "1.0+private", "other": "1.0"})
    before, run_uv = files_of(live), system.run_uv

    def full_disk(arguments, *more, **options):
        printed = run_uv(arguments, *more, **options)
        if options.get("unstoppable") and "install" in arguments:
            (live.site / "peft-0.20.0.dist-info/RECORD").unlink(missing_ok=True)
            raise DiskError("disk", "no space left")
        return printed

    if failing == "install":
        monkeypatch.setattr(system, "run_uv", full_disk)
    else:
        monkeypatch.setattr(Build, "_validate", lambda *_: ValidationResult(False, None, ()))
    outcome = envforge("build", "--system", "--env", live.root, "--json")
    assert (outcome.status, outcome.json.get("undone")) == ((3, None) if failing == "install" else (1, True))
    assert "The change was undone\n" in outcome.stderr
    assert files_of(live) == before


def test_what_cannot_be_put_back_is_named(overlay, envforge, monkeypatch):
    live = LiveEnvironment(IMAGE | {"peft": "0.10.0"})
    next(live.site.glob("peft-*.dist-info")).rename(old := live.site / "peft-0.10.0.egg-info")
    (old / "METADATA").rename(old / "PKG-INFO")
    (old / "RECORD").unlink()
    (old / "top_level.txt").write_text("peft\n")
    monkeypatch.setattr(Build, "_validate", lambda *_: ValidationResult(False, None, ()))
    assert "except that peft is 0.20.0, and was 0.10.0" in envforge("build", "--system", "--env", live.root).stderr


def test_nothing_changes_while_the_kernel_holds_the_tpu(overlay):
    live = LiveEnvironment(IMAGE)
    Path("libtpu.so").write_text("a stand-in")
    Path("ipykernel_launcher.py").write_text(KERNEL)
    command = [sys.executable, "-m", "envforge", "build", "--system", "--env", live.root, "--json"]
    printed = subprocess.check_output([sys.executable, "ipykernel_launcher.py", "libtpu.so", *command])
    assert (json.loads(printed)["error"]["id"], live.versions) == ("tpu-in-use", IMAGE)

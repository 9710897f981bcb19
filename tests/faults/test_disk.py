"""Damaged, shared, read-only and full storage."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from envforge.core.data import cache_dir
from support.fake_stack import THIS_PYTHON
from support.images import contents
from support.stack import versions_in

TARGET = ("-t", "cpu", "--python", THIS_PYTHON, "--json")
JOB = (*TARGET, "torch==2.9.0", "requests")
MISMATCH = "torch==2.9.0\ntorchvision==0.23.0\n"
# Permissions mean nothing to root, so the faults are real mounts, which only the command's own namespace sees.
MOUNT = 'mount -t tmpfs -o size=1m none "$0" && cp -a "$0.before/." "$0" && {fault} && '
FAULTS = {"read-only": 'mount -o remount,ro "$0"', "full": '{ cat /dev/zero >"$0/.filler" 2>/dev/null || true; }'}
RUN = '{ "$@"; status=$?; cp -a "$0" "$0.after"; rm -f "$0.after/.filler"; exit $status; }'


@pytest.fixture(params=FAULTS)
def on_bad_disk(request, start):
    """Run with `folder` read-only or full. Returns the status, the JSON object and what the folder then held."""
    trial = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "."]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs a mount namespace")

    def run(folder, *arguments):
        shutil.copytree(folder, f"{folder}.before", symlinks=True)
        script = MOUNT.format(fault=FAULTS[request.param]) + RUN
        process = start(*arguments, under=("unshare", "-rm", "sh", "-c", script, str(folder)))
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr
        return process.returncode, json.loads(stdout), contents(f"{folder}.after")

    return run


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"3", b"2")])
def test_a_corrupt_cache_is_fetched_again(stack, envforge, damage):
    expected = envforge("lock", "-o", "-", *JOB).json
    entries = [path for path in Path(cache_dir()).rglob("*") if path.is_file()]
    assert entries
    for path in entries:
        path.write_bytes(damage(path.read_bytes()))
    assert envforge("lock", "-o", "-", "--offline", *JOB).status == 3
    assert envforge("lock", "-o", "-", *JOB).json == expected
    assert envforge("lock", "-o", "-", "--offline", *JOB).json == expected


def test_a_cache_that_cannot_be_written_is_done_without(stack, on_bad_disk):
    stack.add("old", "1.0", sdist=True)
    status, document, _ = on_bad_disk(cache_dir(), "lock", *JOB, "old")
    assert status == 0
    assert {"name": "requests", "version": "2.33.0", "preinstalled": False, "replaces": None} in document["packages"]


@pytest.mark.parametrize(
    "command",
    [
        ("lock", "-o", "out/lock.txt", *JOB),
        ("check", "--fix", "out/requirements.in", *TARGET),
        ("dockerfile", "-o", "out", *JOB),
        ("build", "--venv", "out/env", "--no-validate", *JOB),
    ],
    ids=lambda command: command[0],
)
def test_a_folder_that_cannot_be_written_is_status_3_and_stays_as_it_was(stack, envforge, on_bad_disk, command):
    envforge("lock", "-o", "out/lock.txt", *TARGET, "torch==2.8.0")
    Path("out/requirements.in").write_text(MISMATCH)
    status, document, after = on_bad_disk("out", *command)
    assert (status, document["ok"]) == (3, False)
    assert document["error"]["hint"]
    assert after == contents("out")
    assert not list(Path("out.after").glob(".*"))


def test_a_bad_disk_under_the_installers_cache_is_status_3(stack, on_bad_disk, monkeypatch):
    Path("uv").mkdir()
    monkeypatch.setenv("UV_CACHE_DIR", str(Path("uv").absolute()))
    status, document, _ = on_bad_disk("uv", "build", "--venv", "env", "--no-validate", *JOB)
    assert status == 3
    assert "UV_CACHE_DIR" in document["error"]["hint"]


def test_eight_locks_share_a_cache_and_a_file(stack, start, envforge):
    processes = [start("lock", *JOB) for _ in range(8)]
    printed = {process.communicate()[0] for process in processes}
    assert [process.returncode for process in processes] == [0] * 8
    assert len(printed) == 1
    assert [path.name for path in Path().iterdir()] == ["requirements.cpu.txt"]
    assert versions_in(envforge("lock", "--locked", "--offline", *JOB))["requests"] == "2.33.0"

"""What the commands make of a faulty index. `requests` has 2.32.4 and 2.33.0, so a wrong answer is within reach."""

import shutil
from pathlib import Path

import pytest

from envforge.core.data import cache_dir
from support.fake_stack import THIS_PYTHON
from support.index_server import LoopbackIndex
from support.stack import versions_in
from support.wheels import metadata_text

JOB = ("-t", "cpu", "--python", THIS_PYTHON, "--json", "torch==2.9.0", "requests")
BUILD = ("build", "requirements.cpu.txt", "--venv", "env", "--no-validate", "--json")
LOCK = Path("requirements.cpu.txt")
PAGE, FILE = "/simple/requests/", "/files/requests-2.33.0"
TRANSIENT = [429, 500, 503, "reset", "stall", "truncate", "cut", "login", "garbage"]


def inject(index, monkeypatch, path, kind, **how):
    shutil.rmtree(cache_dir())
    monkeypatch.setenv("PIP_RETRIES", "1")
    if kind == "stall":
        monkeypatch.setenv("PIP_TIMEOUT", "0.4")
    index.fail(path, kind, headers={"Retry-After": "0", "Location": index.origin + path}, **how)


@pytest.mark.parametrize("path", [PAGE, FILE])
@pytest.mark.parametrize("kind", TRANSIENT)
@pytest.mark.parametrize("command", ["lock", "check"])
def test_a_passing_fault_changes_no_version(stack, envforge, monkeypatch, command, kind, path):
    inject(stack, monkeypatch, path, kind, times=1)
    if path == FILE and kind in ("cut", "login", "garbage"):  # only the hash shows these, and that is not retried
        outcome = envforge(command, *JOB)
        assert (outcome.status, outcome.json["error"]["id"]) == (3, "hash-mismatch")
    assert versions_in(envforge(command, *JOB))["requests"] == "2.33.0"
    assert len(stack.paths(path)) > 1


@pytest.mark.parametrize(
    ("kind", "path"), [*((kind, path) for kind in (*TRANSIENT, 401, 403, 302) for path in (PAGE, FILE)), (404, FILE)]
)
def test_a_lasting_fault_is_status_3_and_keeps_the_lock(stack, envforge, monkeypatch, kind, path):
    assert envforge("lock", *JOB, "requests<2.33").status == 0
    before = LOCK.read_bytes()
    inject(stack, monkeypatch, path, kind)
    for command in (("lock", "--upgrade"), ("check",)):
        outcome = envforge(*command, *JOB)
        assert (outcome.status, outcome.json["ok"]) == (3, False), outcome.stdout
        assert "requests" in outcome.json["error"]["message"]
        assert outcome.json["error"]["hint"]
    assert LOCK.read_bytes() == before
    stack.heal()
    assert versions_in(envforge("check", *JOB))["requests"] == "2.33.0", "the fault was cached"


def test_ignored_ranges_and_redirects_change_nothing(stack, envforge):
    stack.ranges = False
    with LoopbackIndex(absolute_links=True, ranges=False) as moved:
        moved.add("requests", "2.34.0")
        stack.fail(PAGE, 301, headers={"Location": moved.origin + PAGE})
        assert versions_in(envforge("lock", *JOB))["requests"] == "2.34.0"


@pytest.mark.parametrize("flaw", ["malformed", "bomb"])
@pytest.mark.parametrize("command", ["lock", "check"])
def test_a_release_with_unusable_metadata_is_never_passed_over_in_silence(stack, envforge, command, flaw):
    text = "\0\1\2" if flaw == "malformed" else metadata_text("requests", "3.0") + "\n" * (17 << 20)
    stack.add("requests", "3.0", files={"requests-3.0.dist-info/METADATA": text})
    outcome = envforge(command, *JOB)
    assert versions_in(outcome)["requests"] == "2.33.0"
    assert any("requests 3.0" in finding["message"] for finding in outcome.json["findings"])
    pinned = envforge(command, *JOB, "requests==3.0")
    assert pinned.status == 1
    assert "metadata" in pinned.stdout.lower()


@pytest.mark.parametrize("command", ["lock", "check"])
def test_a_download_with_a_wrong_hash_is_no_reason_for_an_older_version(stack, envforge, command):
    stack.ranges = False
    stack.add("requests", "3.0").sha256 = "0" * 64
    outcome = envforge(command, *JOB)
    assert outcome.status == 3
    assert "hash" in outcome.stdout


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        *((kind, PAGE) for kind in (401, 403, 503, "login")),
        *((kind, "/files/requests-3.0") for kind in ("swapped", 404, "reset", "truncate", "login")),
    ],
)
def test_a_failed_build_keeps_the_venv(stack, envforge, monkeypatch, kind, path):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    envforge("lock", *JOB)
    assert envforge(*BUILD).status == 0
    before = Path("env/envforge-lock.txt").read_bytes()
    served = stack.add("requests", "3.0")
    envforge("lock", "--upgrade", *JOB)
    if kind == "swapped":
        with LoopbackIndex() as other:
            served.data = other.add("requests", "3.0", files={"requests.py": "other = 1"}).data
    else:
        stack.fail(path, kind)
    outcome = envforge(*BUILD)
    assert outcome.status == (1 if kind == "swapped" else 3), outcome.stderr
    assert (outcome.json["error"]["id"] == "hash-mismatch") == (kind == "swapped")
    assert Path("env/envforge-lock.txt").read_bytes() == before
    assert {path.name for path in Path().iterdir()} == {"env", LOCK.name}

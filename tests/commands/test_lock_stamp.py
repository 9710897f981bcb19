"""A lock that changed nothing is checked the next time, and resolved again after any change."""

import datetime
import io
from pathlib import Path

import pytest

from envforge.commands import lock_stamp, lock_targets
from envforge.core.data import cache_dir
from support.wheels import make_wheel, source_tree

LOCK = Path("requirements.cpu.txt")
FILES = {
    "requirements.in": "-r deep/more.txt\nalpha\n",
    "deep/more.txt": "# nothing yet\n",
    "train.py": "import torch\nimport project.models\n",
    "project/__init__.py": "",
    "project/models/__init__.py": "from . import extra\n",
}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def lock(stack, envforge, monkeypatch):
    """Gives the outcome, and whether it was resolved."""
    for name in ("alpha", "beta", "pyyaml"):
        stack.add(name, "1.0")
    for name, text in FILES.items():
        write(name, text)
    resolve, calls = lock_targets.lock_targets, []
    monkeypatch.setattr(lock_targets, "lock_targets", lambda *arguments: calls.append(1) or resolve(*arguments))

    def run(*arguments):
        calls.clear()
        outcome = envforge("lock", "-t", "cpu", "--quick", *(arguments or ("requirements.in", "train.py")))
        assert outcome.status == 0, outcome.stderr
        return outcome, bool(calls)

    return run


@pytest.mark.parametrize("options", [(), ("--json",), ("-v",), ("--locked",)])
def test_it_says_the_same_without_resolving_or_touching_the_file(lock, stack, options):
    lock("requirements.in")
    written = LOCK.stat().st_mtime_ns
    resolved, _ = lock("requirements.in", *options)
    stack.requests.clear()
    assert lock("requirements.in", *options) == (resolved, False)
    assert (LOCK.stat().st_mtime_ns, stack.requests) == (written, [])


@pytest.mark.parametrize(
    ("name", "text", "pin"),
    [
        ("requirements.in", "-r deep/more.txt\nbeta \n", "beta==1.0"),  # as long as before
        ("deep/more.txt", "beta\n", "beta==1.0"),
        ("project/__init__.py", "import yaml\n", "pyyaml==1.0"),
        ("project/models/extra.py", "import yaml\n", "pyyaml==1.0"),
        (LOCK, "", "alpha==1.0"),
    ],
)
def test_a_changed_or_new_file_is_noticed(lock, name, text, pin):
    assert [lock()[1] for _ in range(3)] == [True, True, False]
    write(name, text)
    assert pin not in LOCK.read_text()
    lock()
    assert pin in LOCK.read_text()


@pytest.mark.parametrize("change", ["variable", "day", "page", "matrix", "pip.conf"])
def test_so_is_a_change_around_it(lock, envforge, monkeypatch, tmp_path_factory, change):
    config = tmp_path_factory.mktemp("settings") / "pip.conf"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    assert [lock()[1] for _ in range(3)] == [True, True, False]
    if change == "variable":
        monkeypatch.setenv("TOKEN", "new")
    elif change == "day":
        monkeypatch.setattr(lock_stamp, "today", lambda: datetime.date(2099, 1, 1))
    elif change == "page":
        envforge("lock", "-t", "cpu", "-o", "-", "--upgrade", "alpha")
    else:
        write(config if change == "pip.conf" else cache_dir() / "matrix/notes.txt", "[global]\n")
    assert lock()[1]


@pytest.mark.parametrize(
    "arguments", [("alpha", "--upgrade"), ("alpha", "-o", "-"), ("local", "-f", "wheels"), ("./library",), ("-",)]
)
def test_what_cannot_be_watched_is_resolved_every_time(lock, monkeypatch, arguments):
    name, content = make_wheel("local", "1.0")
    Path("wheels").mkdir()
    Path("wheels", name).write_bytes(content)
    for file, text in source_tree("library", "1.0").items():
        write(f"library/{file}", text)
    for _ in range(3):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"alpha\n")))
        assert lock(*arguments)[1]


def test_no_secret_is_stored(lock, stack, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    arguments = ("alpha", "-i", stack.url.replace("://", "://me:hunter2@"))
    assert [lock(*arguments)[1] for _ in range(3)] == [True, True, False]
    assert not any(b"hunter2" in file.read_bytes() for file in cache_dir().rglob("*") if file.is_file())

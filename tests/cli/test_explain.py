import importlib.metadata
import io
import shlex
import sys


def test_a_cause_from_standard_input(envforge, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"IndexError: Target 3 is out of bounds.")))
    outcome = envforge("explain", "--json")
    assert (outcome.status, outcome.json["ok"]) == (0, True)
    assert outcome.json["causes"][0]["class"] == "user-code"


def test_it_does_not_guess(envforge, tmp_path):
    (tmp_path / "log").write_text("KeyError: 'text'\n")
    outcome = envforge("explain", "log")
    assert (outcome.status, outcome.stdout) == (1, "not recognised: KeyError: 'text'\n")


def test_env_drops_a_package_that_is_absent(envforge, tmp_path):
    (tmp_path / "log").write_text("***** Running training *****\n")
    assert "torch-xla" in envforge("explain", "log").stdout
    assert "torch-xla" not in envforge("explain", "log", "--env", sys.executable).stdout


def test_a_missing_file_is_bad_input(envforge):
    outcome = envforge("explain", "absent.log", "--json")
    assert (outcome.status, outcome.json["causes"]) == (2, [])


def test_env_finds_the_releases_that_have_a_name_and_gives_the_command(envforge, stack, tmp_path):
    """click stands for any installed package that the shipped history does not know."""
    installed = importlib.metadata.version("click")
    for version, source in (("1.0", "def gone(): ..."), ("2.0", "def gone(): ..."), ("3.0", ""), (installed, "")):
        stack.add("click", version, files={"click/__init__.py": source})
    (tmp_path / "log").write_text("ImportError: cannot import name 'gone' from 'click' (/site-packages/click/a.py)\n")
    arguments = ("explain", "log", "--json")
    for without_index in (arguments, (*arguments, "--env", sys.executable, "--offline")):
        assert envforge(*without_index).json["causes"][0]["command"] is None
    assert not stack.requests
    [cause] = envforge(*arguments, "--env", sys.executable).json["causes"]
    assert cause["fix"].startswith("install click<3.0")
    assert shlex.split(cause["command"]) == ["pip", "--python", sys.executable, "install", "click<3.0"]

import importlib.metadata
import io
import shlex
import sys

import pytest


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
    assert envforge(*arguments, "--env", sys.executable, "--offline").json["causes"][0]["command"] is None
    assert not stack.requests
    [cause] = envforge(*arguments, "--env", sys.executable).json["causes"]
    assert cause["fix"].startswith("install click<3.0")
    assert shlex.split(cause["command"]) == ["pip", "--python", sys.executable, "install", "click<3.0"]


FUNCTION = {"click/__init__.py": "def name(): ..."}
MODULE = {"click/__init__.py": "", "click/name.py": ""}
NEITHER = {"click/__init__.py": ""}
UNREADABLE = {"click/__init__.py": "def __getattr__(name): return globals()[name.upper()]"}
NO_NAME = "ImportError: cannot import name 'name' from 'click' (/site-packages/click/__init__.py)"
NO_MODULE = "File \"/site-packages/caller/a.py\", line 1\nModuleNotFoundError: No module named 'click.name'"


@pytest.mark.parametrize(
    ("error", "releases", "requirement"),
    [
        (NO_NAME, [FUNCTION, FUNCTION, NEITHER, NEITHER], "click<3.0"),
        (NO_NAME, [FUNCTION, UNREADABLE, NEITHER], "click<2.0"),
        (NO_NAME, [NEITHER, NEITHER, NEITHER, FUNCTION], "click>=4.0"),
        (NO_MODULE, [NEITHER, MODULE, NEITHER, NEITHER], "click>=2.0,<3.0"),
        (NO_NAME, [NEITHER, FUNCTION, FUNCTION, FUNCTION], None),
        (NO_NAME, [NEITHER, NEITHER], None),
        (NO_NAME, [], None),
    ],
)
def test_the_index_gives_the_releases_without_env(envforge, stack, tmp_path, error, releases, requirement):
    for major, files in enumerate(releases, 1):
        stack.add("click", f"{major}.0", files=files)
    (tmp_path / "log").write_text(error)
    command = envforge("explain", "log", "--json").json["causes"][0]["command"]
    assert command == (requirement and f'python -m pip install "{requirement}"')


def test_the_index_hears_of_no_unknown_package(envforge, stack, tmp_path):
    (tmp_path / "log").write_text(NO_NAME.replace("click", "acme_internal"))
    assert "[missing-name]" in envforge("explain", "log").stdout
    assert not stack.requests


def test_without_the_index_it_says_so_and_an_adapter_gives_the_release(envforge, stack, tmp_path):
    (tmp_path / "log").write_text("ModuleNotFoundError: No module named 'torchvision.transforms.functional_pil'")
    outcome = envforge("explain", "log", "--offline")
    assert (outcome.status, stack.requests) == (0, [])
    assert 'pip install "torchvision<0.17"' in outcome.stdout
    assert "were not searched" in outcome.stderr

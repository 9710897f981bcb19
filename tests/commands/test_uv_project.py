"""A project that uv manages gets uv's versions, from uv's indexes."""

import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from uv import find_uv_bin

from support.fake_stack import THIS_PYTHON
from support.index_server import LoopbackIndex
from support.stack import rules_in, versions_in

LOCK = Path("requirements.cpu.txt")
TARGET = ["-t", "cpu", "--python", THIS_PYTHON]
OLD, NEW = "2025-01-01T00:00:00Z", "2026-06-01T00:00:00Z"


@pytest.fixture
def private(stack):
    """The public index has a newer package of each private name."""
    stack.add("corp", "9.0")
    stack.add("corp-util", "9.0")
    stack.add("alpha", "1.0", requires=["beta<2", "gamma"])
    for name in ("beta", "gamma"):
        for version, uploaded in (("1.0", OLD), ("2.0", OLD), ("3.0", NEW)):
            stack.add(name, version, uploaded=uploaded)
    with LoopbackIndex(auth=("me", "s3cret")) as index:
        index.add("corp", "1.0", requires=["corp-util"])
        index.add("corp-util", "1.0")
        yield index


@pytest.fixture
def project(private, stack, monkeypatch):
    monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "s3cret")

    def write(settings="", index="", dependencies='"torch", "corp", "alpha"'):
        Path("pyproject.toml").write_text(
            f'[project]\nname = "job"\nversion = "1"\nrequires-python = "=={THIS_PYTHON}.*"\n'
            f"dependencies = [{dependencies}]\n[tool.uv]\n{settings}\n"
            f'[[tool.uv.index]]\nname = "our-own"\nurl = "{private.url}"\n{index}\n'
            f'[[tool.uv.index]]\nurl = "{stack.url}"\ndefault = true\n'
        )

    return write


def uv_lock(monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    subprocess.run([find_uv_bin(), "lock", "-q", "--python", sys.executable, "--no-python-downloads"], check=True)
    packages = tomli.loads(Path("uv.lock").read_text())["package"]
    return {each["name"]: each["version"] for each in packages if each["name"] != "job"}


LIMITS = 'constraint-dependencies = ["gamma<3"]\noverride-dependencies = ["beta==2.0"]\n'
OWN_SOURCE = 'sources = { corp = { index = "our-own" } }\n'


@pytest.mark.parametrize(
    ("settings", "index"),
    [
        (LIMITS, ""),
        (LIMITS + OWN_SOURCE, "explicit = true"),
        ('sources = { corp = [{ index = "our-own", marker = "os_name == \'posix\'" }] }', "explicit = true"),
        ('exclude-dependencies = ["gamma"]', ""),
    ],
)
def test_the_pins_are_those_of_uv_lock(project, envforge, monkeypatch, settings, index):
    project(settings + "\nenvironments = [\"os_name == 'posix'\"]", index)
    ours = versions_in(envforge("lock", *TARGET, "--json"))
    del ours["numpy"]  # a rule adds it
    assert ours == uv_lock(monkeypatch)
    assert "s3cret" not in LOCK.read_text()
    assert envforge("lock", LOCK, "--locked").status == 0
    assert envforge("check", LOCK).status == 0
    assert versions_in(envforge("check", *TARGET, "--json"))["corp"] == ours["corp"]


def test_best_match_is_predicted_but_a_lock_keeps_the_private_package(project, envforge):
    project('index-strategy = "unsafe-best-match"')
    assert versions_in(envforge("check", *TARGET, "--json"))["corp"] == "9.0"
    assert versions_in(envforge("lock", *TARGET, "--json"))["corp"] == "1.0"


@pytest.mark.parametrize(("settings", "index"), [(LIMITS, ""), (LIMITS + OWN_SOURCE, "explicit = true")])
def test_the_public_index_never_hears_of_a_private_package(project, envforge, stack, private, settings, index):
    project(settings, index)
    envforge("lock", *TARGET)
    before = LOCK.read_bytes()
    assert stack.paths("/corp/") == []
    assert envforge("build", LOCK, "--no-validate").status == 0
    assert list(Path(".venv-cpu").glob("lib/*/site-packages/corp-1.0.dist-info"))
    Path("pyproject.toml").unlink()
    private.auth = None
    assert (envforge("lock", LOCK, "--upgrade").status, LOCK.read_bytes()) == (0, before)


def test_a_refused_login_does_not_fall_back_to_the_public_index(project, envforge, monkeypatch):
    project()
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "wrong")
    assert envforge("lock", *TARGET).status == 3


def test_the_settings_hold_for_a_requirements_file_beside_them(project, envforge, monkeypatch):
    project(LIMITS)
    monkeypatch.delenv("UV_NO_CONFIG")
    Path("requirements.in").write_text("corp\nalpha\n")
    assert versions_in(envforge("lock", *TARGET, "--json")).items() >= {"corp": "1.0", "beta": "2.0"}.items()


@pytest.mark.parametrize("command", ["lock", "check"])
def test_exclude_newer_is_obeyed(project, envforge, command):
    project('exclude-newer = "2026-01-01T00:00:00Z"')
    assert versions_in(envforge(command, *TARGET, "--json"))["gamma"] == "2.0"


@pytest.mark.parametrize("setting", ['resolution = "lowest"', 'exclude-newer = "1 week"'])
def test_a_setting_that_is_not_obeyed_is_named_at_its_line(project, envforge, setting):
    project(setting)
    findings = envforge("lock", *TARGET, "--json").json["findings"]
    assert [each["line"] for each in findings if each["rule"] == "setting-ignored"] == [7]


def test_a_workspace_member_comes_from_its_folder(project, envforge):
    project('workspace = { members = ["libs/*"] }\nsources = { corp = { workspace = true } }', "explicit = true")
    Path("libs/own").mkdir(parents=True)
    Path("libs/own/pyproject.toml").write_text('[project]\nname = "corp"\nversion = "0.3"\n')
    outcome = envforge("lock", *TARGET, "--json")
    assert (versions_in(outcome)["corp"], "source-ignored" in rules_in(outcome)) == ("0.3", False)


@pytest.mark.parametrize("has_project", [True, False])
def test_uv_lock_is_checked_and_started_from(project, envforge, stack, private, monkeypatch, has_project):
    project(OWN_SOURCE, "explicit = true")
    pins = uv_lock(monkeypatch)
    stack.add("gamma", "4.0")
    if has_project:
        assert versions_in(envforge("lock", *TARGET, "-o", "-", "--json")).items() >= pins.items()
        assert versions_in(envforge("lock", *TARGET, "-o", "-", "-P", "gamma", "--json"))["gamma"] == "4.0"
    else:
        Path("pyproject.toml").unlink()
        private.auth = None
    assert versions_in(envforge("check", "uv.lock", *TARGET, "--json")) == pins
    assert versions_in(envforge("lock", "uv.lock", *TARGET, "--json")).items() >= pins.items()


def poetry_lock(**packages):
    entries = (
        f'[[package]]\nname = "{name}"\nversion = "{version}"\noptional = false\ngroups = ["main"]\n{more}\n'
        for name, (version, more) in packages.items()
    )
    Path("poetry.lock").write_text("".join(entries) + '[metadata]\nlock-version = "2.1"\n')


def test_poetry_lock_gives_its_pins_and_its_private_index(envforge, private):
    private.auth = None
    source = f'[package.source]\ntype = "legacy"\nurl = "{private.url}"\nreference = "own"'
    poetry_lock(corp=("1.0", source), gamma=("1.0", ""), windows=("1.0", "markers = \"os_name == 'nt'\""))
    for command in ("check", "lock"):
        versions = versions_in(envforge(command, "poetry.lock", *TARGET, "--json"))
        assert (versions["corp"], versions["gamma"], "windows" in versions) == ("1.0", "1.0", False)


def test_a_pin_that_breaks_a_rule_is_found_at_its_line_and_gives_way(envforge, stack):
    poetry_lock(peft=("0.20.0", ""), torchao=("0.10.0", ""))
    finding = envforge("check", "poetry.lock", *TARGET, "--json").json["findings"][0]
    assert (finding["severity"], finding["file"], finding["line"] in (2, 8)) == ("error", "poetry.lock", True)
    assert versions_in(envforge("lock", "poetry.lock", *TARGET, "--json"))["torchao"] == "0.18.0"


@pytest.mark.parametrize("text", ["", "package = [1]", "[[package]]\nversion = '1'", "[[package]]\nname = 1", "<<<"])
def test_a_broken_foreign_lock_is_bad_input(envforge, text):
    Path("uv.lock").write_text(text)
    outcome = envforge("check", "uv.lock", *TARGET)
    assert (outcome.status, "uv.lock" in outcome.stderr) == (2, True)


@pytest.mark.parametrize(("priority", "util"), [("explicit", "9.0"), ("primary", "1.0")])
def test_poetrys_sources_are_obeyed(envforge, private, monkeypatch, priority, util):
    monkeypatch.setenv("POETRY_HTTP_BASIC_OWN_USERNAME", "me")
    monkeypatch.setenv("POETRY_HTTP_BASIC_OWN_PASSWORD", "s3cret")
    Path("pyproject.toml").write_text(
        '[tool.poetry.dependencies]\ncorp = { version = "*", source = "own" }\n'
        f'[[tool.poetry.source]]\nname = "own"\nurl = "{private.url}"\npriority = "{priority}"\n'
    )
    outcome = envforge("lock", *TARGET, "--json")
    assert versions_in(outcome).items() >= {"corp": "1.0", "corp-util": util}.items()
    assert "source-ignored" not in rules_in(outcome)


def test_fix_moves_a_constraint_and_leaves_an_override(project, envforge):
    settings = 'constraint-dependencies = ["torchao==0.10.0"]\noverride-dependencies = ["torch==2.11.0"]'
    project(settings, dependencies='"peft", "torchao", "torch"')
    outcome = envforge("check", *TARGET, "--fix")
    assert outcome.status == 0, outcome.stdout
    assert ("0.10.0" in (text := Path("pyproject.toml").read_text()), "torch==2.11.0" in text) == (False, True)

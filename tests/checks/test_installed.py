import subprocess

import pytest
from uv import find_uv_bin

from support.live import LiveEnvironment

BASE = {"torch": "2.9.0", "nvidia-cublas-cu12": "12.8", "filelock": "3.0", "numpy": "2.3.0"}


@pytest.fixture
def live(stack):
    def make(**versions):
        environment = LiveEnvironment(BASE)
        install = [find_uv_bin(), "pip", "install", "-q", "-p", environment.python, "--no-deps", "-i", stack.url]
        subprocess.run([*install, *(f"{name}=={version}" for name, version in versions.items())], check=True)
        return environment

    stack.add("wire", "3.0")
    stack.add("wire", "5.0")
    stack.add("board", "1.0", requires=["wire<4"])
    stack.add("board", "2.0", requires=["wire>=5"])
    return make


@pytest.fixture
def check(envforge):
    return lambda environment, *more: envforge("check", "-t", "cpu", "--env", environment.root, "--json", *more)


def test_every_declared_conflict_is_reported(stack, live, check):
    stack.add("pandas", "2.2.3", requires=["wire>=5", "absent; os_name == 'none'", "absent; extra == 'all'"])
    findings = check(live(pandas="2.2.3", board="2.0", wire="3.0")).json["findings"]
    assert [(each["severity"], each["message"]) for each in findings if each["rule"] == "declared-conflict"] == [
        ("error", "pandas 2.2.3 requires wire>=5, but wire is 3.0"),
        ("warning", "board 2.0 requires wire>=5, but wire is 3.0"),
    ]


def test_fix_moves_the_side_that_takes_fewer_changes(stack, live, check):
    for name in ("one", "two"):
        stack.add(name, "1.0", requires=["wire<4"])
        stack.add(name, "2.0", requires=["wire>=5"])
    environment = live(board="2.0", wire="3.0", one="1.0", two="1.0")
    before = environment.versions
    outcome = check(environment, "--fix")
    assert (outcome.status, outcome.json["diff"]) == (0, "-board==2.0\n+board==1.0\n")
    assert environment.versions == before | {"board": "1.0"}
    assert outcome.json["edits"][0] in outcome.stderr
    records = environment.records()
    assert (check(environment, "--fix").json["edits"], environment.records()) == ([], records)


def test_fix_mends_a_fault_of_the_matrix_and_keeps_torch(stack, live, check):
    environment = live(peft="0.20.0", torchao="0.10.0")
    assert check(environment).status == 1
    assert check(environment, "--fix").status == 0
    assert BASE.items() < environment.versions.items()


def test_what_cannot_be_mended_is_left_as_it_was(stack, live, check):
    stack.add("pandas", "2.2.3", requires=["wire>=6"])
    environment = live(pandas="2.2.3", wire="3.0")
    records = environment.records()
    outcome = check(environment, "--fix")
    assert (outcome.status, environment.records(), "Nothing was changed" in outcome.stderr) == (1, records, True)

"""`check --fix-code` writes no spelling that a pin anywhere in the project lacks."""

import json
import re
from pathlib import Path

import pytest

import envforge as api

OLD_CALL = "from transformers import TrainingArguments\nTrainingArguments(evaluation_strategy='no')\n"
PIN = "transformers==4.30.2"
PROJECT = '[project]\nname = "x"\nversion = "1"\n'


def notebook_of(*sources):
    return json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]})


@pytest.fixture
def rewritten(stack):
    """Write the files, fix the named ones, and return those that changed."""
    for version, needs in (("4.30.2", "tokenizers<0.14"), ("4.57.1", "tokenizers>=0.22")):
        stack.add("transformers", version, requires=[needs])
    for version in ("0.13.3", "0.22.0"):
        stack.add("tokenizers", version)

    def fix(files, *named):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        api.check(named, "cpu", fix_code=True, quick=True)
        return [name for name, text in files.items() if Path(name).read_text() != text]

    return fix


@pytest.mark.parametrize(
    "files",
    [
        {"src/requirements.txt": "transformers<4.41"},
        {"requirements.in": "transformers", "requirements.txt": PIN},
        {"requirements/train.txt": PIN},
        {"requirements.txt": "transformers\ntokenizers==0.13.3"},
        {"pyproject.toml": f"{PROJECT}dependencies = [{PIN!r}]"},
        {"pyproject.toml": f"{PROJECT}optional-dependencies.train = [{PIN!r}]"},
        {"pyproject.toml": "[tool.poetry.group.train.dependencies]\ntransformers = '~4.30'"},
        {"setup.py": f"from setuptools import setup\nsetup(install_requires=[{PIN!r}])"},
        {"setup.py": f"from setuptools import setup\nsetup(install_requires=choose([{PIN!r}]))"},
        {"docker/Dockerfile": f"FROM python:3.12\nRUN pip install {PIN}\n"},
        {"install.sh": f"pip install {PIN}\n"},
        {"README.md": f"## Install\n```sh\npip install {PIN}\n```\n"},
        {"environment.yml": "dependencies:\n  - transformers=4.30.2"},
        {"Pipfile": '[packages]\ntransformers = "==4.30.2"'},
        {"envforge.toml": 'inputs = ["base.txt"]', "base.txt": PIN},
    ],
    ids=" ".join,
)
def test_the_projects_pins_count_though_they_are_not_named(rewritten, files):
    files = files | {"src/train.py": OLD_CALL}
    assert rewritten(files, "src/train.py") == []
    newer = {
        name: re.sub(r"4\.(30\.2|30|41)", "4.57.1", text).replace("0.13.3", "0.22.0") for name, text in files.items()
    }
    newer = {name: text.replace("<", "<=") for name, text in newer.items()}
    is_readable = not ("Pipfile" in files or "choose" in files.get("setup.py", ""))
    assert rewritten(newer, "src/train.py") == ["src/train.py"] * is_readable


def test_a_lock_counts_and_is_named(rewritten, envforge):
    envforge("lock", PIN, "-t", "cpu", "--quick", "-o", "frozen.txt")
    assert rewritten({"train.py": OLD_CALL}, "train.py") == []
    assert "frozen.txt gives transformers 4.30.2" in envforge("check", "train.py", "-t", "cpu", "--fix-code").stderr


def test_each_folder_has_its_own_pins_and_a_shared_module_has_all(rewritten):
    files = {"new/a.py": f"import shared\n{OLD_CALL}", "new/shared.py": OLD_CALL, "old/b.py": OLD_CALL}
    assert rewritten(files | {"old/requirements.txt": PIN}, "new/a.py", "old/b.py") == ["new/a.py"]


def test_pins_outside_the_repository_do_not_count(rewritten):
    files = {"requirements.txt": PIN, "clone/.git/HEAD": "", "clone/a.py": OLD_CALL}
    assert rewritten(files, "clone/a.py") == ["clone/a.py"]


def test_a_notebook_suits_its_own_pip_lines_and_the_list_beside_it(rewritten):
    old, new = (notebook_of(f"%pip install {line}", OLD_CALL) for line in (PIN, "-U transformers"))
    assert rewritten({"a.ipynb": old, "b.ipynb": new}, "a.ipynb", "b.ipynb") == ["b.ipynb"]
    assert rewritten({"b.ipynb": new, "requirements.txt": PIN}, "b.ipynb") == []

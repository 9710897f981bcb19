"""Which adapters a `--forward` lock gets."""

import os
import subprocess
from pathlib import Path

import pytest

from support.stack import IMAGE, rules_in, versions_in, write_freeze

USES_FLOAT = "import numpy as np\ndef scale(x):\n    return np.float(x)\n"
OLD, NEW = "2021-01-01T00:00:00Z", "2025-01-01T00:00:00Z"


@pytest.fixture
def lock(stack, envforge):
    def run(*inputs, script=None):
        Path("train.py").write_text(script or "")
        return envforge("lock", *inputs, *(["train.py"] if script else []), "-t", "cpu", "--python", "3.12", "--json")

    return run


def commit_at(day):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "a commit"]):
        subprocess.run([*git, *words], check=True, env=os.environ | {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"})


def adapters_in(outcome):
    assert outcome.status == 0, outcome.stderr
    return {adapter["id"]: adapter["why"] for adapter in outcome.json["adapters"]}


def test_the_codes_use_is_refused_without_the_flag_and_adapted_with_it(lock, stack, envforge):
    stack.add("numpy", "1.23.5", tag="cp38-cp38-manylinux1_x86_64", files={"numpy/__init__.py": "float = float\n"})
    script = USES_FLOAT + "scale(1)\n"
    refused = lock("numpy==1.23.5", script=script)
    assert (refused.status, "--forward" in refused.json["error"]["hint"]) == (1, True)
    outcome = lock("numpy==1.23.5", "--forward", script=script)
    assert "train.py" in adapters_in(outcome)["numpy-float"]
    assert "api-removed" not in rules_in(outcome)
    assert lock("numpy==1.23.5", "--locked", script=script).status == 0


@pytest.mark.parametrize(("uploaded", "is_adapted"), [(OLD, True), (NEW, False)])
def test_a_use_inside_an_older_dependencys_function_counts(lock, stack, uploaded, is_adapted):
    stack.add("inner", "1.0", requires=["numpy"], files={"inner.py": USES_FLOAT}, uploaded=uploaded)
    stack.add("outer", "1.0", requires=["inner"])
    assert ("inner 1.0" in adapters_in(lock("outer", "--forward")).get("numpy-float", "")) is is_adapted


def test_an_old_release_is_kept_with_an_adapter_rather_than_moved(lock, stack):
    stack.add("numpy", "1.23.5", tag="cp38-cp38-manylinux1_x86_64", files={"numpy/__init__.py": "float = float\n"})
    stack.add("aged", "1.0", requires=["numpy"], files={"aged.py": "from numpy import float\n"}, uploaded=NEW)
    stack.add("aged", "2.0", requires=["numpy"], uploaded=NEW)
    outcome = lock("aged==1.0", "--forward")
    assert (list(adapters_in(outcome)), versions_in(outcome)["aged"]) == (["numpy-float"], "1.0")


def test_a_release_that_still_has_the_name_needs_none(lock, stack):
    stack.add("numpy", "1.23.5", files={"numpy/__init__.py": "float = float\n"})
    assert adapters_in(lock("numpy==1.23.5", "--forward", script=USES_FLOAT)) == {}


def test_what_cannot_be_installed_is_left_out_only_if_the_code_does_not_import_it(lock, stack):
    stack.add("faiss-gpu", "1.7", tag="cp38-cp38-manylinux1_x86_64")
    assert lock("faiss-gpu==1.7", "--forward", script="import faiss\n").status == 1
    outcome = lock("faiss-gpu==1.7", "--forward", script="import torch\n")
    assert [(move["name"], move["to"]) for move in outcome.json["moved"]] == [("faiss-gpu", None)]
    assert lock("faiss-gpu==1.7", "--locked", script="import torch\n").status == 0


def test_on_an_image_a_fast_changing_library_follows_the_projects_date(stack, envforge):
    stack.add("albumentations", "0.5", uploaded=OLD)
    stack.add("albumentations", "2.0", uploaded=NEW)
    Path("train.py").write_text("import albumentations, requests\n")
    commit_at("2021-06-01")
    image = write_freeze({**IMAGE, "albumentations": "2.0"})
    options = ("train.py", "-t", "colab-gpu", "--preinstalled", image, "--json", "-o", "-")
    assert versions_in(envforge("lock", *options))["albumentations"] == "2.0"
    versions = versions_in(envforge("lock", *options, "--forward"))
    assert (versions["albumentations"], versions["requests"], versions["torch"]) == ("0.5", "2.32.4", "2.11.0")


def test_all_the_way_to_today_moves_every_upper_bound(lock):
    lock("torch==2.8.0", "numpy<2")
    outcome = lock("torch==2.8.0", "numpy<2", "--forward", "--as-of", "now")
    assert {move["name"]: move["to"] for move in outcome.json["moved"]} == {"torch": "2.16.0", "numpy": "2.3.0"}
    assert lock("torch==2.8.0", "numpy<2", "--locked").status == 0


@pytest.mark.parametrize(("date", "is_adapted"), [("2022-01-01", True), ("2024-01-01", False), ("now", False)])
def test_a_changed_value_is_given_back_only_to_an_older_project(lock, stack, date, is_adapted):
    stack.add("transformers", "4.57.1")
    script = "import transformers\nif args.local_rank != -1:\n    pass\n"
    outcome = lock("--forward", "--quick", "--as-of", date, script=script)
    assert ("transformers-local-rank" in adapters_in(outcome)) is is_adapted


@pytest.mark.parametrize(
    ("pin", "line", "warns"),
    [
        ("pandas==1.3.4", "column.str.replace('[a-c]', 'X')", True),
        ("pandas==1.3.4", "column.str.replace('[a-c]', 'X', regex=True)", False),
        ("pandas==1.3.4", "column.str.replace('ab', 'X')  # .str.replace('[a]', '')", False),
        ("pandas==2.2.3", "column.str.replace('[a-c]', 'X')", False),
    ],
)
def test_a_move_warns_of_a_line_whose_result_changes_silently(lock, stack, pin, line, warns):
    stack.add("pandas", "1.3.4", tag="cp38-cp38-manylinux1_x86_64")
    stack.add("pandas", "2.2.3")
    found = lock(pin, "--forward", "--quick", script=f"import pandas\n{line}\n").json["findings"]
    assert [finding["line"] for finding in found if finding["rule"] == "changed-result"] == [2] * warns

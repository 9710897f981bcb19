"""`--forward` keeps an old transformers above its bound on tokenizers, for code that is tied to that release."""

import re
from pathlib import Path

import pytest

from envforge.formats.lock_file import read_lock
from support.stack import rules_in, versions_in

LOCK = Path("requirements.cpu.txt")
ADAPTER = "transformers-later-tokenizers"
TIED = "# A licence\nimport transformers\nclass Mine(transformers.Trainer):\n    def train(self): ...\n"
PLAIN = "import transformers\nclass Mine(transformers.Trainer):\n    def compute_loss(self): ...\n"


@pytest.fixture(autouse=True)
def index(stack):
    for version, minors in {"0.13.3": [311], "0.15.2": [311, 312], "0.22.2": [311, 312]}.items():
        for minor in minors:
            stack.add("tokenizers", version, tag=f"cp{minor}-cp{minor}-manylinux_2_17_x86_64")
    stack.add("accelerate", "0.20.3")
    stack.add("transformers", "4.28.1", requires=["tokenizers>=0.11.1,<0.14"])
    stack.add("transformers", "4.35.2", requires=["tokenizers>=0.14,<0.19"])
    return stack


def lock(envforge, requirement, code, *options, python="3.12"):
    Path("requirements.txt").write_text(f"{requirement}\n")
    Path("train.py").write_text(code)
    options = ("-t", "cpu", "--python", python, "--json", "--quick", *options)
    return envforge("lock", "requirements.txt", "train.py", *options)


@pytest.mark.parametrize(
    ("code", "python", "expected"),
    [(TIED, "3.12", ("4.28.1", "0.15.2")), (TIED, "3.11", ("4.28.1", "0.13.3")), (PLAIN, "3.12", ("4.35.2", "0.15.2"))],
)
def test_the_bound_is_lifted_only_for_tied_code_and_where_no_wheel_meets_it(envforge, code, python, expected):
    outcome = lock(envforge, "transformers==4.28.1", code, "--forward", python=python)
    assert (versions_in(outcome)["transformers"], versions_in(outcome)["tokenizers"]) == expected
    has_adapter = ADAPTER in {adapter.id for adapter in read_lock(LOCK).adapters}
    signs = {has_adapter, "bound-lifted" in rules_in(outcome), "`pip install --no-deps -r`" in LOCK.read_text()}
    assert signs == {expected == ("4.28.1", "0.15.2")}


def test_it_is_lifted_for_any_code_if_no_later_release_will_do(envforge, index):
    index.add("toolkit", "1.0", requires=["transformers<4.29"])
    index.add("transformers", "4.27.0", requires=["tokenizers>=0.11.1,<0.14"])
    assert versions_in(lock(envforge, "toolkit", PLAIN, "--forward"))["tokenizers"] == "0.15.2"


@pytest.mark.parametrize("command", ["python -m inner.real --lr 1", "python -u inner/real.py"])
def test_the_script_that_a_launcher_starts_counts(envforge, command):
    Path("inner").mkdir()
    Path("inner/real.py").write_text(TIED + "import some_optional_tool\n")
    outcome = lock(envforge, "transformers==4.28.1", f"import os\nos.system({command!r})\n", "--forward")
    assert versions_in(outcome)["transformers"] == "4.28.1"


def test_other_commands_accept_such_a_lock(envforge):
    lock(envforge, "transformers==4.28.1", TIED, "--forward")
    assert lock(envforge, "transformers==4.28.1", TIED, "--locked").status == 0
    for command in (["check", LOCK, "--quick"], ["dockerfile", LOCK], ["lock", LOCK, "--quick"]):
        outcome = envforge(*map(str, command), "--json")
        assert outcome.status == 0, outcome.stderr
        assert not [rule for rule in rules_in(outcome) if re.search("tokenizers|conflict|out-of-date", rule)]
    assert read_lock(LOCK).versions["transformers"] == "4.28.1"

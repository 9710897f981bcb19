"""What a lock for today's releases says about the code that stands in the way."""

from pathlib import Path

import pytest

from envforge.commands.obstacles import findings_of_today
from envforge.core.options import LockOptions, Request
from support.stack import versions_in

USES_FLOAT = "import numpy as np\ndef scale(x):\n    return np.float(x)\n"
HEADING = "To do without the adapters"
TODAY = ("--forward", "--as-of", "now")


@pytest.fixture
def lock(stack, envforge):
    def run(script, *words):
        Path("train.py").write_text(script)
        return envforge("lock", "train.py", *words, "-t", "cpu", "--python", "3.12")

    return run


def found(outcome, rule):
    assert outcome.status == 0, outcome.stderr
    return [finding for finding in outcome.json["findings"] if finding["rule"] == rule]


def test_it_ends_with_the_edits_and_the_dependencies_that_need_an_adapter(lock, stack):
    stack.add("aged", "1.0", requires=["numpy"], files={"aged.py": USES_FLOAT}, uploaded="2021-01-01T00:00:00Z")
    script = USES_FLOAT + "if __name__ == '__main__':\n    np.float(scale(1))\n"
    *_, heading, first, second, dependency = lock(script, "aged", *TODAY).stderr.splitlines()
    assert heading.startswith(HEADING)
    assert (first.split(": ")[::2], second.split(": ")[0]) == (["  train.py:3", "write float"], "  train.py:5")
    assert "aged 1.0 needs it" in dependency
    edits = found(lock(script, "aged", *TODAY, "--json"), "adapted")
    assert [(edit["file"], edit["line"]) for edit in edits] == [("train.py", 3), ("train.py", 5), (None, None)]


def test_another_forward_lock_shows_them_only_if_asked(lock):
    assert "write float" not in lock(USES_FLOAT, "numpy>=2", "--forward").stderr
    assert "write float" in lock(USES_FLOAT, "numpy>=2", "--forward", "-v").stderr


def test_a_lock_that_is_up_to_date_still_has_its_edits(lock):
    lock(USES_FLOAT, *TODAY)
    findings = findings_of_today(Path("requirements.cpu.txt"), Request(lock=LockOptions(as_of="now", forward=True)))
    assert [(str(edit.origin), edit.fix) for edit in findings if edit.rule == "adapted"] == [
        ("train.py:3", "write float")
    ]


@pytest.mark.parametrize(
    ("words", "is_said"),
    [(["-U"], True), (["--as-of", "now"], True), ([], False), (["-U", "transformers<4.50"], False)],
)
def test_an_upgrade_says_where_the_code_holds_a_package_back(lock, stack, words, is_said):
    stack.add("transformers", "4.30.0")
    stack.add("transformers", "4.57.6")
    held = found(lock("import transformers\ntransformers.AdamW\n", *words, "--json"), "held-by-code")
    expected = [(["transformers"], 2, "write torch.optim.AdamW")] if is_said else []
    assert [(finding["packages"], finding["line"], finding["fix"]) for finding in held] == expected


def test_todays_release_is_taken_where_an_adapter_mends_its_changed_behaviour(lock, stack, monkeypatch):
    stack.add("datasets", "3.6.0")
    stack.add("datasets", "4.0.0")
    script = "import datasets\ndatasets.load_dataset('own.py')\n"
    (held,) = found(lock(script, *TODAY, "--json", "-o", "-"), "held-by-code")
    assert (held["line"], "Parquet" in held["fix"]) == (2, True)
    monkeypatch.setattr("envforge.locking.locker.rules_mended", lambda: {"datasets-loading-script"})
    assert versions_in(lock(script, *TODAY, "--json", "-o", "-"))["datasets"] == "4.0.0"

"""`check --forward`, and what plain `check` knows from the adapters."""

from pathlib import Path

import pytest

import envforge as api
from envforge.matrix.libraries import SystemLibrary

USES_FLOAT = "import numpy as np\nnp.float(1)\n"


@pytest.fixture
def check(stack, envforge):
    stack.add("numpy", "1.23.5", tag="cp38-cp38-manylinux1_x86_64")

    def run(requirements, script, *words):
        Path("requirements.txt").write_text(requirements)
        Path("train.py").write_text(script)
        return envforge("check", "requirements.txt", "train.py", "-t", "cpu", "--python", "3.12", "--json", *words)

    return run


def severities(outcome):
    return {finding["rule"]: finding["severity"] for finding in outcome.json["findings"]}


def test_what_a_move_or_an_adapter_mends_is_no_error(check):
    assert check("numpy==1.23.5\n", USES_FLOAT).status == 1
    outcome = check("numpy==1.23.5\n", USES_FLOAT, "--forward", "--strict")
    assert (outcome.status, severities(outcome)) == (0, {"pin-moved": "info", "adapted": "info"})
    assert sorted(path.name for path in Path().glob("[re]*")) == ["requirements.txt"]
    assert api.check(["requirements.txt", "train.py"], "cpu", python="3.12", forward=True).ok


def test_what_nothing_mends_is_still_an_error(check):
    outcome = check("numpy\nno-such-package\n", "import no_such_package\n", "--forward")
    assert (outcome.status, [finding["line"] for finding in outcome.json["findings"]]) == (1, [2])


def test_fix_writes_the_moved_pins_and_then_the_code(check):
    outcome = check("numpy == 1.23.5  # old\n", USES_FLOAT, "--forward", "--fix", "--fix-code")
    version = next(package["version"] for package in outcome.json["packages"] if package["name"] == "numpy")
    assert Path("requirements.txt").read_text() == f"numpy == {version}  # old\n"
    assert Path("train.py").read_text() == "import numpy as np\nfloat(1)\n"
    assert (len(outcome.json["edits"]), severities(outcome)) == (2, {})


def test_plain_check_offers_it_for_an_error_that_an_adapter_mends(check):
    error, *others = check("numpy>=2\ntorch\n", USES_FLOAT).json["findings"]
    assert error["fix"] == "numpy<1.24, or write float, or lock with --forward, which adds an adapter"
    assert "api-removed" not in [finding["rule"] for finding in others]


def test_a_locks_adapters_count(check, stack, envforge):
    stack.add("aged", "1.0", requires=["numpy"], files={"aged.py": "from numpy import float\n"})
    assert check("aged\nnumpy>=2\n", "import aged\n").status == 1
    envforge("lock", "requirements.txt", "-t", "cpu", "--python", "3.12", "--forward")
    outcome = envforge("check", "requirements.cpu.txt", "--json")
    assert (outcome.status, severities(outcome)) == (0, {})


@pytest.mark.parametrize(("second", "severity"), [("==4.6.0", "error"), ("", "warning")])
def test_two_versions_in_one_folder_are_reported(check, stack, second, severity):
    stack.add("opencv-python", "4.1.2")
    stack.add("opencv-python-headless", "4.6.0")
    outcome = check(f"opencv-python==4.1.2\nopencv-python-headless{second}\n", "import os\n")
    assert severities(outcome)["shared-folder"] == severity


def test_a_system_library_that_this_machine_lacks_is_reported(check, stack, monkeypatch):
    stack.add("soundfile", "0.10.3")
    monkeypatch.setattr(SystemLibrary, "is_on_this_machine", lambda _: False)
    assert "system-library-missing" in severities(check("soundfile==0.10.3\n", "import os\n"))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("isinstance(1, collections.Iterable)", ["error"]),
        ("from collections import Mapping\nMapping.register(a)", ["error"]),
        ("torch.symeig(a)", ["error"]),
        ("old = torch.symeig", ["warning"]),
        ("def f(): collections.Iterable\nif a: f()", ["warning"]),
        ("for name in names: setattr(collections, name, 1)\ncollections.Iterable", ["warning"]),
        ("collections.Iterable = 1\ncollections.Iterable", []),
        ("try: collections.Iterable\nexcept AttributeError: pass", []),
    ],
)
def test_a_name_that_is_gone_is_an_error_only_where_it_is_sure_to_fail(check, script, expected):
    findings = check("torch\n", f"import collections, torch\n{script}\n", "--quick").json["findings"]
    assert [finding["severity"] for finding in findings if finding["rule"] == "api-removed"] == expected


def test_a_default_that_is_no_longer_allowed_is_flagged_and_taken_out(check, stack):
    stack.add("transformers", "5.3.0")
    script = "import transformers\ntransformers.TrainingArguments('out', report_to=None, seed=1)\n"
    rule = "transformers-report-to-none"
    assert severities(check("transformers>=5\n", script, "--quick"))[rule] == "error"
    assert severities(check("transformers>=5\n", script, "--quick", "--forward"))[rule] == "error"
    assert rule not in severities(check("transformers>=5\n", script, "--quick", "--fix-code"))
    assert Path("train.py").read_text() == script.replace("report_to=None, ", "")

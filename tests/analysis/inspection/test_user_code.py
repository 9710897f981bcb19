"""The user's own code, through any package."""

from pathlib import Path

import pytest

from support.findings import found
from support.stack import versions_in

RUNNER = "class Runner:\n    def __init__(self{keyword}): ...\n{members}"
OLD = RUNNER.format(keyword=", fp16=False", members="    @property\n    def half(self): ...\n    def go(self): ...\n")


@pytest.fixture
def kit(publish):
    deep = {"__init__.py": OLD, "models/a/layers.py": "class Flash: ...\n"}
    tabled = "    def use(self, kind):\n        name = NAMES[kind]\n        setattr(self, name, 1)\n"
    new = {"__init__.py": RUNNER.format(keyword="", members=tabled), "models/a/layers.py": ""}
    publish("kit", {"1.0": deep, "1.1": deep, "2.0": new})


def script(source):
    Path("requirements.txt").write_text("torch\nkit\n")
    Path("train.py").write_text(source)
    return "requirements.txt", "train.py"


@pytest.mark.parametrize(
    "source",
    [
        "import os\nfrom kit.models.a.layers import Flash\n",
        "import kit\nkit.Runner(fp16=True)\n",
        "from kit import Runner\nRunner().go()\n",
        "from kit import Runner\nwidth = 8 if Runner().half else 4\n",
    ],
)
def test_a_use_bounds_the_package(source, kit, lock, check):
    inputs = script(source)
    assert versions_in(lock(*inputs))["kit"] == "1.1"
    assert lock(*inputs, "--locked").status == 0
    assert found(check(*inputs)) == [("api-removed", 2)]
    assert check(*inputs, "--fix").status == 0
    assert Path("requirements.txt").read_text() == "torch\nkit<2\n"


@pytest.mark.parametrize(
    "source",
    [
        "try:\n    from kit.models.a.layers import Flash\nexcept ImportError:\n    pass\n",
        "import kit\ndef unused():\n    kit.Runner(fp16=True)\n",
        "from kit import Runner\nrunner = Runner()\nrunner.half = True\nprint(runner.half)\n",
        "from kit import Runner\nrunner = Runner()\nif hasattr(runner, 'half'):\n    print(runner.half)\n",
    ],
)
def test_a_use_that_need_not_fail_bounds_nothing(source, kit, lock):
    assert versions_in(lock(*script(source)))["kit"] == "2.0"


@pytest.mark.parametrize(
    "members",
    [
        "    def start(self):\n        self.half = True\n",
        "    def __getattr__(self, name): ...\n",
        "    def load(self, key):\n        setattr(self, key, 1)\n",
    ],
)
def test_an_attribute_that_an_instance_may_gain_is_not_missing(members, publish, lock):
    publish("kit", {"1.0": OLD, "2.0": RUNNER.format(keyword="", members=members)})
    assert versions_in(lock(*script("import kit\nprint(kit.Runner().half)\n")))["kit"] == "2.0"


def test_a_conditional_use_is_steered_round_but_is_never_an_error(kit, lock, check):
    inputs = script("import sys, kit\nif sys.argv[1:]:\n    kit.Runner(fp16=True)\n")
    assert versions_in(lock(*inputs))["kit"] == "1.1"
    for outcome in (lock(*inputs, "kit==2.0"), check(*inputs)):
        assert (outcome.status, ("api-removed", 3) in found(outcome, "warning")) == (0, True)


def test_a_call_is_followed_into_the_package(publish, lib, lock):
    publish("kit", {"1.0": "import lib\nclass Runner:\n    def __init__(self):\n        lib.old()\n"}, requires=["lib"])
    assert versions_in(lock(*script("import kit\n"), "-o", "-"))["lib"] == "3.0"
    assert versions_in(lock(*script("import kit\nkit.Runner()\n"), "-o", "-"))["lib"] == "1.4"


def test_a_pin_that_lacks_the_name_is_refused_with_the_reason(kit, lock):
    outcome = lock(*script("from kit.models.a.layers import Flash\n"), "kit==2.0")
    assert outcome.status == 1
    assert "train.py line 1 uses kit.models.a.layers.Flash, which needs kit<2.0" in outcome.json["error"]["message"]


def test_a_module_that_its_distribution_dropped(stack, lock):
    stack.add("setuptools", "80.0.0", files={"setuptools/__init__.py": "", "pkg_resources/__init__.py": ""})
    stack.add("setuptools", "82.0.0", files={"setuptools/__init__.py": ""})
    Path("train.py").write_text("import pkg_resources\n")
    assert versions_in(lock("train.py"))["setuptools"] == "80.0.0"

from pathlib import Path

import pytest

from envforge.formats.lock_file import read_lock
from support.live import HERE
from support.stack import rules_in, versions_in

LOCK = ["lock", "-t", "cpu", *HERE, "--json"]


@pytest.fixture(autouse=True)
def trainer(stack):
    for version, torch in {"1.0": "torch>=1.7.*", "1.1": "torch>=1.8.*", "1.2": "torch>=1.9", "2.0": "torch"}.items():
        stack.add("trainer", version, requires=[torch])


def test_a_pin_stands_with_a_warning(envforge):
    locked = envforge(*LOCK, "trainer==1.0")
    assert (versions_in(locked)["trainer"], rules_in(locked)) == ("1.0", ["invalid-metadata"])


def test_forward_moves_it_to_the_nearest_release_that_pip_accepts(envforge):
    for _ in range(2):
        (move,) = envforge(*LOCK, "trainer==1.0", "--forward").json["moved"]
        assert (move["to"], "'torch>=1.7.*'" in move["why"]) == ("1.2", True)


def test_run_installs_the_pin_and_a_later_lock_keeps_it(envforge):
    Path("requirements.in").write_text("trainer==1.0\n")
    assert envforge("run", "-t", "cpu", *HERE, "--forward", "--", "python", "-c", "import trainer").status == 0
    assert read_lock(Path("requirements.cpu.txt")).versions["trainer"] == "1.0"
    assert versions_in(envforge(*LOCK, "--forward"))["trainer"] == "1.0"

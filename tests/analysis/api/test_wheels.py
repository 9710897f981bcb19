"""Does a release have a name: yes, no or unknown; and which releases do?"""

import contextlib

import pytest
from packaging.version import Version

from envforge.analysis.api.lookup import Presence
from envforge.analysis.api.needs import Need
from envforge.analysis.api.wheels import Wheel, Wheels
from envforge.analysis.releases import ReleaseStore
from envforge.core.distributions import IndexSettings
from envforge.core.reporting import Reporter
from envforge.index.client import Index
from envforge.matrix.load import load_matrix

YES, NO, UNKNOWN = Presence.YES, Presence.NO, Presence.UNKNOWN
SOURCE = """
import dataclasses, elsewhere
from elsewhere import borrowed
def fixed(size): ...
def loose(**options): ...
class Plain:
    def start(self):
        self.late = 1
class Derived(elsewhere.Base):
    def __init__(self):
        self.early = 1
@dataclasses.dataclass
class Options(elsewhere.Options):
    own: int
"""


@pytest.fixture
def wheels(stack):
    with (
        Index(IndexSettings(), Reporter()) as index,
        contextlib.closing(Wheels(ReleaseStore(index, load_matrix()), Reporter())) as opened,
    ):
        yield opened


def test_the_three_answers(stack, wheels):
    stack.add("lib", "1.0", files={"lib/__init__.py": SOURCE, "lib/broken.py": "not ) Python"})
    expected = {
        Need("from", "lib.borrowed"): YES,
        Need("from", "lib.absent"): NO,
        Need("attribute", "lib.borrowed.inner"): UNKNOWN,
        Need("import", "lib.broken"): YES,
        Need("from", "lib.broken.anything"): UNKNOWN,
        Need("keyword", "lib.fixed", "size"): YES,
        Need("keyword", "lib.fixed", "width"): NO,
        Need("keyword", "lib.loose", "width"): UNKNOWN,
        Need("keyword", "lib.Options", "own"): YES,
        Need("keyword", "lib.Options", "other"): UNKNOWN,
        Need("field", "lib.Plain.late"): YES,
        Need("field", "lib.Plain.never"): NO,
        Need("field", "lib.Derived.early"): YES,
        Need("field", "lib.Derived.never"): UNKNOWN,
    }
    assert {need: wheels.answer("lib", Version("1.0"), need).presence for need in expected} == expected


@pytest.mark.parametrize(("has_failed", "versions"), [(False, None), (True, "<1.4")])
def test_a_failed_run_settles_what_the_source_cannot(has_failed, versions, stack, wheels):
    for minor in range(10):
        source = SOURCE if minor < 4 else SOURCE.replace("early", "renamed")
        stack.add("lib", f"1.{minor}", files={"lib/__init__.py": source})
    need = Need("field", "lib.Derived.early")
    assert wheels.releases_meeting("lib", need, Version("1.9"), has_failed=has_failed) == versions


@pytest.mark.parametrize(("is_decisive", "presence"), [(False, UNKNOWN), (True, NO)])
def test_a_decisive_lookup_goes_by_the_outline(is_decisive, presence, stack, wheels):
    stack.add("lib", "1.0", files={"lib/__init__.py": "globals().update(table())\n"})
    with contextlib.closing(Wheel(wheels.release("lib", Version("1.0")).release, is_decisive=is_decisive)) as wheel:
        assert wheel.answer(Need("from", "lib.absent")).presence is presence

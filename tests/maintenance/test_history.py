"""From tiny wheels, through `matrix refresh`, to the answers of the lookup."""

from pathlib import Path

import pytest

from envforge.analysis.history import availability, by_last_name, path_in
from envforge.matrix.derived import own_folder

VERSIONS = ("90.0.0", "91.0.0", "92.0.0")
ARGUMENTS = "@dataclass\nclass Base:\n    {}: int\n@dataclass\nclass Args(Base):\n    own: int\n"
CONFIG = "from transformers import Args\n@dataclass\nclass Config(Args):\n"


@pytest.fixture
def history(stack, envforge):
    """Publishes one release for each source, or each mapping of files, and refreshes."""

    def publish(package, *sources):
        for version, source in zip(VERSIONS, sources, strict=True):
            files = source if isinstance(source, dict) else {"__init__.py": source}
            stack.add(package, version, files={f"{package}/{path}": text for path, text in files.items()})
        outcome = envforge("matrix", "refresh", package)
        assert outcome.status == 0, outcome.stderr

    return publish


def versions(dotted, keyword=None):
    found = availability(dotted, keyword)
    return found and found.versions


def test_only_what_comes_or_goes_is_written(history):
    history(
        "datasets",
        "def stays(): ...\ndef old(): ...",
        "def stays(): ...\nclass Brief: ...",
        "def stays(): ...\nnew = 1",
    )
    assert availability("datasets.old")[:5] == ("datasets", "datasets.old", "<91.0", None, "91.0.0")
    assert availability("datasets.Brief.method")[1:5] == ("datasets.Brief", ">=91.0,<92.0", "91.0.0", "92.0.0")
    assert availability("datasets.new")[2:5] == (">=92.0", "92.0.0", None)
    assert (availability("datasets.stays"), availability("datasets.never")) == (None, None)
    assert "stays" not in path_in(own_folder(), "datasets").read_text()


@pytest.mark.parametrize(
    "later",
    [
        "def __getattr__(name):\n    if name == 'old':\n        return 1",
        "from numpy import *",
        "import sys\nsys.modules[f'{__name__}.old'] = sys",
        "globals()['old'] = 1",
        "from numpy import ones as old",
        "def old(): syntax of a later Python",
    ],
    ids=["shim", "star", "module-alias", "computed", "borrowed", "unparsed"],
)
def test_a_name_that_may_be_served_is_not_missing(history, later):
    history("datasets", "def old(): ...", later, "")
    assert versions("datasets.old") == "<92.0"


@pytest.mark.parametrize("later", ["def f(**options): ...", "@deprecate_kwarg('a')\ndef f(b): ...", "f = make()"])
def test_a_keyword_that_may_be_accepted_is_not_missing(history, later):
    history("datasets", "def f(a): ...", later, "def f(b): ...")
    assert versions("datasets.f", "a") == "<92.0"


def test_a_keyword_needs_its_callable_and_gets_the_decorators_new_name(history):
    shim = 'class Tool:\n    @deprecate_kwarg("a", version="92", new_name="b")\n    def use(self, b): ...'
    history("datasets", "", shim, "class Tool:\n    def use(self, b): ...")
    assert availability("datasets.Tool.use", "a")[2:] == (">=91.0,<92.0", "91.0.0", "92.0.0", "b", "a")
    assert availability("datasets.Tool.use", "b")[1:3] == ("datasets.Tool", ">=91.0")
    assert by_last_name("Tool.use", "a") == [availability("datasets.Tool.use", "a")]
    assert by_last_name("Tool.use", "b") == []


def test_a_method_that_moves_to_a_base_or_becomes_an_attribute_stays(history):
    before = "class Tool:\n    def moved(self): ...\n    def stored(self): ...\n    def gone(self): ..."
    after = "class Base:\n    def moved(self): ...\nclass Tool(Base):\n    def start(self):\n        self.stored = 1"
    history("datasets", before, after, after)
    assert [versions(f"datasets.Tool.{name}") for name in ("moved", "stored", "gone")] == [None, None, "<91.0"]


def test_a_moved_module_is_gone_though_a_lazy_package_spells_its_new_path(history):
    lazy = "import sys\nbelow = {'inner.moved': ['Thing']}\nsys.modules[__name__] = Lazy(below)"
    before = {"__init__.py": lazy, "moved.py": "", "inner/moved.py": ""}
    after = {"__init__.py": lazy, "inner/moved.py": ""}
    history("datasets", before, after, after)
    assert [versions(f"datasets.{name}") for name in ("moved", "inner.moved")] == ["<91.0", None]


def test_modules_come_and_go_and_a_package_hides_a_stale_module(history):
    old = {"__init__.py": "", "deep/er.py": "", "load.py": "def f(): ..."}
    new = {"__init__.py": "", "deep/other.py": "", "load.py": "def f(): ...", "load/__init__.py": "def g(): ..."}
    history("datasets", old, new, new)
    assert [versions(f"datasets.{name}") for name in ("deep.er.x", "load.f", "deep")] == ["<91.0", "<91.0", None]


def test_an_inherited_keyword_is_the_business_of_the_base(history):
    history("transformers", *(ARGUMENTS.format(name) for name in ("old", "new", "new")))
    assert versions("transformers.Args", "old") == "<91.0"
    history("trl", CONFIG + "    length: int\n    own: int", CONFIG + "    size: int", CONFIG + "    new: int")
    assert availability("trl.Config", "old")[:3] == ("transformers", "transformers.Args", "<91.0")
    assert availability("trl.Config", "length")[:3] == ("trl", "trl.Config", "<91.0")
    assert (availability("trl.Config", "own"), availability("trl.Config", "new")) == (None, None)


def test_a_file_of_the_users_is_not_overwritten(stack, envforge):
    mine = path_in(Path("out"), "peft")
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert (envforge("matrix", "refresh", "peft", "--into", "out").status, mine.read_text()) == (2, "mine")

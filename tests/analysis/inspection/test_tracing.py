"""What counts as a fault in a package's source. A false error costs more than a miss."""

import textwrap
from pathlib import Path

import pytest

from support.stack import versions_in

CERTAIN = {
    "attribute": "import lib\nvalue = lib.old",
    "type alias": "from lib import old\ntype Pair[T] = tuple[T, T]",
    "nested quotes": 'from lib import old\ndef f(x):\n    return f"{x["key"]}"',
    "base class": "import lib\nclass Mine(lib.old): ...",
    "decorator": "import lib as l\n@l.old\ndef f(): ...",
    "default": "import lib\ndef f(x=lib.old): ...",
    "annotation": "import lib\ndef f(x: lib.old): ...",
    "called at import": "import lib\ndef setup():\n    lib.old()\nsetup()",
    "handler that raises": "try:\n    from lib import old\nexcept ImportError:\n    raise RuntimeError('no')",
    "quiet": "import warnings\nwith warnings.catch_warnings():\n    from lib import old",
    "installed": "import importlib.util\nif importlib.util.find_spec('lib'):\n    from lib import old",
    "this Python": "import sys\nif sys.version_info >= (3, 9):\n    from lib import old",
    "this major Python": "import sys\nif sys.version_info.major == 3:\n    from lib import old",
    "this system": "import os, platform\nif os.name != 'nt' and platform.system() == 'Linux':\n    from lib import old",
    "comprehension": "import lib\nmade = [lib.old(size) for size in (1, 2)]",
    "version taken apart": """
        import lib
        def parts():
            pieces = lib.__version__.split(".")
            if len(pieces) < 2:
                return None
            try:
                major = int(pieces[0])
            except ValueError:
                return None
            return major, 0
        def check():
            found = parts()
            if found is None:
                return
            major, _ = found
            if major >= 1:
                lib.old()
        check()
    """,
}
HARMLESS = {
    "try": "try:\n    from lib import old\nexcept ImportError:\n    old = None",
    "suppress": "import contextlib\nwith contextlib.suppress(ImportError):\n    from lib import old",
    "deferred failure": "with try_import() as imports:\n    from lib import old",
    "value of a type alias": "import lib\ntype Old = lib.old",
    "lazy": "def later():\n    from lib import old",
    "method": "import atexit\nclass A:\n    def f(self):\n        from lib import old\natexit.register(A().f)",
    "type checking": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from lib import old",
    "postponed annotation": "from __future__ import annotations\nimport lib\ndef f(x: lib.old): ...",
    "hasattr": "import lib\nif hasattr(lib, 'old'):\n    lib.old()",
    "version": "import lib, packaging.version as v\nif v.Version(lib.__version__) < v.Version('2'):\n    lib.old",
    "unknown test": "import os, lib\nif os.path.exists('x'):\n    lib.old()",
    "unknown loop": "import os, lib\nfor each in os.listdir():\n    lib.old()",
    "early return": "import os, lib\ndef f():\n    if os.getpid():\n        return\n    lib.old()\nf()",
    "handler returns": "def f():\n try:\n  import absent\n except ImportError:\n  return\n from lib import old\nf()",
    "handler sets a flag": """
        from importlib.metadata import version
        try:
            version("absent")
            found = True
        except Exception:
            found = False
        if found:
            from lib import old
    """,
    "not installed": "import importlib.util\nif importlib.util.find_spec('absent'):\n    from lib import old",
    "other system": "import sys\nif sys.platform == 'win32':\n    from lib import old",
    "patched": "import lib\nif not hasattr(lib, 'old'):\n    lib.old = lib.new\nlib.old()",
    "comprehension that skips": "import os, lib\n[lib.old(n) for n in (1, 2) if os.getpid()]\n[lib.old for n in ()]",
    "generator": "import lib\nmade = (lib.old(size) for size in (1, 2))",
    "main": "if __name__ == '__main__':\n    from lib import old",
    "in no release": "from lib import misread",
}


def lib_chosen(lock):
    outcome = lock("app")
    assert not [each for each in outcome.json["findings"] if each["severity"] != "info" and "app" in each["packages"]]
    return versions_in(outcome)["lib"]


@pytest.mark.parametrize("case", [*CERTAIN, *HARMLESS])
def test_only_what_is_certain_to_run_counts(case, publish, lib, lock, stack):
    stack.add("packaging", "25.0")
    publish("app", {"1.0": textwrap.dedent({**CERTAIN, **HARMLESS}[case])}, requires=["lib", "packaging"])
    assert lib_chosen(lock) == ("1.4" if case in CERTAIN else "3.0")


LAZY = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .part import A\ndef __getattr__(name): ...\n"
SCAN = """import importlib, os
from os import path as osp
def scandir(folder): ...
files = scandir(osp.dirname(osp.abspath(__file__)))
names = [osp.splitext(osp.basename(file))[0] for file in files if file.endswith("{}")]
[importlib.import_module(f"middle.{{name}}") for name in names]
"""
LOOP = """import importlib, os
for file in sorted(os.listdir(os.path.dirname(__file__))):
    if file.endswith(".py") and not file.startswith("{}"):
        importlib.import_module("middle." + file[: file.find(".py")])
"""


@pytest.mark.parametrize(
    ("importer", "init", "chosen"),
    [
        ("import middle", LAZY, "3.0"),
        ("from middle import A", LAZY, "1.4"),
        ("from middle import A", "try:\n    from .part import A\nexcept ImportError:\n    A = None\n", "3.0"),
        ("import middle", "import pkgutil\n__all__ = ['part']\nload(pkgutil.walk_packages(__path__))\n", "1.4"),
        ("import middle", "import importlib\nimportlib.import_module('.part', __package__)\n", "1.4"),
        ("import middle", SCAN.format("rt.py"), "1.4"),
        ("import middle", SCAN.format("_other.py"), "3.0"),
        ("import middle", LOOP.format("_"), "1.4"),
        ("import middle", LOOP.format("p"), "3.0"),
    ],
)
def test_a_submodule_counts_only_if_it_is_loaded(importer, init, chosen, publish, lib, lock):
    publish("middle", {"1.0": {"__init__.py": init, "part.py": "from lib import old\nA = 1\n"}}, requires=["lib"])
    publish("app", {"1.0": importer}, requires=["middle"])
    assert lib_chosen(lock) == chosen


@pytest.mark.parametrize(
    ("later", "chosen"),
    [
        ("def __getattr__(name):\n    return find(name)\n", "2.0"),
        ("from .moved import fallback\n__getattr__ = fallback()\n", "2.0"),
        ("def __getattr__(name):\n    if name == 'old':\n        return 1\n", "2.0"),
        ("def __getattr__(name):\n    if name == 'other':\n        return 1\n    raise AttributeError(name)\n", "1.0"),
        ("for name in table():\n    globals()[name] = 1\n", "2.0"),
        ("def setup():\n    global old\n    old = 1\nsetup()\n", "2.0"),
        ("class A:\n    def f(self, key):\n        setattr(self, key, 1)\n        self.__dict__[key] = 1\n", "1.0"),
        ("def fill(config, key):\n    setattr(config, key, 1)\n", "1.0"),
        ("import lib\nfor name in table():\n    setattr(lib, name, 1)\n", "2.0"),
        ("import sys\nown = sys.modules.get('lib')\nown.__dict__.update(table())\n", "2.0"),
        ("from elsewhere import *\n", "2.0"),
        ({"__init__.py": "from ._core import *\n", "_core.cpython-312-x86_64-linux-gnu.so": b"\x7fELF"}, "2.0"),
        ("not ) Python\n", "2.0"),
    ],
)
def test_a_name_that_may_be_made_at_run_time_is_not_missing(later, chosen, publish, lock):
    publish("lib", {"1.0": "old = 1\n", "2.0": later})
    publish("app", {"1.0": "from lib import old\n"}, requires=["lib"])
    assert versions_in(lock("app"))["lib"] == chosen


FINDER = "import sys\ndef install():\n    sys.meta_path.insert(0, Finder())\n"
MADE_PRIVATE = {"__init__.py": "from ._old import old\n", "_old.py": "def old(): ...\n"}


@pytest.mark.parametrize(
    ("later", "chosen"),
    [
        ("", "1.0"),
        ("import sys\nsys.modules['lib.old'] = sys\n", "2.0"),
        ({"__init__.py": "from .moved import install\ninstall()\n", "moved.py": FINDER}, "2.0"),
        ({"__init__.py": "", "unused.py": FINDER}, "1.0"),
        (MADE_PRIVATE, "1.0"),
    ],
)
def test_a_module_is_missing_unless_it_is_registered(later, chosen, publish, lock):
    publish("lib", {"1.0": {"__init__.py": "", "old.py": ""}, "2.0": later})
    publish("app", {"1.0": "import lib.old\n"}, requires=["lib"])
    assert lib_chosen(lock) == chosen


@pytest.mark.parametrize(("moved", "chosen"), [("lib.old", "2.0"), ("lib.other", "1.0")])
def test_a_finder_serves_a_from_import_that_it_quotes(moved, chosen, publish, lock):
    later = {"__init__.py": "from . import moved\n", "moved.py": f"MOVED = ['{moved}']\n{FINDER}install()\n"}
    publish("lib", {"1.0": {"__init__.py": "", "old.py": ""}, "2.0": later})
    publish("app", {"1.0": "from lib import old\n"}, requires=["lib"])
    assert lib_chosen(lock) == chosen


def test_a_function_does_not_stand_for_its_module_in_a_script(publish, lock):
    publish(
        "lib", {"1.0": {"__init__.py": "from .old import old\n", "old.py": "def old(): ...\n"}, "2.0": MADE_PRIVATE}
    )
    Path("train.py").write_text("from lib.old import old\n")
    assert versions_in(lock("lib", "train.py"))["lib"] == "1.0"


def test_source_beside_its_compiled_module_does_not_run(publish, lib, lock):
    files = {"__init__.py": "from . import fast\n", "fast.py": "from lib import old\n", "fast.abi3.so": b"\x7fELF"}
    publish("app", {"1.0": files}, requires=["lib"])
    assert lib_chosen(lock) == "3.0"


@pytest.mark.parametrize(
    ("source", "listed"),
    [
        ("from lib import there", []),
        ("from lib import perhaps", ["app"]),
        ("import importlib\nimportlib.import_module('lib')", []),
        ("import importlib, plugins\nimportlib.import_module(plugins.first())", ["app"]),
        ("import importlib, plugins\n[importlib.import_module(name) for name in plugins.names()]", ["app"]),
    ],
)
def test_a_package_is_not_inspected_if_an_import_was_given_up_on(source, listed, publish, check):
    publish("lib", {"1.0": "there = 1\nglobals().update(table())\n"})
    publish("plugins", {"1.0": "def first(): ...\ndef names(): ...\n"})
    publish("app", {"1.0": {"__init__.py": "from . import part\n", "part.py": source}}, requires=["lib", "plugins"])
    assert check("app").json["not_inspected"] == listed


def test_a_module_that_moved_to_another_wheel_is_not_missing(publish, stack, lock):
    publish("lib", {"1.0": {"__init__.py": "", "old.py": ""}})
    publish("lib", {"2.0": ""}, requires=["lib-extras"])
    stack.add("lib-extras", "1.0", files={"lib/old.py": ""})
    publish("app", {"1.0": "import lib.old\n"}, requires=["lib"])
    assert lib_chosen(lock) == "2.0"


@pytest.mark.parametrize(
    ("later", "chosen"),
    [
        ("def make(width): ...\n", "1.0"),
        ("def make(width, **others): ...\n", "2.0"),
        ("from .compat import renamed\n@renamed\ndef make(width): ...\n", "2.0"),
        ("from elsewhere import wrap\n@wrap\ndef make(width): ...\n", "2.0"),
        ("import dataclasses, elsewhere\n@dataclasses.dataclass\nclass make(elsewhere.Base):\n    width: int\n", "2.0"),
    ],
)
def test_keywords(later, chosen, publish, lock):
    compat = "def renamed(function):\n    return alias(function, 'size')\n"
    publish("lib", {"1.0": "def make(size): ...\n", "2.0": {"__init__.py": later, "compat.py": compat}})
    publish("app", {"1.0": "import lib\nlib.make(size=1)\n"}, requires=["lib"])
    assert versions_in(lock("app"))["lib"] == chosen


@pytest.mark.parametrize(
    "source",
    [
        "low, high = digit_version('1.1.0rc4'), digit_version('2.0')\n"
        "found = digit_version(lib.__version__)\nassert found >= low and found < high, 'wrong lib'",
        "found = tuple(int(part) for part in lib.__version__.split('.')[:2])\n"
        "if (found < (1, 1) or found > (1, 4)) and os.environ.get('SKIP', '0') != '1':\n    raise ImportError('no')",
        "if not parse('1.1') <= parse(importlib.metadata.version('lib')) < parse('2'):\n    raise RuntimeError",
    ],
)
def test_a_version_check_in_code_is_a_bound(source, publish, lib, lock, check):
    publish("app", {"1.0": f"import os, lib, importlib.metadata\n{source}\n"}, requires=["lib"])
    assert lib_chosen(lock) == "1.4"
    [error] = [each for each in check("app", "lib==1.0").json["findings"] if each["severity"] == "error"]
    assert (error["rule"], error["fix"]) == ("app-lib-check", "lib>=1.1,<2.0")


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        ("from google.protobuf import descriptor\ndescriptor.FieldDescriptor(name='a')\n", "protobuf<3.21"),
        (
            "from google.protobuf import runtime_version as v\n"
            "v.ValidateProtobufRuntimeVersion(v.Domain.PUBLIC, 6, 31, 1, '', 'a.proto')\n",
            "protobuf>=6.31.1",
        ),
    ],
)
def test_generated_protobuf_code_bounds_protobuf(source, fix, publish, stack, check):
    files = {
        "google/protobuf/__init__.py": "",
        "google/protobuf/descriptor.py": "class FieldDescriptor:\n    def __init__(self, name): ...\n",
        "google/protobuf/runtime_version.py": "Domain = 1\ndef ValidateProtobufRuntimeVersion(*given): ...\n",
    }
    stack.add("protobuf", "5.29.0", files=files)
    publish("app", {"1.0": {"__init__.py": "from . import a_pb2\n", "a_pb2.py": source}}, requires=["protobuf"])
    [error] = [each for each in check("app").json["findings"] if each["severity"] == "error"]
    assert (error["fix"], "app/a_pb2.py line 2" in error["evidence"]) == (fix, True)


@pytest.mark.parametrize(("declared", "chosen"), [("old", "2.0"), ("other", "1.0")])
def test_a_stub_in_newer_syntax_is_searched_as_text(declared, chosen, publish, lock):
    stub = f"newer ) syntax\ndef {declared}(): ...\n" + "#\n" * 2000
    publish("lib", {"1.0": "old = 1\n", "2.0": {"__init__.py": "x = 1\n", "__init__.pyi": stub}})
    publish("app", {"1.0": "from lib import old\n"}, requires=["lib"])
    assert lib_chosen(lock) == chosen


def test_a_name_that_was_deprecated_on_the_importers_day_and_is_now_gone(publish, lock):
    deprecated = "def __getattr__(name):\n    if name == 'flag8':\n        return 1\n"
    for version, source, year in (("1.0", "flag8 = 1\n", 2021), ("1.1", deprecated, 2022), ("2.0", "x = 1\n", 2024)):
        publish("lib", {version: source}, uploaded=f"{year}-01-01T00:00:00Z")
    publish(
        "app",
        {"1.0": "import lib\nclass A:\n    kinds = (lib.flag8,)\n"},
        requires=["lib"],
        uploaded="2023-01-01T00:00:00Z",
    )
    assert lib_chosen(lock) == "1.1"

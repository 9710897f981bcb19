"""The hook that applies adapters, as the wheel installs it, on small libraries of our own."""

import datetime
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from envforge.formats.adapter_wheel import wheel_files
from envforge.matrix.adapters import Adapter

LIBRARY = {
    "lib/__init__.py": """
        def stub():
            raise RuntimeError("removed")
        def __getattr__(name):
            if name == "lazy":
                return "own"
            raise AttributeError(name)
        def mel(signal, *, rate, bins=8):
            return signal, rate, bins
        class Plan:
            def __init__(self, size=0):
                self.size = size
            @classmethod
            def load(cls, path):
                return cls.__name__, path
        class Child(Plan):
            pass
        """,
    "lib/heavy.py": "def new():\n    return 'new'\n",
    "swapped.py": "import sys, types\nsys.modules[__name__] = type('Lazy', (types.ModuleType,), {})(__name__)\n",
    "lazy.py": """
        import sys, types
        class Lazy(types.ModuleType):
            def __getattr__(self, name):
                raise AttributeError(name)
        sys.modules[__name__] = Lazy(__name__)
        """,
}


def run(script, **actions):
    adapter = Adapter("x", "lib", "*", datetime.date(2020, 1, 1), "", "", "", (), "", actions)
    for path, text in {**LIBRARY, **wheel_files([adapter])}.items():
        Path("site", path).parent.mkdir(parents=True, exist_ok=True)
        Path("site", path).write_text(textwrap.dedent(text) if path in LIBRARY else text)
    start = "import site, sys; site.addsitedir('site'); site.addsitedir('site')\n"
    ended = subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True)
    return ended.stdout.strip() or ended.stderr.splitlines()[-1]


def test_a_name_is_imported_only_at_its_first_use():
    script = "a = 'lib' in sys.modules; import lib; b = 'lib.heavy' in sys.modules; print(a, b, lib.old(), lib.lazy)"
    assert run(script, names={"lib:old": "lib.heavy:new"}) == "False False new own"


def test_a_name_stays_when_a_lazy_package_replaces_itself_again():
    script = "import lazy; print(type(lazy)('lazy').old(), hasattr(type(lazy)('other'), 'old'))"
    assert run(script, names={"lazy:old": "lib.heavy:new"}) == "new False"


@pytest.mark.parametrize(
    ("script", "actions", "printed"),
    [
        ("from lib import stub; print(stub())", {"names": {"lib:stub": "lib.heavy:new"}}, "new"),
        ("from swapped import old; print(old())", {"names": {"swapped:old": "lib.heavy:new"}}, "new"),
        ("import lib; print(lib.Plan.size2)", {"names": {"lib:Plan.size2": "math:pi", "lib:Gone.x": "math:e"}}, "3.14"),
        ("import lib; lib.other", {"names": {"lib:old": "math:pi"}}, "AttributeError"),
        ("from lib.gone import new; print(new())", {"modules": {"lib.gone": "lib.heavy"}}, "new"),
        ("import lib; print(lib.gone.new())", {"modules": {"lib.gone": "lib.heavy"}}, "new"),
        ("import lib; print(lib.Child(3, verbose=1).size)", {"ignored": {"lib:Plan.__init__": ["verbose"]}}, "3"),
        ("import lib; print(lib.Child.load(file=1))", {"renamed": {"lib:Plan.load": {"file": "path"}}}, "('Child', 1)"),
        ("import lib; print(lib.mel(1, 2, bins=3))", {"positional": {"lib:mel": ["", "rate", "bins"]}}, "(1, 2, 3)"),
        ("import lib; lib.mel(1, 2, rate=3)", {"positional": {"lib:mel": ["", "rate"]}}, "TypeError"),
        ("import os; print(os.environ['OLD_WAY'])", {"variables": {"OLD_WAY": "1"}}, "1"),
    ],
)
def test_each_kind_gives_the_old_behaviour(script, actions, printed):
    assert run(script, **actions).startswith(printed)

"""`--fix-code` writes what an adapter's plain alias stands for."""

import datetime
import json
from pathlib import Path

import pytest

from envforge.analysis.code import removed
from envforge.commands.fix_code import fix_code
from envforge.core.reporting import Reporter
from envforge.formats.inputs import read_inputs
from envforge.matrix.adapters import Adapter

ACTIONS = [
    ("numpy", ">=1.24", {"names": {"numpy:float": "builtins:float", "numpy:math": "math", "numpy:own": ".own:own"}}),
    ("numpy", ">=1.24,<2", {"names": {"numpy:bool": "builtins:bool"}}),
    ("python", ">=3.10", {"names": {"collections:Iterable": "collections.abc:Iterable"}}),
    ("pillow", ">=10", {"names": {"PIL.Image:ANTIALIAS": "PIL.Image:LANCZOS", "PIL.Image:A": "PIL.Image:Kind.A"}}),
    ("scipy", ">=1.3", {"names": {"scipy.misc:comb": "scipy.special:comb"}, "modules": {"scipy.old": "scipy.new"}}),
    ("scipy", ">=1.3", {"renamed": {"scipy:fit": {"n": "size"}}, "ignored": {"scipy:fit": ["loud"]}}),
]
NP = "import numpy as np\n"


@pytest.fixture(autouse=True)
def own_adapters(monkeypatch):
    day = datetime.date(2022, 1, 1)
    made = [Adapter("id", name, versions, day, "", "", "", (), "", actions) for name, versions, actions in ACTIONS]
    monkeypatch.setattr(removed, "adapters", lambda: dict(enumerate(made)))
    monkeypatch.setattr(removed, "_removals", removed._removals.__wrapped__)


def fixed(source, name="train.py", **versions):
    Path(name).write_bytes(source.encode())
    fix_code(read_inputs([name]), {"numpy": "2.1.3", "pillow": "11.3.0", "scipy": "1.16.0"} | versions, Reporter())
    return Path(name).read_bytes().decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            NP + "f('é np.float', np.float, np.float32, x.np.float, np.float(1).real)  # np.float",
            NP + "f('é np.float', float, np.float32, x.np.float, float(1).real)  # np.float",
        ),
        (NP + "def unused(x: np.float):\n  try: np.float(x)\n  except OSError: pass", None),
        (NP + "if __name__ == '__main__':\n\tprint(f'{np.float(1)}')", None),
        (NP + "np.math.factorial(3)", NP + "import math\nmath.factorial(3)"),
        ("import math\n" + NP + "np.math.pi", "import math\n" + NP + "math.pi"),
        (
            "import collections  # x\r\ncollections.Iterable\r\ncollections.Iterable",
            "import collections  # x\r\nimport collections.abc\r\ncollections.abc.Iterable\r\ncollections.abc.Iterable",
        ),
        (
            "def f():\n\timport collections\n\tcollections.Iterable",
            "def f():\n\timport collections\n\timport collections.abc\n\tcollections.abc.Iterable",
        ),
        (
            "from collections import deque, Iterable\nIterable.register(a)",
            "from collections import deque\nfrom collections.abc import Iterable\nIterable.register(a)",
        ),
        ("from PIL import Image\nImage.ANTIALIAS", "from PIL import Image\nImage.LANCZOS"),
        (
            "from PIL import Image\ntry: f(Image.ANTIALIAS)\nexcept OSError: pass",
            "from PIL import Image\ntry: f(Image.LANCZOS)\nexcept OSError: pass",
        ),
        ("from scipy import misc\nmisc.comb(2)", "from scipy import misc\nimport scipy.special\nscipy.special.comb(2)"),
        ("import os, scipy.old as old", "import os, scipy.new as old"),
        ("from scipy.old import a\nfrom scipy import old", "from scipy.new import a\nfrom scipy import new as old"),
        ("import scipy\nscipy.fit(1, n=2, loud=cli.loud)", "import scipy\nscipy.fit(1, size=2)"),
        ("import scipy\nscipy.fit(\n  loud='a',\n  b=1,\n)", "import scipy\nscipy.fit(\n  b=1,\n)"),
    ],
)
def test_an_alias_is_rewritten(before, after):
    after = after or before.replace("np.float", "float")
    assert fixed(before) == after
    assert fixed(after) == after


@pytest.mark.parametrize(
    "source",
    [
        NP + "float = 'fp16'\nnp.float",
        NP + "def f(float): return np.float(float)",
        NP + "from torch import *\nnp.float",
        NP + "np.float = np.float32\nnp.float",
        NP + "def f(np): return np.float",
        NP + "math = 1\nnp.math.pi",
        NP + "np.own",
        NP + "np.bool",  # NumPy 2 has it again
        "import numpy as np; np.math.pi",
        "def f():\n  math.pi\n  import numpy as np\n  np.math.e\nimport math",
        "from PIL import Image\nx = Image.LANCZOS if hasattr(Image, 'LANCZOS') else Image.ANTIALIAS",
        "from PIL.Image import A",
        "import scipy.old\nscipy.old.a",
        "import scipy\nscipy.fit(loud=start())",
        "import scipy\nscipy.fit(loud=a if b else c)",
    ],
)
def test_what_might_break_stays(source):
    assert fixed(source) == source


def test_a_star_import_of_the_projects_own_counts_by_what_it_holds():
    source = NP + "from helpers import *\nnp.float"
    Path("helpers.py").write_text("def load(): pass\n")
    assert fixed(source) == source.replace("np.float", "float")
    Path("helpers.py").write_text("from torch import *\n")
    assert fixed(source) == source


def test_only_the_standard_library_is_written_for_a_release_that_has_the_old_name():
    source = NP + "from PIL import Image\nImage.ANTIALIAS, np.bool, np.float"
    assert fixed(source, pillow="9.5.0", numpy="1.19.5") == source.replace("np.", "")


def test_a_notebooks_import_goes_into_the_cell_of_the_first():
    def notebook(*sources):
        return json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]})

    before = notebook("!ls\nimport collections", "%time f(collections.Iterable)")
    after = notebook("!ls\nimport collections\nimport collections.abc", "%time f(collections.abc.Iterable)")
    assert fixed(before, "a.ipynb") == after

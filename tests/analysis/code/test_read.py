import random
from pathlib import Path

import pytest

from envforge.analysis.code.read import read_code
from envforge.core.errors import InputError
from envforge.formats.inputs import read_inputs

HEAD = "import lib\nfrom lib import Tool\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import lib.sub as s\ns.f(k=1)", "lib.sub.f(k)"),
        ("from lib import Tool as T\nmake = T\nmake(k=1)", "lib.Tool(k)"),
        ("from lib import *\nOther(k=1)", "lib.Other(k)"),
        ("Tool(**{'k': 1})", "lib.Tool(k)"),
        ("options = dict(j=1)\noptions['k'] = 2\nTool(**options)", "lib.Tool(k)"),
        ("options = {}\noptions.update(k=2)\nTool(**dict(options, j=1))", "lib.Tool(k)"),
        ("tool = Tool()\ntool.run(k=1)", "lib.Tool.run(k)"),
        ("Tool.from_list([]).run(k=1)", "lib.Tool.run(k)"),
        ("from functools import partial\npartial(Tool, k=1)", "lib.Tool(k)"),
        ("class Mine(Tool):\n    def __init__(self):\n        super().__init__(k=1)\nMine()", "lib.Tool(k)"),
        ("class Mine(Tool):\n    pass\nMine(k=1)", "lib.Tool(k)"),
        (
            "class Mine(Tool):\n    def __init__(self, j, **kw):\n        super().__init__(**kw)\nMine(k=1)",
            "lib.Tool(k)",
        ),
        ("def f():\n    late.g()\nimport lib as late\ndef main():\n    f()\nmain()", "lib.g"),
        ("if __name__ == '__main__':\n    Tool(k=1)", "lib.Tool(k)"),
        ("try:\n    Tool(k=1)\nfinally:\n    pass", "lib.Tool(k)"),
        ("if x:\n    !echo it's \\\n  (on\n%time await Tool(k=1)\nfiles = !ls\nTool?", "lib.Tool(k)"),
        ("%%capture\nTool(k=('%d'\n% 1))\n%matplotlib inline", "lib.Tool(k)"),
        ("print 'old'\nTool(k=1)", "lib.Tool(k)"),
        ("%%writefile train.py\nimport lib\nlib.f()", "lib.f"),
    ],
)
def test_a_use_is_found(uses, source, expected):
    assert expected in uses(HEAD, "this does not ( parse", source)


@pytest.mark.parametrize(
    "source",
    [
        "try:\n    Tool(k=1)\nexcept TypeError:\n    lib.other()",
        "if lib_version >= (4,):\n    Tool(k=1)\nelse:\n    lib.other()",
        "new = hasattr(lib, 'x')\nif not new:\n    Tool(k=1)",
        "try:\n    import other\n    HAS = True\nexcept ImportError:\n    HAS = False\nif HAS:\n    Tool(k=1)",
        "x = lib.a if hasattr(lib, 'a') else lib.b\nhasattr(lib, 'a') and lib.a",
        "def f():\n    if hasattr(lib, 'a'):\n        return 1\n    Tool(k=1)\nf()",
        "if typing.TYPE_CHECKING:\n    from lib import gone",
        "if False:\n    Tool(k=1)",
        "FAST = False\nif FAST:\n    Tool(k=1)",
        "with contextlib.suppress(TypeError):\n    Tool(k=1)",
        "def unused():\n    inner()\ndef inner():\n    Tool(k=1)",
        "Tool = make()\nTool(k=1)",
        "def f(lib):\n    lib.g()\nf([lib.x for lib in y])\nlambda Tool: Tool(k=1)",
        "class Tool:\n    pass\nTool(k=1)",
        "class Mine(Tool):\n    def __init__(self, k): ...\n    def run(self): ...\nMine(k=1).run()",
        "try:\n    from new import Tool\nexcept ImportError:\n    pass\nTool(k=1)",
        "options = dict(k=1)\noptions.pop('k')\nTool(**options)",
        "options = {}\nif x:\n    options['k'] = 1\nTool(**options)",
        "lib.gone = 1\nlib.gone()",
        "%%bash\nlib.f()",
        "'''\nlib.f()\n'''  # lib.g()",
    ],
)
def test_what_is_guarded_shadowed_or_unreached_binds_nothing(uses, source):
    assert uses(HEAD, source) == {"lib", "lib.Tool"}


def test_of_an_instances_field_only_the_field_itself_is_a_use(uses):
    assert uses(HEAD, "Tool().state.step") == {"lib", "lib.Tool", "lib.Tool.state"}


def test_a_keyword_is_placed_at_its_own_cell_and_line(notebook):
    code = read_code(read_inputs([notebook(HEAD, "%%time\n!ls \\\n -l\nTool(\n  k=1)")]))
    assert code.uses[-1].place.origin == ("a.ipynb", 5, 2)


def test_the_users_own_modules_are_no_imports(uses):
    Path("peft.py").touch()
    Path("datasets").mkdir()
    cells = ["%%writefile helper.py\nx = 1", "!git clone https://example.org/a/my-repo.git"]
    assert uses(*cells, "import peft, helper, my_repo, datasets") == {"datasets"}


def test_a_folder_is_read_with_its_requirements_and_without_its_venv():
    for name, text in {
        "job/requirements.txt": "numpy",
        "job/train.py": "from parts import build\nbuild()",
        "job/parts.py": "import lib\ndef build():\n    lib.used()\ndef spare():\n    lib.unused()",
        "job/env/pyvenv.cfg": "",
        "job/env/other.py": "import other",
        "datasets/prepare.py": "import other",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    inputs = read_inputs(["job", "datasets"])
    assert [wanted.name for wanted in inputs.requirements] == ["numpy", "datasets"]
    assert [use.dotted for use in read_code(inputs).uses if not use.place.caveat] == ["lib", "lib.used"]


def test_damaged_code_never_crashes_the_reader(notebook):
    chance = random.Random(7)
    texts = [path.read_text() for path in sorted((Path(__file__).parents[3] / "envforge/analysis/code").glob("*.py"))]
    read = 0
    for _ in range(40):
        text = list(chance.choice(texts))
        for _ in range(5):
            text[chance.randrange(len(text))] = chance.choice("!%?\\\n\0'\"([: ")
        try:
            inputs = read_inputs([notebook("".join(text), "x = " + "1+" * 5000 + "1", "a" + ".b()" * 400)])
        except InputError:
            continue
        read += bool(read_code(inputs).uses)
    assert read > 30

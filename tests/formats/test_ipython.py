import json

import pytest

from envforge.core.errors import Origin
from envforge.core.target import TargetOptions
from envforge.formats.inputs import read_inputs
from envforge.targets.colab import colab_target
from envforge.targets.load import load_target
from support.findings import write_notebook


@pytest.mark.parametrize(
    "source",
    [
        "%%capture out\n!pip install a==1",
        "%%bash\nset -e\ncat > x <<END\npip install b\nEND\npip install \\\n a==1",
        'text = """\n!pip install b\n"""\n!pip install a==1',
        "try:\n    import a\nexcept ImportError:\n    %pip install a==1",
        "get_ipython().system('pip install a==1')",
        'subprocess.run(\n    [sys.executable, "-m", "pip",\n     "install", "a==1"],\n    check=True,\n)',
        'version = "1"  # @param\n!pip install a=={version}',
        'version = "1"\nos.system(f"pip install a=={version}")',
        "packages = '-q a==1'\n!pip install $packages",
        "os.environ['VERSION'] = '1'\n!pip install a==$VERSION",
        "%%bash\nexport VERSION=1\npip install a==${VERSION}",
    ],
)
def test_ways_to_install(notebook, texts, rules, source):
    inputs = notebook(source)
    assert (texts(inputs), rules(inputs)) == (["a==1"], [])


@pytest.mark.parametrize(
    "setup",
    ["", "v = detect()", "v = '1'\nv += '.1'", "v = '1'\nif new:\n    v = '2'", "v = '1'\nfor v in found: pass"],
)
def test_an_unknown_version_keeps_the_package(notebook, texts, rules, setup):
    inputs = notebook(setup, "!pip install torch=={v} peft")
    assert (texts(inputs), rules(inputs)) == (["torch", "peft"], ["interpolated-argument"])


def test_this_machines_variables_are_not_the_notebooks(notebook, texts, monkeypatch):
    monkeypatch.setenv("VERSION", "1")
    assert texts(notebook("!pip install a==$VERSION")) == ["a"]


@pytest.mark.parametrize(
    "source",
    [
        "if colab:\n    !pip install a\nelse:\n    !pip install b\n!pip install c",
        "%%bash\nif true; then\n pip install a\nelse\n pip install b\nfi\npip install c",
    ],
)
def test_every_branch_is_read_and_said_to_be(notebook, texts, source):
    inputs = notebook(source)
    assert texts(inputs) == ["a", "b", "c"]
    assert [(each.rule, each.severity) for each in inputs.findings] == [
        ("conditional-install", "info"),
        ("conditional-install", "warning"),
    ]


def test_a_command_built_in_python_is_reported(notebook, rules):
    assert rules(notebook('subprocess.run([sys.executable, "-m", "pip", "install"] + names)')) == ["command-not-read"]


def test_a_file_that_the_notebook_writes_is_read_from_its_cell(save, notebook):
    save("r.txt", "stale")
    inputs = notebook("%%writefile r.txt\n# pins\na==1", "%%writefile -a r.txt\nb", "!pip install -r r.txt")
    assert [(each.text, each.origin) for each in inputs.requirements] == [
        ("a==1", Origin("train.ipynb", 3, 1)),
        ("b", Origin("train.ipynb", 2, 2)),
    ]


def test_cd_lasts_only_as_a_magic(save, notebook, texts):
    save("r.txt", "outer")
    save("repo/r.txt", "inner")
    assert texts(notebook("!cd repo", "!pip install -r r.txt")) == ["outer"]
    assert texts(notebook("%cd repo", "!pip install -r r.txt")) == ["inner"]


@pytest.fixture
def read_cell(tmp_path):
    return lambda source: read_inputs([write_notebook(source, name=str(tmp_path / "a.ipynb"))])


def names_on(inputs):
    targets = colab_target("colab-gpu"), load_target(TargetOptions(target="cpu"))
    return tuple(" ".join(each.name for each in inputs.on(target).requirements) for target in targets)


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("'google.colab' in sys.modules", ("a c", "b c")),
        ('"google.colab" in str(get_ipython())', ("a c", "b c")),
        ('"COLAB_" not in "".join(os.environ.keys())', ("b c", "a c")),
        ("not os.getenv('COLAB_RELEASE_TAG')", ("b c", "a c")),
        ("IN_COLAB", ("a c", "b c")),
        ("not is_colab()", ("b c", "a c")),
    ],
)
def test_the_target_decides_a_test_for_colab(read_cell, test, expected):
    inputs = read_cell(f"if {test}:\n    !pip install a\nelse:\n    !pip install b\n!pip install c")
    assert (names_on(inputs), inputs.findings) == (expected, [])


@pytest.mark.parametrize("test", ["IN_COLAB or IN_KAGGLE", "use_tpu", "'COLAB_TPU_ADDR' in os.environ"])
def test_any_other_test_leaves_both_branches(read_cell, test):
    inputs = read_cell(f"if {test}:\n    !pip install a\nelse:\n    !pip install b")
    assert (names_on(inputs), inputs.findings[0].rule) == (("a b", "a b"), "conditional-install")


def test_a_further_condition_inside_is_still_noted(read_cell):
    inputs = read_cell(
        "if IN_COLAB:\n  if fast:\n    !pip install a\nelif other:\n  !pip install b\nelse:\n  !pip install c"
    )
    assert names_on(inputs) == ("a b c", "b c")
    assert [each.origin.line for each in inputs.findings] == [2, 4, 6]


RUN = 'subprocess.run([sys.executable, "-m", "pip", "install", '


def notebook_json(source):
    cells = [{"cell_type": "markdown", "source": ["a"]}, {"cell_type": "code", "source": source.splitlines(True)}]
    return json.dumps({"cells": cells}, indent=1)


@pytest.mark.parametrize(
    ("before", "steps", "after"),
    [
        ("!pip install -q a 'b' # x", ["replace a a<2", "add b c>1"], "!pip install -q \"a<2\" 'b' 'c>1' # x"),
        ("%pip install a>=1.0 b > log", ["replace a a<2", "add b c"], '%pip install "a<2" b c > log'),
        ("!pip install a>=1.0 b", ["add a c"], "!pip install a>=1.0 c b"),
        ("!pip install a \\\n  b \\\n  c\nx = 1", ["remove b", "remove c"], "!pip install a\nx = 1"),
        ("!pip uninstall -y a; pip install a", ["replace a a==1"], "!pip uninstall -y a; pip install a==1"),
        ("!pip install a -f ./w\nx = 1", ["remove a"], "# removed: !pip install a -f ./w\nx = 1"),
        ("if x:\n    !pip install \\\n  a\n", ["remove a"], "if x:\n    pass  # removed: !pip install \\\n  # a\n"),
        ("!pip install a && ls", ["remove a"], "!true && ls"),
        ("out = !pip install a", ["remove a"], "out = !true"),
        ("%%bash\nif x; then\npip install a\nfi", ["remove a"], "%%bash\nif x; then\n:  # removed: pip install a\nfi"),
        ("%%bash\nif x; then pip install a; fi", ["remove a"], "%%bash\nif x; then true; fi"),
        ("v = '1'\n!pip install a=={v}", ["add a c"], "v = '1'\n!pip install a=={v} c"),
        (RUN + '"a", "b"])', ["replace a a<2", "remove b", "add a c"], RUN + '"a<2", "c"])'),
        (RUN + '\n  "a",\n])', ["add a c"], RUN + '\n  "a",\n  "c",\n])'),
        (f'try:\n  {RUN}\n  "a"])\n', ["remove a"], f'try:\n  pass  # removed: {RUN}\n  # "a"])\n'),
        ('os.system("pip install a")', ["replace a a<2"], "os.system(\"pip install 'a<2'\")"),
        ('os.system("pip install \\"a>1\\" b")', ["add a c<2"], 'os.system("pip install \\"a>1\\" \\"c<2\\" b")'),
    ],
)
def test_edits(edited, before, steps, after):
    assert edited("n.ipynb", notebook_json(before), *steps) == notebook_json(after)


def test_a_file_that_a_cell_writes(edited):
    def text(source):
        cells = [{"cell_type": "code", "source": each} for each in (source, "!pip install -r r.txt")]
        return json.dumps({"cells": cells})

    assert edited("n.ipynb", text("%%writefile r.txt\na"), "add a c<2") == text("%%writefile r.txt\na\nc<2")


@pytest.mark.parametrize(
    ("before", "steps", "after"),
    [
        ("# !pip install a \\\n#   b\n", ["replace b b<2"], '# !pip install a \\\n#   "b<2"\n'),
        ("# !pip install a\n", ["remove a"], "# removed: !pip install a\n"),
        ("get_ipython().system('pip install a')\n", ["add a c<2"], "get_ipython().system('pip install a \"c<2\"')\n"),
        (
            "get_ipython().run_line_magic('pip', 'install a b')",
            ["remove a"],
            "get_ipython().run_line_magic('pip', 'install b')",
        ),
        (
            r"get_ipython().run_cell_magic('capture', '', '!pip install a\n!pip install b\n')",
            ["add b c"],
            r"get_ipython().run_cell_magic('capture', '', '!pip install a\n!pip install b c\n')",
        ),
    ],
)
def test_scripts(edited, before, steps, after):
    assert edited("s.py", before, *steps) == after


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("v = '1'\n!pip install a=={v}", "variable"),
        ("%%bash\nP=a\npip install $P", "variable"),
        ("!pip install a; pip install -U a", "several commands"),
    ],
)
def test_edits_that_are_refused(edit_refusal, source, reason):
    assert reason in edit_refusal("n.ipynb", notebook_json(source), "replace a a<2")


@pytest.mark.parametrize(
    ("lines", "expected", "is_whole"),
    [
        ('small = True\npin = "a==1" if small else "a==2"', ["a==1"], True),
        ('small = False\npin, _ = ("a==1", "b") if small else ("a==2", "c")', ["a==2"], True),
        ('version = "1"\npin = f"a=={version}" + ".2"', ["a==1.2"], True),
        ('pin = "a==1" if is_t4() else "a"', ["a"], False),
        ('pin = "a==" + newest()', ["a"], False),
        ('pin = "a==1" if is_t4() else "b"', [], False),
        ('small = True\nsmall = probe()\npin = "a==1" if small else "a==2"', ["a"], False),
    ],
)
def test_a_pin_in_a_variable(notebook, texts, rules, lines, expected, is_whole):
    inputs = notebook(lines + "\n!pip install {pin}")
    assert (texts(inputs), rules(inputs)) == (expected, [] if is_whole else ["interpolated-argument"])

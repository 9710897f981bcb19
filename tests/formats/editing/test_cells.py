import json

import pytest

RUN = 'subprocess.run([sys.executable, "-m", "pip", "install", '


def notebook(source):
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
    assert edited("n.ipynb", notebook(before), *steps) == notebook(after)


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
def test_refusals(refusal, source, reason):
    assert reason in refusal("n.ipynb", notebook(source), "replace a a<2")

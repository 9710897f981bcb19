def test_a_metadata_block(read):
    inputs = read('#!/bin/python\n# /// script\n# dependencies = [\n#   "trl>=1",\n# ]\n# ///\nimport trl\n', "a.py")
    assert [(each.text, each.origin.line) for each in inputs.requirements] == [("trl>=1", 4)]


def test_an_unclosed_block_is_refused(refusal):
    assert refusal('# /// script\n# dependencies = ["trl"]\nimport trl\n', "a.py").id == "invalid-script-block"


def test_an_exported_notebook(read, texts):
    source = "# %pip install a \\\n#   b\n!pip install c\nget_ipython().run_line_magic('pip', 'install d')\n"
    assert texts(read(source, "a.py")) == ["a", "b", "c", "d"]


def test_a_script_is_empty_only_without_imports(read, rules):
    assert rules(read("import torch\n", "a.py")) == []
    assert rules(read("print(1)\n", "a.py")) == ["empty-input"]
    assert rules(read("from tool import *\n", "a.py")) == rules(read("from tool import (\n  a)\n", "a.py")) == []

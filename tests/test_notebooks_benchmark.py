"""The harness of `make notebooks`, as far as it needs no stand-in for Colab."""

import os
import subprocess
import sys
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]
ENTRY = """
[[notebook]]
name = "{name}"
repository = "someone/course"
commit = "HEAD"
path = "lesson.ipynb"
date = 2022-03-04
swaps = {{ {name} = "tiny" }}
"""


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", "-C", folder, *identity, *words], text=True)


def test_a_notebook_is_swapped_and_dated_and_a_swap_that_misses_stops_it(tmp_path):
    course = tmp_path / "someone/course"
    course.mkdir(parents=True)
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("load('huge')")]), course / "lesson.ipynb")
    for words in (["init"], ["add", "."], ["commit", "-m", "Add"]):
        git(course, *words)
    (tmp_path / "list.toml").write_text(ENTRY.format(name="huge") + ENTRY.format(name="absent"))
    program = """
from benchmarks.notebooks.listing import Path, read_list
from benchmarks.notebooks.measure import Copy
for notebook in read_list(Path("list.toml")):
    Copy(notebook, Path(notebook.name).resolve()).prepare(".")
"""
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stderr.endswith("NotPrepared: no cell matches absent\n")
    copy = tmp_path / "huge/course"
    assert nbformat.read(copy / "notebook.ipynb", 4).cells[0].source == "load('tiny')"
    assert git(copy, "log", "--format=%cs", "--name-only").split() == ["2022-03-04", "notebook.ipynb"]

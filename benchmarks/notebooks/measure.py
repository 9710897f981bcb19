"""Prepare one notebook, and try to train it with envforge and with plain pip."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat

from benchmarks.notebooks.listing import Notebook
from benchmarks.notebooks.stand_in import HERE, stand_in
from benchmarks.repositories.listing import Project
from benchmarks.repositories.measure import OFFLINE, TIMED_OUT, TRAINS, Clone, NotPrepared, offline_builds

FILE, TARGET, PASSED = "notebook.ipynb", "colab-gpu", "Passed"
LOOPBACK = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
# The trial of `envforge run --steps 2`, with its stand-ins for Colab's own modules and logins.
TRIAL = """\
import pathlib, sys
from envforge.install.command import Command
from envforge.targets.colab import colab_target
command = Command((sys.argv[2],), steps=2, unattended=True, host=colab_target("colab-gpu", None).platform)
sys.exit(not command.run(pathlib.Path(sys.argv[1])).ok)
"""
INSTALL_LINE = re.compile(r"^[ \t]*[!%] *(pip3? install .*)", re.MULTILINE)


class Copy(Clone):
    """A git repository in `folder` that has one commit, with the notebook alone. The tiny files lie beside it."""

    def __init__(self, notebook: Notebook, folder: Path) -> None:
        caches = {"HF_HOME": "huggingface", "TORCH_HOME": "torch", "MPLCONFIGDIR": "matplotlib", "PIP_CACHE_DIR": "pip"}
        variables = {name: str(folder / "cache" / place) for name, place in caches.items()}
        variables |= {"NOTEBOOK": notebook.name, "TMPDIR": str(folder / "tmp")}
        super().__init__(Project(notebook.repository, notebook.commit, FILE, variables=variables), folder, [TARGET])
        self.notebook = notebook

    def prepare(self, source: str) -> None:
        notebook, mirror = self.notebook, self.folder / "mirror.git"
        self.root.mkdir(parents=True)
        for name in ("tmp", "cache"):
            (self.folder / name).mkdir()
        owner, name = notebook.repository.split("/")
        address = source if "{name}" in source else source.rstrip("/") + "/{owner}/{name}"
        self._git("clone", "--bare", "--shared", "--", address.format(owner=owner, name=name), mirror)
        for path in notebook.files:
            (self.root / Path(path).name).write_text(self._git("-C", mirror, "show", f"{notebook.commit}:{path}"))
        document = nbformat.reads(self._git("-C", mirror, "show", f"{notebook.commit}:{Path(notebook.path)}"), 4)
        for pattern, new in notebook.swaps.items():
            cells = [cell for cell in code_cells(document) if re.search(pattern, cell.source)]
            if not cells:
                raise NotPrepared(f"no cell matches {pattern}")
            for cell in cells:
                cell.source = re.sub(pattern, new, cell.source)
        nbformat.write(document, self.root / FILE)
        self._git("-C", self.root, "init")
        (self.root / ".git/info/exclude").write_text("*\n")
        self._git("-C", self.root, "add", "--force", FILE)
        self._git("-C", self.root, "-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "--message=Add")
        if notebook.data:
            self._make_data(notebook.data)

    def with_setup(self) -> str:
        status = self._run("setup", ["env", f"PYTHONPATH={HERE / 'offline'}", *self._setup, FILE])
        # A trial keeps what it adds to the caches, which a new Colab would not have.
        for folder in (self.root / f".venv-{TARGET}", self.folder / "cache/huggingface/datasets"):
            shutil.rmtree(folder, ignore_errors=True)
        return {0: PASSED, TIMED_OUT: "Out of time"}.get(status, "Not passed")

    def with_cell(self) -> str:
        if self._run("embed", [sys.executable, "-m", "envforge", "lock", FILE, "-t", TARGET, "--embed"]):
            return "Not embedded"
        document = nbformat.read(self.root / FILE, 4)
        first = code_cells(document)[0]
        with stand_in(self.folder / "colab") as venv:
            # Its status says nothing, since it may stop to ask for a restart.
            self._install("cell", first.source, venv)
            self._install("cell-again", first.source, venv)
            return self.judge(venv) if "environment trains" in self._printed("cell-again") else "The cell fails"

    def with_pip(self) -> str:
        """As on Colab, a line that fails stops nothing."""
        code = "\n".join(cell.source for cell in code_cells(nbformat.read(self.root / FILE, 4)))
        with stand_in(self.folder / "colab") as venv:
            if self._install("pip", "".join(f"!{line}\n" for line in INSTALL_LINE.findall(code)), venv) == TIMED_OUT:
                return "Out of time"
            return self.judge(venv)

    def judge(self, venv: Path) -> str:
        """A trial leaves out envforge's cell, and so does not count the steps of that cell's check."""
        status = self._run("trial", [*OFFLINE, *LOOPBACK, sys.executable, "-c", TRIAL, venv, FILE])
        return {0: TRAINS, TIMED_OUT: "Out of time"}.get(status, "Does not train")

    def _install(self, step: str, cell: str, venv: Path) -> int:
        script = self.folder / f"{step}.ipy"
        script.write_text(cell, encoding="utf-8")
        variables = [
            f"PATH={venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
            f"VIRTUAL_ENV={venv}",
            f"IPYTHONDIR={self.folder / 'cache/ipython'}",
            f"BENCHMARK_OFFLINE={offline_builds()['PYTHONPATH']}",
        ]
        return self._run(step, ["env", *variables, "python", "-m", "IPython", script])

    def _printed(self, step: str) -> str:
        return (self.folder / f"{step}.out").read_text(encoding="utf-8", errors="replace")

    def _git(self, *words: str | Path) -> str:
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{self.notebook.date}T23:59:59Z")
        done = subprocess.run(["git", *words], env=os.environ | dates, capture_output=True, text=True, check=False)
        if done.returncode:
            raise NotPrepared(done.stderr.strip())
        return done.stdout


def code_cells(document: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    return [cell for cell in document.cells if cell.cell_type == "code"]

"""Run the user's command in a venv. It is on the path of every `run`, so it imports little."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envforge import runtime
from envforge.core.attempts import Attempt
from envforge.core.foreground import run_in_foreground
from envforge.core.target import Platform
from envforge.install.import_paths import set_import_paths
from envforge.install.programs import CommandNotExecutable, CommandNotFound, search_path
from envforge.install.scratch import scratch_folder
from envforge.install.venv_locks import JOB_VARIABLE

RUNTIME = Path(runtime.__file__).parent


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    steps: int | None = None
    to_stderr: bool = False  # its stdout goes there too
    unattended: bool = False  # it gets no input
    trial: bool = False  # it is a trial even without `steps`, and then runs to its own end
    paths: tuple[str, ...] = ()  # folders to import from, after the standard library and what is installed
    host: Platform | None = None  # where a notebook is meant to run, which a trial stands in for

    @property
    def is_notebook(self) -> bool:
        return self.words[0].endswith(".ipynb")

    def moved(self, venv: Path, copy: Path) -> Command:
        """For a copy of the venv, if it names its program by a path into the original."""
        program = Path(self.words[0])
        if program.parent.resolve() != venv.resolve() / "bin":
            return self
        return replace(self, words=(str(copy.absolute() / "bin" / program.name), *self.words[1:]))

    def run(self, venv: Path, seconds: float = math.inf) -> Attempt:
        """A trial starts from the user's files as they are, and leaves them so."""
        venv, deadline = venv.absolute(), time.monotonic() + seconds
        set_import_paths(venv, self.paths)
        with contextlib.ExitStack() as cleanup:
            trial = None
            if self.steps or self.trial:
                from envforge.install.trial.session import start_trial

                trial = cleanup.enter_context(start_trial(venv, self.words, self.steps, self.host))
            scratch = cleanup.enter_context(scratch_folder()) if trial is None else trial.folder
            cells = self._cells()
            words = self._words(venv, scratch, cells)
            variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
            variables |= {"VIRTUAL_ENV": str(venv), "PATH": search_path(words[0], venv, scratch)}
            run = functools.partial(run_in_foreground, to_stderr=self.to_stderr, unattended=self.unattended)
            with _starting(words[0], venv):
                if trial is None:
                    variables[JOB_VARIABLE] = os.path.realpath(venv)
                    ended = run(
                        words, variables, leave_running=True, should_stop=lambda pid: time.monotonic() > deadline
                    )
                    return Attempt(ended.status, ended.output, None, ended.interrupted_by, ended.stopped)
                ended = run(
                    trial.launch(words),
                    variables | trial.variables,
                    should_stop=lambda pid: trial.end_if_over(pid) or time.monotonic() > deadline,
                    before_start=trial.enter,
                    hidden=trial.view.hidden,
                )
            if not self.is_notebook:
                return trial.outcome(ended)
            from envforge.install.trial.cells import with_cell

            return with_cell(trial.outcome(ended), self.words[0], [number for number, _ in cells], trial.events)

    def _cells(self) -> Sequence[tuple[int, str]]:
        if not self.is_notebook:
            return ()
        from envforge.formats.notebook import code_cells

        return [cell for cell in code_cells(Path(self.words[0])) if cell.source.strip()]

    def _words(self, venv: Path, scratch: Path, cells: Sequence[tuple[int, str]]) -> Sequence[str]:
        first, python = self.words[0], str(venv / "bin/python")
        if self.is_notebook:
            file = scratch / "notebook/cells.json"
            file.parent.mkdir()
            file.write_text(json.dumps(cells))
            return [python, str(RUNTIME / "notebook.py"), first, str(file)]
        return [python, *self.words] if first.endswith(".py") and os.path.isfile(first) else self.words


@contextlib.contextmanager
def _starting(program: str, venv: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename != program:
            raise
        if isinstance(error, FileNotFoundError):
            hint = "check its spelling, or add the package that has it to the inputs"
            raise CommandNotFound("no-command", f"there is no {program} in {venv.name} or on PATH", hint=hint) from None
        hint = "name its interpreter first, such as `bash` or `python`"
        raise CommandNotExecutable("no-command", f"cannot run {program}: {error.strerror}", hint=hint) from None

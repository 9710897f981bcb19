"""Run a notebook's cells in order, in IPython, and stop at the first error. `run` starts this file as a script.

Its arguments are the notebook, and a JSON file of its code cells. The lock has done the work of the install lines, so
they are skipped, and so is a restart of the kernel.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import traceback
import warnings
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import Mock

INSTALLERS = ("pip", "pip3", "uv", "conda", "mamba", "micromamba")
SKIPPED = "envforge: skipped an install line, since the venv has the locked packages"
WENT_ON = "envforge: the notebook goes on after a command that failed in cell "
# What it reports to a trial.
CELL, FAILED_COMMAND, RESTART = "cell", "failed-command", "restart"
_SUDO = 'while [ "${1#-}" != "$1" ]; do shift; done\nexec env "$@"'


class Restart(BaseException):
    """The cell ends its kernel."""


class Kernel:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.cell, self.pid = scratch, 0, os.getpid()
        self.errors: list[Any] = []  # those that IPython would have shown in this cell
        self.trial = getattr(sys.modules.get("_envforge_trial.trial.hook"), "this_trial", None)
        self.host: Any = self.trial and self.trial.settings["host"]
        self.shell = self._make_shell()
        if self.host:
            self._stand_in_for_the_host()

    def report(self, kind: str, what: Any = "") -> None:
        if self.trial:
            self.trial.process.report(event=(kind, what))

    def _make_shell(self) -> Any:
        """An IPython shell in which the installers do nothing."""
        for name in INSTALLERS:  # for `!pip` and `%%bash`
            self._add_program(name, f'echo "{SKIPPED}" >&2')
        (self.scratch / "ipython").mkdir()
        os.environ.update(PATH=f"{self.scratch}{os.pathsep}{os.environ['PATH']}", PIP_DRY_RUN="1", MPLBACKEND="Agg")
        os.environ.update(IPYTHONDIR=str(self.scratch / "ipython"))
        kind = import_module("IPython.core.interactiveshell").InteractiveShell
        if self.host and self.host["is_colab"]:  # notebooks look for this name in `str(get_ipython())`
            kind = type("Shell", (kind,), {"__module__": import_module("google.colab").__name__ + "._shell"})
        shell = kind.instance()
        for name in INSTALLERS:
            shell.register_magic_function(lambda line: print(SKIPPED, file=sys.stderr), magic_name=name)
        shell.register_magic_function(lambda line: None, magic_name="matplotlib")  # there is no screen
        shell.showtraceback = shell.showsyntaxerror = lambda *_, **__: self.errors.append(sys.exc_info()[1])
        shell.display_pub.publish, shell.display_pub.clear_output = _display, lambda wait=False: None
        shell.system, shell.ask_exit = self._system, self._restart
        shell.kernel = SimpleNamespace(shell=shell, do_shutdown=self._restart, comm_manager=Mock())  # for widgets
        import_module("IPython").Application.instance().kernel = shell.kernel
        kill, leave = os.kill, os._exit
        os.kill = lambda pid, signal: self._restart() if (pid, signal) == (self.pid, 9) else kill(pid, signal)
        os._exit = lambda status: self._restart() if _is_called_by_a_cell(self.pid) else leave(status)
        return shell

    def _stand_in_for_the_host(self) -> None:
        shell, host = self.shell, self.host
        for name in host["programs"]:
            self._add_program(name, f'echo "envforge: {name} is skipped in a trial" >&2')
        self._add_program("sudo", _SUDO)
        if not shutil.which("nvidia-smi"):
            self._add_program("nvidia-smi", 'echo "envforge: the CPU stands in for the GPU"')
        (self.scratch / "pip.py").write_text(f"if __name__ == '__main__':\n    print({SKIPPED!r})\n")
        (self.scratch / "gitconfig").write_text("[include]\npath = ~/.gitconfig\n")
        os.environ["PYTHONPATH"] += f"{os.pathsep}{self.scratch}"
        os.environ["GIT_CONFIG_GLOBAL"] = str(self.scratch / "gitconfig")
        for name in host["magics"]:
            shell.register_magic_function(lambda line: None, magic_name=name)
        shell.register_magic_function(lambda line, cell: shell.run_cell_magic("bash", line, cell), "cell", "shell")
        shell.input_transformers_cleanup.append(_assigning_by_magic)
        manager = shell.extension_manager
        load = manager.load_extension
        manager.load_extension = lambda name: None if name in host["extensions"] else load(name)
        # By these, libraries take their paths for notebooks, and argparse fails as it does there.
        shell.config.IPKernelApp.connection_file = "kernel.json"
        sys.argv += ["-f", "kernel.json"]

    def _add_program(self, name: str, script: str) -> None:
        (self.scratch / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.scratch / name).chmod(0o755)

    def _system(self, line: str) -> None:
        """Run a `!` line. IPython's own way would kill a command that waits for the end of the trial."""
        sys.stdout.flush()
        command = self.shell.var_expand(line, depth=1)
        status = self.shell.user_ns["_exit_code"] = subprocess.call(
            command, shell=True, executable=shutil.which("bash")
        )
        if status:
            print(f"{WENT_ON}{self.cell}", file=sys.__stderr__, flush=True)
            self.report(FAILED_COMMAND)

    def _restart(self, *arguments: Any, **keywords: Any) -> NoReturn:
        self.report(RESTART)
        raise Restart

    def run(self, number: int, source: str) -> BaseException | None:
        """Run a cell, and return the error that ends the notebook."""
        self.cell, self.errors = number, []
        self.report(CELL, number)
        if self.host and self.host["hidden"]:  # with no mounts, only Python's own calls are led to the folder
            source = re.sub(rf"(?<![\w./~}})-])(?={self.host['folder']}(?![\w.-]))", self.host["hidden"], source)
        result = self.shell.run_cell(source, store_history=True)
        sys.stdout.flush()
        error: BaseException | None = result.error_before_exec or result.error_in_exec
        if self.trial and self.trial.process.has("done"):  # `%run` keeps the exit to itself
            sys.exit(0)
        if error is None and any(isinstance(shown, Exception) for shown in self.errors):  # and a script's error
            _print_error(self.errors[-1])
            print(f"{WENT_ON}{number}", file=sys.stderr)
            self.report(FAILED_COMMAND)
        return None if isinstance(error, Restart) else error


def _assigning_by_magic(lines: list[str]) -> list[str]:
    """Spell `x = !command` with `%sx`. The image's IPython, as published, cannot read the first from Python 3.12 on."""
    is_python = not (lines and lines[0].startswith("%%"))
    return [re.sub(r"^(\s*\w[\w, ]*= *)!(?!=)", r"\1%sx ", line) for line in lines] if is_python else lines


def _display(data: dict[str, Any], *_: Any, **__: Any) -> None:
    """As in a kernel, this goes round `sys.stdout`, which a live progress bar may lead back to the display."""
    if "text/plain" in data:
        print(data["text/plain"], file=sys.__stdout__, flush=True)


def _is_called_by_a_cell(pid: int) -> bool:
    return os.getpid() == pid and sys._getframe(2).f_code.co_filename.startswith("<ipython-input")


def _print_error(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and "/IPython/" in frames.tb_frame.f_code.co_filename:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def main(notebook: Path, cells: Path) -> None:
    os.chdir(notebook.parent)
    sys.argv, sys.path[0] = [notebook.name], ""  # as in a kernel
    kernel = Kernel(cells.parent)
    for number, source in json.loads(cells.read_text(encoding="utf-8")):
        error = kernel.run(number, source)
        if isinstance(error, SystemExit):
            raise error
        if error is not None:
            print(f"{notebook.name} failed in cell {number}", file=sys.stderr)
            _print_error(error)
            sys.exit(1)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "To exit: use")  # IPython's advice on any SystemExit
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]))

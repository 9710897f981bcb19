"""What a Python process tells envforge about itself, and how it ends with the trial.

A process that has taken its last step does not exit. It waits to be killed together with the rest of the command, so
that no shell script or launcher goes on to what follows the training.
"""

import _sitebuiltins
import atexit
import contextlib
import fcntl
import functools
import json
import mmap
import os
import posix
import sys
import time
from typing import Any, NoReturn

from .patching import AfterImport, Function, replace

VARIABLE = "ENVFORGE_TRIAL"  # names the folder that holds these files
SETTINGS = "settings.json"
REPORTS = "reports.jsonl"
DONE = "done"  # some process has taken its last step
RELEASED = "released"  # the command's first process may exit
IN_USE = "in-use"  # locked for as long as envforge lives
# Why a trial is refused.
OTHER_PYTHON, OUTSIDE_VIEW, UNGUARDED_PROGRAM = "other-python", "outside-trial", "unguarded-program"
NO_HOOK, CONNECTION = "unwatched-python", "unguarded-connection"
_POLL_SECONDS = 0.02


class Process:
    def __init__(self, folder: str, envforge: int) -> None:
        self.folder, self.envforge = folder, envforge
        self.finished_in: int | None = None  # a pid, since a forked child inherits all this
        self.is_excused: Function = lambda: False
        self.exit_status: int | None = None  # of the SystemExit that ended the program
        self._crashed = False

    def report(self, **facts: Any) -> None:
        line = json.dumps({"pid": os.getpid(), "time": time.time(), **facts}) + "\n"
        with contextlib.suppress(OSError):  # the trial is over
            descriptor = posix.open(os.path.join(self.folder, REPORTS), os.O_WRONLY | os.O_APPEND)
            posix.write(descriptor, line.encode())
            posix.close(descriptor)

    def has(self, name: str) -> bool:
        return posix.access(os.path.join(self.folder, name), os.F_OK)

    def create(self, name: str) -> None:
        with contextlib.suppress(OSError):
            open(os.path.join(self.folder, name), "a").close()

    def is_abandoned(self) -> bool:
        """Whether envforge has ended, or was killed."""
        try:
            with open(os.path.join(self.folder, IN_USE)) as claim:
                fcntl.flock(claim, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def watch(self, imports: AfterImport) -> None:
        """Report how this process and its children end. A launcher may hide that, or be waiting for another rank."""
        self.report()
        # envforge knows a process with the hook by this mapping, which a fork keeps and an exec drops.
        with open(os.path.join(self.folder, SETTINGS)) as settings:
            self._mark = mmap.mmap(settings.fileno(), 0, access=mmap.ACCESS_READ)
        atexit.register(self._at_exit)
        sys.excepthook = self._noting_a_crash(sys.excepthook)
        replace("exit", self._noting_the_status, sys)
        replace("Quitter.__call__", self._noting_the_status, _sitebuiltins)
        os._exit = self._exit
        imports.add("torch", lambda module: self.report(script=None if _is_worker() else sys.argv[0]))
        imports.add("subprocess", functools.partial(replace, "Popen._handle_exitstatus", self._reporting_the_child))

    def finish(self) -> None:
        """Say that this process has taken its last step."""
        self.finished_in = os.getpid()
        self.report(finished=True)
        self.create(DONE)

    def noted(self, error: SystemExit) -> SystemExit:
        """Have its status reported, if it ends the program. Exit handlers have no other way to learn that."""
        vars(error)["_envforge_status"] = _Status(self, error.code)
        return error

    def halt(self) -> NoReturn:
        """End here, with no clean-up."""
        _flush()
        self._exit(0)

    def refuse(self, reason: str, program: str) -> NoReturn:
        """Stop the whole trial."""
        _flush()
        self.report(refused=(reason, program))
        while not self.is_abandoned():
            time.sleep(_POLL_SECONDS)
        posix._exit(1)

    def _at_exit(self) -> None:
        self._end(self.exit_status or int(self._crashed))

    def _exit(self, status: int) -> NoReturn:
        self._end(status)
        posix._exit(status)

    def _end(self, status: int) -> None:
        is_finished = self.finished_in == os.getpid()
        if is_finished:
            _flush()
        # Scripts ask questions with `python -c`, and a failure is an answer.
        crashed = status != 0 if _is_worker() else self._crashed and sys.argv[0] != "-c"
        self.report(status=status, crashed=crashed, excused=not is_finished and self.is_excused())
        if not is_finished:
            return
        is_first = os.getppid() == self.envforge
        if not is_first:  # the rest of a pipeline prints what it holds
            os.closerange(1, 3)
        while not (is_first and self.has(RELEASED)) and not self.is_abandoned():
            time.sleep(_POLL_SECONDS)
        if not is_first:  # envforge was killed, and a shell must not take that for success
            posix._exit(1)

    def _noting_a_crash(self, excepthook: Function) -> Function:
        def note(*error: Any) -> None:
            self._crashed = True
            excepthook(*error)

        return note

    def _noting_the_status(self, leave: Function) -> Function:
        @functools.wraps(leave)
        def note(*arguments: Any, **keywords: Any) -> Any:
            try:
                return leave(*arguments, **keywords)
            except SystemExit as error:
                self.noted(error)
                raise

        return note

    def _reporting_the_child(self, handle: Function) -> Function:
        @functools.wraps(handle)
        def note(child: Any, *arguments: Any, **keywords: Any) -> None:
            handle(child, *arguments, **keywords)
            if child.returncode > 0:
                self.report(pid=child.pid, status=child.returncode)

        return note


class _Status:
    """Rides on a SystemExit, and notes its status if it ends the program. The script may catch it instead."""

    def __init__(self, process: Process, code: Any) -> None:
        self.process = process
        self.status = code if isinstance(code, int) else int(code is not None)

    def __del__(self) -> None:
        # No Python code is left running. Those that it replaced, its `__context__`, go after it.
        if sys._getframe().f_back is None and self.process.exit_status is None:
            self.process.exit_status = self.status


def _is_worker() -> bool:
    """Whether multiprocessing started this process."""
    module = sys.modules.get("multiprocessing.process")
    return module is not None and module.current_process().name != "MainProcess"


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()

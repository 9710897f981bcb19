"""File locks that keep one envforge from changing a venv while another changes it or runs a job in it.

The kernel drops them however their process ends, so none is ever stale.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from envforge.core.errors import DiskError, Refusal
from envforge.core.reporting import Reporter

IN_USE_NAME = ".envforge-in-use"  # in a venv's root; each running job has a shared lock on it
JOB_VARIABLE = "ENVFORGE_JOB_VENV"  # every process that `run` starts, however indirectly, has its venv here


class VenvInUse(Refusal):
    """A job is running in the venv, so its packages must stay."""


@contextlib.contextmanager
def hold(venv: Path) -> Iterator[None]:
    """Keep the venv's packages as they are. It waits for a change that has begun. Raises OSError without a venv."""
    with _locked(venv / IN_USE_NAME, shared=True):
        yield


@contextlib.contextmanager
def without_jobs(venv: Path) -> Iterator[None]:
    """Keep jobs from starting in the venv. Raises VenvInUse if one is running."""
    with contextlib.ExitStack() as stack:
        try:
            if (venv / IN_USE_NAME).exists():
                stack.enter_context(_locked(venv / IN_USE_NAME, wait=False))
        except BlockingIOError:
            message = f"a job is running in {venv}, so its packages cannot change"
            raise VenvInUse("venv-in-use", message, hint="wait for it, or choose another folder with --venv") from None
        if job := background_job(venv):
            message = f"a background job (process {job}) is running in {venv}, so its packages cannot change"
            raise VenvInUse("venv-in-use", message, hint="wait for it, or choose another folder with --venv")
        yield


def background_job(venv: Path) -> int | None:
    """The id of a process that a `run` in this venv left behind.

    A variable marks it. A lock's descriptor would not reach it, as Python's subprocess closes those.
    """
    import psutil

    home = os.path.realpath(venv)
    processes = psutil.process_iter(["environ"])
    return next((job.pid for job in processes if (job.info["environ"] or {}).get(JOB_VARIABLE) == home), None)


@contextlib.contextmanager
def one_change_at_a_time(venv: Path, reporter: Reporter) -> Iterator[None]:
    """Wait until no other envforge builds, updates or copies the venv. A failure to write becomes a DiskError."""
    home = Path(os.path.realpath(venv))
    turn = home.parent / f".{home.name}.envforge-changing"  # beside it, since the venv may be absent or be replaced
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(_locked(turn, wait=False))
            except BlockingIOError:
                reporter.note(f"Waiting for another envforge that is changing {venv}")
                stack.enter_context(_locked(turn))
            stack.callback(turn.unlink, missing_ok=True)
            yield
    except OSError as error:
        raise DiskError(
            "cannot-write",
            f"cannot build {venv}: {error.strerror}",
            hint="its parent folder must be writable and have free space, and it must not be a mount point",
        ) from error


@contextlib.contextmanager
def _locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Lock the file at `path`, creating it. Raises BlockingIOError if it would have to wait and may not."""
    import fcntl  # which Windows lacks, and other commands import this module there

    operation = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        # NFS grants an exclusive lock only to a writer. A shared one must work in a read-only venv.
        descriptor = os.open(path, (os.O_RDONLY if shared else os.O_RDWR) | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, operation)
            # Whoever had the lock may have deleted or replaced the file.
            if path.exists() and os.path.samestat(os.fstat(descriptor), path.stat()):
                yield
                return
        finally:
            os.close(descriptor)

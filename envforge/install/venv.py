"""Install a lock into a virtual environment of its own."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from envforge.core.distributions import IndexSettings
from envforge.core.errors import DiskError, InputError, Refusal
from envforge.core.files import write_atomically
from envforge.core.lock import Lock
from envforge.core.reporting import Reporter
from envforge.core.target import Target
from envforge.formats.lock_requirements import render_requirements
from envforge.install.old_sources import run_install
from envforge.install.user_files import carry_over, link_or_copy
from envforge.install.uv import find_python, run_uv, write_listing
from envforge.targets.interpreter import describe_interpreter

LOCK_NAME = "envforge-lock.txt"  # in a venv's root, it also marks the venv as envforge's


def build_venv(lock: Lock, directory: Path, settings: IndexSettings, reporter: Reporter) -> Path:
    """Make `directory` a venv that holds exactly `lock`, and return its python.

    The lock must be complete, and `settings` must include its indexes. The venv is built beside `directory` and
    moved in when it is whole, so a failure leaves an earlier one as it was. The user's own files in it stay.
    """
    if lock.overlay:
        raise ValueError("an overlay must be completed before it is installed in an empty environment")
    home = Path(os.path.realpath(directory))
    _require_replaceable(home, directory)
    base = find_python(lock.target.python_minor)
    _require_platform(base, lock.target)
    try:
        with _workspace(home) as workspace:
            draft = workspace / "new"
            reporter.status(f"Creating a Python {lock.target.python_minor} environment")
            creation = ["venv", "--no-project", "--relocatable", f"--prompt={home.name}", f"--python={base}"]
            run_uv([*creation, str(draft)], settings, reporter)
            _install(lock, draft, workspace / "requirements.txt", settings, reporter)
            write_atomically(draft / LOCK_NAME, render_requirements(lock, folder=directory.absolute()))
            with _one_at_a_time(home.parent):
                _require_replaceable(home, directory)  # the install may have taken minutes
                if (home / LOCK_NAME).exists():
                    carry_over(home, draft)
                    home.rename(workspace / "old")
                draft.rename(home)
    except OSError as error:
        raise DiskError(
            "cannot-write",
            f"cannot build {directory}: {error.strerror}",
            hint="its parent folder must be writable and have free space, and it must not be a mount point",
        ) from error
    return directory.absolute() / "bin" / "python"


def _require_replaceable(home: Path, shown: Path) -> None:
    ours = (home / LOCK_NAME).is_file() and (home / "pyvenv.cfg").is_file()
    if home.exists() and not ours and (not home.is_dir() or any(home.iterdir())):
        problem = "exists, and envforge did not build it"
    elif Path.cwd().is_relative_to(home):
        problem = "would be replaced, and the current folder with it"
    elif Path(sys.prefix).resolve() == home:
        problem = "would be replaced, and envforge is running from it"
    else:
        return
    raise InputError("venv-in-the-way", f"{shown} {problem}", hint="choose another folder with --venv")


def _require_platform(python: Path, target: Target) -> None:
    here = describe_interpreter(python)
    if (here.system, here.machine) != (target.system, target.machine):
        raise Refusal(
            "wrong-platform",
            f"the lock is for {target.system} on {target.machine}, and this is {here.system} on {here.machine}",
            hint="build on the target, or lock for this machine with `-t local`",
        )


def _install(lock: Lock, venv: Path, listing: Path, settings: IndexSettings, reporter: Reporter) -> None:
    arguments = write_listing(lock, lock.packages, listing)
    reporter.status(f"Installing {len(lock.packages)} packages")
    command = ["pip", "install", f"--python={venv}", *arguments]
    run_install(command, listing, lock, lock.packages, venv, settings, reporter)


@contextlib.contextmanager
def copy_of(venv: Path) -> Iterator[Path]:
    """A copy to try changes in. It shares its files by hard links, which an installer replaces and never rewrites."""
    with _workspace(venv.resolve()) as workspace:
        shutil.copytree(venv, workspace / "trial-venv", symlinks=True, copy_function=link_or_copy)
        yield workspace / "trial-venv"


@contextlib.contextmanager
def _workspace(home: Path) -> Iterator[Path]:
    """A folder beside `home`. It is locked while in use, which tells it from one that a killed build left."""
    prefix = f".{home.name}.envforge-build-"
    home.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with _one_at_a_time(home.parent):  # a workspace that is not yet locked would pass for a leftover
            for leftover in [entry for entry in home.parent.iterdir() if entry.name.startswith(prefix)]:
                with contextlib.suppress(OSError), _claimed(leftover, home):
                    pass
            workspace = stack.enter_context(_claimed(Path(tempfile.mkdtemp(prefix=prefix, dir=home.parent)), home))
        yield workspace


@contextlib.contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Wait until no other build is moving venvs in `folder`."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _claimed(workspace: Path, home: Path) -> Iterator[Path]:
    """Lock `workspace`, or raise OSError. Afterwards undo a swap that stopped halfway, and delete the rest."""
    import fcntl  # which Windows lacks, and other commands import this module there

    with (workspace / "in-use").open("w") as claim:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield workspace
        finally:
            if (workspace / "old").exists() and (workspace / "new").exists() and not home.exists():
                (workspace / "old").rename(home)
            shutil.rmtree(workspace, ignore_errors=True)

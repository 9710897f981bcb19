"""Give a command a venv that is exactly what a lock says, for as long as it runs.

Every `run` comes through here, so the installer is imported only when something has to change.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envforge.core.distributions import IndexSettings
from envforge.core.lock import Lock
from envforge.core.reporting import Reporter
from envforge.install.venv_locks import VenvInUse, background_job, hold, one_change_at_a_time, without_jobs
from envforge.install.venv_record import lock_digest, metadata_folders, read_record, site_packages


@dataclass(frozen=True)
class VenvSync:
    """How venvs are brought up to date. Packages that the user installed by hand stay, unless the Python changes."""

    index: IndexSettings  # the command line's; the lock's own indexes are added
    reporter: Reporter
    complete: Callable[[Lock], Lock]  # makes an overlay whole; called only if something has to be installed
    tools: Callable[[Lock], Sequence[str]] = lambda _: ()  # names of packages that go beside it, and change no pin
    image: Mapping[str, str] = field(default_factory=dict)  # their versions, if they stand in for an image's

    def is_current(self, lock: Lock, venv: Path) -> bool:
        """Whether the venv holds the files that the lock names, and the present source of its local projects."""
        record = read_record(venv)
        try:
            installed = metadata_folders(site_packages(venv, lock))
            return (
                record.asked == lock_digest(lock)
                and (venv / "bin/python").exists()
                and all(package.is_intact(installed.get(name)) for name, package in record.packages.items())
                and installed.keys() >= set(self.tools(lock))
                and installed.keys().isdisjoint(lock.remove)
            )
        except OSError:
            return False

    def update(self, lock: Lock, venv: Path) -> None:
        """Build the venv, or install the difference. Raises VenvInUse rather than change it under a running job."""
        with one_change_at_a_time(venv, self.reporter):
            self._update(lock, venv)

    @contextlib.contextmanager
    def holding(self, lock: Lock, venv: Path) -> Iterator[Path]:
        """Yield a venv with the lock's packages, which nobody changes until the block ends.

        That is `venv`, unless a running job needs other packages there. Then it is a copy, which goes afterwards.
        """
        with contextlib.ExitStack() as stack:
            if self._hold_if_current(lock, venv, stack) or self._update_and_hold(lock, venv, stack):
                yield venv
                return
            from envforge.install.venv import copy_of

            self.reporter.note(f"Another job is running in {venv} with other packages, so this one gets a copy")
            copy = stack.enter_context(copy_of(venv, self.reporter))
            self.update(lock, copy)
            yield copy
            if job := background_job(copy):
                self.reporter.note(f"Waiting for the background job (process {job}), since its copy of the venv goes")
            while background_job(copy):
                time.sleep(1)

    def _hold_if_current(self, lock: Lock, venv: Path, stack: contextlib.ExitStack) -> bool:
        with contextlib.ExitStack() as attempt, contextlib.suppress(OSError):
            if read_record(venv).asked:  # no lock file is made in a folder that is not ours
                attempt.enter_context(hold(venv))
                if self.is_current(lock, venv):
                    stack.push(attempt.pop_all())
                    return True
        return False

    def _update_and_hold(self, lock: Lock, venv: Path, stack: contextlib.ExitStack) -> bool:
        with contextlib.suppress(VenvInUse), one_change_at_a_time(venv, self.reporter):
            self._update(lock, venv)
            stack.enter_context(hold(venv))  # before the next in line can change it
            return True
        return False

    def _update(self, lock: Lock, venv: Path) -> None:
        if self.is_current(lock, venv):  # the envforge that we waited for may have done it
            return
        from envforge.index.selection import indexes_of
        from envforge.install.venv import update_venv

        whole = self.complete(lock) if lock.overlay else lock
        update_venv(whole, venv, indexes_of(whole, self.index), self.reporter, asked=lock)
        if tools := self.tools(lock):  # also if they are there: what they need may just have been removed
            with without_jobs(venv):
                self.add(tools, venv)

    def add(self, tools: Sequence[str], venv: Path) -> None:
        """Install these beside the venv's lock."""
        from envforge.install.tools import install_tools

        install_tools(tools, self.image, venv, self.index, self.reporter)

"""Set up a trial, end it when its steps are taken, and say what came of it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import math
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from envforge.core.attempts import Attempt
from envforge.core.data import read_compat
from envforge.core.errors import DiskError, InputError
from envforge.core.files import write_atomically
from envforge.core.foreground import Ended
from envforge.core.target import Platform
from envforge.install.scratch import scratch_folder
from envforge.install.trial.guard import Guard
from envforge.install.trial.links import Links
from envforge.install.trial.network import PORTS_VARIABLE, Network
from envforge.install.trial.overlay import Overlay
from envforge.install.trial.places import Places, find_places
from envforge.install.trial.reports import Reports
from envforge.runtime.hardware import has_any_gpu, has_tpu
from envforge.runtime.trial import process as hook

CLEANUP_SECONDS = 15  # after the last step, for `finally` blocks, exit handlers and slower ranks
_CALM_LOOKS = 3
_SEARCH_SECONDS = 0.1
_PACKAGE = Path(hook.__file__).parent
_MODULE = "_envforge_trial"
# A .pth file reaches every process of the venv, even under `python -I`. Its name makes it the first to be read.
_PTH_NAME = "0_envforge_trial.pth"
_PTH_LINE = (
    f'import os, sys; trial = os.environ.get("{hook.VARIABLE}"); trial and (os.path.isdir(trial) or os._exit(1), '
    f'sys.path.append(trial), __import__("{_MODULE}.trial.hook").trial.hook.install())\n'
)


@contextlib.contextmanager
def start_trial(venv: Path, words: Sequence[str], steps: int | None, host: Platform | None = None) -> Iterator[Trial]:
    """Without `steps`, the command runs to its own end. `host` is what to stand in for, if it is a notebook."""
    for site_packages in venv.glob("lib/python*/site-packages"):
        pth = site_packages / _PTH_NAME
        if not pth.exists() or pth.read_text() != _PTH_LINE:
            write_atomically(pth, _PTH_LINE)
    with contextlib.ExitStack() as cleanup:
        try:
            scratch = cleanup.enter_context(scratch_folder())
            folder = scratch / "trial"
            folder.mkdir()
            fcntl.flock(cleanup.enter_context((folder / hook.IN_USE).open("w")), fcntl.LOCK_EX)
            places = find_places(venv, folder, _alias(host, Path(words[0])) if host else None)
            network, has_guard = Network(folder), Guard.works()
            view = cleanup.enter_context(contextlib.closing(_view(places, scratch, words, has_guard)))
            guard = cleanup.enter_context(contextlib.closing(Guard(network.judge, view.judge))) if has_guard else None
            trial = Trial(folder, places, view, network, guard, steps, host)
        except OSError as error:
            hint = "set TMPDIR to a folder with free space"
            raise DiskError("cannot-write", f"cannot set up the trial: {error}", hint=hint) from error
        cleanup.callback(trial.kill)
        yield trial


def _alias(host: Platform, notebook: Path) -> tuple[Path, Path] | None:
    """The host's working folder means the notebook's, unless we are at work in the real one."""
    name, folder = Path(read_compat("hosted.toml")["platforms"][host.name]["folder"]), notebook.parent.resolve()
    return None if any(path.is_relative_to(name) for path in (folder, Path.cwd())) else (name, folder)


def _view(places: Places, scratch: Path, words: Sequence[str], has_guard: bool) -> Overlay | Links:
    if Overlay.works(places, scratch / "probe", words):
        return Overlay(places, scratch / "overlay", words)
    return Links(places, scratch, has_guard)


def _refusal(reason: str, program: str) -> InputError:
    if reason == hook.OTHER_PYTHON:
        message = f"the command imports torch in {program}, which is outside the lock's environment"
        return InputError(reason, message, hint="run plain `python`, and activate no other environment")
    if reason == hook.NO_HOOK:
        message = f"the trial stopped because `{program}` loads torch where its steps cannot be counted"
        return InputError(reason, message, hint="run the venv's `python`, without `env -i` or `-S`")
    if reason == hook.CONNECTION:
        message = f"the trial stopped before a connection to {program}, which might change data there"
        hint = f"leave that step out of the trial. If it only reads, put its port in {PORTS_VARIABLE}"
        return InputError(reason, message, hint=hint)
    if reason == hook.OUTSIDE_VIEW:
        message = f"the trial stopped because a service started {program}, where your files are not protected"
        return InputError(reason, message, hint="put the launcher first, as in: srun envforge run --steps 2 -- ...")
    message = f"the trial stopped before `{program}`: on this machine it cannot keep that from changing your files"
    return InputError(reason, message, hint="try the Python script alone, or run it as it is on a copy of your files")


def _lacks_the_hook(process: psutil.Process) -> bool:
    mapped = Path(f"/proc/{process.pid}/maps").read_bytes()
    has_torch = b"/libtorch_python" in mapped and "python" in Path(process.exe()).name  # a linker maps it too
    return has_torch and f"/{hook.SETTINGS}".encode() not in mapped


class Trial:
    """Our end of the folder that the hook reads its settings from and reports to."""

    def __init__(
        self,
        folder: Path,
        places: Places,
        view: Overlay | Links,
        network: Network,
        guard: Guard | None,
        steps: int | None,
        host: Platform | None,
    ) -> None:
        self._network, self._guard = network, guard
        self.folder, self.view, self._steps, self._venv = folder, view, steps, places.venv
        uploads, known = read_compat("steps.toml"), read_compat("trial.toml")
        settings = {"envforge": os.getpid(), "venv": str(places.venv), "steps": steps, "tree": view.tree}
        settings |= {"uploads": uploads, "native": known["native"], "runners": known["runners"]}
        settings["real_mounts"] = None if view.tree else os.readlink("/proc/self/ns/mnt")
        settings["unsafe"] = ([] if view.is_guarded else known["file_tools"]) + (
            [] if guard else known["network"]["tools"]
        )
        settings["refuses_shells"] = not view.is_guarded
        settings["stands_in"] = not (has_any_gpu() or has_tpu())
        settings["network"] = network.rules | {"is_guarded": bool(guard)}
        self.variables = {name: value.format(scratch=folder) for name, value in uploads["variables"].items()}
        settings["host"] = None
        if host:
            hosted = read_compat("hosted.toml")
            hidden = os.fsdecode(view.hidden) if places.alias else ""
            settings["host"] = hosted | hosted["platforms"][host.name] | {"is_colab": host.is_colab, "hidden": hidden}
            self.variables |= hosted["platforms"][host.name]["variables"]
        settings["variables"] = self.variables
        (folder / hook.SETTINGS).write_text(json.dumps(settings))
        (folder / hook.REPORTS).touch()
        for package in ("trial", "adapters"):
            shutil.copytree(_PACKAGE.parent / package, folder / _MODULE / package)
        (folder / _MODULE / "__init__.py").touch()
        shutil.copy(_PACKAGE / "sitecustomize.py", folder)
        self.variables[hook.VARIABLE] = str(folder)
        self.variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        self._reports = Reports(folder / hook.REPORTS)
        self._first: psutil.Process | None = None
        self._deadline, self._calm_looks = math.inf, 0
        self._has_lost_a_rank = self._is_released = self._was_killed = False
        self._unhooked: str | None = None
        self._next_search = 0.0

    def enter(self) -> None:
        """Move the calling process into the trial."""
        self.view.enter()
        if self._guard:
            self._guard.enter()

    def launch(self, words: Sequence[str]) -> Sequence[str]:
        """What to run for the user's command."""
        program = Path(words[0] if "/" in words[0] else self._venv / "bin" / words[0])
        if not self.view.is_guarded and not (program.exists() and program.parent.resolve() == self._venv / "bin"):
            raise _refusal(hook.UNGUARDED_PROGRAM, words[0])
        return (*self.view.launcher, *words)

    def end_if_over(self, pid: int) -> bool:
        """Kill the command, whose first process is `pid`, once the trial is over. Returns whether it did."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._first = self._first or psutil.Process(pid)
        self._reports.update()
        self._search_for_unhooked()
        if not self.view.blocked and not self._refusals():
            if not self._reports.values("finished"):
                return False
            self._deadline = min(self._deadline, time.monotonic() + CLEANUP_SECONDS)
            if time.monotonic() < self._deadline and (self._is_released or not self._is_settled()):
                return False
            if not self._is_released:
                self._has_lost_a_rank = self._reports.has_lost_a_rank()
                if self._reports.has_finished(pid):  # nothing follows it, and its own status is the most exact
                    (self.folder / hook.RELEASED).touch()
                    self._is_released, self._deadline = True, time.monotonic() + CLEANUP_SECONDS
                    return False
        self._was_killed = True
        self.kill()
        return True

    def _refusals(self) -> list[tuple[str, str]]:
        ours = {hook.NO_HOOK: self._unhooked, hook.CONNECTION: self._network.blocked}
        return [*self._reports.values("refused"), *((reason, what) for reason, what in ours.items() if what)]

    def _search_for_unhooked(self) -> None:
        """Look for a Python that has loaded torch without the hook. Importing torch takes several of these looks."""
        if time.monotonic() < self._next_search:
            return
        for process in self._processes():
            with contextlib.suppress(OSError, psutil.Error):
                # A process that is exiting loses its mappings, perhaps halfway through a reading.
                if _lacks_the_hook(process) and _lacks_the_hook(process) and not self._has_ended(process.pid):
                    self._unhooked = " ".join(process.cmdline()[:3])
        self._next_search = time.monotonic() + _SEARCH_SECONDS

    def _has_ended(self, pid: int) -> bool:
        self._reports.update()
        return self._reports.has_ended(pid)

    def _is_settled(self) -> bool:
        """Several looks must agree, since a rank that is just starting may be asleep for an instant."""
        self._calm_looks = self._calm_looks + 1 if self._reports.is_settled(self._processes()) else 0
        return self._calm_looks >= _CALM_LOOKS

    def _processes(self) -> list[psutil.Process]:
        """Parents come before their children. The reports name those whose parent has gone."""
        found: dict[int, psutil.Process] = {}
        for top in filter(None, (self._first, *self._reports.living())):
            with contextlib.suppress(psutil.Error):
                # A pid that was reported from a container or another machine means some other process here.
                if top is self._first or (
                    top.pid not in found and top.environ().get(hook.VARIABLE) == str(self.folder)
                ):
                    found |= {process.pid: process for process in (top, *top.children(recursive=True))}
        return list(found.values())

    def kill(self) -> None:
        """All are stopped first, so that none reacts to the end of another."""
        self._reports.update()
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for process in self._processes():
                with contextlib.suppress(psutil.Error):
                    action(process)

    @property
    def events(self) -> Sequence[Any]:
        return self._reports.events

    def outcome(self, ended: Ended) -> Attempt:
        self._reports.update()
        for reason, program in self._refusals():
            raise _refusal(reason, program)
        status = int(bool(self.view.blocked)) if self._was_killed else ended.status
        if self._steps:
            if not self._is_released and not self._was_killed:
                self._has_lost_a_rank = self._reports.has_lost_a_rank()
            status = status or self._reports.failure() or int(self._has_lost_a_rank)
        steps = self._reports.steps() if self._steps else None
        timed_out = ended.stopped and not self._was_killed
        stand_in = next(iter(self._reports.values("stand_in")), None)
        return Attempt(status, ended.output, steps, ended.interrupted_by, timed_out, self.view.blocked, stand_in)

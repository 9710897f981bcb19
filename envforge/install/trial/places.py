"""Which folders a trial protects, and which it shares with the rest of the machine."""

from __future__ import annotations

import contextlib
import getpass
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envforge.core.data import read_compat


@dataclass(frozen=True)
class Places:
    """No path here holds a link."""

    project: Path
    venv: Path
    shared: tuple[Path, ...]  # caches, and the trial's own folder
    temporary: tuple[Path, ...]  # what they hold is protected, and new names in them are shared
    alias: tuple[Path, Path] | None = None  # a name that only the trial has, such as /content, and its folder


def find_places(venv: Path, own: Path, alias: tuple[Path, Path] | None) -> Places:
    project, settings = Path.cwd(), read_compat("trial.toml")
    temporary = {Path(name).resolve() for name in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")}
    caches = list(_paths(settings["caches"]))
    homes = list(_paths([f"${variable}" for variable in settings["cache_homes"]]))
    for folder in (*homes, *_paths(["~/.cache", *(name for name in settings["caches"] if name.startswith("$"))])):
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)  # one that is missing could not be shared
    for variable, patterns in settings["cache_homes"].items():
        for home in _paths([f"${variable}"]):
            caches += [path.resolve() for pattern in patterns for path in home.glob(pattern)]
    needed = (project, Path.home().resolve(), venv.resolve(), *temporary)
    shared = [
        path
        for path in dict.fromkeys([*caches, *_paths(settings["sockets"]), own])
        if os.path.exists(path) and not any(folder.is_relative_to(path) for folder in needed)
    ]
    temporary |= {home for home in homes if not project.is_relative_to(home)}
    listable = (folder for folder in temporary - {project} if os.path.isdir(folder) and os.access(folder, os.R_OK))
    return Places(project, venv.resolve(), tuple(shared), tuple(sorted(listable)), alias)


def _paths(names: list[str]) -> Iterator[Path]:
    for name in names:
        if name.startswith("$"):
            name = os.environ.get(name[1:], "")
        else:
            with contextlib.suppress(KeyError, OSError):  # a user with no name, in a container
                name = name.format(temporary=tempfile.gettempdir(), user=getpass.getuser())
        if name:
            yield Path(os.path.realpath(os.path.expanduser(name)))

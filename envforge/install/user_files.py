"""The files in a venv that no installer put there: a checkpoint, a note, a .pth file. They outlive a rebuild."""

from __future__ import annotations

import csv
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

_SITE_PACKAGES = "lib/python*/site-packages"
_INSTALLERS_OWN = ("__pycache__", "_virtualenv.*", "_envforge_*", "bin/python", "bin/python3", "bin/python3.*", ".lock")


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:  # not every file system has hard links
        shutil.copy2(source, destination, follow_symlinks=False)


def carry_over(old: Path, new: Path) -> None:
    """`old` stays as it is."""
    for path in _users_files(old, _installed(old)):
        destination = new / path.relative_to(old)
        if not os.path.lexists(destination):
            destination.parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(path, destination)


def _installed(venv: Path) -> set[str]:
    paths = set()
    for record in venv.glob(f"{_SITE_PACKAGES}/*.dist-info/RECORD"):
        rows = csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines())
        for name in (row[0] for row in rows if row):
            # A package's folder goes whole: what was left of it would still be importable.
            owned = name if name.startswith("..") else name.partition("/")[0]
            paths.add(os.path.normpath(os.path.join(record.parents[1], owned)))
    return paths


def _users_files(folder: Path, installed: set[str]) -> Iterator[Path]:
    for path in folder.iterdir():
        if str(path) in installed or any(map(path.match, _INSTALLERS_OWN)):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _users_files(path, installed)
        elif path.is_symlink() or path.is_file():
            yield path

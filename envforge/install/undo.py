"""Keep the files that a change to an existing environment replaces, so that it can be taken back."""

from __future__ import annotations

import contextlib
import csv
import filecmp
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from envforge.core.files import link_or_copy
from envforge.runtime.pins import Installed


class Backup:
    """Files are kept, not versions, since no index has an image's own builds. A hard link costs no space."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._copies: dict[Path, Path] = {}  # by the original's path
        self._new: list[Path] = []
        self.lacking: list[str] = []  # the packages that could not be kept

    def keep_package(self, package: Installed) -> None:
        try:
            with (package.metadata / "RECORD").open(encoding="utf-8", newline="") as record:
                paths = [Path(os.path.normpath(package.metadata.parent / row[0])) for row in csv.reader(record) if row]
            self._keep(paths, link_or_copy)
        except (OSError, ValueError, csv.Error):
            self.lacking.append(package.name)

    def expect(self, paths: Iterable[Path]) -> None:
        """Name the files that will be installed. One that is there may be another package's, and be written over."""
        for path in paths:
            if os.path.lexists(path):
                self._keep([path], shutil.copy2)
            else:
                self._new.append(path)

    def _keep(self, paths: Iterable[Path], copy: Callable[[Path, Path], object]) -> None:
        kept = {}
        for path in (path for path in dict.fromkeys(paths) if path.is_file() and path not in self._copies):
            kept[path] = self._folder / path.relative_to(path.anchor)
            kept[path].parent.mkdir(parents=True, exist_ok=True)
            copy(path, kept[path])
        self._copies |= kept

    def restore(self) -> None:
        """Put each kept file back. If every package was kept, also delete what a broken install left."""
        for path in () if self.lacking else self._new:
            with contextlib.suppress(OSError):
                path.unlink()
                os.removedirs(path.parent)
        for path, copy in self._copies.items():
            if not (path.is_file() and filecmp.cmp(path, copy)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                shutil.move(copy, path)

"""Remember a `lock` that changed nothing, so that the next one need only check that the same still holds."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from envforge.core.about import __version__
from envforge.core.data import COMPAT_DIR, cache_dir
from envforge.core.dates import today
from envforge.core.watching import Watched, digest_of
from envforge.index.cache import PAGE_FILES, Cache

Line = tuple[str, bool]  # what was printed, and whether to stderr


class LockStamp:
    """It holds while the day, the variables, the files, the matrix and the cached index pages stay the same."""

    def __init__(self, *question: object) -> None:
        """`question` is all that the command line and the project's settings ask for."""
        self._cache = Cache("locks-v1")
        self._key = _digest((os.getcwd(), question))  # a digest, as it may hold a password

    def read(self) -> list[Line] | None:
        """What that lock printed. None if anything has changed."""
        saved = self._cache.read_json("unchanged", self._key)
        if saved is None or saved["surroundings"] != _surroundings():
            return None
        is_same = all(digest_of(path) == digest for path, digest in saved["digests"].items())
        return [(text, to_stderr) for text, to_stderr in saved["lines"]] if is_same else None

    def write(self, watched: Watched, locks: Sequence[Path | None], lines: Sequence[Line]) -> None:
        """Only if each lock was there before, and is still the same: a first lock has other things to say."""
        before = [path and watched.digests.get(os.path.abspath(path)) for path in locks]
        if watched.is_complete and all(before) and before == [digest_of(str(path)) for path in locks]:
            saved = {"surroundings": _surroundings(), "digests": watched.digests, "lines": lines}
            self._cache.write_json("unchanged", self._key, saved)


def _surroundings() -> str:
    data = (COMPAT_DIR, cache_dir() / "matrix", cache_dir() / "targets")
    times = [each for folder in data for each in _times(folder)]
    variables = sorted(os.environ.items())
    return _digest((__version__, sys.executable, today(), variables, times, Cache().changed_at(PAGE_FILES)))


def _times(folder: Path) -> Iterator[tuple[str, int, int]]:
    for parent, _, names in os.walk(folder):
        for path in sorted(os.path.join(parent, name) for name in names):
            try:
                stat = os.stat(path)
            except OSError:  # another process's draft
                continue
            yield path, stat.st_mtime_ns, stat.st_size


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()

"""Record which files a piece of work depended on, so that a later run can tell whether any has changed."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Watched:
    digests: dict[str, str | None] = field(default_factory=dict)  # by absolute path, as they were when first seen
    is_complete: bool = True  # False if the work also depended on something that no file shows


# Readers lie in every layer and run on several threads, so they report here, and not through their arguments.
_recordings: list[Watched] = []


@contextlib.contextmanager
def watching() -> Iterator[Watched]:
    _recordings.append(watched := Watched())
    try:
        yield watched
    finally:
        _recordings.pop()


def watch(path: str | Path) -> None:
    """The result depends on this file's content, on this folder's names, or on there being nothing here."""
    for watched in _recordings:
        if (key := os.path.abspath(path)) not in watched.digests:
            watched.digests[key] = digest_of(key)


def watch_content(path: Path, content: bytes) -> None:
    """For a file that was just read. Its folder counts too, as readers look for its neighbours."""
    for watched in _recordings:
        watched.digests.setdefault(os.path.abspath(path), _digest(content))
    watch(path.parent)


def cannot_watch() -> None:
    """The result depends on a stream, a server, the hardware or the clock."""
    for watched in _recordings:
        watched.is_complete = False


def digest_of(path: str) -> str | None:
    """None for a pipe too, which reading would empty."""
    try:
        return _digest(
            Path(path).read_bytes() if os.path.isfile(path) else os.fsencode("/".join(sorted(os.listdir(path))))
        )
    except OSError:
        return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

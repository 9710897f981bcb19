"""Remember that a lock and a venv were up to date, so that the next `run` need only look at some files' times."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from envforge.core.about import __version__
from envforge.core.data import cache_dir
from envforge.core.errors import DiskError
from envforge.core.files import write_atomically

_VARIABLES = ("PIP_", "UV_", "ENVFORGE_")


class Ready(NamedTuple):
    lock: Path
    venv: Path


class Stamp:
    def __init__(self, *question: object) -> None:
        """`question` is all that the command line says about the lock and the venv."""
        variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
        key = repr((__version__, os.getcwd(), variables, question))
        self._path = cache_dir() / "runs" / hashlib.sha256(key.encode(errors="replace")).hexdigest()

    def read(self) -> Ready | None:
        """None if anything has changed."""
        try:
            saved = json.loads(self._path.read_bytes())
            ready = Ready(Path(saved["lock"]), Path(saved["venv"]))
            return ready if saved["state"] == _state(saved["patterns"], ready.venv) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def write(self, ready: Ready, patterns: Iterable[str]) -> None:
        """`patterns` are globs for the files that the lock was made from."""
        watched = sorted({*patterns, glob.escape(str(ready.lock))})
        saved = {"lock": str(ready.lock), "venv": str(ready.venv), "patterns": watched}
        with contextlib.suppress(DiskError, OSError):  # then the next run is slower, and no more
            write_atomically(self._path, json.dumps({**saved, "state": _state(watched, ready.venv)}))


def _state(patterns: Iterable[str], venv: Path) -> str:
    files = [file for pattern in patterns for file in sorted(glob.glob(pattern))]
    files.append(str(venv / "bin/python"))
    times = [(file, (stat := os.stat(file)).st_mtime_ns, stat.st_size) for file in files]
    homes = sorted(venv.glob("lib/python*/site-packages"))
    packages = [sorted(fnmatch.filter(os.listdir(home), "*.dist-info")) for home in homes]
    return hashlib.sha256(repr((times, packages)).encode()).hexdigest()

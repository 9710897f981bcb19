"""What a trial found, and the JSON-lines file that keeps it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envforge.core.errors import DiskError

_WHAT_RAN = ("python", "runner", "freeze")


class Trial(NamedTuple):
    requirements: tuple[str, ...]
    versions: dict[str, str]
    works: bool | None  # None: nothing ran, and `errors` says why
    errors: tuple[str, ...] = ()
    blamed: tuple[str, ...] = ()  # the packages in the traceback, innermost first
    predicted: tuple[str, ...] = ()  # the rules that say it fails
    skipped: tuple[str, ...] = ()  # the probe's stages that proved nothing
    python: str | None = None
    as_of: str | None = None  # the date of the calendar for which it was locked

    @property
    def is_surprise(self) -> bool:
        return self.works is not None and self.works == bool(self.predicted)

    def to_json(self) -> dict[str, Any]:
        line = {"requirements": list(self.requirements), "freeze": as_pins(self.versions), "works": self.works}
        lists = {key: list(getattr(self, key)) for key in ("errors", "blamed", "predicted", "skipped")}
        optional = {**lists, "python": self.python, "as_of": self.as_of}
        return line | {key: value for key, value in optional.items() if value}


def as_pins(versions: dict[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def names_in(requirements: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(canonicalize_name(Requirement(text).name) for text in requirements))


def without_paths(text: str) -> str:
    """Records are published, so a URL goes, and a path keeps only what follows site-packages, or its last part."""
    text = re.sub(r"\b\w+://[^\s'\"`)]+", "<url>", text)
    text = re.sub(r"(?<![\w.])/[^\n'\"():]*?/site-packages/", "", text)
    return re.sub(r"(?<![\w.>])/(?:[^\s'\"():/]+/)+", "", text)


class Ledger:
    """Only ever appended to. An environment that is in it does not run again, which makes a run resumable."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._outcomes: dict[str, dict[str, Any]] = {}
        self._written: set[str] = set()
        with contextlib.suppress(OSError):
            for text in path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, KeyError, TypeError):  # a killed run may leave half a line
                    self._remember(json.loads(text))

    def outcome(self, line: dict[str, Any]) -> dict[str, Any] | None:
        """The recorded line that exercised the same packages in the same environment."""
        return self._outcomes.get(_experiment(line))

    def add(self, line: dict[str, Any]) -> None:
        with self._lock:
            if _identity(line) in self._written:
                return
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("a+b") as file:
                    unfinished = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                    file.write((b"\n" if unfinished else b"") + json.dumps(line).encode() + b"\n")
            except OSError as error:
                message = f"cannot write {self.path}: {error.strerror}"
                raise DiskError("cannot-write", message, hint="choose another folder with --into") from error
            self._remember(line)

    def _remember(self, line: dict[str, Any]) -> None:
        self._written.add(_identity(line))
        if line["works"] is not None:
            self._outcomes[_experiment(line)] = line


def _experiment(line: dict[str, Any]) -> str:
    return json.dumps([*(line[key] for key in _WHAT_RAN), sorted(names_in(line["requirements"]))])


def _identity(line: dict[str, Any]) -> str:
    return json.dumps([_experiment(line), line["requirements"], line.get("locked"), line.get("as_of")])

"""Explain a file, a pipe or a text."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from envforge.core.text import read_bytes, redacted
from envforge.core.validation import Cause
from envforge.logs.causes import causes_of, packages_in_traceback
from envforge.logs.notebook import outputs_or_text
from envforge.logs.reading import decoded, pieces
from envforge.logs.scanner import scan

_MAX_PATH_LENGTH = 4096
_MAX_ERROR_LENGTH = 300


@dataclass(frozen=True)
class ExplainResult:
    causes: tuple[Cause, ...]  # likeliest first
    error: str = ""  # the last error that the job did not recover from
    traceback: tuple[str, ...] = ()  # the distributions in that error's traceback, innermost first

    @property
    def ok(self) -> bool:
        """Was a cause recognised?"""
        return bool(self.causes)

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "causes": [cause.to_json() for cause in self.causes], "last_error": self.error}


def run_explain(log: str | os.PathLike[str], *, env: str | None = None) -> ExplainResult:
    """A str that is not a file's path is the log's text. `env` is an interpreter or a venv."""
    if isinstance(log, str) and (len(log) > _MAX_PATH_LENGTH or not os.path.exists(log)):
        return _explain(pieces(log), env)
    try:
        stream = Path(log).open("rb")  # noqa: SIM115
    except OSError:
        read_bytes(Path(log))  # raises the error that every command gives for such a path
        raise
    with stream:
        return explain_stream(stream, os.fspath(log), env=env)


def explain_stream(stream: BinaryIO, name: str, *, env: str | None = None) -> ExplainResult:
    return _explain(decoded(stream, name), env)


def _explain(texts: Iterator[str], env: str | None) -> ExplainResult:
    target = None
    if env is not None:
        from envforge.targets.detect import detect_local

        target = detect_local(env)
    evidence = scan(outputs_or_text(texts))
    causes = causes_of(evidence, target.preinstalled if target else None, target)
    return ExplainResult(causes, redacted(evidence.last_error)[:_MAX_ERROR_LENGTH], packages_in_traceback(evidence))

"""How a stage ends, other than by passing."""

from __future__ import annotations

import os
import re
import signal

LOG_LIMIT = 20_000


class Skipped(Exception):
    """The stage cannot run here."""


class Failed(Exception):
    """The stage found a fault, and the message says all there is to say."""


class Diagnosed(Failed):
    """The stage also knows the cause, and its cure."""

    def __init__(self, name: str, message: str, fix: str, *packages: str, kind: str = "environment") -> None:
        super().__init__(message)
        self.cause = {"id": name, "kind": kind, "packages": packages, "message": message, "fix": fix}


def describe(error: BaseException) -> str:
    """One line on the root of `error`, since lazy importers wrap it in a message of their own."""
    seen = [error]
    while seen[-1].__cause__ and seen[-1].__cause__ not in seen:
        seen.append(seen[-1].__cause__)
    text = f"{type(seen[-1]).__name__}: {' '.join(str(seen[-1]).split())[:400]}"
    if re.search(r"libpython\S*: cannot open", text):
        text += " (install this Python's shared library: Debian's libpython3.X, or a build with --enable-shared)"
    return text


def read_log(descriptor: int) -> str:
    start = max(0, os.fstat(descriptor).st_size - LOG_LIMIT)
    return os.pread(descriptor, LOG_LIMIT, start).decode(errors="replace").strip()


def innermost_frame(log: str) -> str:
    """ ", at FRAME" for the main thread, which comes last in a dump of stacks."""
    frames = re.findall(r"most recent call first\):\n +File (.*)", log)
    return f", at {frames[-1]}" if frames else ""


def ending(status: int) -> str:
    return f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"

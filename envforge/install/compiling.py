"""Say how a compile is going, and why it failed."""

from __future__ import annotations

import re

from envforge.core.data import read_compat
from envforge.core.errors import Refusal
from envforge.core.reporting import Reporter

#: With this variable, uv passes on each line that a build prints, after `_BUILD_LINE`.
SHOW_BUILD_OUTPUT = {"RUST_LOG": "uv_build_frontend=debug"}
_BUILD_LINE = "DEBUG"
_BUILDING = re.compile(r"\s*Buil(?P<ending>ding|t) (?P<name>[\w.-]+)(==| @ )")
_COMPILER_CALL = re.compile(r"DEBUG (?P<count>\[\d+/\d+\] )?.* -c (\S*/)?(?P<file>\S+\.(c|cc|cpp|cxx|cu))\b")
_COMPILER_ERROR = re.compile(r"(?m)([^\s/]+[:(]\d+[:)](\d+:)?:? (fatal )?error\b.*)")
_SHOWN_ERRORS = 3


class BuildProgress:
    """Turns uv's lines into a status that names the build in hand."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._building, self._has_warned = reporter, dict[str, None](), False

    def show(self, line: str) -> bool:
        """Return whether the line is uv's own, and not a build's."""
        if found := _BUILDING.match(line):
            self._building.pop(found["name"], None)
            self._building |= {found["name"]: None} if found["ending"] == "ding" else {}
        names = ", ".join(self._building)
        if not line.startswith(_BUILD_LINE):
            self._reporter.status(f"Building {names}" if names else line.strip())
            return True
        if names and (call := _COMPILER_CALL.match(line)):
            if not self._has_warned:
                self._reporter.note(f"Compiling {names}, which can take many minutes")
                self._has_warned = True
            self._reporter.status(f"Compiling {names}: {call['count'] or ''}{call['file']}")
        return False


def compile_failure(output: str, name: str, shown: str, python: str) -> Refusal | None:
    """A short error for a build that printed `output`. None unless it was a compile that failed."""
    for need in read_compat("source-builds.toml")["compile-needs"]:
        if found := re.search(need["pattern"], output):
            words = {"name": name, "python": python, **found.groupdict()}
            message = f"{shown} must be compiled, and that needs {need['what'].format(**words)}"
            return Refusal("build-failed", message, hint=need["hint"].format(**words))
    errors = list(dict.fromkeys(found[1][:200] for found in _COMPILER_ERROR.finditer(output)))
    if not errors:
        return None
    return Refusal(
        "build-failed",
        "\n    ".join([f"{shown} must be compiled, and the compiler refuses its code", *errors[:_SHOWN_ERRORS]]),
        hint=f"use a later release of {name}, or the Python and packages of its time; -v shows the whole build",
    )

"""Silent changes: lines that still run under a later release, but give another result, which no adapter restores."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Mapping
from typing import Any

from packaging.version import Version

from envforge.analysis.code.model import Code
from envforge.core.data import read_compat
from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.versions import covers, highest_named
from envforge.critics.critic import Critic, Environment

CHANGED_RESULT = "changed-result"


class SilentChangesCritic(Critic):
    """It only warns: `--forward` has already kept the old release where that can be."""

    def __init__(self, code: Code, date: datetime.date | None) -> None:
        self._code, self._date = code, date

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        own = (
            Finding(CHANGED_RESULT, "warning", (change["package"],), change["message"], change["fix"], origin=origin)
            for change in read_compat("behaviour.toml")["silent"]
            if self._is_crossed(change, environment)
            for origin in self._first_in_each_file(change["text"])
        )
        return [*earlier, *own]

    def _is_crossed(self, change: Mapping[str, Any], environment: Environment) -> bool:
        """Whether the lock has the change, and the project's own pin or else its date is from before it."""
        name, versions = change["package"], environment.versions
        if not (environment.solution and name in versions and covers(change["versions"], Version(versions[name]))):
            return False
        if pins := [
            line for line in environment.solution.problem.written(name) if versions[name] not in line.specifier
        ]:
            return not covers(change["versions"], highest_named(pins[0].specifier))
        return self._date is not None and self._date < change["released"]

    def _first_in_each_file(self, pattern: str) -> Iterator[Origin]:
        for program in self._code.programs:
            for number, source in program.cells:
                if found := re.search(rf"(?m)^[^#\n]*?(?:{pattern})", source):
                    yield Origin(program.file, source.count("\n", 0, found.start()) + 1, number)
                    break

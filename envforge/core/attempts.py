"""One run of the user's command, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from envforge.core.validation import Cause


class Steps(NamedTuple):
    """What `--steps` saw."""

    taken: int  # in the process that took the most
    devices: tuple[str, ...]
    finite: bool | None  # None if no weight had a gradient


class Change(NamedTuple):
    name: str  # a package, or "python"
    old: str | None
    new: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.old or '(new)'} -> {self.new or '(dropped)'}"


@dataclass(frozen=True)
class Attempt:
    status: int
    output: str = field(default="", repr=False)  # its end
    steps: Steps | None = None  # None without --steps
    interrupted_by: int | None = None  # a signal
    timed_out: bool = False
    causes: tuple[Cause, ...] = ()  # likeliest first
    changes: tuple[Change, ...] = ()  # since the attempt before

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out and (self.steps is None or bool(self.steps.finite))

    def to_json(self) -> dict[str, Any]:
        return {
            "exit_status": self.status,
            "causes": [cause.to_json() for cause in self.causes],
            "changes": [{"name": each.name, "from": each.old, "to": each.new} for each in self.changes],
        }

"""One run of the user's command, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from envforge.core.validation import Cause, Need, ValidationResult


class Steps(NamedTuple):
    """What `--steps` saw."""

    taken: int  # in the process that took the most
    devices: tuple[str, ...]
    finite: bool | None  # the gradients; None if no weight had one
    nonzero: bool = True  # some gradient
    changed: bool = True  # some weight whose gradient was not zero
    finite_loss: bool = True
    finite_weights: bool = True

    @property
    def trains(self) -> bool:
        return bool(self.finite) and self.changed and self.finite_loss and self.finite_weights


class Change(NamedTuple):
    name: str  # a package, or "python"
    old: str | None
    new: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.old or '(new)'} -> {self.new or '(dropped)'}"


class Event(NamedTuple):
    """Something that a notebook did in a trial, and that will be different on its host."""

    kind: str  # as runtime/notebook.py and runtime/trial/hosted.py name it
    what: str
    cell: int


class Reached(NamedTuple):
    """How far a notebook's trial got."""

    file: str
    cell: int
    left: tuple[int, ...]  # the code cells that were not run
    events: tuple[Event, ...]
    need: Need | None = None  # what the cell failed for lack of, where no signature could tell


@dataclass(frozen=True)
class Attempt:
    status: int
    output: str = field(default="", repr=False)  # its end
    steps: Steps | None = None  # None without --steps
    interrupted_by: int | None = None  # a signal
    timed_out: bool = False
    blocked: str | None = None  # a file: the trial stopped before a write that it could not redirect
    stand_in: str | None = None  # the device that took the place of CUDA, if the code asked for that
    reached: Reached | None = None
    validation: ValidationResult | None = None  # if that stood in for a command
    causes: tuple[Cause, ...] = ()  # likeliest first
    changes: tuple[Change, ...] = ()  # since the attempt before
    why: str = "the lock as it is"  # why these versions were chosen

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out and (self.steps is None or self.steps.trains)

    @property
    def needs(self) -> tuple[Need, ...]:
        """What the error that ended it says is missing, if that is no package."""
        cause = next((cause for cause in self.causes if not cause.incidental), None)
        return (cause.need,) if cause and cause.need else ()

    def to_json(self) -> dict[str, Any]:
        return {
            "why": self.why,
            "exit_status": self.status,
            "causes": [cause.to_json() for cause in self.causes],
            "changes": [{"name": change.name, "from": change.old, "to": change.new} for change in self.changes],
        }

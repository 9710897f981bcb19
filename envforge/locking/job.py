"""All that one lock is made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envforge.core.distributions import IndexSettings
from envforge.core.lock import InputRecord, LearnedBound, Lock
from envforge.core.options import LockOptions
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target


@dataclass(frozen=True)
class LockJob:
    """Every command that needs a lock makes one of these. `why` and `--repair` try changed copies of it."""

    inputs: Inputs
    target: Target
    index: IndexSettings = field(default_factory=IndexSettings)
    options: LockOptions = field(default_factory=LockOptions)
    python: str | None = None  # the option as it was given: a version, "auto" or nothing
    previous: Lock | None = None  # each of its pins stays while it fits
    folder: Path = Path()  # where the lock will lie
    record: InputRecord | None = None  # how to read the inputs again
    pythons: tuple[str, ...] | None = None  # the only ones that "auto" may choose; None if any can be had

    is_for_check: bool = False  # run no package's code: a release that needs a build counts as having no dependencies

    # What a trial changes.
    preferred: Mapping[str, str] = field(default_factory=dict)  # versions that outrank those of `previous`
    freed: frozenset[str] = frozenset()  # packages whose pins in `previous` are not kept
    limits: tuple[Requirement, ...] = ()  # further constraints, which the lock does not record
    learned: tuple[LearnedBound, ...] | None = None  # in place of those of `previous`

    @property
    def forward(self) -> bool:
        """Whether `--forward` holds: it was given, or the earlier lock needed it."""
        return self.options.forward or bool(self.previous and self.previous.forward)

    @property
    def wants_today(self) -> bool:
        return self.options.wants_today

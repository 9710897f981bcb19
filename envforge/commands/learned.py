"""The bounds that `run --repair` has learned. They pass from a lock to the next one of the same inputs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.lock import PYTHON, LearnedBound, Lock, Locked
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import AUTO, Target
from envforge.core.versions import alternatives, covers
from envforge.targets.load import with_python

ORIGIN = Origin("run --repair")


class Learned:
    def __init__(self, previous: Lock | None, inputs: Inputs, target: Target, python: str | None) -> None:
        """`python` is the option. What the user wrote outranks what was learned."""
        earlier = previous.learned if previous and _has_same_inputs(previous, inputs) else ()
        self._bounds = tuple(each for each in earlier if not contradicts(each, inputs, target, python))
        self._dropped = [each for each in earlier if each not in self._bounds]
        self._python = previous.target.python_minor if previous else target.python_minor

    def targets(self, choices: list[Target]) -> list[Target]:
        ranges = [each.versions for each in self._bounds if each.name == PYTHON]
        fitting = [each for each in choices if all(covers(range_, Version(each.python_minor)) for range_ in ranges)]
        return fitting or [with_python(choices[0], self._python)]

    def added_to(self, inputs: Inputs) -> Inputs:
        packages = [each for each in self._bounds if each.name != PYTHON]
        return dataclasses.replace(
            inputs,
            requirements=[*inputs.requirements, *(_requirement(each) for each in packages if each.added)],
            constraints=[*inputs.constraints, *(_requirement(each) for each in packages if not each.added)],
        )

    def recorded_in(self, locked: Locked) -> Locked:
        """Apart from the user's own lines."""
        lock, ours = locked.lock, {_requirement(each).text for each in self._bounds}
        lock = dataclasses.replace(
            lock,
            inputs=tuple(text for text in lock.inputs if text not in ours),
            constraints=tuple(text for text in lock.constraints if text not in ours),
            learned=self._bounds,
        )
        return Locked(lock, (*self._warnings(), *locked.findings))

    def _warnings(self) -> Iterator[Finding]:
        for bound in self._dropped:
            message = f"you now ask for another {bound.name}, so the learned bound {bound} is dropped"
            fix = "prove the new lock with `envforge run`"
            yield Finding("learned-bound-dropped", "warning", (bound.name,), message, fix, symptom=bound.error)


def contradicts(bound: LearnedBound, inputs: Inputs, target: Target, python: str | None) -> bool:
    if bound.name == PYTHON:
        is_fixed = python not in (None, AUTO) or target.overlay
        return is_fixed and not covers(bound.versions, Version(target.python_minor))
    return bool(in_the_way(bound, inputs))


def in_the_way(bound: LearnedBound, inputs: Inputs) -> list[Requirement]:
    """The user's lines that leave the bound no version."""
    written = (each for each in (*inputs.requirements, *inputs.constraints) if each.name == bound.name)
    return [each for each in written if not each.marker and (each.specifier & _specifier(bound)).is_unsatisfiable()]


def _specifier(bound: LearnedBound) -> SpecifierSet:
    return alternatives(bound.versions)[-1]


def _requirement(bound: LearnedBound) -> Requirement:
    return Requirement(bound.name, f"{bound}  # learned from {bound.error}", ORIGIN, _specifier(bound))


def _has_same_inputs(previous: Lock, inputs: Inputs) -> bool:
    """Lines come and go, so it is enough that half of the packages are still asked for, or may be imported."""
    earlier = {canonicalize_name(found[0]) for text in previous.inputs if (found := re.match(r"\w[\w.-]*", text))}
    return bool(inputs.programs) or 2 * len(earlier & {each.name for each in inputs.requirements}) >= len(earlier)

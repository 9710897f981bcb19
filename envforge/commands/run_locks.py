"""Turn a repair's proposal into a lock: the same inputs, further bounds, and as few other changes as will do."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Iterable

from packaging.version import Version

from envforge.commands.learned import ORIGIN, in_the_way
from envforge.commands.locking import lock_inputs
from envforge.commands.run_setup import Setup
from envforge.core.errors import Refusal
from envforge.core.lock import PYTHON, LearnedBound, Lock
from envforge.core.reporting import Reporter
from envforge.core.requirements import Requirement
from envforge.core.target import AUTO, Target
from envforge.core.versions import covers
from envforge.formats.lock_file import lock_format_of
from envforge.install.uv import find_python
from envforge.matrix.load import load_matrix
from envforge.remedies.repair.search import Proposal
from envforge.resolver.channels import Unsolvable
from envforge.targets.load import with_python
from envforge.targets.pythons import supported_minors, usual_minor


class Relocker:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._named = {each.name for each in setup.inputs.requirements}
        self.obstacles: list[str] = []  # what the user could change so that a proposal locks

    def lock(self, base: Lock, proposal: Proposal) -> Lock | None:
        bounds = proposal.bounds
        try:
            if proposal.day:
                base, bounds = self._back_to(proposal.day, base, bounds)
            else:
                base = self._freed(base, {each.name for each in bounds})
            target = self._target(base.target, bounds)
            if target is None or self._is_pinned_against(bounds):
                return None
            return self._lock(dataclasses.replace(base, target=target, learned=_merged(base.learned, bounds)))
        except Unsolvable as failure:
            culprits = failure.explanation.conflict.culprits
            if not proposal.day:
                self._blame((each for each in culprits if each.specifier and each.origin != ORIGIN), bounds[0])
        except Refusal:
            pass
        return None

    def _lock(self, previous: Lock, day: datetime.date | None = None) -> Lock:
        setup, request, target = self._setup, self._setup.request, previous.target
        options = dataclasses.replace(
            request.lock,
            upgrade=False,
            upgrade_packages=(),
            standalone=target.overlay and not previous.overlay,
            exclude_newer=previous.exclude_newer,
            as_of=str(day) if day else request.lock.as_of,
        )
        request = dataclasses.replace(
            request,
            lock=options,
            target=dataclasses.replace(request.target, python=target.python_minor),
            index=dataclasses.replace(request.index, needs_urls=lock_format_of(setup.path) == "pylock"),
        )
        folder = setup.path.parent
        lock, _ = lock_inputs(setup.inputs, target, request, Reporter(), previous=previous, folder=folder, advise=False)
        return dataclasses.replace(lock, record=previous.record)

    def _freed(self, lock: Lock, moved: set[str]) -> Lock:
        """The moved packages' own dependencies may follow them back in time, since old releases rarely cap those."""
        matrix = load_matrix()
        others = (each for each in lock.packages if not (each.name in self._named or matrix.is_torch_family(each.name)))
        free = moved | {each.name for each in others if moved.intersection(each.via)}
        kept = tuple(each for each in lock.packages if each.name not in free or each.url)
        return dataclasses.replace(lock, packages=kept)

    def _back_to(
        self, day: datetime.date, base: Lock, suspects: tuple[LearnedBound, ...]
    ) -> tuple[Lock, tuple[LearnedBound, ...]]:
        """The pins of that day, and the bounds that will keep the main ones there."""
        error, target = suspects[0].error, base.target
        python = self._may_change_python(target) and _installed_python(target, f"<=3.{usual_minor(day)}")
        target = with_python(target, python) if python else target
        dated = self._lock(dataclasses.replace(base, target=target), day)
        held = {"torch", *self._named, *(each.name for each in suspects)}
        bounds = [
            LearnedBound(name, f"<={Version(version).public}", error)
            for name, version in dated.versions.items()
            if name in held and Version(version) < Version(base.versions.get(name, version))
        ]
        if target.python_minor != base.target.python_minor:
            bounds.append(LearnedBound(PYTHON, f"<={target.python_minor}", error))
        return dataclasses.replace(dated, as_of=base.as_of), tuple(bounds)

    def _may_change_python(self, target: Target) -> bool:
        return self._setup.request.target.python in (None, AUTO) and not target.overlay

    def _target(self, target: Target, bounds: Iterable[LearnedBound]) -> Target | None:
        bound = next((each for each in bounds if each.name == PYTHON), None)
        if bound is None or covers(bound.versions, Version(target.python_minor)):
            return target
        if not self._may_change_python(target):
            self.obstacles.append(f"the Python is set to {target.python_minor}, and the error asks for {bound}")
        elif python := _installed_python(target, bound.versions):
            return with_python(target, python)
        else:
            self.obstacles.append(f"the error asks for {bound}: install one, for example with `uv python install`")
        return None

    def _is_pinned_against(self, bounds: Iterable[LearnedBound]) -> bool:
        for bound in bounds:
            if pins := in_the_way(bound, self._setup.inputs):
                self._blame(pins, bound)
                return True
        return False

    def _blame(self, pins: Iterable[Requirement], bound: LearnedBound) -> None:
        self.obstacles += [f"move your pin {describe_pin(each)}: it rules out {bound}" for each in pins]


def describe_pin(requirement: Requirement) -> str:
    return requirement.text + (f" ({requirement.origin})" if requirement.origin.file else "")


def _installed_python(target: Target, versions: str) -> str | None:
    """The nearest to the target's."""
    own = Version(target.python_minor).minor
    for minor in sorted(supported_minors(), key=lambda minor: abs(minor - own)):
        if covers(versions, Version(f"3.{minor}")):
            try:
                find_python(f"3.{minor}")
            except Refusal:
                continue
            return f"3.{minor}"
    return None


def _merged(earlier: tuple[LearnedBound, ...], new: tuple[LearnedBound, ...]) -> tuple[LearnedBound, ...]:
    return tuple(sorted({*earlier, *new}))

"""Turn a repair's proposal into a lock: the same inputs, further bounds, and as few other changes as will do."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
from collections.abc import Iterable

from packaging.version import Version

from envforge.analysis.code.read import read_code
from envforge.commands.run_setup import Setup
from envforge.core.errors import Refusal
from envforge.core.lock import PYTHON, LearnedBound, Lock
from envforge.core.reporting import Reporter
from envforge.core.requirements import Requirement
from envforge.core.target import AUTO, Target
from envforge.core.versions import NONE, alternatives, as_range, covers
from envforge.critics.code import never_imported
from envforge.formats.projects import is_own_package
from envforge.install.pythons import PythonNotFetched, obtain_python
from envforge.locking.job import LockJob
from envforge.locking.learned import in_the_way, learned_adapters, needed_by_adapters, was_moved
from envforge.locking.locker import make_lock
from envforge.locking.repair.search import Proposal
from envforge.matrix.load import load_matrix
from envforge.solver.solver import Unsolvable
from envforge.solver.versions import specified
from envforge.targets.load import with_python
from envforge.targets.pythons import supported_minors, usual_minor


class Relocker:
    """Locks the proposals of one repair."""

    def __init__(self, setup: Setup, reporter: Reporter | None = None) -> None:
        self._setup, self._reporter = setup, reporter or Reporter()
        self._named = {requirement.name for requirement in setup.inputs.requirements}
        self._forward = setup.forward
        self.obstacles: list[str] = []  # what the user could change so that a proposal locks

    def lock(self, base: Lock, proposal: Proposal) -> Lock | None:
        """`base` with the proposal's bounds, or None if that does not lock."""
        bounds, freed = proposal.bounds, frozenset[str]()
        if not proposal.day and _names_own_package(bounds, base):
            return None
        if adapted := self._with_only_adapters(base, bounds):
            return adapted
        before = base
        try:
            if proposal.day:
                if self._forward and base.overlay:
                    return None
                base, bounds = self._back_to(proposal.day, base, bounds)
                if self._forward and self._is_torch_held(before, base):
                    return None
            else:
                freed = self._following(base, {bound.name for bound in bounds if not bound.adapter})
            target = self._target(base.target, bounds)
            if target is None or self._is_pinned_against(bounds):
                return None
            guesses = {*base.learned} - {*self._setup.lock.learned} if proposal.is_known else ()
            kept = (old for old in base.learned if not (old in guesses and _excludes(bounds, old)))
            learned = tuple(sorted({*kept, *bounds}))
            floors = _floors(bounds) if self._forward else {}
            job = dataclasses.replace(self._job(base, target), freed=freed, learned=learned, preferred=floors)
            lock = make_lock(job).lock
            return None if self._forward and _is_ruled_out(lock, before) else lock
        except Unsolvable as failure:
            if bounds[0].added:
                lines = failure.explanation.lines(with_requests=False)
                self.obstacles.append("\n    ".join([f"{bounds[0].name} is missing, and cannot be installed:", *lines]))
            if not proposal.day:
                self._blame((line for line in failure.conflict.culprits if line.specifier), bounds[0])
        except Refusal:
            pass
        return None

    def _with_only_adapters(self, base: Lock, bounds: tuple[LearnedBound, ...]) -> Lock | None:
        """What locking again would give, if the bounds are new adapters that need no package."""
        if any(needed_by_adapters(bounds)) or not all(bound.adapter and bound not in base.learned for bound in bounds):
            return None
        adapters = (*base.adapters, *learned_adapters(bounds, base.versions, base.target).values())
        learned = tuple(sorted({*base.learned, *bounds}))
        return dataclasses.replace(base, learned=learned, adapters=tuple(sorted(adapters)), forward=self._forward)

    def _is_torch_held(self, lock: Lock, dated: Lock) -> bool:
        """Whether the target, and no pin, keeps torch from going back with the rest."""
        pins = [line for line in self._setup.inputs.requirements if line.name == "torch" and line.specifier]
        return dated.versions.get("torch") == lock.versions.get("torch") and (not pins or was_moved(pins, lock))

    def _job(self, base: Lock, target: Target, day: datetime.date | None = None) -> LockJob:
        """The run's own job, starting from the pins of `base`."""
        job = self._setup.job
        options = dataclasses.replace(
            job.options,
            forward=self._forward,
            upgrade=False,
            upgrade_packages=(),
            standalone=base.target.overlay and not base.overlay,
            exclude_newer=base.exclude_newer,
            as_of=str(day) if day else job.options.as_of,
        )
        return dataclasses.replace(
            job, target=target, python=target.python_minor, options=options, previous=base, learned=base.learned
        )

    def _following(self, lock: Lock, moved: set[str]) -> frozenset[str]:
        """The moved packages, and their own dependencies: old releases rarely cap those, so they may go back too."""
        is_torch_family = load_matrix().is_torch_family
        others = (pin for pin in lock.packages if not (pin.name in self._named or is_torch_family(pin.name)))
        free = moved | {pin.name for pin in others if moved.intersection(pin.via)}
        return frozenset(free - {pin.name for pin in lock.packages if pin.url})

    def _back_to(
        self, day: datetime.date, base: Lock, suspects: tuple[LearnedBound, ...]
    ) -> tuple[Lock, tuple[LearnedBound, ...]]:
        """The pins of that day, and the bounds that will keep the main ones there."""
        error, target = suspects[0].error, base.target
        python = self._may_change_python(target) and self._nearest_python(target, f"<=3.{usual_minor(day)}")
        target = with_python(target, python) if python else target
        dated = make_lock(self._job(base, target, day)).lock
        held = {"torch", *self._named, *(suspect.name for suspect in suspects)}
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
        bound = next((bound for bound in bounds if bound.name == PYTHON), None)
        if bound is None or covers(bound.versions, Version(target.python_minor)):
            return target
        if not self._may_change_python(target):
            self.obstacles.append(f"the Python is set to {target.python_minor}, and the error asks for {bound}")
        elif python := self._nearest_python(target, bound.versions):
            return with_python(target, python)
        else:
            self.obstacles.append(f"the error asks for {bound}: install one, for example with `uv python install`")
        return None

    def _nearest_python(self, target: Target, versions: str) -> str | None:
        """The Python within `versions` that is nearest to the target's, of those that can be had."""
        own, at_hand = Version(target.python_minor).minor, self._setup.job.pythons
        for minor in sorted(supported_minors(), key=lambda minor: abs(minor - own)):
            if covers(versions, Version(python := f"3.{minor}")) and (at_hand is None or python in at_hand):
                with contextlib.suppress(Refusal, PythonNotFetched):
                    obtain_python(python, self._setup.request.index, self._reporter)
                    return python
        return None

    def _is_pinned_against(self, bounds: Iterable[LearnedBound]) -> bool:
        inputs = self._setup.inputs
        for bound in bounds:
            if bound.versions == NONE:
                if not (inputs.programs and bound.name in never_imported(read_code(inputs), inputs)):
                    return True
            elif pins := [
                pin for pin in in_the_way(bound, (*inputs.requirements, *inputs.constraints)) if self._stays(pin)
            ]:
                self._blame(pins, bound)
                return True
        return False

    def _stays(self, line: Requirement) -> bool:
        """`--forward` moves a pin or a ceiling. A floor says that the code needs something new."""
        return not (self._forward and specified(line.specifier).has_ceiling)

    def _blame(self, pins: Iterable[Requirement], bound: LearnedBound) -> None:
        self.obstacles += [f"move your pin {describe_pin(line)}: it rules out {bound}" for line in pins]


def _excludes(bounds: Iterable[LearnedBound], other: LearnedBound) -> bool:
    ranges = (as_range(bound.versions) for bound in bounds if bound.name == other.name and not bound.adapter)
    return any((versions & as_range(other.versions)).is_empty for versions in ranges)


def describe_pin(requirement: Requirement) -> str:
    return requirement.text + (f" ({requirement.origin})" if requirement.origin.file else "")


def _floors(bounds: Iterable[LearnedBound]) -> dict[str, str]:
    """The release at which each bound starts, since a step forward should be no longer than it must."""
    moves = (bound for bound in bounds if not bound.added)
    clauses = ((bound.name, clause) for bound in moves for part in alternatives(bound.versions) for clause in part)
    return {name: clause.version for name, clause in clauses if clause.operator == ">=" and name != PYTHON}


def _is_ruled_out(lock: Lock, base: Lock) -> bool:
    """Whether it replaces an image's torch, or goes back to a release that has no wheel for the target."""
    after, is_torch_family = {pin.name: pin for pin in lock.packages}, load_matrix().is_torch_family
    return any(
        (old.preinstalled and is_torch_family(old.name))
        or (new.from_source and not old.from_source and Version(new.version) < Version(old.version))
        for old in base.packages
        if (new := after.get(old.name)) and new.version != old.version
    )


def _names_own_package(bounds: Iterable[LearnedBound], base: Lock) -> bool:
    """Whether a bound is on the project itself, for which no release from the index can stand in."""
    own = {pin.name for pin in base.packages if pin.editable}
    return any(bound.name in own or (bound.added and is_own_package(bound.name)) for bound in bounds)

"""Find an environment that works and is as near as can be to the predicted one, moving as few pins as it can."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.checks.examiner import Examination, Examiner
from envforge.checks.wheels import nearest_with_wheel
from envforge.core.requirements import Inputs, Requirement, exact_version
from envforge.core.versions import without_label
from envforge.remedies.nearest import nearest_that_locks
from envforge.resolver.findings import refused_prereleases
from envforge.resolver.model import Conflict, Dependency, DependencyKind
from envforge.resolver.resolver import Resolved, Resolver
from envforge.resolver.roots import effective, pinned_build

MAX_TRIALS = 80
MAX_SLOW_TRIALS = 10
MAX_RIVALS = 3
PINS_IN_A_FREEZE = 60


class Working(NamedTuple):
    resolved: Resolved
    moved: list[tuple[Requirement, Version]]  # the user's bounds that had to give way
    dropped: list[Requirement]  # requirements that no version can meet


class PinMover:
    def __init__(
        self, examiner: Examiner, inputs: Inputs, examination: Examination, staying: Iterable[str] = ()
    ) -> None:
        """`staying` names preinstalled packages that must fit too, where a lock would remove them."""
        self._predictor, self._matrix = examiner.predictor, examiner.matrix
        target, prediction = examiner.target, examination.prediction
        lost = prediction.unreadable
        self._requirements = [each for each in effective(inputs.requirements, target) if each not in lost]
        self._constraints = [each for each in effective(inputs.constraints, target) if not each.url]
        self._requirements += [each for each in prediction.asked.values() if each.imported]
        self._constraints += examiner.code_bounds(inputs)
        torch = prediction.asked.get("torch")
        torch_is_fine = not any(error.packages == ("torch",) for error in examination.errors)
        policy = dataclasses.replace(self._predictor.policy(inputs), matrix=examiner.matrix_for_fixes())
        if torch and pinned_build(torch, self._matrix) and torch_is_fine:
            # Its own build suits the hardware, whether or not the default index's does.
            policy = dataclasses.replace(policy, target=dataclasses.replace(policy.target, gpus=(), driver=None))
        previous = {name: Version(Version(version).public) for name, version in prediction.versions.items()}
        self._wheelless = {error.packages[-1] for error in examination.errors if error.rule == "no-wheel"}
        wheels = policy.only_binary | self._wheelless
        self._policy = dataclasses.replace(policy, obey_matrix=True, previous=previous, hashes={}, only_binary=wheels)
        self._is_freeze = (
            bool(self._wheelless) and sum(map(bool, map(exact_version, self._requirements))) > PINS_IN_A_FREEZE
        )
        self._instead: dict[int, Requirement | None] = {}  # by the id of the user's own; None leaves it out
        self._limits = [Dependency(name, DependencyKind.SAME, lambda _: True) for name in staying]

    def find(self) -> Working | None:
        freed = self._loosen_a_freeze()
        dropped: list[Requirement] = []
        # Each trial of a long list takes seconds, and one pin that goes down can take dozens along.
        is_slow = len(self._requirements) > PINS_IN_A_FREEZE and not self._is_freeze
        trials, most_trials = itertools.count(), MAX_SLOW_TRIALS if is_slow else MAX_TRIALS
        while conflict := self._conflict():
            # An override is the user's last word, and is not moved.
            movable = (each for each in conflict.culprits if each.name not in self._policy.overrides)
            originals = [self._original(each) for each in movable]
            bounded = [each for each in originals if each.specifier and id(each) not in self._instead]
            rising = [each for each in originals if each in freed and (now := self._now(each)) and now.specifier]
            if next(trials) > most_trials or not originals:
                return None
            if rising and all(each.name == "torch" for each in bounded):
                self._bound(max(rising, key=self._ease), "")
            elif bounded:
                freed.append(self._free_one(bounded, upwards=bool(rising) or self._lacks_wheels(conflict)))
            else:
                # A use that no release can serve is the user's to change, and must not cost them the package.
                dropped.append(max(originals, key=lambda each: (bool(each.bound), self._ease(each))))
                self._instead[id(dropped[-1])] = None
        if self._is_freeze:
            freed = self._settle([each for each in freed if each not in dropped])
        moved = []
        if self._policy.target.overlay:  # the image's torch saves gigabytes, so its companions follow it there
            freed.sort(key=lambda each: each.name == "torch")
        for requirement in reversed(freed):
            if requirement in dropped:
                continue
            del self._instead[id(requirement)]
            if self._conflict() is None:
                continue  # freeing a later one made room for it
            version = self._first_with_wheel(requirement) or nearest_that_locks(self._resolver(), requirement)
            if version is None:
                return None
            self._bound(requirement, f"=={version.public}")
            moved.append((requirement, version))
        return Working(self._resolver().resolve(), moved, dropped)

    def _free_one(self, bounded: list[Requirement], *, upwards: bool) -> Requirement:
        """Move other packages before torch or transformers, and prefer one that takes no other along."""

        def free(requirement: Requirement) -> Requirement:
            self._keep_to_wheels(requirement)
            # What is too old for this Python goes up. Going down is a long search that can end in an antique.
            version = exact_version(requirement) if upwards else None
            self._bound(requirement, f">={version.public}" if version else "")
            return requirement

        easiest = sorted(bounded, key=self._ease, reverse=True)
        rivals = [each for each in easiest if each.name != "torch"]
        for requirement in rivals if 1 < len(rivals) <= MAX_RIVALS and not upwards else ():
            free(requirement)
            conflict = self._conflict()
            if conflict is None or self._now(requirement) not in conflict.culprits:
                return requirement
            del self._instead[id(requirement)]
        return free(easiest[0])

    def _loosen_a_freeze(self) -> list[Requirement]:
        """Of hundreds of pins for an older Python, dozens must rise. Let all, each staying where it is if it can."""
        if not self._is_freeze:
            return []
        pinned = {requirement: version for requirement in self._requirements if (version := exact_version(requirement))}
        for requirement, version in pinned.items():
            self._bound(requirement, f">={version.public}")
        return list(pinned)

    def _settle(self, freed: list[Requirement]) -> list[Requirement]:
        """Hold each at the version that works, which makes every later trial short. Returns those that changed."""
        resolver = self._resolver()
        pins = resolver.solve_job(resolver.roots).pins
        changed = []
        for requirement in freed:
            del self._instead[id(requirement)]
            version = pins[requirement.name].version if requirement.name in pins else None
            if version and not without_label(requirement.specifier).contains(version, prereleases=True):
                self._bound(requirement, f"=={version.public}")
                changed.append(requirement)
        return changed

    def _keep_to_wheels(self, requirement: Requirement) -> None:
        """A source archive whose dependencies are unread fits anything, and would be the nearest release."""
        name, pinned, catalog = requirement.name, exact_version(requirement), self._resolver().catalog
        if not (name and pinned) or name in self._policy.only_binary:
            return
        if any(file.is_wheel for file in catalog.index.release(name, pinned)) and nearest_with_wheel(
            name, pinned, catalog
        ):
            self._policy = dataclasses.replace(self._policy, only_binary=self._policy.only_binary | {name})

    def _lacks_wheels(self, conflict: Conflict) -> bool:
        return any(end.name in self._wheelless for end in conflict.dead_ends)

    def _first_with_wheel(self, requirement: Requirement) -> Version | None:
        """One trial, where a search would take several. Most pins that lack a wheel lack nothing else."""
        pinned = exact_version(requirement)
        if requirement.name == "torch" or requirement.name not in self._wheelless or pinned is None:
            return None
        assert requirement.name
        nearest = nearest_with_wheel(requirement.name, pinned, self._resolver().catalog)
        self._bound(requirement, f"=={nearest or pinned}")
        fits = self._conflict() is None
        del self._instead[id(requirement)]
        return nearest if fits else None

    def _ease(self, requirement: Requirement) -> tuple[bool, int]:
        order = list(self._matrix.packages)
        return requirement.name != "torch", order.index(requirement.name) if requirement.name in order else len(order)

    def _bound(self, requirement: Requirement, specifier: str) -> None:
        self._instead[id(requirement)] = dataclasses.replace(requirement, specifier=SpecifierSet(specifier))

    def _original(self, requirement: Requirement) -> Requirement:
        return next(each for each in (*self._requirements, *self._constraints) if self._now(each) is requirement)

    def _now(self, requirement: Requirement) -> Requirement | None:
        return self._instead.get(id(requirement), requirement)

    def _resolver(self) -> Resolver:
        requirements, constraints = (
            [now for each in group if (now := self._now(each))] for group in (self._requirements, self._constraints)
        )
        resolver = self._predictor.resolver(requirements, constraints, self._policy)
        resolver.roots += self._limits
        return resolver

    def _conflict(self) -> Conflict | None:
        resolver = self._resolver()
        try:
            solution = resolver.solve_job(resolver.roots)
        except Conflict as conflict:
            return conflict
        unasked = [pin.name for pin in refused_prereleases(solution, resolver.catalog)]
        self._limits += [Dependency(name, DependencyKind.SAME, _is_final, optional=True) for name in unasked]
        return self._conflict() if unasked else None


def _is_final(version: Version) -> bool:
    return not version.is_prerelease

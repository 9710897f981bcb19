"""Make the user's own bounds soft: find which must move for a problem to have a solution, and how little."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.errors import NetworkError, Refusal
from envforge.core.requirements import Requirement, exact_version
from envforge.core.versions import floor_of, without_label
from envforge.locking.remarks import refused_prereleases
from envforge.locking.wheels import nearest_with_wheel
from envforge.solver.constraints import Conflict, Constraint, Why
from envforge.solver.explanation import Explanation
from envforge.solver.policy import Freed
from envforge.solver.problem import Problem
from envforge.solver.solver import Solution, Solver, Unsolvable
from envforge.solver.versions import ALL_VERSIONS, FINAL_VERSIONS, at_least, specified

MAX_TRIALS = 80
MAX_SLOW_TRIALS = 10
MAX_RIVALS = 3
PINS_IN_A_FREEZE = 60


class Relaxed(NamedTuple):
    solution: Solution
    dropped: list[Requirement]  # requirements that no version can meet

    @property
    def moved(self) -> list[tuple[Requirement, Version]]:
        return moved_bounds(self.solution)


def relax(problem: Problem, solver: Solver, wheelless: Collection[str] = ()) -> Relaxed | None:
    """Solve a problem by moving as few of the user's bounds as will do, each to the nearest release that works.

    `wheelless` names the packages whose pins have no wheel for the target. None if no such change was found.
    """
    return _Relaxation(problem, solver, wheelless).run()


def moved_bounds(solution: Solution) -> list[tuple[Requirement, Version]]:
    """The user's lines that a solution does not meet, each with the version that it has instead."""
    problem, versions = solution.problem, solution.whole.versions
    return [
        (line, versions[name])
        for name in problem.policy.freed
        for line in problem.written(name)
        if name in versions and not without_label(line.specifier).contains(versions[name], prereleases=True)
    ]


def nearest_release(problem: Problem, solver: Solver, requirement: Requirement) -> Version | None:
    """The release nearest to one of the user's bounds with which the rest of the problem has a solution."""
    name = requirement.name
    assert name
    takes_prereleases = requirement.specifier.prereleases or problem.policy.prereleases
    freed = problem.freeing(name, within=ALL_VERSIONS if takes_prereleases else FINAL_VERSIONS, line=requirement)
    try:
        return solver.solve_job(freed).job.versions.get(name)
    except (Refusal, NetworkError):
        return None


class _Relaxation:
    """Frees bounds until nothing conflicts. A freed package still stays where it is if it can."""

    def __init__(self, problem: Problem, solver: Solver, wheelless: Collection[str]) -> None:
        self._forward = problem.policy.forward  # every bound rises first, and the policy already avoids source
        only_binary = problem.policy.only_binary.union(() if self._forward else wheelless)
        self._problem = problem.with_policy(only_binary=only_binary)
        self._solver, self._wheelless = solver, wheelless
        asked = (root.requirement for root in problem.roots if root.requirement and not root.optional)
        self._requirements = list({id(requirement): requirement for requirement in asked}.values())
        self._rising: set[str] = set()  # freed, but only towards later releases
        self._dropped: list[Requirement] = []

    def run(self) -> Relaxed | None:
        pins = [line for line in self._requirements if exact_version(line)]
        # For a newer Python, dozens of a freeze's pins must rise, and finding each by its conflict would take minutes.
        is_freeze = bool(self._wheelless) and len(pins) > PINS_IN_A_FREEZE
        for line in pins:
            if is_freeze or line.name in self._wheelless:
                self._free(line, upwards=True)
        # Each trial of a long list takes seconds, and one pin that goes down can take dozens along.
        is_slow = len(self._requirements) > PINS_IN_A_FREEZE and not is_freeze
        trials, most_trials = itertools.count(), MAX_SLOW_TRIALS if is_slow else MAX_TRIALS
        while conflict := self._conflict():
            if next(trials) > most_trials or not self._give_way(conflict):
                return None
        return Relaxed(self._solver.solve(self._problem), self._dropped)

    def _give_way(self, conflict: Conflict) -> bool:
        """Free or drop one of the lines in a conflict. False if it has none."""
        policy = self._problem.policy
        # An override is the user's last word, and is not moved.
        movable = [line for line in conflict.culprits if line.name not in policy.overrides]
        written = [line for line in movable if line.specifier and not line.url]
        bounded = [line for line in written if line.name not in policy.freed]
        rising = [line for line in written if line.name in self._rising]
        # The project's code is written for its pins, so a small step past a dependency's bound is the lesser risk.
        if self._forward and self._lift_a_ceiling(conflict, same_major=True):
            return True
        if self._forward and bounded:
            self._free(max(bounded, key=self._ease), upwards=True)
        elif self._forward and self._lift_a_ceiling(conflict):
            return True
        elif unused := next(
            (line.name for line in movable if line.name in policy.dispensable and line.name not in self._rising), None
        ):
            self._leave_out(unused, conflict)
        elif rising and all(line.name == "torch" for line in bounded):
            self._free(max(rising, key=self._ease), upwards=False)
        elif bounded:
            lacks_wheels = any(end.name in self._wheelless for end in conflict.dead_ends)
            self._free_one(bounded, upwards=bool(rising) or lacks_wheels)
        elif movable:
            # A use that no release can serve is the user's to change, and must not cost them the package.
            self._drop(max(movable, key=lambda line: (bool(line.bound), self._ease(line))))
        return bool(movable)

    def _free_one(self, bounded: list[Requirement], *, upwards: bool) -> None:
        """Free another package before torch or transformers, and prefer one that takes no other along."""
        easiest = sorted(bounded, key=self._ease, reverse=True)
        rivals = [requirement for requirement in easiest if requirement.name != "torch"]
        before = self._problem
        for requirement in rivals if 1 < len(rivals) <= MAX_RIVALS and not upwards else ():
            self._free(requirement, upwards=False)
            conflict = self._conflict()
            if conflict is None or requirement not in conflict.culprits:
                return
            self._problem = before
        self._free(easiest[0], upwards=upwards)

    def _free(self, line: Requirement, *, upwards: bool) -> None:
        """What is too old for this Python goes up. Going down is a long search that can end in an antique."""
        assert line.name
        self._keep_to_wheels(line)
        rises = upwards and (self._forward or exact_version(line) is not None)
        within = at_least(floor_of(line.specifier)) if rises else ALL_VERSIONS
        self._problem = self._problem.freeing(line.name, within=within)
        self._rising = self._rising | {line.name} if rises else self._rising - {line.name}

    def _lift_a_ceiling(self, conflict: Conflict, *, same_major: bool = False) -> bool:
        """Override an upper bound that a package declares, if the target can install nothing below it.

        The matrix's own packages mean their bounds. Of another, the oldest release in the conflict is the one wanted.
        """
        policy = self._problem.policy
        catalog = self._solver.catalog(policy)
        ceilings = (
            (parent.version, need)
            for need, parent in conflict.edges
            if parent and parent.version and parent.name not in policy.matrix.packages
            if need.reason is Why.DECLARED and need.has_ceiling and need.name not in policy.overrides
            if not any(catalog.candidates(need.name, [need])) and any(catalog.candidates(need.name, []))
        )
        _, need = min(ceilings, key=lambda found: found[0], default=(None, None))
        if need is None or (declared := need.versions.specifier) is None:
            return False
        floor = SpecifierSet(f">={floor_of(declared)}")
        if same_major:
            last = max((version for version in catalog.versions(need.name) if version in need.versions), default=None)
            near = last and Constraint(need.name, specified(SpecifierSet(f">{last},=={last.major}.*")), Why.DECLARED)
            if not (near and any(catalog.candidates(need.name, [near]))):
                return False
        self._problem = self._problem.with_policy(
            overrides={**policy.overrides, need.name: [Requirement(need.name, f"{need.name}{floor}", specifier=floor)]},
            freed={need.name: Freed(declared), **policy.freed},
        )
        return True

    def _leave_out(self, name: str, conflict: Conflict) -> None:
        lines = Explanation(conflict, self._solver.catalog(self._problem.policy)).lines(with_requests=False)
        self._problem = self._problem.leaving_out(name, f"the code does not import it, and {lines[-1]}")

    def _drop(self, line: Requirement) -> None:
        policy = self._problem.policy
        self._dropped.append(line)
        self._problem = self._problem.without(lambda constraint: constraint.requirement is line)
        if line.name and line.name in (*policy.matrix.stacks["always"], *policy.target.backend.packages):
            self._problem = self._problem.adding([Constraint(line.name, ALL_VERSIONS, Why.TARGET)])

    def _keep_to_wheels(self, requirement: Requirement) -> None:
        """Rule out a package's source archives. One whose dependencies are unread fits anything, and would be taken."""
        name, pinned, policy = requirement.name, exact_version(requirement), self._problem.policy
        if not (name and pinned) or name in policy.only_binary or policy.build_metadata:
            return
        has_wheels = any(file.is_wheel for file in self._solver.index.release(name, pinned))
        if has_wheels and nearest_with_wheel(name, pinned, self._solver.catalog(policy)):
            self._problem = self._problem.with_policy(only_binary=policy.only_binary | {name})

    def _ease(self, requirement: Requirement) -> tuple[bool, int]:
        """How readily a bound moves: torch's last, and before it those of the matrix's first packages."""
        order = list(self._problem.policy.matrix.packages)
        return requirement.name != "torch", order.index(requirement.name) if requirement.name in order else len(order)

    def _conflict(self) -> Conflict | None:
        """What is still in the way. A pre-release that pip would not take unasked is no solution."""
        try:
            solution = self._solver.solve_job(self._problem)
        except Unsolvable as failure:
            return failure.conflict
        unasked = refused_prereleases(solution.job, solution.catalog)
        self._problem = self._problem.adding(
            Constraint(pin.name, FINAL_VERSIONS, Why.CHOSEN, optional=True) for pin in unasked
        )
        return self._conflict() if unasked else None

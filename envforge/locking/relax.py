"""Make the user's own bounds soft: find which must move for a problem to have a solution, and how little."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.errors import NetworkError, Refusal
from envforge.core.requirements import Requirement, exact_version
from envforge.core.versions import floor_of, without_label
from envforge.locking.remarks import refused_prereleases
from envforge.locking.wheels import nearest_with_wheel
from envforge.matrix.adapters import uncapping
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
    only_binary = problem.policy.only_binary.union(wheelless)
    return _Relaxation(problem.with_policy(only_binary=only_binary), solver, wheelless).run()


def relax_forward(problem: Problem, solver: Solver, ruled_out: Collection[str]) -> Solution | None:
    """The same for `--forward`, where every bound rises first. Raises Unsolvable with what no move can mend."""
    relaxed = _ForwardRelaxation(problem, solver, ruled_out).run()
    return relaxed.solution if relaxed else None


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
        self._problem, self._solver, self._wheelless = problem, solver, wheelless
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
        movable, bounded, rising = self._culprits(conflict)
        if rising and all(line.name == "torch" for line in bounded):
            self._free(max(rising, key=self._ease), upwards=False)
        elif bounded:
            lacks_wheels = any(end.name in self._wheelless for end in conflict.dead_ends)
            self._free_one(bounded, upwards=bool(rising) or lacks_wheels)
        elif movable:
            # A use that no release can serve is the user's to change, and must not cost them the package.
            self._drop(max(movable, key=lambda line: (bool(line.bound), self._ease(line))))
        return bool(movable)

    def _culprits(self, conflict: Conflict) -> tuple[list[Requirement], list[Requirement], list[Requirement]]:
        """The user's lines in a conflict; those of them whose bounds still hold; and those that may only rise."""
        policy = self._problem.policy
        # An override is the user's last word, and is not moved.
        movable = [line for line in conflict.culprits if line.name not in policy.overrides]
        written = [line for line in movable if line.specifier and not line.url]
        bounded = [line for line in written if line.name not in policy.freed]
        return movable, bounded, [line for line in written if line.name in self._rising]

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
        rises = upwards and (self._problem.policy.forward or exact_version(line) is not None)
        within = at_least(floor_of(line.specifier)) if rises else ALL_VERSIONS
        self._problem = self._problem.freeing(line.name, within=within)
        self._rising = self._rising | {line.name} if rises else self._rising - {line.name}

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


class _ForwardRelaxation(_Relaxation):
    def _give_way(self, conflict: Conflict) -> bool:
        """Take the smallest step that is left. The code was written for its own pins, so they are spared first."""
        movable, bounded, rising = self._culprits(conflict)
        policy = self._problem.policy
        ceilings = list(self._ceilings(conflict))
        if near := next((ceiling for ceiling in ceilings if self._is_a_small_step(ceiling[1])), None):
            self._lift(*near)
        elif bounded:
            self._free(max(bounded, key=self._ease), upwards=True)
        elif ceilings:
            self._lift(*ceilings[0])
        elif adapted := {need.name for need, _ in conflict.edges if uncapping(need.name)} - policy.kept_old:
            self._problem = self._problem.with_policy(kept_old=policy.kept_old | adapted)
        elif rising:
            self._free(max(rising, key=self._ease), upwards=False)
        elif unused := next((line.name for line in movable if line.name in policy.dispensable), None):
            lines = Explanation(conflict, self._solver.catalog(policy)).lines(with_requests=False)
            self._problem = self._problem.leaving_out(unused, f"the code seems to do without it, and {lines[-1]}")
            self._problem = self._problem.with_policy(dispensable=policy.dispensable - {unused})
        elif other := next(self._other_ceilings(conflict), None):
            self._lift(*other)
        else:
            raise Unsolvable(self._problem, conflict, self._solver.catalog(policy))
        return True

    def _ceilings(self, conflict: Conflict) -> Iterator[tuple[str, Constraint]]:
        """The declared upper bounds that may be ignored, with who declares each, from the oldest release on.

        They are the project's own, and those below which the target can install nothing. The matrix's packages mean
        their bounds.
        """
        policy = self._problem.policy
        catalog = self._solver.catalog(policy)
        declared = [(parent, need) for need, parent in conflict.edges if parent and need.reason is Why.DECLARED]
        for parent, need in sorted(declared, key=lambda edge: edge[0].version or Version("0")):
            if need.has_ceiling and parent.name not in policy.matrix.packages:
                is_ruled_out = not any(catalog.candidates(need.name, [need])) and any(catalog.candidates(need.name, []))
                if is_ruled_out or parent.is_a_folder:
                    yield parent.name, need

    def _other_ceilings(self, conflict: Conflict) -> Iterator[tuple[str, Constraint]]:
        """The upper bounds of a package that has lost one already. They were chosen to go with that one."""
        uncapped = self._problem.policy.uncapped
        parents = {parent for parent, _ in uncapped}
        for need, parent in conflict.edges:
            is_ceiling = need.reason is Why.DECLARED and need.has_ceiling
            if is_ceiling and parent and parent.name in parents and (parent.name, need.name) not in uncapped:
                yield parent.name, need

    def _is_a_small_step(self, need: Constraint) -> bool:
        """Whether a release of the same major version lies above the bound, and can be installed."""
        catalog = self._solver.catalog(self._problem.policy)
        last = max((version for version in catalog.versions(need.name) if version in need.versions), default=None)
        near = last and Constraint(need.name, specified(SpecifierSet(f">{last},=={last.major}.*")), Why.DECLARED)
        return bool(near and not self._problem.written(need.name) and any(catalog.candidates(need.name, [near])))

    def _lift(self, parent: str, need: Constraint) -> None:
        policy = self._problem.policy
        nearest = (
            {} if self._problem.written(need.name) else {need.name: Freed(need.versions.specifier or SpecifierSet())}
        )
        uncapped = policy.uncapped | {(parent, need.name)}
        self._problem = self._problem.with_policy(uncapped=uncapped, freed=nearest | dict(policy.freed))

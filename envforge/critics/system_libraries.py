"""System libraries: prefer a release that carries its own to one that needs the machine's."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator

from packaging.version import Version

from envforge.core.findings import Finding, Severity
from envforge.core.target import Target
from envforge.critics.critic import STEERED, Critic, Environment, Objection
from envforge.matrix.libraries import LibraryUse, libraries_missing_here, unmet_uses
from envforge.matrix.model import Rule
from envforge.solver.constraints import Candidate, Constraint, Strength, Why
from envforge.solver.problem import Problem
from envforge.solver.rules import beside_its_package, rule_constraint
from envforge.solver.solver import Solution
from envforge.solver.versions import at_least

RELEASES_TRIED = 4


class SystemLibrariesCritic(Critic):
    """What an earlier lock decided stays, so that a lock does not change with the machine that checks it."""

    def __init__(self) -> None:
        self._objected: dict[str, tuple[LibraryUse, Candidate]] = {}

    def objections(self, solution: Solution) -> Iterator[Objection]:
        environment = Environment.of(solution)
        for use in unmet_uses(environment.versions, environment.target.system):
            pin = environment.pins[use.package]
            if use.carried_from and not (pin.source or pin.preinstalled):
                self._objected.setdefault(use.package, (use, pin))
                yield Objection((use.library.name, pin), self._ways(use, pin, solution))

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        solution, target, own = environment.solution, environment.target, []
        if environment.prediction and _is_for_this_machine(target):
            # A check for `cpu` may well run on another machine than the job.
            severity: Severity = "warning" if target.platform.is_this_machine else "info"
            missing = libraries_missing_here(environment.versions, target.system)
            own += [dataclasses.replace(finding, severity=severity) for finding in missing]
        unmet = {use.package for use in unmet_uses(environment.versions, environment.target.system)}
        for name, (use, before) in self._objected.items():
            if solution and name in environment.versions and name not in {*unmet, *solution.problem.policy.freed}:
                own += _notes(use, before, environment)
        return [*earlier, *own]

    def _ways(self, use: LibraryUse, pin: Candidate, solution: Solution) -> Iterator[Problem]:
        problem = solution.problem
        previous = problem.policy.previous
        was_carried = any(name in previous for name in use.suppliers)
        is_missing = _is_for_this_machine(problem.policy.target) and not use.library.is_on_this_machine()
        if is_missing and problem.policy.forward:
            problem = problem.freeing(pin.name, _why(use, pin))
        elif not was_carried and (previous.get(pin.name) == pin.version or (use.only_if_missing and not is_missing)):
            return
        problem = problem.adding(_supplier(use, problem))
        for version in _carrying_releases(use, pin, solution)[:RELEASES_TRIED]:
            yield problem.choosing(pin.name, version)


def _is_for_this_machine(target: Target) -> bool:
    """Whether the lock will most likely be installed here. An image brings its own libraries."""
    return target.system == sys.platform and (target.platform.is_this_machine or not (target.image or target.overlay))


def _carrying_releases(use: LibraryUse, pin: Candidate, solution: Solution) -> list[Version]:
    """Return the earlier lock's release, then the nearest ones. A wheel for any platform carries no library."""
    assert use.carried_from
    assert pin.version
    floor = Constraint(pin.name, at_least(max(Version(use.carried_from), pin.version)), Why.CHOSEN)
    earlier = solution.problem.policy.previous.get(pin.name)
    ranked = (
        (release.version != earlier, release.files[0].filename.endswith("-any.whl"), release.version)
        for release in solution.catalog.candidates(pin.name, [floor])
        if release.version and release.files and release.files[0].is_wheel and not release.version.is_prerelease
    )
    return [version for *_, version in sorted(ranked)]


def _supplier(use: LibraryUse, problem: Problem) -> Iterator[Constraint]:
    for name, versions in list(use.suppliers.items())[:1]:
        message = f"{use.package} needs {use.library.name}"
        rule = Rule("system-library", use.package, use.versions, message, use.evidence, name, versions, required=True)
        yield beside_its_package(rule_constraint(rule, problem.policy), Strength.PREFERENCE)


def _why(use: LibraryUse, before: Candidate) -> str:
    return f"{before} needs the system's {use.library.name}, and this lock carries its own"


def _notes(use: LibraryUse, before: Candidate, environment: Environment) -> list[Finding]:
    after = environment.pins[use.package]
    if added := next((name for name in use.suppliers if name in environment.versions), None):
        message = f"{added} is added, because {use.package} needs {use.library.name}"
        fix = f"on a machine with its own {use.library.name}, such as a cluster, lock again with --upgrade"
        return [Finding("system-library", "info", (use.package, added), message, fix, use.symptom, use.evidence)]
    return [Finding(STEERED, "info", (use.package,), f"{after}, not {before.version}: {_why(use, before)}")]

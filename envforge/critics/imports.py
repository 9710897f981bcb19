"""Imports: names that a package outside the matrix, or the user's code, takes from a release which lacks them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from packaging.version import Version

from envforge.core.findings import Finding
from envforge.core.reporting import Reporter
from envforge.core.versions import is_version
from envforge.critics.critic import STEERED, Critic, Environment, Objection
from envforge.index.client import Index
from envforge.matrix.adapters import Adapter, applying_to
from envforge.matrix.load import load_matrix
from envforge.matrix.scope import to_inspect
from envforge.solver.constraints import Candidate, Constraint, Inspected, Strength, Why, hold
from envforge.solver.policy import Policy
from envforge.solver.problem import Problem
from envforge.solver.rules import beside_its_package, rule_constraint
from envforge.solver.solver import Solution
from envforge.solver.versions import VersionSet, above, at_least, ruled

if TYPE_CHECKING:
    from envforge.analysis.code.model import Code
    from envforge.analysis.inspection.faults import Fault
    from envforge.analysis.inspection.inspector import Inspection, Inspector


class ImportsCritic(Critic):
    vetoes = True

    def __init__(
        self,
        index: Index,
        reporter: Reporter,
        code: Code | None,
        ignored: Collection[str] = (),
        *,
        adapting: bool = False,
    ) -> None:
        """`ignored` are the ids of rules whose errors need not be avoided. If `adapting`, adapters mend faults."""
        self._adapting = adapting
        self._index, self._reporter, self._code, self._ignored = index, reporter, code, ignored
        self._latest: tuple[object, Inspection] | None = None
        self._first: Solution | None = None
        self._raised: set[Fault] = set()
        self._faults: dict[Constraint, Fault] = {}  # behind each constraint that was offered
        self._errors: dict[Fault, None] = {}  # all that `findings` has reported
        self.inspected: frozenset[str] = frozenset()  # the requested packages that the latest inspection followed

    @property
    def should_retry(self) -> bool:
        """Whether a passing fault, such as of the network, cut an inspection short."""
        return self._latest is not None and self._inspector.should_retry

    def objections(self, solution: Solution) -> Iterator[Objection]:
        self._first = self._first or solution
        inspection = self._inspect(Environment.of(solution))
        settled = {*self._raised, *(dataclasses.replace(fault, versions="") for fault in self.obeyed(solution))}
        fresh = [fault for fault in (inspection.faults if inspection else ()) if fault not in settled]
        fresh = [fault for fault in fresh if _can_move(fault, solution) and (fault.is_used or not fault.misfit)]
        if fresh[1:]:
            yield Objection(tuple(fresh), [self._way(solution, fresh, _holds(fresh, solution))])
        for fault in sorted(fresh, key=lambda fault: fault.severity != "error"):
            self._raised.add(fault)
            yield Objection(fault, self._ways(fault, solution), is_fatal=fault.severity == "error")

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        inspection = self._inspect(environment)
        if inspection is None:
            return earlier
        if solution := environment.solution:
            left = [_as_left_in(solution, fault) for fault in inspection.faults]
            return [*earlier, *left, *inspection.findings, *self._moves(solution)]
        faults = [fault for fault in inspection.faults if not _is_guesswork(fault, environment)]
        errors = (fault for fault in faults if fault.severity == "error")
        self._errors |= dict.fromkeys(fault for fault in errors if fault.finding().rule not in self._ignored)
        return [*earlier, *_not_yet_reported(faults, earlier), *inspection.findings]

    def avoiding_errors(self, problem: Problem) -> Problem:
        faults = (self._inspector.with_shared_versions(fault) for fault in self._errors)
        return problem.adding(dict.fromkeys(self._constraint(fault, problem.policy) for fault in faults))

    def adapted(self, environment: Environment) -> Sequence[tuple[Adapter, str]]:
        """The adapters that inspection counted on, each with the package that needs it; "" for the user's code."""
        inspection = self._inspect(environment)
        return inspection.adapted if inspection else ()

    def obeyed(self, solution: Solution) -> list[Fault]:
        """The faults that a solution was made to avoid."""
        return [self._faults[known] for known in solution.problem.constraints if known in self._faults]

    def forgetting(self, problem: Problem) -> Problem:
        """`problem` without what this critic has added to it."""
        return problem.reopened().without(self._faults.__contains__)

    def _ways(self, fault: Fault, solution: Solution) -> Iterator[Problem]:
        """The smallest change first. torch and the image's packages move last, and never for a doubtful fault."""
        pins, shared = solution.whole.pins, self._inspector.with_shared_versions
        provider, importer = pins.get(fault.provider), pins.get(fault.package)
        is_costly = provider and (provider.preinstalled or load_matrix().is_torch_family(provider.name))
        torch = [hold(pins["torch"])] if "torch" in pins else []
        if importer and importer.version and provider and is_costly and _has_later_release(importer, solution):
            later = _limit(importer.name, above(importer.version))
            yield self._way(solution, [shared(fault)], [later, hold(provider), *torch])
        if not fault.is_certain:
            if not is_costly:
                yield self._way(solution, [fault], [*_holds([fault], solution), *torch])
            return
        yield self._way(solution, [fault], _holds([fault], solution))
        if importer:
            yield self._way(solution, [fault], [hold(importer)])
        may_move = importer and not _is_pinned(importer, solution)
        yield self._way(solution, [shared(fault) if may_move or fault.severity == "error" else fault], [])

    def _way(self, solution: Solution, faults: Sequence[Fault], holds: Sequence[Constraint]) -> Problem:
        problem = solution.problem.reopened()
        # An importer that was kept in an earlier round is not swapped for an older one that has yet to be inspected.
        floors = [
            _limit(fault.package, at_least(fault.version))
            for fault in (self.obeyed(solution) if holds else ())
            if fault.version and fault.needs_older
        ]
        return problem.adding([*(self._constraint(fault, problem.policy) for fault in faults), *floors, *holds])

    def _constraint(self, fault: Fault, policy: Policy) -> Constraint:
        strength = Strength.FACT if fault.severity == "error" else Strength.PREFERENCE
        if fault.package:
            constraint = beside_its_package(rule_constraint(fault.rule, policy), strength)
        else:
            # What only the image had must now be in the lock.
            optional = self._first is None or fault.provider in self._first.job.pins
            constraint = Constraint(fault.provider, ruled(fault.allowed), Inspected(fault.bound), strength, optional)
        self._faults[constraint] = fault
        return constraint

    def _moves(self, solution: Solution) -> Iterator[Finding]:
        """A note for each package that a fault moved or added."""
        before, after = (self._first or solution).whole.pins, solution.whole.pins
        said = set()
        for fault in self.obeyed(solution):
            for name in (fault.provider, fault.package):
                was = before[name].version if name in before else fault.found if name == fault.provider else None
                if name in after and name not in said and after[name].version != was:
                    said.add(name)
                    yield _move(fault, after[name], was)

    def _inspect(self, environment: Environment) -> Inspection | None:
        """None if there is nothing to inspect."""
        prediction = environment.prediction
        versions = {
            name: Version(environment.versions[name]) for name in environment.requested if name in environment.versions
        }
        requested = to_inspect(versions, load_matrix())
        if (prediction and prediction.offline_miss) or not (requested or self._code):
            self.inspected = frozenset()
            return None
        from envforge.analysis.inspection.model import Installed

        packages = {
            name: Installed(pin.version, next(iter(pin.files), None), is_release=bool(pin.files or not pin.source))
            for name, pin in environment.pins.items()
            if pin.version
        }
        assumed = prediction.assumed if prediction else {}
        packages |= {name: Installed(Version(version)) for name, version in assumed.items() if is_version(version)}
        is_whole = prediction is None or prediction.is_whole
        question = packages, requested, environment.target, is_whole
        if self._latest is None or self._latest[0] != question:
            target = environment.target
            adapters = applying_to(environment.present, target) if self._adapting else ()
            found = self._inspector.inspect(
                packages, requested, self._code, target, is_whole=is_whole, adapters=adapters
            )
            self._latest = question, found
        self.inspected = self._latest[1].inspected
        return self._latest[1]

    @functools.cached_property
    def _inspector(self) -> Inspector:
        from envforge.analysis.inspection.inspector import Inspector

        return Inspector(self._index, self._reporter)


def _holds(faults: Sequence[Fault], solution: Solution) -> list[Constraint]:
    """Hold the importers, and torch unless it is itself at fault."""
    pins, is_torch_family = solution.whole.pins, load_matrix().is_torch_family
    moves_torch = len(faults) == 1 and is_torch_family(faults[0].provider) and faults[0].found is not None
    names = {*(fault.package for fault in faults), *(() if moves_torch else ["torch"])}
    if faults[1:]:  # all at once, only if that is cheap
        providers = (fault.provider for fault in faults if fault.provider in pins)
        names |= {name for name in providers if is_torch_family(name) or pins[name].preinstalled}
    return [hold(pins[name]) for name in sorted(names) if name in pins]


def _limit(name: str, versions: VersionSet) -> Constraint:
    return Constraint(name, versions, Why.CHOSEN, Strength.CHOICE, optional=True)


def _can_move(fault: Fault, solution: Solution) -> bool:
    """Whether another choice could avoid the fault. A URL leaves no version to choose."""
    pin = solution.whole.pins.get(fault.provider)
    return bool(fault.provider) and not (pin and pin.source and not fault.package)


def _is_pinned(pin: Candidate, solution: Solution) -> bool:
    roots = (root for root in solution.problem.roots if root.is_asked_for and root.name == pin.name)
    return any(root.versions.is_exact or root.source for root in roots)


def _has_later_release(pin: Candidate, solution: Solution) -> bool:
    newest = [] if _is_pinned(pin, solution) else solution.catalog.newest(pin.name)
    return any(pin.version and version > pin.version for version in newest)


def _as_left_in(solution: Solution, fault: Fault) -> Finding:
    finding = fault.finding()
    return finding if _can_move(fault, solution) else dataclasses.replace(finding, severity="warning")


def _move(fault: Fault, pin: Candidate, was: Version | None) -> Finding:
    found = fault.finding()
    packages = tuple(dict.fromkeys((pin.name, *found.packages)))
    finding = Finding(STEERED, "info", packages, fault.statement, evidence=found.evidence, origin=found.origin)
    if was is None:
        return dataclasses.replace(finding, missing=pin.name).with_remark(f"so {pin} is added")
    return finding.with_remark(f"so {pin.name} is {pin.version}, not {was}")


def _is_guesswork(fault: Fault, environment: Environment) -> bool:
    """Whether the fault rests on a part of the prediction that is not certain."""
    prediction, target = environment.prediction, environment.target
    assert prediction
    if fault.found is None:
        # A missing torch has a finding of its own, and an image may hold more than its list.
        return fault.provider in load_matrix().stacks["always"] or (target.overlay and target.preinstalled_is_partial)
    # A pin that was set aside would have held its own dependencies back.
    is_floating = fault.provider not in prediction.asked and fault.provider not in prediction.assumed
    return fault.provider in prediction.unknown or (bool(prediction.assumed) and is_floating)


def _not_yet_reported(faults: Sequence[Fault], earlier: Sequence[Finding]) -> Iterator[Finding]:
    """A finding for each use in the code, and one for each pair of packages that has no error yet."""
    reported = {frozenset(finding.packages) for finding in earlier if finding.severity == "error"}
    for fault in sorted(faults, key=lambda fault: fault.severity != "error"):
        finding = fault.finding()
        if not fault.package:
            yield finding
        elif frozenset(finding.packages) not in reported:
            reported.add(frozenset(finding.packages))
            yield finding

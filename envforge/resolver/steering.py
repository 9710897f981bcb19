"""Inspect a solution's wheels, and resolve again until no fault is left that another choice would avoid."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.code.model import Code
from envforge.analysis.inspection.faults import Fault, with_rules
from envforge.analysis.inspection.inspector import Inspection, Inspector
from envforge.analysis.inspection.model import Installed
from envforge.core.errors import Refusal
from envforge.core.findings import Finding, NoSolution
from envforge.core.versions import covers
from envforge.matrix.scope import to_inspect
from envforge.resolver.channels import Unsolvable
from envforge.resolver.model import Candidate, Conflict, Dependency, DependencyKind, exactly
from envforge.resolver.resolver import Resolved, Resolver
from envforge.resolver.steering_notes import STEERED

MAX_ROUNDS = 12
TRIAL_STEPS = 5_000


class Steered(NamedTuple):
    resolved: Resolved
    findings: list[Finding]


def installed_from(pins: Mapping[str, Candidate]) -> dict[str, Installed]:
    return {
        name: Installed(pin.version, next(iter(pin.files), None), is_release=bool(pin.files or not pin.source))
        for name, pin in pins.items()
        if pin.version
    }


def steer(resolved: Resolved, inspector: Inspector, code: Code | None) -> Steered:
    """Raises Unsolvable, or NoSolution, if no choice avoids an error."""
    steering = _Steering(resolved, inspector, code)
    steered = steering.run()
    if any(fault.found is None for fault in steering.obeyed):
        # Locking again starts from these pins. It must come to the same reasons for each undeclared package.
        pins = {name: pin.version for name, pin in steered.resolved.whole.pins.items() if pin.version}
        policy = dataclasses.replace(resolved.catalog.policy, previous=pins)
        with contextlib.suppress(Conflict, Refusal):
            start = Resolver(resolved.catalog.index, policy, steering.roots).resolve(TRIAL_STEPS)
            return steered._replace(resolved=_Steering(start, inspector, code).run().resolved)
    return steered


class _Steering:
    def __init__(self, resolved: Resolved, inspector: Inspector, code: Code | None) -> None:
        self._first = self._resolved = resolved
        self._inspector, self._code = inspector, code
        self._policy = resolved.catalog.policy
        # What the date held in place is only a preference.
        self.roots = [root for root in resolved.roots if not (root.kind is DependencyKind.SAME and root.exact)]
        self.obeyed: list[Fault] = []

    def run(self) -> Steered:
        left: list[Fault] = []
        for _ in range(MAX_ROUNDS):
            inspection = self._inspect()
            fresh = [
                fault for fault in inspection.faults if fault not in (*left, *self.obeyed) and self._can_move(fault)
            ]
            if not fresh:
                break
            if len(fresh) > 1 and self._try(fresh, self._holds(fresh)):
                continue
            before = self._resolved
            for fault in sorted(fresh, key=lambda each: each.severity != "error"):
                if self._resolved is before and not self._avoid(fault):
                    left.append(fault)
        else:
            inspection = self._inspect()
        remaining = [self._as_finding(fault) for fault in inspection.faults]
        if error := next((each for each in remaining if each.severity == "error"), None):
            raise NoSolution(error)
        return Steered(self._resolved, [*remaining, *inspection.findings, *self._explanations()])

    def _inspect(self) -> Inspection:
        resolved = self._resolved
        packages = installed_from(resolved.whole.pins)
        policy = self._policy
        return self._inspector.inspect(
            packages, to_inspect(resolved.requested, policy.matrix), self._code, policy.target
        )

    def _can_move(self, fault: Fault) -> bool:
        """A URL leaves no version to choose."""
        pin = self._resolved.whole.pins.get(fault.provider)
        return bool(fault.provider) and not (pin and pin.source and not fault.package)

    def _as_finding(self, fault: Fault) -> Finding:
        finding = fault.finding()
        return finding if self._can_move(fault) else dataclasses.replace(finding, severity="warning")

    def _avoid(self, fault: Fault) -> bool:
        """Try the smallest change first. torch and the image's packages move last, and never for a doubtful fault."""
        pins = self._resolved.whole.pins
        provider, importer = pins.get(fault.provider), pins.get(fault.package)
        is_costly = provider and (provider.preinstalled or self._policy.matrix.is_torch_family(provider.name))
        torch = [_hold(pins["torch"])] if "torch" in pins else []
        if importer and provider and is_costly and self._has_later_release(importer):
            assert importer.version
            later = Dependency(importer.name, DependencyKind.SAME, importer.version.__lt__, optional=True)
            if self._try([self._inspector.with_shared_versions(fault)], [later, _hold(provider), *torch]):
                return True
        if not fault.is_certain:
            return not is_costly and self._try([fault], [*self._holds([fault]), *torch])
        if self._try([fault], self._holds([fault])) or (importer and self._try([fault], [_hold(importer)])):
            return True
        if (importer and not self._is_pinned(importer)) or fault.severity == "error":
            fault = self._inspector.with_shared_versions(fault)
        if fault.severity != "error":
            return self._try([fault], [])
        resolver = self._resolver([fault], [])
        try:
            self._resolved = resolver.resolve()
        except Conflict as conflict:
            raise Unsolvable(resolver, conflict) from None
        self.obeyed.append(fault)
        return True

    def _holds(self, faults: Sequence[Fault]) -> list[Dependency]:
        """The importers stay, and so does torch unless it is itself at fault."""
        pins, matrix = self._resolved.whole.pins, self._policy.matrix
        moves_torch = len(faults) == 1 and matrix.is_torch_family(faults[0].provider) and faults[0].found is not None
        names = {*(fault.package for fault in faults), *(() if moves_torch else ["torch"])}
        if len(faults) > 1:  # all at once, only if that is cheap
            names |= {fault.provider for fault in faults if matrix.is_torch_family(fault.provider)}
            names |= {
                fault.provider for fault in faults if fault.provider in pins and pins[fault.provider].preinstalled
            }
        return [_hold(pins[name]) for name in sorted(names) if name in pins]

    def _is_pinned(self, pin: Candidate) -> bool:
        return any(root.name == pin.name and (root.exact or root.source) for root in self.roots)

    def _has_later_release(self, pin: Candidate) -> bool:
        newest = [] if self._is_pinned(pin) else self._resolved.catalog.newest(pin.name)
        return any(pin.version and each > pin.version for each in newest)

    def _try(self, faults: Sequence[Fault], holds: Sequence[Dependency]) -> bool:
        try:
            self._resolved = self._resolver(faults, holds).resolve(TRIAL_STEPS)
        except (Conflict, Refusal):
            return False
        self.obeyed += faults
        return True

    def _resolver(self, faults: Sequence[Fault], holds: Sequence[Dependency]) -> Resolver:
        every = [*self.obeyed, *faults]
        policy = dataclasses.replace(self._policy, matrix=with_rules(self._policy.matrix, every))
        bounds = [self._bound(fault) for fault in every if not fault.package]
        # An importer that was kept in an earlier round is not swapped for an older one that has yet to be inspected.
        floors = [_floor(fault) for fault in self.obeyed if fault.package and fault.needs_older and holds]
        return Resolver(self._resolved.catalog.index, policy, [*self.roots, *bounds, *floors, *holds])

    def _bound(self, fault: Fault) -> Dependency:
        """What only the image had must now be in the lock."""
        accepts, requirement = functools.partial(covers, fault.allowed), fault.bound
        optional = fault.provider in self._first.job.pins
        return Dependency(
            fault.provider, DependencyKind.USER, accepts, fault.allowed, optional=optional, requirement=requirement
        )

    def _explanations(self) -> Iterator[Finding]:
        """One for each package that a fault moved."""
        before, after = self._first.whole.pins, self._resolved.whole.pins
        said = set()
        for fault in self.obeyed:
            for name in (fault.provider, fault.package):
                was = before[name].version if name in before else fault.found if name == fault.provider else None
                if name in after and name not in said and after[name].version != was:
                    said.add(name)
                    yield _explanation(fault, after[name], was)


def _explanation(fault: Fault, pin: Candidate, was: Version | None) -> Finding:
    found = fault.finding()
    packages = tuple(dict.fromkeys((pin.name, *found.packages)))
    finding = Finding(STEERED, "info", packages, fault.statement, evidence=found.evidence, origin=found.origin)
    if was is None:
        return dataclasses.replace(finding, missing=pin.name).with_remark(f"so {pin} is added")
    return finding.with_remark(f"so {pin.name} is {pin.version}, not {was}")


def _hold(pin: Candidate) -> Dependency:
    return exactly(pin, DependencyKind.SAME, optional=True)


def _floor(fault: Fault) -> Dependency:
    assert fault.version
    return Dependency(fault.package, DependencyKind.SAME, fault.version.__le__, f">={fault.version}", optional=True)

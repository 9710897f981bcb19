"""Resolve again until each compiled wheel has the torch and the CUDA that it needs."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

from envforge.analysis.binary.inspector import BinaryInspector, Wheels
from envforge.core.errors import Refusal
from envforge.core.findings import Finding, NoSolution
from envforge.resolver.channels import Unsolvable
from envforge.resolver.model import Candidate, Conflict, Dependency, DependencyKind, exactly
from envforge.resolver.resolver import Resolved, Resolver

MAX_ROUNDS = 12  # each reads one more release


def wheels_of(pins: Mapping[str, Candidate]) -> Wheels:
    """What the image has may be another build than the index's, so it is not judged."""
    return {
        name: (pin.version, pin.files[0])
        for name, pin in pins.items()
        if pin.version and pin.files and pin.files[0].url and pin.files[0].is_wheel and not pin.preinstalled
    }


def fit_binaries(resolved: Resolved, inspector: BinaryInspector) -> tuple[Resolved, list[Finding]]:
    """Raises Unsolvable, or NoSolution, if no choice fits."""
    findings = _inspect(resolved, inspector)
    errors = [each for each in findings if each.severity == "error"]
    if not errors:
        return resolved, findings
    fitted = _search(resolved, inspector, errors)
    before, after = resolved.whole.pins, fitted.whole.pins
    moves = [
        Finding("steered", "info", error.packages, f"{after[name]}, not {before[name].version}: {error.message}")
        for error in errors
        for name in error.packages
        if name in after and after[name].version != before[name].version
    ]
    return fitted, [*_inspect(fitted, inspector), *moves]


def _search(resolved: Resolved, inspector: BinaryInspector, errors: Sequence[Finding]) -> Resolved:
    """torch moves first, so that a package keeps its release; but last where the image or an earlier lock has it."""
    pins, policy = resolved.whole.pins, resolved.catalog.policy
    choices = [[error.packages[0] for error in errors], ["torch"]]
    if pins["torch"].preinstalled or policy.previous.get("torch") == pins["torch"].version:
        choices.reverse()
    for held in choices:
        holds = [exactly(pins[name], DependencyKind.SAME, optional=True) for name in held]
        with contextlib.suppress(Refusal):
            return _until_it_fits(resolved, inspector, holds)
    return _until_it_fits(resolved, inspector, [])


def _until_it_fits(resolved: Resolved, inspector: BinaryInspector, holds: Sequence[Dependency]) -> Resolved:
    catalog = resolved.catalog
    # What the date held in place is only a preference.
    roots = [root for root in resolved.roots if not (root.kind is DependencyKind.SAME and root.exact)]
    for _ in range(MAX_ROUNDS):
        policy = dataclasses.replace(catalog.policy, matrix=inspector.with_rules(catalog.policy.matrix))
        resolver = Resolver(catalog.index, policy, [*roots, *holds])
        try:
            resolved = resolver.resolve()
        except Conflict as conflict:
            raise Unsolvable(resolver, conflict) from None
        errors = [each for each in _inspect(resolved, inspector) if each.severity == "error"]
        if not errors:
            return resolved
    raise NoSolution(errors[0])


def _inspect(resolved: Resolved, inspector: BinaryInspector) -> list[Finding]:
    pins = resolved.whole.pins
    versions = {name: str(pin.version) for name, pin in pins.items()}
    return inspector.inspect(wheels_of(pins), resolved.requested, versions, resolved.catalog.policy.target)

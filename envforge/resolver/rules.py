"""The matrix's rules that are more than a bound between two packages, as the resolver enforces them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Iterator

from packaging.version import Version

from envforge.core.findings import Finding
from envforge.core.versions import ANY, covers
from envforge.matrix.assess import build_clashes, is_broken
from envforge.matrix.model import Rule
from envforge.resolver.model import Dependency, DependencyKind, Solution
from envforge.resolver.policy import Policy

Family = tuple[str, "str | None", tuple[str, ...]]  # the rules about the same packages
Pair = tuple[str, "str | None"]


def family(rule: Rule) -> Family:
    return rule.package, rule.other, tuple(name for name, _ in rule.when.beside)


def first_broken(solution: Solution, policy: Policy, unused: Container[str]) -> Rule | None:
    def binds(rule: Rule) -> bool:
        spared = rule.when_used and rule.package in unused and solution.pins[rule.package].preinstalled
        return bool(rule.when.beside) and rule.severity == "error" and not spared

    return next(broken_rules(solution, policy, binds), None)


def broken_rules(solution: Solution, policy: Policy, matters: Callable[[Rule], bool]) -> Iterator[Rule]:
    versions = {name: pin.version for name, pin in solution.pins.items() if pin.version}
    for name in versions if policy.obey_matrix else ():
        for rule in policy.matrix.rules_for(name, versions[name], policy.target):
            if matters(rule) and is_broken(rule, versions):
                yield rule


def ways_to_obey(rule: Rule) -> Iterator[Dependency]:
    """Each is enough: meet the rule regardless, or keep one of the third packages out of its range."""
    if rule.other:
        accepts = functools.partial(covers, rule.allowed)
        yield Dependency(rule.other, DependencyKind.RULE, accepts, rule.allowed, optional=not rule.required, rule=rule)
    for name, versions in rule.when.beside:
        yield Dependency(
            name,
            DependencyKind.RULE,
            functools.partial(_is_outside, versions),
            f"not {versions}",
            optional=True,
            rule=rule,
        )


def _is_outside(versions: str, version: Version) -> bool:
    return not covers(versions, version)


def is_avoidable(rule: Rule) -> bool:
    on_some_paths = rule.some_scripts or (rule.derived and rule.when_used)
    return rule.severity == "warning" and on_some_paths and not (rule.required or rule.when.beside)


def first_avoidable_warning(solution: Solution, policy: Policy, tried: Container[Pair]) -> Pair | None:
    pairs = ((rule.package, rule.other) for rule in broken_rules(solution, policy, is_avoidable) if rule.other)
    return next((pair for pair in pairs if pair not in tried), None)


class BuildFit:
    """A Dependency's `accepts`. It remembers its objection to the first torch that it refused: the best one."""

    def __init__(self, name: str, version: Version, policy: Policy) -> None:
        self._name, self._version, self._policy = name, version, policy
        self.objection: Finding | None = None

    def __call__(self, torch: Version) -> bool:
        clashes = build_clashes(self._name, self._version, torch, self._policy.target, self._policy.matrix)
        error = next((clash for clash in clashes if clash.severity == "error"), None)
        self.objection = self.objection or error
        return error is None


def with_objection_as_rule(dependency: Dependency) -> Dependency:
    """So that a conflict can quote it like any other rule."""
    if not isinstance(dependency.accepts, BuildFit) or (found := dependency.accepts.objection) is None:
        return dependency
    rule = Rule(found.rule, found.packages[0], ANY, found.message, found.evidence, symptom=found.symptom, fix=found.fix)
    return dataclasses.replace(dependency, rule=rule)

"""Everything that the matrix says about one package."""

from __future__ import annotations

from typing import NamedTuple

from envforge.core.findings import Severity
from envforge.core.target import Target
from envforge.core.versions import ANY, in_words
from envforge.matrix.builds import BUILD_MISMATCH, MIXED_CUDA, Companion, SharedLibraries
from envforge.matrix.model import BuildLimit, Condition, Matrix, Rule


class Mention(NamedTuple):
    """A rule in words, with one statement for each of its cases."""

    rule: str
    severity: Severity
    packages: list[str]
    statements: list[str]
    when: str
    symptom: str
    fix: str
    evidence: str


def known_packages(matrix: Matrix) -> set[str]:
    named = (name for rules in matrix.rules.values() for rule in rules for name in _packages_named_by(rule))
    return {*matrix.packages, *named}


def mentions(matrix: Matrix, name: str, target: Target | None = None) -> list[Mention]:
    """The package's own rules, then those of others that name it. A target leaves out the rules for other machines."""
    cases: dict[str, list[Rule]] = {}
    for package in sorted(matrix.rules, key=lambda package: package != name):
        for rule in matrix.rules[package]:
            if name in _packages_named_by(rule) and (target is None or rule.when.holds_on(target)):
                cases.setdefault(rule.id, []).append(rule)
    companions = [companion for companion in matrix.torch.companions if name in (companion.package, "torch")]
    libraries = [_libraries_mention(matrix.torch.shared_libraries)] if name == "torch" else []
    limits: dict[str, list[BuildLimit]] = {}
    for limit in matrix.build_limits:
        if name in (limit.package, "torch") and (target is None or limit.when.holds_on(target)):
            limits.setdefault(limit.id, []).append(limit)
    by_build = [*map(_companion_mention, companions), *map(_limit_mention, limits.values()), *libraries]
    return [*map(_rule_mention, cases.values()), *by_build]


def _packages_named_by(rule: Rule) -> list[str]:
    return [rule.package, *filter(None, [rule.other]), *(name for name, _ in rule.when.beside)]


def _rule_mention(cases: list[Rule]) -> Mention:
    rule = cases[0]
    statements = [case.statement("" if case.versions == ANY else in_words(case.versions)) for case in cases]
    statements = [" ".join(statement.split()) for statement in statements]
    when = _condition_in_words(rule.when)
    if "{version}" not in rule.message and rule.versions != ANY:
        when.insert(0, f"{rule.package} " + " or ".join(in_words(case.versions) for case in cases))
    packages = _packages_named_by(rule)
    return Mention(rule.id, rule.severity, packages, statements, ", ".join(when), rule.symptom, rule.fix, rule.evidence)


def _condition_in_words(when: Condition) -> list[str]:
    parts = [
        when.accelerator and f"on a {when.accelerator.upper()} target",
        when.capability_below and f"on a GPU below capability {when.capability_below}",
        when.capability_from and f"on a GPU of capability {when.capability_from} or above",
        when.system and f"on {when.system}",
        when.glibc_below and f"with glibc below {when.glibc_below}",
        when.torch_lacks_cuda and f"beside a torch that is not built for CUDA {when.torch_lacks_cuda}",
        f"on Python {in_words(when.python)}" if when.python != ANY else None,
        *(f"beside {name}" + ("" if versions == ANY else f" {in_words(versions)}") for name, versions in when.beside),
        *(f"without {name}" for name in when.without),
    ]
    return [part for part in parts if part]


def _companion_mention(companion: Companion) -> Mention:
    name, versions = companion.package, in_words(companion.versions)
    statement = f"{name} {versions} needs a torch built for the same CUDA {companion.must_match} version"
    return Mention(BUILD_MISMATCH, "error", [name, "torch"], [statement], "", companion.symptom, "", companion.evidence)


def _libraries_mention(libraries: SharedLibraries) -> Mention:
    statements = [f"{name} must be the package for the CUDA major of torch's build" for name in libraries.names]
    return Mention(MIXED_CUDA, "error", ["torch"], statements, "", libraries.symptom, "", libraries.evidence)


def _limit_mention(cases: list[BuildLimit]) -> Mention:
    limit = cases[0]
    statements = [case.statement(in_words(case.versions), ", ".join(case.builds)) for case in cases]
    when = ", ".join(_condition_in_words(limit.when._replace(beside=(("torch", limit.torch),))))
    packages = [limit.package, "torch"]
    return Mention(limit.id, limit.severity, packages, statements, when, limit.symptom, limit.fix, limit.evidence)

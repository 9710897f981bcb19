"""Read the rules backwards: which releases of a package suit a given version of another."""

from __future__ import annotations

from packaging.version import Version

from envforge.core.target import Target
from envforge.core.versions import alternatives, covers
from envforge.matrix.model import Matrix


def bound_beside(
    package: str, version: Version, other: str, found: Version, target: Target, matrix: Matrix
) -> str | None:
    """A specifier that leads from `version` to the nearest releases which accept `other` at `found`."""
    rules = [
        rule
        for rule in matrix.rules.get(package, ())
        if rule.other == other and rule.severity == "error" and not rule.when.beside and rule.when.holds_on(target)
    ]
    refusing = [rule for rule in rules if not covers(rule.allowed, found)]
    if not any(covers(rule.versions, version) for rule in refusing):
        return None
    edges = sorted(
        {
            Version(clause.version.removesuffix(".*"))
            for rule in rules
            for specifier in alternatives(rule.versions)
            for clause in specifier
        }
    )

    def suits(candidate: Version) -> bool:
        return not matrix.is_newer(package, candidate) and not any(
            covers(rule.versions, candidate) for rule in refusing
        )

    if later := next((edge for edge in edges if edge > version and suits(edge)), None):
        end = next((edge for edge in edges if edge > later and not suits(edge)), None)
        return f">={later}" + (f",<{end}" if end else "")
    floor = matrix.packages[package].floor if package in matrix.packages else None
    # Just below an edge, the rules are those of the edge before it.
    below = [edge for edge in edges if edge <= version]
    for edge, before in reversed(list(zip(below, [Version("0"), *below], strict=False))):
        if suits(before) and not matrix.is_older(package, edge) and str(edge) != floor:
            return f"<{edge}"
    return None

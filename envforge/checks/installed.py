"""Judge an environment that is already installed, from its metadata alone."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterator, Mapping

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envforge.core.findings import Finding
from envforge.core.target import Target
from envforge.matrix.assess import assess
from envforge.matrix.load import load_matrix
from envforge.targets.interpreter import Interpreter
from envforge.targets.tags import marker_environment


def installed_findings(interpreter: Interpreter, target: Target) -> list[Finding]:
    versions = dict(target.preinstalled)
    findings = list(assess(versions, target))
    pairs = [set(finding.packages) for finding in findings if finding.severity == "error"]
    findings += [each for each in _unmet(interpreter, versions, target) if set(each.packages) not in pairs]
    if "torch" not in versions:
        findings.append(Finding("no-torch", "error", ("torch",), "torch is not installed", "install torch"))
    return findings


def _unmet(interpreter: Interpreter, versions: Mapping[str, str], target: Target) -> Iterator[Finding]:
    matrix, markers = load_matrix(), {**marker_environment(target), "extra": ""}
    seen = set()
    for distribution in importlib.metadata.distributions(path=list(interpreter.search_path)):
        try:
            name, requires = canonicalize_name(distribution.name), distribution.requires
        except (OSError, KeyError, ValueError, TypeError, AttributeError):  # a half-removed package
            continue
        if name in seen or name not in versions:
            continue
        seen.add(name)
        for requirement in _applicable(requires or [], markers):
            other = canonicalize_name(requirement.name)
            found = versions.get(other)
            if found and requirement.specifier.contains(found, prereleases=True):
                continue
            if name in matrix.packages or other in matrix.packages:
                state = f"{other} is {found or 'missing'}"
                yield Finding(
                    "declared-conflict",
                    # Images ship with many such mismatches, in packages that a training job never imports.
                    "error" if name in matrix.packages else "warning",
                    (name, other),
                    f"{name} {versions[name]} requires {other}{requirement.specifier}, but {state}",
                    f"{other}{requirement.specifier}",
                    evidence="measured: the installed package's own metadata",
                )


def _applicable(requires: list[str], markers: dict[str, str]) -> Iterator[Requirement]:
    for text in requires:
        try:
            requirement = Requirement(text)
            if requirement.marker is None or requirement.marker.evaluate(markers):
                yield requirement
        except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
            continue

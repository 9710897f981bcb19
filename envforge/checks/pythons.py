"""Compare the Python that an input asks for with the target's."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from envforge.checks.wheels import other_python
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.requirements import Inputs, PythonRequirement
from envforge.core.target import Target
from envforge.core.versions import covers
from envforge.matrix.load import load_matrix
from envforge.targets.pythons import allows, known_minors
from envforge.targets.tags import python_version


def python_findings(inputs: Inputs, target: Target) -> Iterator[Finding]:
    for asked in inputs.pythons:
        if target.python.count(".") > 1 and asked.is_enforced:
            is_met = asked.versions.contains(python_version(target), prereleases=True)
        else:
            is_met = allows(asked.versions, Version(target.python_minor).minor)
        if is_met:
            continue
        remedies = list(other_python(_pythons_to_offer(asked, target), target))
        remedies += [Remedy(RemedyKind.OTHER, "widen it")] if asked.is_enforced else []
        yield Finding(
            "wrong-python",
            "error" if asked.is_enforced else "warning",
            (),
            f"this asks for Python {asked.versions}, but the target has {target.python}"
            + ("" if asked.is_enforced else ", for which the pins were judged"),
            symptom="ERROR: Package requires a different Python" if asked.is_enforced else "",
            origin=asked.origin,
        ).with_remedies(remedies)


def _pythons_to_offer(asked: PythonRequirement, target: Target) -> set[int]:
    """Those below the target's, else the nearest above it that torch has wheels for."""
    own, newest_torch = Version(target.python_minor).minor, load_matrix().torch.releases[-1]
    allowed = [minor for minor in known_minors() if allows(asked.versions, minor)]
    later = [minor for minor in allowed if minor > own and covers(newest_torch.python, Version(f"3.{minor}"))]
    return {minor for minor in allowed if minor < own} or set(later[:1])

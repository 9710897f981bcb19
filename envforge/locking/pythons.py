"""Which Python a lock is for, and what the inputs say against it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from envforge.core.dates import ProjectDate
from envforge.core.errors import NetworkError
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.lock import Lock
from envforge.core.requirements import Inputs, PythonRequirement, exact_version
from envforge.core.target import AUTO, Target
from envforge.core.text import read_text
from envforge.core.versions import covers
from envforge.index.client import Index
from envforge.locking.job import LockJob
from envforge.locking.wheels import other_python
from envforge.matrix.load import load_matrix
from envforge.targets.load import with_python
from envforge.targets.pythons import allows, known_minors, supported_minors, usual_minor
from envforge.targets.tags import python_version, wheel_rank, wheel_tags

MINORS_FOR_A_WHEEL = 2.5  # how far from the usual Python it is worth going to spare one pin its compilation


def targets_to_try(job: LockJob, as_of: ProjectDate | None, previous: Lock | None, index: Index) -> list[Target]:
    """The target on each Python that may be chosen, best first. `--forward` starts from the target's own."""
    inputs, target = job.inputs, job.target
    is_fixed = target.overlay and not (job.options.standalone and as_of and not as_of.is_inferred)
    if is_fixed or not (job.python == AUTO or (job.python is None and job.forward)):
        return [target]
    own = Version(target.python_minor).minor
    usual = usual_minor(as_of.date) if as_of else own
    given = Version(previous.target.python_minor).minor if previous else _stated_minor(inputs, as_of)
    first = given or usual
    allowed = [minor for minor in supported_minors() if all(allows(asked.versions, minor) for asked in inputs.pythons)]
    enforced = [asked.versions for asked in inputs.pythons if asked.is_enforced]
    others = [minor for minor in supported_minors() if all(allows(versions, minor) for versions in enforced)]
    targets = {minor: with_python(target, f"3.{minor}") for minor in others or [own]}
    compiled = Counter[int]() if given else _pins_without_wheels(inputs, targets, index)

    def rank(minor: int) -> tuple[bool, float, int]:
        # Of two that are as near, the older comes first: a Python that is too new fails more often.
        return minor not in allowed, abs(minor - first) + MINORS_FOR_A_WHEEL * compiled[minor], minor

    minors = sorted(targets, key=rank)
    if job.python is None:
        first, targets[own] = first if previous and previous.forward else own, target
    if (previous or job.python is None) and first in minors:
        minors.insert(0, minors.pop(minors.index(first)))
    at_hand = [minor for minor in minors if job.pythons is None or f"3.{minor}" in job.pythons]
    return [targets[minor] for minor in at_hand or minors]


def _pins_without_wheels(inputs: Inputs, targets: Mapping[int, Target], index: Index) -> Counter[int]:
    """For each Python, how many of the named releases lack a wheel. They tell which Python the authors had."""
    pins = [
        (requirement.name, version)
        for requirement in inputs.requirements
        if requirement.name and not requirement.marker and (version := exact_version(requirement))
    ]
    pins += [(name, Version(version)) for name, version in inputs.preferred.items()]
    for name, version in pins:
        index.prefetch(name, lambda _: (), version=version)
    missing = Counter[int]()
    tags = {minor: wheel_tags(target) for minor, target in targets.items() if pins}
    for name, version in pins:
        try:
            wheels = [file.filename for file in index.release(name, version) if file.is_wheel]
        except NetworkError:  # the resolution meets it too, and knows what to say
            continue
        missing.update(minor for minor in targets if all(wheel_rank(wheel, tags[minor]) is None for wheel in wheels))
    return missing


def _stated_minor(inputs: Inputs, as_of: ProjectDate | None) -> int | None:
    """The Python that .python-version names, or else a notebook's metadata. Ranges are in `inputs.pythons`."""
    for folder in dict.fromkeys([*(path.parent for path in inputs.files), Path()]):
        file = folder / ".python-version"
        if file.is_file() and (found := re.search(r"(?m)^[^#\n]*?(?<![\d.])3\.(\d+)", read_text(file))):
            return int(found[1])
    if as_of and as_of.source == "git" and not all(source.endswith(".ipynb") for source in inputs.sources):
        return None  # a demo's kernel does not speak for the project
    pythons = (program.record.python for program in inputs.programs if program.record)
    return max((Version(python).minor for python in pythons if python), default=None)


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

"""Compare the Python that an input asks for with the target's."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from envforge.checks.installability import other_python
from envforge.core.findings import Finding
from envforge.core.requirements import Inputs
from envforge.core.target import Target
from envforge.core.versions import covers
from envforge.matrix.load import load_matrix
from envforge.targets.tags import python_version

_PATCHES = 30  # `>=3.11.4` is met by some 3.11, and a target may give no more than that


def python_findings(inputs: Inputs, target: Target) -> Iterator[Finding]:
    for asked in inputs.pythons:
        has_patch = target.python.count(".") > 1 and asked.is_enforced
        tried = [python_version(target)] if has_patch else _patches(Version(target.python_minor).minor)
        if any(asked.versions.contains(each, prereleases=True) for each in tried):
            continue
        newest_torch = load_matrix().torch.releases[-1]
        minors = {
            minor
            for minor in range(7, 30)
            if any(asked.versions.contains(each) for each in _patches(minor))
            and (minor < Version(target.python_minor).minor or covers(newest_torch.python, Version(f"3.{minor}")))
        }
        ways = [other_python(minors, target), "widen it" if asked.is_enforced else None]
        yield Finding(
            "wrong-python",
            "error" if asked.is_enforced else "warning",
            (),
            f"this asks for Python {asked.versions}, but the target has {target.python}"
            + ("" if asked.is_enforced else ", for which the pins were judged"),
            ", or ".join(filter(None, ways)),
            "ERROR: Package requires a different Python" if asked.is_enforced else "",
            origin=asked.origin,
        )


def _patches(minor: int) -> list[Version]:
    return [Version(f"3.{minor}.{patch}") for patch in range(_PATCHES)]

"""Find the release nearest to one of the user's bounds with which the rest resolves."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Callable

from packaging.version import Version

from envforge.core.errors import NetworkError, Refusal
from envforge.core.requirements import Requirement
from envforge.resolver.model import Conflict
from envforge.resolver.resolver import Resolver


def nearest_that_locks(resolver: Resolver, requirement: Requirement) -> Version | None:
    """Bisects the releases between the bound and the version that is chosen without it."""
    assert requirement.name
    takes_prereleases = requirement.specifier.prereleases or resolver.catalog.policy.prereleases
    free = _version_within(resolver, requirement, lambda version: takes_prereleases or not version.is_prerelease)
    if free is None or (requirement.name == "torch" and free == resolver.catalog.image_version("torch")):
        return free  # any other torch than the image's costs gigabytes
    releases = sorted(each for each in resolver.catalog.versions(requirement.name) if not each.is_prerelease)
    asked = [each for each in releases if requirement.specifier.contains(each)]
    if not asked:
        return free
    upwards = [each for each in releases if asked[-1] < each < free]
    downwards = [each for each in reversed(releases) if free < each < asked[0]]
    between = [*upwards, *downwards, free]
    position = bisect.bisect_left(
        between, True, hi=len(between) - 1, key=lambda each: bool(_version_within(resolver, requirement, each.__eq__))
    )
    return between[position]


def _version_within(resolver: Resolver, requirement: Requirement, accepts: Callable[[Version], bool]) -> Version | None:
    roots = [
        dataclasses.replace(dependency, accepts=accepts, exact=False)
        if dependency.requirement is requirement
        else dependency
        for dependency in resolver.roots
    ]
    try:
        pin = resolver.solve_job(roots).pins.get(requirement.name or "")
    except (Conflict, Refusal, NetworkError):
        return None
    return pin.version if pin else None

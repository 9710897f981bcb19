"""What stands between a lock and another version of one of its packages. It is found by trying that version."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from envforge.commands.changes import changes_between
from envforge.core.errors import Refusal
from envforge.core.findings import Finding
from envforge.core.lock import Lock, LockedPackage
from envforge.core.options import LockOptions, Request
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs
from envforge.core.text import shortened
from envforge.formats.lock_inputs import add_recorded_options, parse_recorded, recorded_requirements
from envforge.index.client import Index
from envforge.index.selection import indexes_of
from envforge.matrix.load import load_matrix
from envforge.resolver.channels import Unsolvable
from envforge.resolver.conflict import Explanation
from envforge.resolver.locker import Locker
from envforge.resolver.model import Conflict


class Obstacle(NamedTuple):
    is_firm: bool  # False: that version locks too, and only a preference speaks against it
    reasons: tuple[str, ...]


def newer_release(package: LockedPackage, lock: Lock, request: Request) -> Version | None:
    """The newest release, unless the pin is that one or the user's own URL."""
    if package.url and not load_matrix().is_torch_family(package.name):
        return None
    with Index(indexes_of(lock, request.index), Reporter()) as index:
        releases = index.releases(package.name)
        wanted = (version for version in releases if lock.prereleases or not version.is_prerelease)
        newest = next((each for each in wanted if any(file.yanked is None for file in releases[each])), None)
    return newest if newest and Version(newest.public) > Version(package.version) else None


def lock_again(lock: Lock, folder: Path, request: Request, *limits: str) -> tuple[Lock, tuple[Finding, ...]]:
    """From what the lock records, whatever its files say today. Raises Unsolvable."""
    constraints = [parse_recorded(text, folder) for text in (*lock.constraints, *limits)]
    inputs = Inputs(requirements=recorded_requirements(lock, folder), constraints=constraints)
    add_recorded_options(inputs, lock, folder)
    options = LockOptions(
        standalone=lock.target.overlay and not lock.overlay,
        exclude_newer=lock.exclude_newer,
        no_build=request.lock.no_build,
        quick=request.lock.quick,
    )
    settings = dataclasses.replace(indexes_of(lock, request.index), refresh=False)
    with Locker(settings, Reporter(), options, folder) as locker:
        locker.as_of = lock.as_of
        return locker.lock(inputs, lock.target, lock)


def obstacle_to(name: str, wanted: Version, lock: Lock, folder: Path, request: Request) -> Obstacle:
    limit = f"{name}=={wanted.public}"
    try:
        trial, findings = lock_again(lock, folder, request, limit)
    except Unsolvable as failure:
        return Obstacle(True, _facts(failure.explanation, limit))
    except Refusal as refusal:
        return Obstacle(True, (refusal.message,))
    return Obstacle(False, tuple(_preferences(name, wanted, lock, trial, findings)))


def _facts(explanation: Explanation, limit: str) -> tuple[str, ...]:
    """Without the trial's own limit, which the user never wrote."""
    conflict = explanation.conflict
    edges = [
        edge
        for edge in conflict.edges
        if not ((own := edge.dependency.requirement) and (own.text == limit or not (own.specifier or own.bound)))
    ]
    lines = Explanation(Conflict(edges, conflict.dead_ends), explanation.catalog).lines()
    return tuple(lines or explanation.lines())


def _preferences(name: str, wanted: Version, lock: Lock, trial: Lock, findings: tuple[Finding, ...]) -> Iterator[str]:
    package = next(each for each in lock.packages if each.name == name)
    if package.preinstalled:
        yield "the image has this version, so keeping it downloads nothing"
    elif lock.as_of:
        yield f"the lock prefers the versions of {lock.as_of.date}"
    for finding in findings:
        if finding.severity == "warning" and name in finding.packages:
            yield f"{finding.statement} [{finding.rule}]"
    moved = [str(each) for each in changes_between(lock, trial) if each.name != name and each.old and each.new]
    if moved:
        yield f"{name} {wanted.public} would also move {shortened(moved)}"


def take_command(name: str, version: Version, path: Path) -> str:
    return shlex.join(["envforge", "lock", str(path), "-P", f"{name}=={version.public}"])


def held_back(lock: Lock, path: Path, request: Request) -> Iterator[Finding]:
    """For each package that -P names and that is still not the newest."""
    pins = {package.name: package for package in lock.packages}
    for asked in (parse_recorded(text, Path()) for text in request.lock.upgrade_packages):
        name = asked.name or ""
        if name not in pins:
            message = f"-P names {name}, which is not in this lock"
            yield Finding("not-in-lock", "warning", (name,), message, "check the name, or add it with --add")
            continue
        newest = newer_release(pins[name], lock, request)
        if newest and asked.specifier.contains(newest, prereleases=True):
            obstacle = obstacle_to(name, newest, lock, path.parent, request)
            heading = f"{name} {pins[name].version} is held back from {newest}"
            message = "\n  ".join([heading + ":" * bool(obstacle.reasons), *obstacle.reasons])
            fix = "" if obstacle.is_firm else f"to take it anyway, run {take_command(name, newest, path)}"
            yield Finding("held-back", "info", (name,), message, fix)

"""`why`: who needs a locked package, why it has this version, and what stops the newest."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.commands import obstacles
from envforge.commands.changes import name_in, named_packages
from envforge.commands.images import with_image_of
from envforge.commands.inputs import require_variables
from envforge.commands.lock import locks_here
from envforge.commands.lock_trust import with_logins
from envforge.core.errors import InputError, Refusal, did_you_mean
from envforge.core.lock import Lock, LockedPackage
from envforge.core.options import Request
from envforge.core.reporting import Reporter
from envforge.core.target import TargetOptions
from envforge.formats.lock_file import read_lock
from envforge.targets.load import load_target


@dataclass(frozen=True)
class Answer:
    """For one lock."""

    path: Path
    target: str
    package: LockedPackage
    chains: tuple[tuple[str, ...], ...]  # each from something that needs it, out to an input
    limits: tuple[str, ...]  # what the inputs say of its version
    newest: Version | None  # None if the pin is the newest, or comes from a URL
    obstacle: obstacles.Obstacle | None

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "target": self.target,
            "version": self.package.version,
            "needed_by": [list(chain) for chain in self.chains],
            "limits": list(self.limits),
            "newest": str(self.newest or self.package.version),
            "held_back": bool(self.obstacle and self.obstacle.is_firm),
            "reasons": list(self.obstacle.reasons) if self.obstacle else [],
        }


def explain_pin(package: str, lock_path: str | None, request: Request, reporter: Reporter) -> list[Answer]:
    """In the lock that is named, else in each lock of this folder that has the package."""
    name = canonicalize_name(package)
    paths = [Path(lock_path)] if lock_path else locks_here(request)
    if not paths:
        raise InputError("usage", "this folder has no lock", hint="name one, or make one with `envforge lock`")
    locks = {path: read_lock(path) for path in paths}
    answers = [_answer(name, lock, path, request, reporter) for path, lock in locks.items() if name in lock.versions]
    if answers:
        return answers
    hint = did_you_mean(name, {each for lock in locks.values() for each in lock.versions}, "nothing needs it")
    if any(name in lock.remove for lock in locks.values()):
        hint = "the lock lists it for removal, as the image's version would break the job"
    raise Refusal("not-in-lock", f"{name} is not in {' or '.join(map(str, paths))}", hint=hint)


def _answer(name: str, lock: Lock, path: Path, request: Request, reporter: Reporter) -> Answer:
    reporter.status(f"Looking at {name} in {path}")
    require_variables(lock, path)
    target = with_image_of(lock, load_target(TargetOptions(), recorded=lock.target), TargetOptions(), always=True)
    lock = dataclasses.replace(with_logins(lock, path, request), target=target)
    package = next(each for each in lock.packages if each.name == name)
    # A cell has no notes of what needs each pin.
    noted = lock if package.via else obstacles.lock_again(lock, path.parent, request)[0]
    newest = obstacles.newer_release(package, lock, request)
    written = (*lock.inputs, *lock.constraints, *lock.overrides)
    return Answer(
        path,
        target.name,
        package,
        _chains(name, noted),
        tuple(text for text in written if name_in(text) == name and canonicalize_name(text) != name),
        newest,
        obstacles.obstacle_to(name, newest, lock, path.parent, request) if newest else None,
    )


def _chains(name: str, lock: Lock) -> tuple[tuple[str, ...], ...]:
    """The shortest way from each of its `via` notes to a package that was asked for."""
    via = {package.name: package.via for package in lock.packages}
    named = set(named_packages(lock))

    def package_of(note: str) -> str:
        return note.partition(" [")[0]  # a rule's id follows the package that it is about

    def outwards(first: str) -> tuple[str, ...]:
        queue: list[tuple[str, ...]] = [(first,)]
        seen = {name, package_of(first)}
        for chain in queue:
            last = package_of(chain[-1])
            if last not in via:
                return chain
            notes = sorted(via[last], key=lambda note: (package_of(note) in via, package_of(note) not in named))
            for note in (note for note in notes if package_of(note) not in seen):
                seen.add(package_of(note))
                queue.append((*chain, note))
        return (first,)

    return tuple(sorted(map(outwards, via.get(name, ())), key=len))

"""What differs between two locks, with what a reader most needs first."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.core.lock import Lock, LockedPackage

Kind = Literal["downgraded", "other file", "upgraded", "added", "removed"]
_ORDER: tuple[Kind, ...] = ("downgraded", "other file", "upgraded", "added", "removed")


class Change(NamedTuple):
    name: str
    old: str | None
    new: str | None
    kind: Kind
    is_named: bool  # the user asked for it

    def __str__(self) -> str:
        remark = f" ({self.kind})" if self.kind in ("downgraded", "other file") else ""
        return f"{self.name} {self.old or '(new)'} -> {self.new or '(dropped)'}{remark}"


def changes_between(earlier: Lock, lock: Lock) -> list[Change]:
    """The named packages come first, and among these and the rest the downgrades."""
    before, after = ({package.name: package for package in side.packages} for side in (earlier, lock))
    named = {*named_packages(earlier), *named_packages(lock)}
    changes = [
        Change(name, earlier.versions.get(name), lock.versions.get(name), kind, name in named)
        for name in {*before, *after}
        if (kind := _kind_of(before.get(name), after.get(name)))
    ]
    return sorted(changes, key=lambda change: (not change.is_named, _ORDER.index(change.kind), change.name))


def forward_changes(earlier: Lock, lock: Lock) -> list[str]:
    """The moves and the adapters that came or went."""
    before, after = ([*map(str, side.moved), *map(str, side.adapters)] for side in (earlier, lock))
    return [
        *(f"+ {text}" for text in after if text not in before),
        *(f"- {text}" for text in before if text not in after),
    ]


def _kind_of(old: LockedPackage | None, new: LockedPackage | None) -> Kind | None:
    if old is None or new is None:
        return "removed" if old else "added"
    before, after = Version(Version(old.version).public), Version(Version(new.version).public)
    if before != after:
        return "upgraded" if before < after else "downgraded"
    has_other_files = bool(old.hashes) and set(old.hashes).isdisjoint(new.hashes)
    return "other file" if old.version != new.version or old.url != new.url or has_other_files else None


def named_packages(lock: Lock) -> list[str]:
    """Those that the inputs ask for, in their order."""
    names = [name for name in map(name_in, lock.inputs) if name in lock.versions]
    # A bare path or URL gives its name only in its metadata.
    if any(name_in(text) == text and not re.fullmatch(r"[\w-]+", text) for text in lock.inputs):
        located = (package for package in lock.packages if package.url and lock.versions.keys().isdisjoint(package.via))
        names += [package.name for package in located]
    return list(dict.fromkeys(names))


def name_in(requirement: str) -> str:
    """The package's name; for a bare path or URL, the text itself."""
    name = re.match(r"\w[\w.-]*(?=$|[\s\[<>=!~;@(])", requirement)
    return canonicalize_name(name[0]) if name else requirement

"""The note by which a lock says why inspection chose a version."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from envforge.core.findings import Finding
from envforge.core.lock import Lock, LockedPackage

STEERED = "steered"  # the rule of a finding whose first package was moved
_MARK = "inspection: "


def with_steering_notes(lock: Lock, findings: Sequence[Finding], previous: Lock | None) -> Lock:
    """Locking again starts from the pin and meets no fault, so a note stays for as long as its pin does."""
    moved = (each for each in findings if each.rule == STEERED and not each.missing)
    fresh = {each.packages[0]: _MARK + each.statement.replace(", ", " ").replace(";", "") for each in moved}
    earlier = {
        (package.name, package.version): note
        for package in (previous.packages if previous else ())
        for note in package.via
        if note.startswith(_MARK)
    }

    def noted(package: LockedPackage) -> LockedPackage:
        note = fresh.get(package.name) or earlier.get((package.name, package.version))
        return dataclasses.replace(package, via=(*package.via, note)) if note else package

    return dataclasses.replace(lock, packages=tuple(map(noted, lock.packages)))

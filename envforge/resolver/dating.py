"""Dates that apply only once a first solution shows what must stay where it is."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
from collections.abc import Container, Iterator

from envforge.core.dates import is_recent
from envforge.core.errors import Refusal
from envforge.resolver.model import Candidate, Conflict, Dependency, DependencyKind, exactly
from envforge.resolver.resolver import Resolved

DATING_STEPS = 3_000  # a lock is in hand by then


def dated_around_the_image(resolved: Resolved, date: datetime.date) -> Resolved:
    """What the image lacks goes back to the date, as far as the image's packages allow."""
    kept = {name for name, pin in resolved.whole.pins.items() if pin.preinstalled}
    return _again(resolved, kept, date, {})


def dated_by_old_pins(resolved: Resolved) -> Resolved:
    """An old pin's dependencies prefer that release's time. What the user named stays, and so does torch."""
    pins, policy = resolved.job.pins, resolved.catalog.policy
    named = {dependency.name for dependency, parent in resolved.job.edges if parent is None}
    held = named | {name for name, pin in pins.items() if pin.preinstalled or policy.matrix.is_torch_family(name)}
    old_pins = dict(_old_pins(resolved))
    dates = _inherited_dates(resolved, old_pins, held) if old_pins else {}
    if not dates:
        return resolved
    # A package that is not in this solution can come in only through one that goes back.
    return _again(resolved, held, max(dates.values()), {name: dates.get(name) for name in resolved.whole.pins})


def _old_pins(resolved: Resolved) -> Iterator[tuple[str, datetime.date]]:
    catalog = resolved.catalog
    for root in resolved.roots:
        pin = resolved.job.pins.get(root.name)
        if not (root.requirement and root.has_ceiling and pin and pin.version) or pin.source or pin.preinstalled:
            continue
        date = catalog.release_date(root.name, pin.version)
        if date and not is_recent(date) and (root.exact or not root.accepts(catalog.newest(root.name)[0])):
            yield root.name, date


def _inherited_dates(
    resolved: Resolved, old_pins: dict[str, datetime.date], held: Container[str]
) -> dict[str, datetime.date]:
    """A pin dates its own dependencies. Further down, a package is dated only if all that need it are."""
    parents: dict[str, set[str]] = {}
    for dependency, parent in resolved.job.edges:
        if parent and parent.name != dependency.name and dependency.name not in held:
            parents.setdefault(dependency.name, set()).add(parent.name)
    dates = {
        name: max(old_pins[parent] for parent in needing & old_pins.keys())
        for name, needing in parents.items()
        if needing & old_pins.keys()
    }
    while further := {name for name, needing in parents.items() if name not in dates and needing <= dates.keys()}:
        dates |= {name: max(dates[parent] for parent in parents[name]) for name in further}
    return dates


def _again(
    resolved: Resolved, held: Container[str], date: datetime.date, dates: dict[str, datetime.date | None]
) -> Resolved:
    policy = dataclasses.replace(resolved.catalog.policy, date=date, dates=dates)
    holds = [_hold(pin) for name, pin in resolved.whole.pins.items() if name in held]
    with contextlib.suppress(Conflict, Refusal):  # a date is only a preference
        return resolved.again(policy, holds, DATING_STEPS)
    return resolved


def _hold(pin: Candidate) -> Dependency:
    return exactly(pin, DependencyKind.SAME, optional=True)

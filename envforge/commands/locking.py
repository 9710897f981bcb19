"""From inputs to a lock: what `lock` does, and what the other commands do on their way."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from pathlib import Path

from envforge.checks.pythons import python_findings
from envforge.checks.stale import without_stale_lines
from envforge.commands.dates import choose_date, date_findings, date_note, targets_to_try
from envforge.commands.learned import Learned
from envforge.commands.steering import steered
from envforge.core.errors import Refusal
from envforge.core.findings import NoSolution, worst_first
from envforge.core.lock import Lock, Locked
from envforge.core.options import Request
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs
from envforge.core.target import Target
from envforge.resolver.channels import Unsolvable
from envforge.resolver.locker import Locker


def lock_inputs(
    inputs: Inputs,
    target: Target,
    request: Request,
    reporter: Reporter,
    *,
    previous: Lock | None = None,
    folder: Path = Path(),
    advise: bool = True,
) -> Locked:
    """Keeps each pin of `previous` that still fits. `folder` is where the lock will lie. Raises NoSolution.

    Without `advise` it raises Unsolvable, and does not look for remedies.
    """
    inputs = without_stale_lines(inputs.on(target))
    learned = Learned(previous, inputs, target, request.target.python)
    inputs = learned.added_to(inputs)
    with Locker(request.index, reporter, request.lock, folder) as locker:
        index = locker.index_for(inputs, target)
        as_of = locker.as_of = choose_date(inputs, request.lock, previous, index)
        if as_of:
            reporter.note(date_note(as_of, target))
        pinned = previous if locker.keeps_pins_of(previous) else None
        targets = learned.targets(targets_to_try(target, request, inputs, as_of, pinned, index))
        if len(targets) > 1:
            for other in targets:
                reporter.status(f"Trying Python {other.python_minor}")
                with contextlib.suppress(Refusal):
                    return learned.recorded_in(_lock(locker, inputs, other, previous, request, advise=False))
        return learned.recorded_in(_lock(locker, inputs, targets[0], previous, request, advise=advise))


def _lock(
    locker: Locker, inputs: Inputs, target: Target, previous: Lock | None, request: Request, *, advise: bool
) -> Locked:
    """With `advise`, a failure comes with its remedies, which take many more resolutions."""
    code = None
    if inputs.programs:
        from envforge.checks.code import UserCode

        code = UserCode(inputs, target)
        inputs = code.added_to(inputs, target)
    try:
        lock, findings = locker.lock(inputs, target, previous)
    except Unsolvable as failure:
        if not advise:
            raise
        from envforge.remedies.search import with_remedies

        locker.reporter.status("Looking for a way out")
        finding = with_remedies(failure, inputs, target, locker.quiet().lock)
        raise NoSolution(finding, locker.not_inspected(inputs, target)) from None
    if code:
        pinned = previous if locker.keeps_pins_of(previous) else None
        relock = functools.partial(locker.quiet().lock, target=target, previous=previous)
        lock, findings = steered(Locked(lock, findings), code.meetings, inputs, pinned, relock)
    # Only warnings: a lock holds a project's dependencies, which install whatever Python it asks for.
    pythons = (dataclasses.replace(each, severity="warning") for each in python_findings(inputs, target))
    findings = (*inputs.findings, *pythons, *date_findings(lock, request), *findings)
    return Locked(lock, worst_first(code.lock_findings(findings, lock) if code else findings))


def complete_lock(overlay: Lock, request: Request, reporter: Reporter) -> Locked:
    """An overlay for an empty machine: the same pins, and the runtime of a build of torch that fits."""
    with Locker(request.index, reporter, request.lock) as locker:
        return locker.complete(overlay)

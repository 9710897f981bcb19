"""Lock again, round each change of behaviour that the user's code would meet."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from envforge.core.lock import Lock, Locked
from envforge.core.requirements import Inputs, Requirement
from envforge.matrix.load import load_matrix
from envforge.resolver.channels import Unsolvable

if TYPE_CHECKING:
    from envforge.analysis.code.behaviour import Meeting


def steered(
    locked: Locked, met: Sequence[Meeting], inputs: Inputs, previous: Lock | None, lock: Callable[[Inputs], Locked]
) -> Locked:
    """A bound is only a preference, as the code can be changed instead. Where none locks, the finding stays."""
    for meeting in (each for each in met if each.counts_at(locked.lock.as_of)):
        for bound in _bounds_to_try(meeting, locked.lock, previous):
            with contextlib.suppress(Unsolvable):
                bounded = dataclasses.replace(inputs, constraints=[*inputs.constraints, bound])
                locked, inputs = lock(bounded), bounded
                break
    return locked


def _bounds_to_try(meeting: Meeting, lock: Lock, previous: Lock | None) -> Iterator[Requirement]:
    target = lock.target
    bites = meeting.change.bites({**(target.preinstalled if lock.overlay else {}), **lock.versions})
    recorded = [text for text in (previous.constraints if previous else ()) if meeting.change.id in text]
    for bound in meeting.bounds():
        # The earlier lock's pins already keep clear, and the new one must still say why.
        is_recorded = any(text.partition("#")[0] == bound.text.partition("#")[0] for text in recorded)
        # Replacing an image's torch costs gigabytes, and one keyword in the code does as well.
        is_costly = target.overlay and load_matrix().is_torch_family(bound.name or "")
        if is_recorded or (bites and not is_costly):
            yield bound

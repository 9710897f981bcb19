"""How far a notebook's trial got, and which of its errors is the one to act on."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from envforge.core.attempts import Attempt, Event, Reached
from envforge.core.validation import Need
from envforge.runtime.notebook import CELL, WENT_ON
from envforge.runtime.trial.hosted import ANSWER, PLACEHOLDER, SECRET, UPLOAD, UPLOADS

# An error that may only follow from an earlier command's, which left no file or name behind.
_CONSEQUENCE = re.compile(r"(?m)^(FileNotFoundError|OSError|NameError)\b")
_PYTHONS_ERROR = re.compile(r"(?m)^Traceback \(most|\.py: error: ")
_NOTHING_THERE = re.compile(r"(?m)^(StopIteration|IndexError|NameError|ValueError: (not enough values|No objects))")


def with_cell(attempt: Attempt, file: str, numbers: Sequence[int], reported: Sequence[Any]) -> Attempt:
    """`numbers` are those of the code cells, and `reported` the events of runtime/, in order."""
    cell, events = 0, []
    for kind, what in reported:
        if kind == CELL:
            cell = what
        else:
            events.append(Event(kind, what, cell))
    if not cell:
        return attempt
    reached = Reached(file, cell, tuple(number for number in numbers if number > cell), tuple(dict.fromkeys(events)))
    if attempt.timed_out or attempt.blocked or (attempt.ok and attempt.steps):
        return dataclasses.replace(attempt, reached=reached)
    own_error = "".join(re.findall(r"(?s)\.ipynb failed in cell (.*)", attempt.output))
    if attempt.steps and (not own_error or _CONSEQUENCE.search(own_error)) and (failed := _failed_script(attempt)):
        output, cell = failed
        return dataclasses.replace(attempt, status=1, output=output, reached=reached._replace(cell=cell, left=()))
    return dataclasses.replace(attempt, reached=reached._replace(need=_lacking(own_error, events)))


def _failed_script(attempt: Attempt) -> tuple[str, int] | None:
    """The output up to the first Python command that failed, and its cell. The notebook went on, but did not train."""
    start = 0
    for mark in re.finditer(re.escape(WENT_ON) + r"(\d+)", attempt.output):
        if _PYTHONS_ERROR.search(attempt.output, start, mark.start()):
            return attempt.output[: mark.start()], int(mark[1])
        start = mark.end()
    return None


def _lacking(error: str, events: Sequence[Event]) -> Need | None:
    """What the user did not supply, if the error comes from that."""
    for kind, what, cell in reversed(events):
        if kind == SECRET and PLACEHOLDER + what in error:
            return Need("login", f"the secret {what}, as a variable of that name")
        if kind == ANSWER and PLACEHOLDER + ANSWER in error:
            return Need("data", f"an answer to the prompt of cell {cell}, written in its place")
        if kind == UPLOAD and not what and _NOTHING_THERE.search(error):
            return Need("data", f"the file that cell {cell} uploads, in {UPLOADS}/ beside the notebook")
    return None

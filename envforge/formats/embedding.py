"""Put a lock's cell first in a notebook, and switch off the install lines that it supersedes. Nothing else changes."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from envforge.core.errors import InputError, Origin
from envforge.core.findings import Finding
from envforge.core.text import MAX_NOTEBOOK_BYTES, normalise_newlines, read_text
from envforge.formats.ipython import superseding
from envforge.formats.lock_edits import require_only_generated
from envforge.formats.notebook import CellView, cell_spans, lock_cells, marked_cells, parse_json
from envforge.formats.packed_cell import has_edited_pins, unpacked
from envforge.formats.splices import PlainView, Splice, apply, insertion

CELL_ID = "envforge-lock"


class Embedded(NamedTuple):
    text: str
    superseded: list[Origin]  # the others could not be switched off without losing something else
    has_other_marks: bool
    has_moved_cells: bool  # so the lock names them by numbers that no longer hold


def require_embeddable(notebook: str, path: Path, *, force: bool) -> None:
    """Raise an InputError if the notebook cannot take a cell, or its earlier one holds something of the user's."""
    document = parse_json(notebook, str(path))
    if "cells" not in document:
        hint = "open it in Jupyter or Colab, and save it again"
        raise InputError("invalid-notebook", "this notebook has the old format 3", hint=hint, origin=Origin(str(path)))
    for cell in () if force else lock_cells(notebook, str(path)):
        require_only_generated(cell.source, Origin(str(path), cell=cell.number))


def edited_pins(path: Path) -> Iterator[Finding]:
    """An error if the list of pins in a notebook's cell was edited, since the cell then refuses to run."""
    for cell in lock_cells(read_text(path, MAX_NOTEBOOK_BYTES), str(path)):
        if has_edited_pins(cell.source, origin := Origin(str(path), cell=cell.number)):
            fix = "make that change in an install line, and lock with --embed --force"
            message = "the pins in envforge's cell were edited, so the cell refuses to run"
            yield Finding("lock-out-of-date", "error", (), message, fix, origin=origin)


def embedded(notebook: str, path: Path, cell: str, lines: Collection[Origin]) -> Embedded:
    """The notebook with `cell` first, in place of any earlier one, and without the pip commands at `lines`."""
    earlier = lock_cells(notebook, str(path))
    own_numbers = [old.number for old in earlier]
    text = apply(notebook, _without_marks(notebook))
    splices, superseded = [], []
    for origin, view, plain in _views(text, lines):
        own = superseding(plain.text, origin.line or 1)
        splices += [view.locate(plain.locate(splice)) for splice in own]
        superseded += [origin] if own else []
    marked = text = apply(text, splices)
    if not (own_numbers == [1] and _says_the_same(earlier[0].source, cell, path)):
        text = _with_first_cell(text, cell, own_numbers)
    return Embedded(text, superseded, marked != notebook, own_numbers != [1])


def _views(notebook: str, lines: Collection[Origin]) -> Iterator[tuple[Origin, CellView, PlainView]]:
    for number, origins in itertools.groupby(lines, key=lambda origin: origin.cell or 0):
        view = CellView(notebook, number)
        plain = PlainView(view.text)
        yield from ((origin, view, plain) for origin in origins)


def _without_marks(notebook: str) -> Iterator[Splice]:
    """Make every line live again, since the new lock may not supersede it."""
    for number in marked_cells(notebook):
        yield from CellView(notebook, number).marks


def _says_the_same(earlier: str, cell: str, path: Path) -> bool:
    """Builds of zlib pack the same text differently."""
    origin = Origin(str(path), cell=1)
    try:
        return unpacked(earlier, origin) == unpacked(cell, origin) and _shown(earlier) == _shown(cell)
    except InputError:
        return False


def _shown(cell: str) -> str:
    return normalise_newlines(cell).strip().rpartition("\n")[0]


def _with_first_cell(notebook: str, source: str, replaced: Sequence[int]) -> str:
    """The cell is laid out like the file's own."""
    document = parse_json(notebook, "")
    opening, spans = cell_spans(notebook)
    margin = notebook[opening : spans[0][0]] if spans else ""
    minor = document.get("nbformat_minor")
    cell = {
        "cell_type": "code",
        "execution_count": None,
        **({"id": CELL_ID} if isinstance(minor, int) and minor >= 5 else {}),
        "metadata": {"cellView": "form", "jupyter": {"source_hidden": True}},
        "outputs": [],
        "source": source.splitlines(keepends=True),
    }
    indent = margin.lstrip("\r\n")
    text = json.dumps(cell, indent=indent[: len(indent) // 2] if "\n" in margin else None).replace("\n", margin)
    comma = "," if spans and 1 not in replaced else ""  # every cell but the first has one before it
    ends = [opening, *(end for _, end in spans)]
    removals = (Splice(ends[number - 1], ends[number]) for number in replaced)
    return apply(notebook, [insertion(opening, margin + text + comma), *removals])

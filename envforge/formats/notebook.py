"""Read the install commands of a Jupyter notebook, and edit a cell inside its JSON."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from envforge.core.errors import InputError, Origin
from envforge.core.requirements import Program
from envforge.core.text import MAX_NOTEBOOK_BYTES, normalise_newlines, plain_spaces, read_text
from envforge.formats.ipython import MARKS, read_cell
from envforge.formats.lock_requirements import CELL_TITLE
from envforge.formats.notebook_record import read_record
from envforge.formats.reading import Reading
from envforge.formats.splices import AnchorNotFound, Splice, View

_CELL_TYPES = ("code", "markdown", "raw", "heading")  # nbformat 3 has the last
_SOURCE_KEYS = ("source", "input")  # nbformat 3 has the second
_LOCK = re.compile(rf"(?m)^({CELL_TITLE}|ENVFORGE_LOCK = \{{$|ENVFORGE_PINS = )")
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{},:]', re.DOTALL)
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)


class Cell(NamedTuple):
    number: int  # from 1, among all of the notebook's cells
    source: str


class CellSpans(NamedTuple):
    opening: int  # just after the `[` of the list of cells
    cells: list[tuple[int, int]]


def code_cells(path: Path) -> list[Cell]:
    return _as_written(_code_cells(parse_json(read_text(path, MAX_NOTEBOOK_BYTES), str(path)), str(path)))


def lock_cells(notebook: str, file: str) -> list[Cell]:
    """The cells that envforge wrote, whether it embedded them or someone pasted them."""
    return [cell for cell in _code_cells(parse_json(notebook, file), file) if _LOCK.search(cell.source)]


def marked_cells(notebook: str) -> list[int]:
    """The numbers of the cells in which `--embed` switched a line off."""
    return [cell.number for cell in _code_cells(parse_json(notebook, ""), "") if MARKS.search(cell.source)]


def _as_written(cells: list[Cell]) -> list[Cell]:
    """The author's cells: without envforge's own code, and with the install lines that it switched off."""

    def written(source: str) -> str:
        if _LOCK.search(source):
            from envforge.formats.lock_edits import users_code

            source = users_code(source)
        return MARKS.sub("", source)

    sources = ((cell, written(cell.source)) for cell in cells)
    return [cell._replace(source=source) for cell, source in sources if source.strip() or source == cell.source]


def read_notebook(text: str, file: str, folder: Path, reading: Reading) -> None:
    folders: tuple[Path, ...] = (Path(), folder)
    document = parse_json(text, file)
    cells = _as_written(_code_cells(document, file))
    record = read_record(document, document.get("cells") or ())
    reading.inputs.programs.append(Program(file, str(folder), tuple(cells), record))
    for cell in cells:
        folders = read_cell(cell.source, Origin(file, 1, cell.number), folders, reading)


def _code_cells(document: Any, file: str) -> list[Cell]:
    try:
        # nbformat 3 keeps its cells in worksheets, and their code under "input".
        sheets = document.get("worksheets", [document])
        cells = [cell for sheet in sheets for cell in sheet["cells"]]
        for number, cell in enumerate(cells, 1):
            if cell["cell_type"] not in _CELL_TYPES:
                cause = f"this cell's type is {json.dumps(cell['cell_type'])[:40]}, not code, markdown or raw"
                raise _not_a_notebook(cause, Origin(file, cell=number))
        return [
            Cell(number, normalise_newlines("".join(cell.get("source") or cell.get("input") or "")))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except (AttributeError, KeyError, TypeError):
        raise _not_a_notebook("its JSON has no list of cells, each with a type and a source", Origin(file)) from None


def parse_json(text: str, file: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        if (plain := plain_spaces(text)) != text:
            return parse_json(plain, file)
        if not text.strip():
            cause = "the file is empty"
        elif text.lstrip().startswith("<") and not text.lstrip().startswith("<<<"):
            cause = "it is an HTML page"
        elif "\n<<<<<<< " in text:
            cause = "it has merge conflict markers"
        elif text[error.pos :].startswith(("//", "/*", "#")):
            cause = "JSON allows no comments"
        elif text[: error.pos + 1].rstrip("]}").rstrip().endswith(",") and text[error.pos :].strip():
            cause = "JSON allows no comma before a closing bracket"
        else:
            cause = f"its JSON is damaged or cut short ({error.msg})"
        raise _not_a_notebook(cause, Origin(file, error.lineno)) from None
    except (RecursionError, ValueError):
        raise _not_a_notebook("its JSON is nested too deeply, or holds an enormous number", Origin(file)) from None


def _not_a_notebook(cause: str, origin: Origin) -> InputError:
    hint = "save or download the raw .ipynb file again"
    return InputError("invalid-notebook", f"this is not a notebook: {cause}", hint=hint, origin=origin)


class CellView(View):
    """The source of one cell, inside the notebook's JSON. Its install lines seem live, even if they are marked."""

    def __init__(self, notebook: str, number: int) -> None:
        if number not in (sources := _layout(notebook)[0]):
            raise AnchorNotFound
        self._notebook = notebook
        self._strings, self._is_list = sources[number]
        units = (unit for start, end in self._strings for unit in _CHARACTER.finditer(notebook, start + 1, end - 1))
        pieces = [(json.loads(f'"{unit[0]}"', strict=False), *unit.span()) for unit in units]
        marks = [mark.span() for mark in MARKS.finditer("".join(character for character, _, _ in pieces))]
        self.marks = [Splice(pieces[start][1], pieces[end - 1][2]) for start, end in marks]  # what removes them
        hidden = {position for span in marks for position in range(*span)}
        super().__init__(piece for position, piece in enumerate(pieces) if position not in hidden)

    def locate(self, splice: Splice) -> Splice:
        start, end, new = super().locate(splice)
        lines = re.split(r"(?<=\n)", new) if self._is_list else [new]
        separator = f'"{self._separator()}"' if lines[1:] else ""
        return Splice(start, end, separator.join(json.dumps(line)[1:-1] for line in lines))

    def _separator(self) -> str:
        """What stands between the strings of the source's list."""
        if self._strings[1:]:
            return self._notebook[self._strings[0][1] : self._strings[1][0]]
        before = self._notebook[: self._strings[0][0]]
        return "," + before[len(before.rstrip()) :]


def cell_spans(notebook: str) -> CellSpans:
    return _layout(notebook)[1]


@functools.lru_cache(maxsize=2)  # the notebook before and after the edits, for each of its cells
def _layout(notebook: str) -> tuple[dict[int, tuple[list[tuple[int, int]], bool]], CellSpans]:
    """Where the cells are. First, by a cell's number: the strings of its source, and whether they are in a list."""
    path: list[str | None] = []  # each open object's current key; None for a list
    sources: dict[int, tuple[list[tuple[int, int]], bool]] = {}
    starts, ends, opening, previous = [], [], 0, ""
    for token in _TOKEN.finditer(notebook):
        inside = path[2:] if path[:1] == ["worksheets"] else path
        if token[0] in ("{", "["):
            starts += [token.start()] if token[0] == "{" and inside == ["cells", None] else []
            opening = token.end() if inside == ["cells"] else opening
            path.append("" if token[0] == "{" else None)
        elif token[0] in ("}", "]"):
            ends += [token.end()] if token[0] == "}" and inside[:-1] == ["cells", None] else []
            path.pop()
        elif token[0][0] == '"' and path[-1] is not None and previous != ":":
            path[-1] = json.loads(token[0], strict=False)
        elif token[0][0] == '"' and inside[:3] in (["cells", None, key] for key in _SOURCE_KEYS):
            sources.setdefault(len(starts), ([], path[-1] is None))[0].append(token.span())
        previous = token[0]
    return sources, CellSpans(opening, list(zip(starts, ends, strict=False)))

"""Changes to text, and the way back from the text that readers see to the text that was saved."""

from __future__ import annotations

import bisect
import functools
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from envforge.core.requirements import Edit
from envforge.core.text import normalise_newlines, plain_spaces

FROM_VARIABLE = "its text comes from a variable"
NOTHING_TO_INSTALL = "its command would be left with nothing to install"
_GAP = re.compile(r"(?:\s|#.*)*")


class Unwritable(Exception):
    """The message completes "Not written, as ..."."""


class AnchorNotFound(Unwritable):
    def __init__(self) -> None:
        super().__init__("its place in the file was not found")


class Splice(NamedTuple):
    start: int
    end: int
    text: str = ""


def insertion(at: int, text: str) -> Splice:
    return Splice(at, at, text)


def apply(text: str, splices: Iterable[Splice]) -> str:
    parts, position = [], 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        parts += [text[position:start], new]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _common_prefix_length(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((at for at in range(shorter) if one[at] != other[at]), shorter)


class View:
    """Decoded text that knows where each of its characters was spelled."""

    def __init__(self, pieces: Iterable[tuple[str, int, int]], *, start: int = 0) -> None:
        characters = [(character, begin, end) for text, begin, end in pieces for character in text]
        self.text = "".join(character for character, _, _ in characters)
        self._spans = [(begin, end) for _, begin, end in characters] or [(start, start)]

    def locate(self, splice: Splice) -> Splice:
        """The same change in the saved text, narrowed so that what it repeats keeps its spelling."""
        start, end, new = splice
        same = _common_prefix_length(self.text[start:end], new)
        start, new = start + same, new[same:]
        same = _common_prefix_length(self.text[start:end][::-1], new[::-1])
        end, new = end - same, new[: len(new) - same]
        if start < end:
            return Splice(self._spans[start][0], self._spans[end - 1][1], new)
        opens_line = start == 0 or (start < len(self.text) and self.text[start - 1] == "\n")
        return insertion(self._spans[start][0] if opens_line else self._spans[start - 1][1], new)


class PlainView(View):
    """Text as the readers see it: one kind of space, one kind of line end, and no DOS end-of-file mark."""

    def __init__(self, saved: str) -> None:
        self._saved = saved
        self._line_ends = list(re.finditer(r"\r\n|\r|\n", saved))
        units = re.finditer(r"\r\n|.", saved.rstrip("\x1a"), re.DOTALL)
        plain = {unit: normalise_newlines(plain_spaces(unit)) for unit in {*saved, "\r\n"}}
        super().__init__((plain[unit[0]], *unit.span()) for unit in units)

    def locate(self, splice: Splice) -> Splice:
        """The same change in the saved text. A new line ends, and is indented, like the one beside it."""
        start, end, new = super().locate(splice)
        if "\n" not in new:
            return Splice(start, end, new)
        earlier_lines = bisect.bisect_right(self._line_ends, start, key=lambda line_end: line_end.end())
        line = self._line_ends[earlier_lines - 1].end() if earlier_lines else 0
        ending = self._line_ends[min(earlier_lines, len(self._line_ends) - 1)][0] if self._line_ends else "\n"
        before = self._saved[line:start]
        indent = before[: len(before) - len(before.lstrip(" \t"))]
        return Splice(start, end, new.replace("\n" + " " * len(indent), "\n" + indent).replace("\n", ending))


def line_start(text: str, number: int | None) -> int:
    starts = _line_starts(text)
    if number is None or not 0 < number <= len(starts):
        raise AnchorNotFound
    return starts[number - 1]


@functools.lru_cache(maxsize=2)  # one text is asked about once for each of its edits
def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]


def line_around(text: str, at: int) -> tuple[int, int]:
    end = text.find("\n", at)
    return text.rfind("\n", 0, at) + 1, len(text) if end < 0 else end


def continued_end(text: str, start: int) -> int:
    """Where the line at `start` ends, with its continuations."""
    match = re.compile(r"(?:.*\\ *\n)*.*").match(text, start)
    assert match
    return match.end()


def blanked(pattern: str, text: str) -> str:
    """`text` with spaces in place of each match, so that offsets hold."""
    return re.sub(pattern, lambda match: " " * len(match[0]), text)


def commented_out(text: str, start: int, end: int, first: str = "# ", later: str = "# ") -> list[Splice]:
    """Comment out these lines, with `first` before the first of them and `later` before the others."""
    places = [start + match.end() for match in re.finditer(r"(?m)^ *(?=\S)", text[start:end])]
    return [insertion(place, later if index else first) for index, place in enumerate(places)]


def quoted_like(literal: str, text: str) -> str:
    for quote in (literal[0], '"', "'"):
        if quote in "'\"" and quote not in text and "\\" not in text:
            return quote + text + quote
    return json.dumps(text, ensure_ascii=False)


def edit_array(text: str, start: int, end: int, edit: Edit, *, margin: str = "") -> list[Splice]:
    """Edit the list item from `start` to `end`. A new line starts with `margin`, which is blanked in `text`."""
    new = quoted_like(text[start:end], edit.text)
    if edit.action == "replace":
        return [Splice(start, end, new)]
    first, last = line_around(text, start)[0], line_around(text, end)[1]
    before, after = text[first:start], text[end:last]
    following = next_place(text, end)
    has_comma = text[following : following + 1] == ","
    alone = not before.strip() and re.fullmatch(r" *,? *(#.*)?", after) and not (has_comma and following > last)
    if edit.action == "add" and alone:
        line = f"\n{margin}{before[len(margin) :]}{new}"
        return [insertion(last, line + ",")] if has_comma else [insertion(end, ","), insertion(last, line)]
    if edit.action == "add":
        is_tight = re.search(r"""["'],["']""", text[first:last])
        return [insertion(end, ("," if is_tight else ", ") + new)]
    if alone and "\n" not in text[start:end]:
        return [insertion(start, "# ")]
    if has_comma and following > last:
        return [Splice(start, end), Splice(following, following + 1)]
    if has_comma:
        rest = text[following + 1 : last]
        if re.fullmatch(r" *(#.*)?", rest):
            return [Splice(first + len(before.rstrip()), following + 1)]
        return [Splice(start, last - len(rest.lstrip()))]
    comma = re.search(r", *$", before)
    return [Splice(first + comma.start() if comma else start, end)]


def next_place(text: str, at: int) -> int:
    """The first offset from `at` that is no space and in no comment."""
    gap = _GAP.match(text, at)
    assert gap
    return gap.end()

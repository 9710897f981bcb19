"""The limit on each column, the check of one row against them, and the budget for reading."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from envforge.analysis.preflight.limits import Limits

IGNORED_LABEL = -100
LABEL_COLUMNS = ("labels", "label", "label_ids")
CheckKind = Literal["token", "token-type", "label", "choice", "span", "length", "soft-length"]
Problem = Literal["high", "low", "type"]


class Check(NamedTuple):
    """A column's values, or for a length its sequences, must stay under `limit`."""

    kind: CheckKind
    column: str
    limit: int | None = None
    exempt: tuple[int, ...] = ()

    @property
    def is_length(self) -> bool:
        return self.kind in ("length", "soft-length") and self.column != "position_ids"

    @property
    def is_per_row(self) -> bool:
        """The limit is the length of the row's own input_ids: its choices, or its tokens."""
        return self.kind in ("choice", "span")


class BadValue(NamedTuple):
    check: Check
    problem: Problem
    row: int
    value: object
    limit: int | None
    rows: int = 1
    by_padding: bool = False  # no row has it alone, only the batch that starts at `row`

    @property
    def key(self) -> tuple[str, str, str]:
        """The same before and after a collator renames the labels."""
        return self.check.kind, "labels" if self.check.column in LABEL_COLUMNS else self.check.column, self.problem


@dataclass
class ScanResult:
    """Of each kind of fault, the earliest row and the number of rows."""

    faults: dict[tuple[str, str, str], BadValue] = field(default_factory=dict)
    columns: set[str] = field(default_factory=set)
    rows_read: int = 0
    failure: tuple[int, str] | None = None  # the first row that could not be read, and why

    def add(self, fault: BadValue) -> None:
        if known := self.faults.get(fault.key):
            first = min(known, fault, key=lambda each: (each.by_padding, each.row))
            fault = first._replace(rows=known.rows + fault.rows)
        self.faults[fault.key] = fault

    def fail(self, row: int, error: Exception) -> None:
        if self.failure is None or row < self.failure[0]:
            self.failure = (row, describe(error))


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def checks_for(limits: Limits, columns: Collection[str]) -> list[Check]:
    labels = next((name for name in LABEL_COLUMNS if name in columns), "labels")
    checks = [
        Check("token", "input_ids", limits.tokens, limits.placeholders),
        Check("token", "decoder_input_ids", limits.decoder_tokens),
        Check("token-type", "token_type_ids", limits.token_types),
    ]
    checks = [check for check in checks if check.limit]
    if limits.head == "span":
        checks += [Check("span", name, None, (IGNORED_LABEL,)) for name in ("start_positions", "end_positions")]
    elif limits.head != "unknown":
        kind: CheckKind = "choice" if limits.head == "choices" else "label"
        checks.append(Check(kind, labels, limits.classes, (IGNORED_LABEL, *limits.placeholders)))
    # Packed rows are longer than the positions on purpose, and say where each sequence starts again.
    inputs = "position_ids" if "position_ids" in columns else "input_ids"
    targets = labels if limits.head == "vocabulary" and labels in columns else "decoder_input_ids"
    for column, positions in ((inputs, limits.positions), (targets, limits.decoder_positions)):
        if positions:
            checks.append(Check("length" if positions.is_table else "soft-length", column, positions.length))
    return [check for check in checks if check.column in columns and ("input_ids" in columns or not check.is_per_row)]


def check_row(row: Mapping[str, Any], number: int, limits: Limits, *, is_batch: bool = False) -> Iterator[BadValue]:
    """A batch is judged as if it were one row."""
    for check in checks_for(limits, row.keys()):
        limit = check.limit
        if check.is_per_row:
            limit = len(row["input_ids"][0] if is_batch else row["input_ids"])
        found: dict[Problem, object] = {}
        for sequence in _sequences(row[check.column]):
            for problem, value in _problems(sequence, check, limit):
                found.setdefault(problem, value)
        yield from (BadValue(check, problem, number, value, limit) for problem, value in found.items())


def plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _sequences(value: Any) -> Iterator[list[Any]]:
    """The innermost lists. A lone value is a list of one."""
    value = plain(value)
    if not isinstance(value, (list, tuple)):
        yield [value]
    elif value and isinstance(plain(value[0]), (list, tuple)):
        for part in value:
            yield from _sequences(part)
    elif value:
        yield list(map(plain, value)) if hasattr(value[0], "tolist") else list(value)


def _problems(values: list[Any], check: Check, limit: int | None) -> Iterator[tuple[Problem, object]]:
    if check.is_length:
        if limit is not None and len(values) > limit:
            yield "high", len(values)
        return
    if set(map(type, values)) != {int}:
        yield from (("type", value) for value in values if value is None or isinstance(value, (str, bytes)))
        values = [value for value in values if isinstance(value, int)]  # floats are targets of a regression
    if limit is None or not values or (min(values) >= 0 and max(values) < limit):
        return
    for value in values:
        if not 0 <= value < limit and value not in check.exempt:
            yield "low" if value < 0 else "high", value


class Budget(NamedTuple):
    deadline: float  # on the monotonic clock
    max_rows: int | None

    def rows_allowed(self, read: int, wanted: int) -> int:
        """How many of `wanted` further rows may be read. The first batch is read however late it is."""
        if read and time.monotonic() >= self.deadline:
            return 0
        return wanted if self.max_rows is None else max(0, min(wanted, self.max_rows - read))

    def share(self, parts: int) -> Budget:
        now = time.monotonic()
        return self._replace(deadline=now + (self.deadline - now) / parts)

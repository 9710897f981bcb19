"""Judge a `datasets.Dataset` by whole columns. NumPy and pyarrow are there, since datasets needs them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from envforge.analysis.preflight.checks import BadValue, Budget, Check, Problem, ScanResult, checks_for
from envforge.analysis.preflight.limits import Limits

_BATCH_ROWS = 4096


def is_arrow(dataset: Any) -> bool:
    kind = getattr(sys.modules.get("datasets"), "Dataset", None)
    return isinstance(kind, type) and isinstance(dataset, kind)


def is_stored_as_served(dataset: Any) -> bool:
    """No transform, cast or subclass stands between the table and the rows."""
    return (
        is_arrow(dataset)
        and type(dataset).__getitem__ is sys.modules["datasets"].Dataset.__getitem__
        and dataset.format["type"] != "custom"
        and "dtype" not in dataset.format["format_kwargs"]
    )


def scan_columns(dataset: Any, limits: Limits, budget: Budget) -> ScanResult:
    columns = dataset.column_names if dataset.format["output_all_columns"] else dataset.format["columns"]
    checks = checks_for(limits, columns)
    needed = {check.column for check in checks} | {"input_ids"}.intersection(columns)
    result = ScanResult(columns=set(columns))
    for rows, batch in _batches(dataset, sorted(needed) or dataset.column_names[:1]):
        allowed = budget.rows_allowed(result.rows_read, len(rows))
        if not allowed:
            break
        for check in checks:
            for fault in _faults(check, batch.slice(0, allowed), rows):
                result.add(fault)
        result.rows_read += allowed
    return result


def _batches(dataset: Any, columns: list[str]) -> Iterator[tuple[Any, Any]]:
    """Row numbers and their data, in stored order: following a shuffle row by row is many times slower."""
    numpy = import_module("numpy")
    indices = dataset._indices
    stored = numpy.arange(len(dataset)) if indices is None else indices.column(0).to_numpy().astype("int64")
    rows = numpy.argsort(stored, kind="stable")
    stored = stored[rows]
    start = 0
    for batch in dataset.data.table.select(columns).to_batches(_BATCH_ROWS):
        first, last = numpy.searchsorted(stored, [start, start + len(batch)])
        if first < last:
            yield rows[first:last], batch if indices is None else batch.take(stored[first:last] - start)
        start += len(batch)


def _faults(check: Check, batch: Any, rows: Any) -> Iterator[BadValue]:
    numpy, types = import_module("numpy"), import_module("pyarrow").types
    values, levels = batch.column(check.column), []
    values = getattr(values, "storage", values)
    while types.is_list(values.type) or types.is_large_list(values.type) or types.is_fixed_size_list(values.type):
        levels.append(_lengths(values))
        values = values.flatten()
    if check.is_length:
        if not levels:
            return
        values = import_module("pyarrow").array(levels.pop())

    def owners(places: Any) -> Any:
        for lengths in reversed(levels):
            places = numpy.searchsorted(lengths.cumsum(), places, side="right")
        return places

    limit: Any = check.limit
    if check.is_per_row:
        limit = _lengths(batch.column("input_ids"))[owners(numpy.arange(len(values)))]
    for problem, wrong in _wrong(values, check, limit):
        if wrong.any():
            places = numpy.flatnonzero(wrong)
            numbers = rows[owners(places)]
            place = int(places[numbers.argmin()])
            its_limit = int(limit[place]) if check.is_per_row else limit
            yield BadValue(
                check, problem, int(numbers.min()), values[place].as_py(), its_limit, len(set(numbers.tolist()))
            )


def _lengths(lists: Any) -> Any:
    return import_module("pyarrow.compute").list_value_length(lists).fill_null(0).to_numpy()


def _wrong(values: Any, check: Check, limit: Any) -> Iterator[tuple[Problem, Any]]:
    numpy, types = import_module("numpy"), import_module("pyarrow").types
    if types.is_string(values.type) or types.is_large_string(values.type):
        yield "type", numpy.ones(len(values), bool)
    elif values.null_count:
        yield "type", values.is_null().to_numpy(zero_copy_only=False)
    if limit is None or not types.is_integer(values.type):
        return
    numbers = values.fill_null(0).to_numpy()
    sides: dict[Problem, Any] = {"high": numbers > limit if check.is_length else numbers >= limit, "low": numbers < 0}
    for problem, wrong in sides.items():
        if wrong.any():
            yield problem, wrong & ~numpy.isin(numbers, check.exempt)

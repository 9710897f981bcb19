"""Methods and arguments that pandas removed."""

import sys
from typing import Any

from ..trial.patching import Function


def append_rows(
    frame: Any, other: Any, ignore_index: bool = False, verify_integrity: bool = False, sort: bool = False
) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(other, (dict, pandas.Series)):
        row = pandas.Series(other) if isinstance(other, dict) else other
        if row.name is None and not ignore_index:
            raise TypeError("a row without a name can be appended only with ignore_index=True")
        other = row.to_frame().T.infer_objects().rename_axis(frame.index.names)
    elif isinstance(other, list) and other and not isinstance(other[0], pandas.DataFrame):
        other = pandas.DataFrame(other)
        if frame.index.name is not None and not ignore_index:
            other.index.name = frame.index.name
    parts = [frame, *other] if isinstance(other, (list, tuple)) else [frame, other]
    return pandas.concat(parts, ignore_index=ignore_index, verify_integrity=verify_integrity, sort=sort)


def append_values(series: Any, to_append: Any, ignore_index: bool = False, verify_integrity: bool = False) -> Any:
    parts = [series, *to_append] if isinstance(to_append, (list, tuple)) else [series, to_append]
    return sys.modules["pandas"].concat(parts, ignore_index=ignore_index, verify_integrity=verify_integrity)


def as_matrix(table: Any, columns: Any = None) -> Any:
    return (table if columns is None else table.reindex(columns=columns)).values


def with_bad_lines(read: Function) -> Function:
    def call(*arguments: Any, error_bad_lines: Any = None, warn_bad_lines: Any = None, **given: Any) -> Any:
        if error_bad_lines is not None and not error_bad_lines:
            given["on_bad_lines"] = "warn" if warn_bad_lines is None or warn_bad_lines else "skip"
        return read(*arguments, **given)

    return call


def with_whitespace(read: Function) -> Function:
    def call(*arguments: Any, delim_whitespace: bool = False, **given: Any) -> Any:
        return read(*arguments, **given, **({"sep": r"\s+"} if delim_whitespace else {}))

    return call


def with_method(fillna: Function) -> Function:
    def call(table: Any, *arguments: Any, method: Any = None, **given: Any) -> Any:
        if method is None:
            return fillna(table, *arguments, **given)
        return getattr(table, {"pad": "ffill", "backfill": "bfill"}.get(method, method))(*arguments, **given)

    return call

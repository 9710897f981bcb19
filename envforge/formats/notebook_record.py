"""What a saved notebook records of its last run. The record is optional, so an odd part of it is passed over."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterator, Sequence
from typing import Any

from packaging.utils import canonicalize_name

from envforge.core.dates import day_of
from envforge.core.requirements import NotebookRecord
from envforge.core.versions import is_version

# Where JupyterLab and Kaggle, the ExecuteTime extension, and papermill keep a cell's time.
_TIMES = (("execution", "iopub.execute_input"), ("ExecuteTime", "end_time"), ("papermill", "end_time"))
_INSTALLED = re.compile(r"(?m)^Successfully installed (.*)")


def read_record(document: Any, cells: Sequence[Any]) -> NotebookRecord:
    python = re.match(r"3\.\d{1,2}\b", str(_at(document, "metadata", "language_info", "version")))
    return NotebookRecord(
        max((day for cell in cells for day in _run_days(cell)), default=None),
        python[0] if python else None,
        tuple(dict.fromkeys(release for cell in cells for release in _installed(cell))),
    )


def _run_days(cell: Any) -> Iterator[datetime.date]:
    yield from filter(None, (day_of(_at(cell, "metadata", *keys)) for keys in _TIMES))
    milliseconds = _at(cell, "metadata", "executionInfo", "timestamp")  # Colab's
    with contextlib.suppress(TypeError, ValueError, OverflowError, OSError):
        if milliseconds:
            yield datetime.datetime.fromtimestamp(milliseconds / 1000, datetime.timezone.utc).date()


def _installed(cell: Any) -> Iterator[tuple[str, str]]:
    outputs = _at(cell, "outputs")
    for output in outputs if isinstance(outputs, list) else ():
        text = _at(output, "text")
        for line in _INSTALLED.findall("".join(map(str, text)) if isinstance(text, list) else str(text)):
            releases = (word.rpartition("-") for word in line.split())
            yield from ((canonicalize_name(name), version) for name, _, version in releases if is_version(version))


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value

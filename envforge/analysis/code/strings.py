"""Packages that code asks for without importing them, as `report_to="wandb"` does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from envforge.analysis.code.model import Call, Code, Use
from envforge.matrix.modules import imports_table


def implied_imports(code: Code) -> Iterator[Use]:
    """The import that a library will make on behalf of each such call."""
    table = imports_table()
    for entry in table["implied"]:
        callee = re.compile(table["calls"].get(entry["call"], entry["call"]))
        for call in code.calls:
            if callee.fullmatch(call.dotted) and (cause := _cause(entry, call)):
                yield from (Use(module, "module", call.place, implied_by=cause) for module in entry["imports"])


def _cause(entry: dict[str, Any], call: Call) -> str | None:
    """The part of the call that asks for the package, as the user wrote it."""
    if "argument" not in entry:
        return next(part for part in reversed(call.dotted.split(".")) if part != "from_pretrained")
    key = entry["argument"]
    given = call.arguments.get(key)
    for value in given if isinstance(given, tuple) else (given,):
        if value and value is not ... and re.fullmatch(entry["value"], str(value)):
            shown = f'"{value}"' if isinstance(value, str) else value
            return f"{key}={shown}" if isinstance(key, str) else f"{call.dotted}({shown})"
    return None

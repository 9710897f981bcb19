"""Read a list of notebooks: a TOML file with one `[[notebook]]` table for each, whose keys are `Notebook`'s fields."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from pathlib import Path

import tomli


@dataclass(frozen=True)
class Notebook:
    name: str
    repository: str  # OWNER/NAME
    commit: str  # that last changed it
    path: str
    date: datetime.date  # of that commit
    # A script beside the list that writes the tiny model and data into the notebook's folder. It is given the name
    # in $NOTEBOOK, and runs by `uv run --script`.
    data: str | None = None
    files: list[str] = field(default_factory=list)  # of the same commit, that the notebook would download
    # A regular expression, and what replaces it. Only for a model, data or a size: never an install line or an import.
    swaps: dict[str, str] = field(default_factory=dict)


def read_list(path: Path) -> list[Notebook]:
    tables = tomli.loads(path.read_text(encoding="utf-8"))["notebook"]
    for table in tables:
        if "data" in table:
            table["data"] = str(path.resolve().parent / table["data"])
    return [Notebook(**table) for table in tables]

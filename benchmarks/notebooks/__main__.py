"""Print which notebooks train: `make notebooks SOURCE=...`. It runs other people's code, off the network."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.notebooks.listing import Notebook, read_list
from benchmarks.notebooks.measure import PASSED, Copy
from benchmarks.repositories.__main__ import print_row
from benchmarks.repositories.measure import TRAINS, NotPrepared

COLUMNS = {
    "envforge": {"envforge setup": Copy.with_setup, "With the cell": Copy.with_cell},
    "pip": {"Plain pip": Copy.with_pip},
}


def measure(notebook: Notebook, tool: str, source: str, folder: Path) -> list[str]:
    """One tool's cells. Each tool gets a copy of its own."""
    copy = Copy(notebook, folder / notebook.name / tool)
    try:
        copy.prepare(source)
        return [column(copy) for column in COLUMNS[tool].values()]
    except NotPrepared as error:
        print(f"{notebook.name}: {error}", file=sys.stderr)
        return ["Not run"] * len(COLUMNS[tool])


def parse(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, list[Notebook]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.notebooks", description=__doc__)
    parser.add_argument("list", nargs="?", type=Path, default=Path(__file__).with_name("chosen.toml"))
    parser.add_argument(
        "--source", required=True, help="a folder or URL that holds OWNER/NAME, or a pattern with {owner} and {name}"
    )
    parser.add_argument("--only", action="append", metavar="NAME", help="this notebook of the list; can be repeated")
    parser.add_argument("--tool", choices=list(COLUMNS), help="only this one")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder that keeps the notebooks and logs")
    options = parser.parse_args(arguments)
    notebooks = read_list(options.list)
    if not options.source:
        parser.error("say where the repositories are: make notebooks SOURCE=FOLDER_OR_URL")
    if unknown := set(options.only or ()) - {notebook.name for notebook in notebooks}:
        parser.error(f"not in the list: {', '.join(sorted(unknown))}")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists")
    return options, [notebook for notebook in notebooks if not options.only or notebook.name in options.only]


def main(arguments: Sequence[str] | None = None) -> int:
    """The status is 1 if a notebook could not be tried. One that does not train is a result."""
    options, notebooks = parse(arguments)
    tools = [options.tool] if options.tool else list(COLUMNS)
    headings = [heading for tool in tools for heading in COLUMNS[tool]]
    print_row("Notebook", *headings)
    print("|---" * (len(headings) + 1) + "|")
    rows = []
    for notebook in notebooks:
        with tempfile.TemporaryDirectory(prefix="notebooks-") as scratch:
            folder = (options.keep or Path(scratch)).resolve()
            rows.append([cell for tool in tools for cell in measure(notebook, tool, options.source, folder)])
        print_row(f"{notebook.name}, {notebook.date.year}", *rows[-1])
    totals = [sum(cell in (PASSED, TRAINS) for cell in column) for column in zip(*rows, strict=True)]
    print_row(f"Of {len(rows)}", *map(str, totals))
    if "envforge" in tools:
        print(f"\nPassed, and then did not train: {sum(row[0] == PASSED and row[1] != TRAINS for row in rows)}")
    return int(any("Not run" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())

"""Print which projects train: `make repositories SOURCE=...`. It runs other people's code, off the network."""

from __future__ import annotations

import argparse
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.repositories.listing import Project, read_list
from benchmarks.repositories.measure import TRAINS, Clone, NotPrepared

LISTS = sorted(Path(__file__).with_name("projects").glob("*.toml"))
HEADINGS = {"envforge": ["Finds the script", "envforge setup"], "uv": ["uv at the date"]}


def measure(project: Project, tool: str, options: argparse.Namespace, folder: Path) -> list[str]:
    """One tool's cells. Each tool gets a clone of its own."""
    clone = Clone(project, folder / project.name / tool, options.target)
    try:
        clone.prepare(options.source)
        if tool == "uv":
            return [clone.with_uv()]
        return ["Yes" if clone.finds_script() else "No", clone.with_envforge()]
    except NotPrepared as error:
        print(f"{project.repository}: {error}", file=sys.stderr)
        return ["Not run"] * len(HEADINGS[tool])


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def parse(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, list[Project]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.repositories", description=__doc__)
    parser.add_argument("lists", nargs="*", type=Path, default=LISTS, metavar="LIST", help="see listing.py")
    parser.add_argument(
        "--source", required=True, help="a folder or URL that holds OWNER/NAME, or a pattern with {owner} and {name}"
    )
    parser.add_argument("--target", type=shlex.split, default="cpu", help="such as 'gcp-vm --gpu H100'. Default: cpu")
    parser.add_argument("--only", action="append", metavar="NAME", help="this project of the list; can be repeated")
    parser.add_argument("--tool", choices=list(HEADINGS), help="only this one")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder that keeps the clones, locks and logs")
    options = parser.parse_args(arguments)
    projects = [project for path in options.lists for project in read_list(path)]
    if not options.source:
        parser.error("say where the repositories are: make repositories SOURCE=FOLDER_OR_URL")
    if unknown := set(options.only or ()) - {project.name for project in projects}:
        parser.error(f"not in the list: {', '.join(sorted(unknown))}")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists")
    return options, [project for project in projects if not options.only or project.name in options.only]


def main(arguments: Sequence[str] | None = None) -> int:
    """The status is 1 if a project could not be tried. One that does not train is a result."""
    options, projects = parse(arguments)
    tools = [options.tool] if options.tool else list(HEADINGS)
    headings = [heading for tool in tools for heading in HEADINGS[tool]]
    print_row("Repository", *headings)
    print("|---" * (len(headings) + 1) + "|")
    rows = []
    for project in projects:
        with tempfile.TemporaryDirectory(prefix="envforge-repositories-") as scratch:
            folder = (options.keep or Path(scratch)).resolve()
            rows.append([cell for tool in tools for cell in measure(project, tool, options, folder)])
        print_row(project.repository, *rows[-1])
    totals = [sum(cell in ("Yes", TRAINS) for cell in column) for column in zip(*rows, strict=True)]
    print_row(f"Of {len(rows)}", *map(str, totals))
    return int(any("Not run" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())

"""`envforge matrix`"""

from __future__ import annotations

from dataclasses import asdict

import click
from packaging.utils import canonicalize_name

from envforge.cli import matrix_refresh, matrix_verify
from envforge.cli.options import output_options, target_options
from envforge.cli.output import Output
from envforge.cli.render import SEVERITY_COLOURS
from envforge.core.errors import InputError, did_you_mean
from envforge.core.target import Target, TargetOptions
from envforge.matrix.load import load_matrix
from envforge.matrix.mentions import Mention, known_packages, mentions
from envforge.matrix.overview import Series, overview
from envforge.targets.load import load_target

_offline = click.option("--offline", is_flag=True, help="Use no network. Showing the matrix never does.")
_NOTHING = "-"


@click.group("matrix", invoke_without_command=True)
@target_options
@_offline
@output_options
@click.pass_context
def command(context: click.Context, /, *, target_options: TargetOptions, offline: bool, output: Output) -> int:
    """Show the compatibility matrix. Target options narrow it to what fits that machine."""
    if context.invoked_subcommand:
        # An option before the subcommand counts as if it came after.
        given = dict(asdict(target_options), as_json=output.as_json, quiet=output.quiet, verbose=output.verbose)
        given["offline"] = offline
        context.default_map = {context.invoked_subcommand: {name: value for name, value in given.items() if value}}
        return 0
    matrix, target = load_matrix(), _target_if_given(target_options)
    rows = overview(matrix, target)
    output.note(f"The matrix of {matrix.date}, for Linux x86_64" + (f"; {_described(target)}" if target else ""))
    if rows:
        _print_tables(rows, output)
    else:
        output.result("No torch in the matrix fits: change the Python, the GPU, the driver or the build.")
    series = [row._asdict() for row in rows]
    output.json({"ok": bool(rows), "date": matrix.date, "target": target and target.name, "series": series})
    return 0 if rows else 1


command.add_command(matrix_refresh.command)
command.add_command(matrix_verify.command)


@command.command()
@click.argument("package")
@target_options
@_offline
@output_options
def show(*, package: str, target_options: TargetOptions, offline: bool, output: Output) -> None:
    """List the rules that mention a package."""
    matrix, name = load_matrix(), canonicalize_name(package)
    known = sorted(known_packages(matrix))
    if name not in known:
        hint = did_you_mean(name, known, f"name one of {', '.join(known)}")
        raise InputError("unknown-package", f"the matrix does not cover {package!r}", hint=hint)
    target = _target_if_given(target_options)
    found = mentions(matrix, name, target)
    coverage = matrix.packages.get(name)
    floor, newest = (coverage.floor, coverage.newest) if coverage else (None, None)
    heading = name + (f", covered {f'from {floor} ' if floor else 'up '}to {newest}" if newest else "")
    nothing = "No rule mentions it" + (f" for {target.name}." if target else ".")
    output.result("\n\n".join([heading, *([*map(_rendered, found)] or [nothing])]))
    rules = [mention._asdict() for mention in found]
    output.json({"ok": True, "date": matrix.date, "package": name, "floor": floor, "newest": newest, "rules": rules})


def _target_if_given(options: TargetOptions) -> Target | None:
    return None if options == TargetOptions() else load_target(options)


def _described(target: Target) -> str:
    hardware = [gpu.name for gpu in target.gpus] or [target.accelerator.upper()]
    driver = [f"driver {target.driver}"] if target.driver else []
    return f"what fits {target.name} ({', '.join([f'Python {target.python_minor}', *hardware, *driver])})"


def _print_tables(rows: list[Series], output: Output) -> None:
    """Two tables, because one would not fit a terminal."""
    builds = (
        (row.torch, row.python, row.default_build, " ".join(row.other_builds), row.oldest_gpu, row.driver_floor)
        for row in rows
    )
    output.table(
        ("torch", "python", "default build", "other builds", "oldest GPU", "driver floor"),
        ([cell or _NOTHING for cell in cells] for cells in builds),
    )
    output.result("")
    output.table(
        ("torch", *rows[0].packages),
        ([row.torch, *(fits or _NOTHING for fits in row.packages.values())] for row in rows),
    )
    output.note(
        "\nGPU and driver are those of the default build or, where it does not fit, of the last other build.\n"
        "What the packages declare, and the Pythons that they have wheels for, can narrow the second table.\n"
        "`envforge matrix show PACKAGE` lists the rules and their evidence."
    )


def _rendered(mention: Mention) -> str:
    severity = click.style(mention.severity, fg=SEVERITY_COLOURS[mention.severity], bold=True)
    details = {"when": mention.when, "you would see": mention.symptom, "fix": mention.fix, "evidence": mention.evidence}
    lines = [*mention.statements, *(f"{label:<15} {text}" for label, text in details.items() if text)]
    return "\n    ".join([f"{severity}  [{mention.rule}]", *lines])

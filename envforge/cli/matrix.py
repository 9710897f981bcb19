"""`envforge matrix`"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from envforge.cli.options import index_options, output_options, target_options
from envforge.cli.output import Output
from envforge.cli.render import SEVERITY_COLOURS
from envforge.commands.matrix import show_matrix, show_package
from envforge.core.distributions import IndexSettings
from envforge.core.host import require_unix
from envforge.core.target import Target, TargetOptions
from envforge.matrix.builds import ARM, X86
from envforge.matrix.mentions import Mention
from envforge.matrix.overview import Series

_offline = click.option("--offline", is_flag=True, help="Use no network. Showing the matrix never does.")
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
_NOTHING = "-"


def _parse_shard(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("write I/N with I from 1 to N, such as 2/8")
    return int(found[1]), int(found[2])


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
        given["target"] = [target_options.target] if target_options.target else []  # -t may be repeated
        context.default_map = {context.invoked_subcommand: {name: value for name, value in given.items() if value}}
        return 0
    result = show_matrix(target_options)
    narrowed = f"; {_described(result.target)}" if result.target else ""
    machine = ARM if result.target and (result.target.system, result.target.linux_machine) == ("linux", ARM) else X86
    output.note(f"The matrix of {result.date}, for Linux {machine}{narrowed}")
    if result.ok:
        _print_tables(result.series, output)
    else:
        output.result("No torch in the matrix fits: change the Python, the GPU, the driver or the build.")
    output.json(result.to_json())
    return 0 if result.ok else 1


@command.command()
@click.argument("package")
@target_options
@_offline
@output_options
def show(*, package: str, target_options: TargetOptions, offline: bool, output: Output) -> None:
    """List the rules that mention a package."""
    result = show_package(package, target_options)
    heading = result.package
    if result.newest:
        start = f"from {result.floor}" if result.floor else "up"
        heading += f", covered {start} to {result.newest}"
    nothing = "No rule mentions it" + (f" for {result.target.name}." if result.target else ".")
    paragraphs = [_rendered(mention) for mention in result.rules] or [nothing]
    output.result("\n\n".join([heading, *paragraphs]))
    output.json(result.to_json())


@command.command("refresh")
@click.argument("packages", metavar="[PACKAGE]...", nargs=-1)
@click.option("--into", type=click.Path(path_type=Path, file_okay=False), help="Default: envforge's cache.")
@click.option("--shard", metavar="I/N", default="1/1", callback=_parse_shard, help="Only the I-th of every N packages.")
@index_options
@output_options
def refresh_command(
    *,
    packages: tuple[str, ...],
    into: Path | None,
    shard: tuple[int, int],
    index_settings: IndexSettings,
    output: Output,
) -> None:
    """Derive rules from the covered packages' wheels, and print what changed. No wheel's code is run."""
    from envforge.maintenance.refresh import refresh

    results = []
    for result in refresh(packages, into, shard, index_settings, output):
        summary = f"{result.package}: {result.releases} releases up to {result.newest}, {result.rules} rules"
        output.result("\n  ".join([summary + ("" if result.changes else ", unchanged"), *result.changes]))
        results.append(result._asdict())
    output.json({"ok": True, "packages": results})


@command.command("verify")
@click.option(
    "--rule",
    "rules",
    metavar="ID",
    multiple=True,
    help="A rule, or a pattern of adapters or dates.",
)
@click.option("--random", type=click.IntRange(min=1), metavar="N", help="Try N random half-pinned sets.")
@click.option("--seed", default=0, metavar="S", help="The seed of the random sets.")
@click.option("--torch", "torches", metavar="VERSION", multiple=True, help="Draw from these torches. Repeatable.")
@click.option("--from", "source", type=_FILE, help="Try the `requirements` of each JSON line.")
@click.option("--locked", is_flag=True, help="Install envforge's lock of each set, not uv's choice.")
@click.option("--script", type=_FILE, help="Run `python FILE PACKAGE...`, not the probe.")
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for trials.jsonl and ran.toml. Default: `matrix` in the cache.",
)
@click.option("--shard", default="1/1", metavar="I/N", callback=_parse_shard, help="Do only part I of N.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Trials to run at once.")
@click.option("--bisect/--no-bisect", default=True, help="Trace each surprise to its pair and release.")
@click.option("--python", metavar="X.Y", help="The Python to train in. Default: this one.")
@index_options
@output_options
def verify_command(*, index_settings: IndexSettings, output: Output, **options: Any) -> int:
    """Test the matrix by installing and training, on the CPU. By default, at the boundaries of every rule."""
    require_unix("matrix verify")
    from envforge.maintenance.verify.run import VerifyOptions, describe_trial, verify

    result = verify(VerifyOptions(**options), index_settings, output)
    lines = [f"skipped {rule}: {reason}" for rule, reason in result.skipped.items()]
    lines += (str(proof) for proof in result.proofs if output.verbose or not proof.holds)
    if result.proofs:
        lines.append(
            f"{sum(bool(proof.holds) for proof in result.proofs)} of {len(result.proofs)} proofs of adapters hold"
        )
    lines += map(describe_trial, [*result.surprises, *result.dates_not_run])
    lines += [f"bisected {' '.join(bisection.trial.requirements)}\n    {bisection}" for bisection in result.bisections]
    lines += [f"recorded {table['id']} in {result.folder / 'ran.toml'}" for table in result.rules]
    summary = (
        "{worked} worked ({false_alarms} against the matrix), {failed} failed ({missed} unforeseen), {not_run} not run"
    )
    is_only_proofs = result.proofs and not result.trials
    output.result("\n".join(lines if is_only_proofs else [*lines, summary.format(**result.counts)]))
    output.json(result.to_json())
    return 0 if result.ok else 1


def _described(target: Target) -> str:
    hardware = [gpu.name for gpu in target.gpus] or [target.accelerator.upper()]
    driver = [f"driver {target.driver}"] if target.driver else []
    return f"what fits {target.name} ({', '.join([f'Python {target.python_minor}', *hardware, *driver])})"


def _print_tables(rows: Sequence[Series], output: Output) -> None:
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

"""`envforge matrix refresh`"""

from __future__ import annotations

import dataclasses
from pathlib import Path

import click
from packaging.utils import canonicalize_name

from envforge.cli.matrix_verify import parse_shard
from envforge.cli.options import index_options, output_options
from envforge.cli.output import Output
from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError, did_you_mean
from envforge.matrix.derived import own_folder
from envforge.matrix.load import load_matrix


@click.command("refresh")
@click.argument("packages", metavar="[PACKAGE]...", nargs=-1)
@click.option("--into", type=click.Path(path_type=Path, file_okay=False), help="Default: envforge's cache.")
@click.option("--shard", metavar="I/N", default="1/1", callback=parse_shard, help="Only the I-th of every N packages.")
@index_options
@output_options
def command(
    *,
    packages: tuple[str, ...],
    into: Path | None,
    shard: tuple[int, int],
    index_settings: IndexSettings,
    output: Output,
) -> None:
    """Derive rules from the covered packages' wheels, and print what changed. No wheel's code is run."""
    from envforge.maintenance.refresh import refresh

    covered = list(load_matrix().packages)
    names = [str(canonicalize_name(package)) for package in packages] or covered
    for name in (each for each in names if each not in covered):
        hint = did_you_mean(name, covered, "add a line for it to compat/packages.toml")
        raise InputError("unknown-package", f"the matrix does not cover {name!r}", hint=hint)
    settings = dataclasses.replace(index_settings, refresh=True)
    results = []
    for result in refresh(names[shard[0] - 1 :: shard[1]], into or own_folder(), settings, output):
        summary = f"{result.package}: {result.releases} releases up to {result.newest}, {result.rules} rules"
        output.result("\n  ".join([summary + ("" if result.changes else ", unchanged"), *result.changes]))
        results.append(result._asdict())
    output.json({"ok": True, "packages": results})

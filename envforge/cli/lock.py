"""`envforge lock`"""

from __future__ import annotations

from typing import get_args

import click

from envforge.cli.options import index_options, input_options, lock_options, output_options, target_options
from envforge.cli.output import Output
from envforge.cli.render import describe_lock, render_finding
from envforge.core.distributions import IndexSettings
from envforge.core.options import Format, InputOptions, LockOptions, Request, SaveOptions
from envforge.core.target import TargetOptions

CHANGES_SHOWN = 15


@click.command("lock")
@input_options
@target_options
@click.option(
    "-o", "--output", "file", type=click.Path(allow_dash=True), help="Default: requirements.TARGET.txt. `-` prints it."
)
@click.option("--format", "kind", type=click.Choice(get_args(Format)), help="Default: requirements, or by -o's name.")
@lock_options
@click.option("--locked", is_flag=True, help="Write nothing, and exit 1 if the file is out of date.")
@click.option("--force", is_flag=True, help="Replace a file that envforge did not write.")
@index_options
@output_options
def command(
    *,
    input_options: InputOptions,
    target_options: TargetOptions,
    file: str | None,
    kind: Format | None,
    lock_options: LockOptions,
    locked: bool,
    force: bool,
    index_settings: IndexSettings,
    output: Output,
) -> int:
    """Pin an environment that trains on a target.

    INPUT is a requirements file, pyproject.toml, notebook, earlier lock, `-` for stdin, or a requirement such as
    "trl>=1". With none: requirements.in, pyproject.toml, requirements.txt, else torch, transformers and accelerate.
    """
    from envforge.commands.lock import lock_to_file

    request = Request(input_options, target_options, index_settings, lock_options)
    result = lock_to_file(request, SaveOptions(file, kind, locked, force), output)
    for finding in result.findings:
        show = output.result if finding.severity == "error" else output.note
        show(render_finding(finding, with_evidence=output.verbose))
    if result.ok:
        for position, change in enumerate(result.changes):
            (output.note if position < CHANGES_SHOWN else output.detail)(f"  {change}")
        if len(result.changes) > CHANGES_SHOWN and not output.verbose:
            output.note(f"  ... and {len(result.changes) - CHANGES_SHOWN} more changes (-v lists them)")
        summary = describe_lock(result.lock)
        if locked:
            output.result(f"{result.path or 'The lock'} is up to date")
        elif result.path:
            output.result(f"Wrote {result.path}: {summary}")
        else:
            output.note(f"Locked {summary}")
            output.result(result.text.removesuffix("\n"))
    output.json(result.to_json())
    return 0 if result.ok else 1

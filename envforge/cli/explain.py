"""`envforge explain`"""

from __future__ import annotations

import sys
from pathlib import Path

import click

from envforge.cli.options import output_options
from envforge.cli.output import Output
from envforge.core.errors import InputError
from envforge.core.validation import Cause


@click.command("explain")
@click.argument("log", required=False, type=click.Path(allow_dash=True, readable=False))
@click.option("--env", metavar="PYTHON", help="The interpreter or venv that failed, to judge its versions too.")
@click.option("--offline", is_flag=True, help="Search only the cache for releases that have a missing name.")
@output_options
def command(*, log: str | None, env: str | None, offline: bool, output: Output) -> int:
    """Name the likely causes of a failure, from a log, a traceback or a notebook. Default: standard input."""
    from envforge.commands.explain import explain_stream, run_explain

    if log not in (None, "-"):
        result = run_explain(Path(str(log)), env=env, offline=offline, reporter=output)
    elif sys.stdin is None or (log is None and sys.stdin.isatty()):
        raise InputError("no-log", "no log was given", hint="name a file, pipe one in, or give - and paste it")
    else:
        result = explain_stream(sys.stdin.buffer, "standard input", env=env, offline=offline, reporter=output)
    for place, cause in enumerate(result.causes):
        output.result(_render(cause, result.command_for(cause), first=place == 0))
    if not result.ok:
        output.result(f"not recognised: {result.error}" if result.error else "no error in this log was recognised")
        output.note("`envforge validate` tests the environment itself.")
    output.json(result.to_json())
    return 0 if result.ok else 1


def _render(cause: Cause, command: str | None, *, first: bool) -> str:
    label = click.style("likely cause" if first else "also possible", bold=True)
    details = {"class": cause.kind, "packages": ", ".join(cause.packages), "fix": cause.fix, "run": command}
    heading = ("" if first else "\n") + f"{label}  {cause.message}  [{cause.id}]"
    return "\n".join([heading, *(f"    {name:<9} {text}" for name, text in details.items() if text)])

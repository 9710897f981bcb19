"""`envforge matrix verify`"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import click

from envforge.cli.options import index_options, output_options
from envforge.cli.output import Output
from envforge.core.distributions import IndexSettings

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


def parse_shard(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("write I/N with I from 1 to N, such as 2/8")
    return int(found[1]), int(found[2])


@click.command("verify")
@click.option("--rule", "rules", metavar="ID", multiple=True, help="Try this rule's boundaries. Repeatable.")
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
@click.option("--shard", default="1/1", metavar="I/N", callback=parse_shard, help="Do only part I of N.")
@click.option("--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Trials to run at once.")
@click.option("--bisect/--no-bisect", default=True, help="Trace each surprise to its pair and release.")
@click.option("--python", metavar="X.Y", help="The Python to train in. Default: this one.")
@index_options
@output_options
def command(*, index_settings: IndexSettings, output: Output, **options: Any) -> int:
    """Test the matrix by installing and training, on the CPU. By default, at the boundaries of every rule."""
    from envforge.maintenance.verify.run import VerifyOptions, described, verify

    report = verify(VerifyOptions(**options), index_settings, output)
    surprises = [trial for trial in report.trials if trial.is_surprise]
    outcomes = [trial.works for trial in report.trials]
    counts = {
        "worked": outcomes.count(True),
        "false_alarms": sum(bool(trial.works) for trial in surprises),
        "failed": outcomes.count(False),
        "missed": sum(not trial.works for trial in surprises),
        "not_run": outcomes.count(None),
    }
    lines = [f"skipped {rule}: {reason}" for rule, reason in report.skipped.items()]
    lines += map(described, surprises)
    lines += [f"bisected {' '.join(each.trial.requirements)}\n    {each}" for each in report.bisections]
    lines += [f"recorded {table['id']} in {report.folder / 'ran.toml'}" for table in report.rules]
    summary = (
        "{worked} worked ({false_alarms} against the matrix), {failed} failed ({missed} unforeseen), {not_run} not run"
    )
    output.result("\n".join([*lines, summary.format(**counts)]))
    # Sets of which none could be run prove nothing.
    ok = not surprises and not (outcomes and counts["not_run"] == len(outcomes))
    output.json(
        {
            "ok": ok,
            **counts,
            "trials": [trial.to_json() | {"surprise": trial.is_surprise} for trial in report.trials],
            "skipped": report.skipped,
            "bisections": [each.to_json() for each in report.bisections],
            "rules": report.rules,
        }
    )
    return 0 if ok else 1

"""`envforge why`"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from envforge.cli.options import index_options, output_options
from envforge.cli.output import Output
from envforge.core.distributions import IndexSettings
from envforge.core.lock import ADAPTERS
from envforge.core.options import Request

if TYPE_CHECKING:
    from envforge.commands.why import Answer


@click.command("why")
@click.argument("package")
@click.argument("lock", required=False, type=click.Path(readable=False))
@index_options
@output_options
def command(*, package: str, lock: str | None, index_settings: IndexSettings, output: Output) -> int:
    """Say who needs a locked package, why it has this version, and what stops the newest.

    With no LOCK, it answers for each lock in this folder.
    """
    from envforge.commands.why import explain_pin

    answers = explain_pin(package, lock, Request(index=index_settings), output)
    output.result("\n\n".join("\n".join(_lines(answer)) for answer in answers))
    output.json({"ok": True, "package": answers[0].package.name, "locks": [answer.to_json() for answer in answers]})
    return 0


def _lines(answer: Answer) -> Iterator[str]:
    from envforge.formats.lock_inputs import recorded_bound

    package = answer.package
    yield click.style(f"{package.name} {package.version}", bold=True) + f" in {answer.path} ({answer.target})"
    sections = {
        "needed by": [" <- ".join(chain) for chain in answer.chains],
        "you wrote": [limit for limit in answer.limits if not recorded_bound(limit)],
        "your code": [limit for limit in answer.limits if recorded_bound(limit)],
        "moved": [answer.move.why] if answer.move else [],
        "version": list(_version(answer)),
    }
    for label, lines in sections.items():
        yield from (f"  {'' if number else label:<10} {line}" for number, line in enumerate(lines))


def _version(answer: Answer) -> Iterator[str]:
    package, newest, obstacle = answer.package, answer.newest, answer.obstacle
    if package.url:
        yield f"it comes from {package.url}"
    if newest is None or obstacle is None:
        yield from () if package.url or package.name == ADAPTERS else ["it is the newest release"]
    elif obstacle.is_firm:
        yield f"the newest, {newest}, cannot be used:"
        yield from (f"  {reason}" for reason in obstacle.reasons)
        if obstacle.reachable:
            yield f"{obstacle.reachable.public} would lock; to take it: {answer.command}"
    else:
        yield f"the newest, {newest}, would lock too, but:"
        yield from (f"  {reason}" for reason in obstacle.reasons or ["a pin stays until it is upgraded"])
        yield f"to take it: {answer.command}"

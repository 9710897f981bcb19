"""`envforge targets`"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from envforge.cli.options import index_options, output_options, target_options
from envforge.cli.output import Output
from envforge.commands.targets import list_age
from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError
from envforge.core.target import Target, TargetOptions
from envforge.targets.builtin import TARGET_NAMES, images_of
from envforge.targets.colab import colab_settings
from envforge.targets.facts import target_facts
from envforge.targets.load import load_target

_offline = click.option("--offline", is_flag=True, help="Use no network. Only `update` ever does.")


@click.group("targets", invoke_without_command=True)
@_offline
@output_options
@click.pass_context
def command(context: click.Context, /, *, offline: bool, output: Output) -> None:
    """List the machines that envforge knows."""
    if context.invoked_subcommand:
        # A flag before the subcommand counts as if it came after.
        flags = {"as_json": output.as_json, "quiet": output.quiet, "verbose": output.verbose, "offline": offline}
        context.default_map = {context.invoked_subcommand: flags}
        return
    targets = [load_target(TargetOptions(name)) for name in TARGET_NAMES]
    output.table(("target", "python", "hardware", "driver", "image"), map(_row, targets))
    for target in targets:
        if target.image:
            output.note(f"{target.name}: {_list_in_use(target)}")
    output.json({"ok": True, "targets": [_described(target) for target in targets]})


@command.command()
@click.argument("name", required=False)
@target_options
@_offline
@output_options
def show(*, name: str | None, target_options: TargetOptions, offline: bool, output: Output) -> None:
    """Show a target, or a target file. With -v, also its packages."""
    if name is not None and target_options.target not in (None, name):
        raise click.UsageError("NAME and --target name different targets")
    target = load_target(target_options if name is None else replace(target_options, target=name))
    listed = _list_in_use(target)
    facts = target_facts(target) | {
        "preinstalled": f"{len(target.preinstalled)} packages: {listed}" if listed else [],
        "platform-pins": list(target.platform_pins),
    }
    lines = [f"{key:<15}{_spelled(value)}" for key, value in facts.items() if value != []]
    lines += [f"{'' if place else 'images':<15}{image}" for place, image in enumerate(images_of(target.name))]
    packages = dict(sorted(target.preinstalled.items()))
    if output.verbose and packages:
        lines += ["", *(f"{package}=={version}" for package, version in packages.items())]
    output.result("\n".join(lines))
    output.json({"ok": True, "target": {**_described(target), "preinstalled": packages}})


@command.command()
@click.option("--from", "source", metavar="URL_OR_DIR", help="A copy of googlecolab/backend-info. Default: Google's.")
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Record each image's training packages there, as in compat/targets, and leave the cached lists alone.",
)
@index_options
@output_options
def update(*, source: str | None, into: Path | None, index_settings: IndexSettings, output: Output) -> None:
    """Fetch Colab's current package lists."""
    from envforge.commands.targets import update_cache
    from envforge.index.client import Index
    from envforge.maintenance.colab_images import record_images
    from envforge.targets.colab_lists import is_url

    source = colab_settings()["published-at"] if source is None else source
    if index_settings.offline and is_url(source):
        raise InputError("usage", "--offline cannot fetch a package list", hint="give --from a folder")
    written = []
    with Index(index_settings, output) as index:
        updates = update_cache(source, index) if into is None else record_images(source, into, index, output)
        for name, image, listing, path in updates:
            count, python, torch = len(listing.packages), listing.python, listing.packages["torch"]
            output.result(f"{name} {image}: {count} packages, Python {python}, torch {torch}")
            output.detail(f"Wrote {path}")
            written.append({"target": name, "image": image, "python": python, "packages": count, "file": str(path)})
    output.json({"ok": True, "updated": written})


def _row(target: Target) -> list[str]:
    hardware = ", ".join(gpu.name for gpu in target.gpus) or target.accelerator.upper()
    return [target.name, target.python, hardware, target.driver or "-", target.image or "-"]


def _described(target: Target) -> dict[str, Any]:
    return {
        **target_facts(target),
        "images": images_of(target.name),
        "platform-pins": list(target.platform_pins),
        "preinstalled-note": target.preinstalled_note,
        "preinstalled-age-days": list_age(target),
    }


def _list_in_use(target: Target) -> str:
    days = list_age(target)
    if days is None:
        return target.preinstalled_note
    refresh = "; `envforge targets update` fetches the current list" if days and target.overlay else ""
    return f"{target.preinstalled_note} ({days} day{'' if days == 1 else 's'} old{refresh})"


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else str(value)

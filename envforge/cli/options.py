"""Groups of options that several commands share. Each decorator hands its command one object."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import click

from envforge.cli.output import Output
from envforge.core.about import __version__
from envforge.core.distributions import IndexSettings
from envforge.core.options import ImageOptions, InputOptions, LockOptions
from envforge.core.target import TargetOptions, target_names

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]
FOR_SEVERAL_TARGETS = ("lock", "check")


def _group(parameter: str, build: Callable[..., object], options: dict[str, Decorator]) -> Decorator:
    def decorate(callback: Callback) -> Callback:
        @functools.wraps(callback)
        def bundled(**values: Any) -> Any:
            bundle = build(**{name: values.pop(name) for name in options})
            return callback(**values, **{parameter: bundle})

        decorated: Callback = bundled
        for option in reversed(options.values()):
            decorated = option(decorated)
        return decorated

    return decorate


def _open_output(**flags: bool) -> Output:
    output = Output(**flags)
    click.get_current_context().call_on_close(output.clear_status)
    return output


def output_options(callback: Callback) -> Callback:
    """Passes `output: Output`."""
    options: dict[str, Decorator] = {
        "as_json": click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
        "quiet": click.option("-q", "--quiet", is_flag=True, help="Print no progress or notes."),
        "verbose": click.option("-v", "--verbose", is_flag=True, help="Say more."),
    }
    version: Decorator = click.version_option(__version__, prog_name="envforge", message="%(prog)s %(version)s")
    return _group("output", _open_output, options)(version(callback))


def _complete_target(context: click.Context, parameter: click.Parameter, start: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    return [name for name in target_names() if name.startswith(start)] or [CompletionItem(start, type="file")]


def _joined_targets(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> str | None:
    """`-t a -t b` means `-t a,b`."""
    if len(set(names)) > 1 and context.command.name not in FOR_SEVERAL_TARGETS and not context.resilient_parsing:
        raise click.UsageError(f"{context.command.name} takes one target; only lock and check take several")
    return ",".join(dict.fromkeys(names)) if names else None


#: Passes `target_options: TargetOptions`.
target_options = _group(
    "target_options",
    TargetOptions,
    {
        "target": click.option(
            "-t",
            "--target",
            metavar="TARGET",
            multiple=True,
            callback=_joined_targets,
            shell_complete=_complete_target,
            help=f"{', '.join(target_names())}, or a target file.",
        ),
        "python": click.option(
            "--python", metavar="X.Y", help="The target's Python version, or `auto` for the project's."
        ),
        "gpus": click.option("--gpu", "gpus", metavar="NAME", multiple=True, help="A GPU that must work. Repeatable."),
        "driver": click.option("--driver", metavar="VERSION", help="The NVIDIA driver, such as 550.54."),
        "image": click.option("--image", metavar="NAME", help="A Colab, Kaggle or GCP image."),
        "preinstalled": click.option(
            "--preinstalled", type=click.Path(readable=False), metavar="FILE", help="The target's `pip freeze` output."
        ),
        "torch_build": click.option("--torch-build", metavar="BUILD", help="A torch build, such as cu126 or cpu."),
    },
)

#: Passes `index_settings: IndexSettings`.
index_options = _group(
    "index_settings",
    IndexSettings,
    {
        "index_url": click.option(
            "-i", "--index-url", metavar="URL", help="The package index. Default: your installer's."
        ),
        "extra_index_urls": click.option(
            "--extra-index-url", "extra_index_urls", metavar="URL", multiple=True, help="A further index. Repeatable."
        ),
        "find_links": click.option(
            "-f", "--find-links", metavar="URL_OR_DIR", multiple=True, help="A page or folder of wheels. Repeatable."
        ),
        "offline": click.option("--offline", is_flag=True, help="Use only the cache."),
    },
)

#: Passes `input_options: InputOptions`.
input_options = _group(
    "input_options",
    InputOptions,
    {
        "arguments": click.argument("arguments", metavar="[INPUT]...", nargs=-1, type=click.Path(allow_dash=True)),
        "requirement_files": click.option(
            "-r", "--requirement", "requirement_files", type=click.Path(), multiple=True, help="An input file."
        ),
        "constraint_files": click.option(
            "-c", "--constraint", "constraint_files", type=click.Path(), multiple=True, help="A constraints file."
        ),
        "editables": click.option(
            "-e",
            "--editable",
            "editables",
            type=click.Path(),
            multiple=True,
            help="A project to install in place, so that edits take effect.",
        ),
        "extras": click.option("--extra", "extras", metavar="NAME", multiple=True, help="An extra of the project."),
        "groups": click.option("--group", "groups", metavar="NAME", multiple=True, help="A dependency group."),
    },
)

#: Passes `image_options: ImageOptions`.
image_options = _group(
    "image_options",
    ImageOptions,
    {
        "base_image": click.option(
            "--base-image", metavar="REF", help="An image with the lock's Python. Default: a slim Python image."
        ),
        "copy": click.option(
            "--copy", type=click.Path(), metavar="PATH", multiple=True, help="Put this code in the image. Repeatable."
        ),
        "apt": click.option("--apt", metavar="PACKAGE", multiple=True, help="Add a Debian package. Repeatable."),
        "cmd": click.option("--cmd", metavar='"COMMAND"', help="What the image runs."),
    },
)

quick_option: Decorator = click.option("--quick", is_flag=True, help="Inspect no wheels: judge by the matrix alone.")

_CHOICES: dict[str, Decorator] = {
    "upgrade": click.option("-U", "--upgrade", is_flag=True, help="Keep none of the earlier lock's pins."),
    "upgrade_packages": click.option(
        "-P", "--upgrade-package", "upgrade_packages", metavar="NAME", multiple=True, help="Upgrade this one."
    ),
    "as_of": click.option(
        "--as-of", metavar="DATE|now", help="Prefer the versions of this day. Default: the project's own date."
    ),
    "forward": click.option("--forward", is_flag=True, help="Move the pins that the target rules out."),
    "exclude_newer": click.option("--exclude-newer", metavar="DATE", help="Ignore files uploaded after this."),
    "prebuilt": click.option("--prebuilt", is_flag=True, help="Take flash-attn and the like as ready-made wheels."),
    "no_build": click.option("--no-build", is_flag=True, help="Never run a package's code to read its metadata."),
    "quick": quick_option,
}

#: Passes `lock_options: LockOptions`, to a command that locks only on the way.
limit_options = _group("lock_options", LockOptions, _CHOICES)

#: Passes `lock_options: LockOptions`.
lock_options = _group(
    "lock_options",
    LockOptions,
    {
        "standalone": click.option("--standalone", is_flag=True, help="Complete a Colab lock for an empty machine."),
        **_CHOICES,
    },
)

"""The Python API. Each function does what its command does, silently, and returns what `--json` would print."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypedDict

from envforge.commands.check import CheckResult
from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError
from envforge.core.options import (
    STDOUT,
    CheckOptions,
    Device,
    Format,
    InputOptions,
    LockOptions,
    Request,
    SaveOptions,
    ValidationOptions,
)
from envforge.core.reporting import Reporter
from envforge.core.target import TargetOptions
from envforge.core.validation import ValidationResult

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from envforge.commands.explain import ExplainResult
    from envforge.commands.lock import LockResult

Text = str | os.PathLike[str]
Texts = Text | Iterable[Text]


class Machine(TypedDict, total=False):
    """The target options."""

    python: str | None
    gpus: Texts
    driver: str | None
    image: str | None
    preinstalled: Text | None
    torch_build: str | None


def lock(
    inputs: Texts = (),
    target: Text | None = None,
    *,
    output: Text | None = None,
    format: Format | None = None,
    constraints: Texts = (),
    standalone: bool = False,
    upgrade: bool = False,
    upgrade_packages: Texts = (),
    exclude_newer: str | None = None,
    no_build: bool = False,
    as_of: str | None = None,
    quick: bool = False,
    prebuilt: bool = False,
    forward: bool = False,
    locked: bool = False,
    index_url: str | None = None,
    offline: bool = False,
    **machine: Unpack[Machine],
) -> LockResult:
    """Pin `inputs`, which are files or requirements. A file is written only if `output` names one.

    Raises EnvforgeError; when there is no solution, its `findings` say why.
    """
    from envforge.commands.lock import lock_to_file

    request = Request(
        InputOptions(_texts(inputs), constraint_files=_texts(constraints)),
        _target_options(target, machine),
        IndexSettings(index_url, offline=offline),
        LockOptions(
            standalone, upgrade, _texts(upgrade_packages), exclude_newer, no_build, as_of, quick, prebuilt, forward
        ),
    )
    return lock_to_file(
        _with_project_sources(request, "lock"), SaveOptions(_text(output) or STDOUT, format, locked), Reporter()
    )


def check(
    inputs: Texts = (),
    target: Text | None = None,
    *,
    env: Text | None = None,
    constraints: Texts = (),
    fix: bool = False,
    fix_code: bool = False,
    forward: bool = False,
    strict: bool = False,
    ignore: Texts = (),
    quick: bool = False,
    index_url: str | None = None,
    offline: bool = False,
    **machine: Unpack[Machine],
) -> CheckResult:
    """Judge what pip would install from `inputs`, or with only `env`, what is installed there."""
    from envforge.commands.check import run_check

    if forward and env:
        raise InputError("usage", "forward judges a new lock, so it excludes env")
    request = Request(
        InputOptions(_texts(inputs), constraint_files=_texts(constraints)),
        _target_options(target, machine),
        IndexSettings(index_url, offline=offline),
        LockOptions(forward=forward),
    )
    options = CheckOptions(_text(env), fix, strict, _texts(ignore), quick=quick, fix_code=fix_code)
    return run_check(_with_project_sources(request, "check"), options, Reporter())


def explain(log: Text, *, env: Text | None = None) -> ExplainResult:
    """The likely causes of the failure in `log`, which is a file's path or the text itself."""
    from envforge.commands.explain import run_explain

    return run_explain(log, env=_text(env))


def validate(
    target: Text | None = None,
    *,
    env: Text | None = None,
    lock: Text | None = None,
    device: Device = "auto",
    timeout: float = ValidationOptions.timeout,
    require_accelerator: bool = False,
    nproc: int | None = None,
    **machine: Unpack[Machine],
) -> ValidationResult:
    """Train a tiny model in `env`, an interpreter or a venv; by default this one. A failed stage is a result."""
    import sys

    from envforge.commands.validate import validate_environment

    options = ValidationOptions(device, timeout, require_accelerator, nproc)
    chosen = _target_options(target, machine)
    return validate_environment(_text(env) or sys.executable, _text(lock), chosen, options, Reporter())


def _with_project_sources(request: Request, command: str) -> Request:
    """Add the project's settings of where packages come from, so that a private name stays private."""
    from envforge.formats.settings import read_settings

    settings = read_settings()
    if settings is None:
        return request
    entries = (*settings.common(), *settings.of_command(command), *settings.of_target(request.target.target))
    values = {entry.key: entry.value for entry in entries}

    def several(key: str) -> tuple[str, ...]:
        value = values.get(key, [])
        return tuple(map(str, value if isinstance(value, list) else [value]))

    index = dataclasses.replace(
        request.index,
        index_url=request.index.index_url or next(iter(several("index-url")), None),
        extra_index_urls=several("extra-index-url"),
        find_links=several("find-links"),
    )
    cutoff = request.lock.exclude_newer or next(iter(several("exclude-newer")), None)
    return dataclasses.replace(request, index=index, lock=dataclasses.replace(request.lock, exclude_newer=cutoff))


def _target_options(target: Text | None, machine: Machine) -> TargetOptions:
    if unknown := sorted(machine.keys() - Machine.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    for name in ("python", "driver", "image", "torch_build"):
        if not isinstance(value := machine.get(name), str | None):
            raise InputError(
                "usage", f"{name} must be a string, not {value!r}", hint='as a number, "3.10" would be 3.1'
            )
    return TargetOptions(
        _text(target),
        machine.get("python"),
        _texts(machine.get("gpus", ())),
        machine.get("driver"),
        machine.get("image"),
        _text(machine.get("preinstalled")),
        machine.get("torch_build"),
    )


def _text(value: Text | None) -> str | None:
    return None if value is None else os.fspath(value)


def _texts(values: Texts) -> tuple[str, ...]:
    several = [values] if isinstance(values, (str, os.PathLike)) else values
    return tuple(os.fspath(value) for value in several)

"""Apply the user's options to a target."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from envforge.core.errors import InputError, Origin
from envforge.core.target import Gpu, Target, TargetOptions
from envforge.targets.facts import read_fact
from envforge.targets.hardware import last_driver_branch, parse_gpus


def apply_options(target: Target, options: TargetOptions) -> Target:
    """Everything but `target` and `image`, which chose what to start from."""
    if options.python is not None:
        target = _with_python(target, _option("python", options.python))
    if options.torch_build is not None:
        target = replace(target, torch_build=_option("torch-build", options.torch_build))
    if options.gpus or options.driver is not None:
        driver = None if options.driver is None else _option("driver", options.driver.lstrip("Rr"))
        target = with_hardware(target, parse_gpus(options.gpus), driver)
    if options.preinstalled is not None:
        from envforge.targets.freeze import read_freeze

        path = Path(options.preinstalled).expanduser()
        packages = read_freeze(path)
        # An empty environment and a failed export leave the same file, so say what was read.
        note = f"the list in {path.name}" + ("" if packages else ", which is empty")
        target = target.with_preinstalled(packages, note)
    return target


def with_hardware(target: Target, gpus: tuple[Gpu, ...], driver: str | None) -> Target:
    """A driver that was asked for must support every GPU. One that was not is lowered until it does."""
    if gpus and target.platform.is_this_machine:  # locking here for a GPU that is not plugged in, or is hidden
        target = replace(target, accelerator="gpu")
    if not target.backend.uses_cuda:
        raise InputError(
            "target-has-no-gpu",
            f"the target {target.name} is a {target.accelerator.upper()} machine: it has no GPU or NVIDIA driver",
            hint="leave out the GPU and the driver, or choose a GPU target such as gcp-vm",
        )
    target = replace(target, gpus=gpus or target.gpus, driver=driver or target.driver)
    limits = {branch: gpu for gpu in target.gpus if (branch := last_driver_branch(gpu))}
    if not limits or (target.driver and int(target.driver.split(".")[0]) <= min(limits)):
        return target
    last = min(limits)
    if driver:
        raise InputError(
            "driver-too-new",
            f"driver {driver} does not support the {limits[last].name}, whose last driver branch is {last}",
            hint=f"leave out the driver, or give one up to {last}",
        )
    return replace(target, driver=str(last))


def _with_python(target: Target, python: str) -> Target:
    if python == target.python_minor:
        return target
    changed = replace(target, python=python)
    if target.platform.is_this_machine and changed.python_minor != target.python_minor:
        # What this interpreter has installed says nothing about another.
        return replace(changed.with_preinstalled({}), overlay=False, platform_pins=())
    return changed


def _option(key: str, value: str) -> str:
    checked: str = read_fact(key, value.strip().lower(), Origin(), label=f"--{key}")
    return checked

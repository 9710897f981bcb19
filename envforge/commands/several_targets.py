"""A project with several targets: which one a command means, and which options are for each."""

from __future__ import annotations

import dataclasses
import platform
import sys
from collections.abc import Sequence

from envforge.core.options import Request
from envforge.core.target import TargetOptions
from envforge.matrix.builds import CPU
from envforge.targets.builtin import TARGET_NAMES, live_target
from envforge.targets.load import load_target


def nearest_target(names: Sequence[str]) -> str:
    """The hosted runtime that this is, else the first that is for this kind of machine and leans on no image."""

    def distance(name: str) -> tuple[bool, bool, bool]:
        target = load_target(TargetOptions(name))
        is_live = name in TARGET_NAMES and live_target(name) is not None
        return not is_live, (target.system, target.machine) != (sys.platform, platform.machine()), target.overlay

    return min(names, key=distance)


def for_its_hardware(request: Request) -> Request:
    """Among several targets, the options that describe a GPU are for those that have one."""
    options = request.target
    if options.target is None or load_target(TargetOptions(options.target)).backend.uses_cuda:
        return request
    build = options.torch_build if options.torch_build == CPU else None
    return dataclasses.replace(request, target=dataclasses.replace(options, gpus=(), driver=None, torch_build=build))

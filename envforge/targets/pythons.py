"""The Pythons that exist, and the same target on each of the others."""

from __future__ import annotations

from packaging.version import Version

from envforge.core.data import read_compat
from envforge.core.target import Target, TargetOptions
from envforge.targets.builtin import on_other_images
from envforge.targets.load import apply_options

_STEPS = (-1, -2, -3, 1)  # of Python's minor version; old pins are the usual cause
_OLDEST_MINOR = 8  # that the probe runs on


def known_minors() -> list[int]:
    return [Version(python).minor for python in read_compat("pythons.toml")["released"]]


def on_python(target: Target, minor: int) -> Target | None:
    """None where the Python comes with the image, and no image has this one."""
    python = f"3.{minor}"
    if target.platform.python_comes_with_image:
        return next((each for each in on_other_images(target) if each.python_minor == python), None)
    return apply_options(target, TargetOptions(python=python))


def on_other_pythons(target: Target) -> list[Target]:
    """The likeliest to help first."""
    own = Version(target.python_minor).minor
    others = (on_python(target, own + step) for step in _STEPS if own + step >= _OLDEST_MINOR)
    return list(filter(None, others))

"""When a lock fails for its Python, find the nearest machine on which it would not."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from envforge.core.findings import Finding
from envforge.core.target import Target, TargetOptions
from envforge.resolver.conflict import OTHER_PYTHON
from envforge.targets.colab import COLAB_TARGETS, colab_target, recorded_images
from envforge.targets.overrides import apply_options

_STEPS = (-1, -2, -3, 1)  # of Python's minor version; old pins are the usual cause
_OLDEST_MINOR = 8  # that the probe runs on


def other_images(target: Target) -> Iterator[Target]:
    """Newest first."""
    for image in recorded_images(target.name) if target.name in COLAB_TARGETS else ():
        if image != target.image:
            yield dataclasses.replace(colab_target(target.name, image), gpus=target.gpus)


def use_image(target: Target) -> str:
    return f"choose Colab's runtime version {target.image} and lock with --image {target.image}; that locks"


def with_other_python(failure: Finding, target: Target, locks: Callable[[Target], bool]) -> Finding:
    """`failure`, with its general advice to change the Python made exact, or dropped if no Python will do."""
    reasons = failure.message.partition("\n")[2]
    if "Python" not in reasons:
        return failure
    ways = [way for way in failure.fix.split("; or ") if way != OTHER_PYTHON]
    if other := next(filter(locks, _other_pythons(target)), None):
        by_option = f"lock with --python {other.python_minor}; that locks"
        ways.append(by_option if other.image == target.image else use_image(other))
    return dataclasses.replace(failure, fix="; or ".join(ways) or "change the target")


def _other_pythons(target: Target) -> list[Target]:
    if target.name in COLAB_TARGETS:  # its Python comes with the image
        newest_with: dict[str, Target] = {}
        for each in other_images(target):
            newest_with.setdefault(each.python_minor, each)
        return [each for python, each in newest_with.items() if python != target.python_minor]
    major, minor = map(int, target.python_minor.split("."))
    nearby = (f"{major}.{minor + step}" for step in _STEPS if minor + step >= _OLDEST_MINOR)
    return [apply_options(target, TargetOptions(python=python)) for python in nearby]

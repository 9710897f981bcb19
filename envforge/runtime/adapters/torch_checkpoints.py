"""Checkpoints that hold more than tensors, which `torch.load` has refused by default since 2.6."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterator
from typing import Any

from ..trial.patching import Function
from .cuda_callers import is_project

# Making one of these runs no code that the file chooses.
_PLAIN_CLASSES = {
    "argparse": ["Namespace"],
    "builtins": ["range", "slice"],
    "datetime": ["date", "datetime", "timedelta"],
    "pathlib": ["PosixPath", "PurePosixPath", "PureWindowsPath", "WindowsPath"],
    "types": ["SimpleNamespace"],
}


def allowing_plain_values(load: Function) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        _allow_plain_values()
        return load(*arguments, **given)

    return call


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8 has no `cache`)
def _allow_plain_values() -> None:
    sys.modules["torch.serialization"].add_safe_globals(list(_plain_values()))


def _plain_values() -> Iterator[Any]:
    """Each by its own name, and by the name under which other releases of Python or NumPy save it."""
    for module, names in _PLAIN_CLASSES.items():
        for name in names:
            plain = getattr(importlib.import_module(module), name)
            yield from (plain, (plain, f"{module}.{name}"))
    if numpy := sys.modules.get("numpy"):  # torch imports it, if it is there
        yield from (numpy.ndarray, numpy.dtype, *{type(numpy.dtype(code)) for code in numpy.typecodes["All"]})
        for example in (numpy.zeros(1), numpy.float64(0)):
            make = example.__reduce__()[0]
            yield from ((make, f"numpy.{core}.multiarray.{make.__name__}") for core in ("core", "_core"))


def trusting_the_project(load: Function) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        if given.get("weights_only") is None and is_project(_caller()):
            given["weights_only"] = False
        return load(*arguments, **given)

    return call


def _caller() -> Any:
    """The nearest frame outside the adapters, of which several may wrap one function."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame

"""Arguments that NumPy now refuses. Calls that it accepts are passed on as they are."""

import sys
from typing import Any

from ..trial.patching import Function


def copying_if_needed(array: Function) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        if given.get("copy") is False:
            given["copy"] = None
        return array(*arguments, **given)

    return call


def reading_bytes(fromstring: Function) -> Function:
    def call(string: Any, dtype: Any = float, count: int = -1, sep: str = "", **given: Any) -> Any:
        if sep:
            return fromstring(string, dtype, count, sep=sep, **given)
        return (
            sys.modules["numpy"].frombuffer(string.encode() if isinstance(string, str) else string, dtype, count).copy()
        )

    return call


def allowing_iterators(dispatcher: Function) -> Function:
    """Only the dispatcher refuses them. The stacking functions themselves take any iterable."""
    return lambda arrays: dispatcher(arrays) if hasattr(arrays, "__getitem__") else ()


def truncating_count(linspace: Function) -> Function:
    def call(start: Any, stop: Any, num: Any = 50, *arguments: Any, **given: Any) -> Any:
        return linspace(start, stop, int(num) if isinstance(num, float) else num, *arguments, **given)

    return call

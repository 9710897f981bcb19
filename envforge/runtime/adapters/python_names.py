"""Names that Python removed, and that have no equal in later releases."""

import sys
from collections import namedtuple
from typing import Any

ArgSpec = namedtuple("ArgSpec", "args varargs keywords defaults")


def format_by_value(member: Any, specification: str) -> str:
    return format(member.value, specification)


def getargspec(func: Any) -> ArgSpec:
    full = sys.modules["inspect"].getfullargspec(func)
    if full.kwonlyargs or full.annotations:
        raise ValueError("getargspec() cannot describe keyword-only parameters or annotations: use getfullargspec()")
    return ArgSpec(*full[:4])


def gcd(a: Any, b: Any) -> Any:
    """Unlike math.gcd, it takes any numbers, and its result has the sign of `b`."""
    return gcd(b, a % b) if b else a


def find_module(finder: Any, fullname: str) -> Any:
    spec = finder.find_spec(fullname)
    return spec and spec.loader


class _OldFinders:
    """An import hook that asks those which have no `find_spec`, as Python itself did."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        import importlib.util

        old: list[Any] = [finder for finder in sys.meta_path if not hasattr(finder, "find_spec")]
        loader = next(filter(None, (finder.find_module(name, path) for finder in old)), None)
        return loader and importlib.util.spec_from_loader(name, loader)


def ask_old_finders(_: Any) -> None:
    sys.meta_path.append(_OldFinders())


def check_no_signatures(overrides: Any) -> None:
    """A wrapper would not do, since the decorator reads its caller's frame."""
    overrides.overrides.__kwdefaults__["check_signature"] = False


def taking_etype(function: Any) -> Any:
    def call(*arguments: Any, **given: Any) -> Any:
        first = [given.pop("etype")] if "etype" in given else []
        return function(*first, *arguments, **given)

    return call


def readfp(parser: Any, fp: Any, filename: Any = None) -> None:
    parser.read_file(fp, filename)


def entry_points_of(points: Any, group: str, default: Any = None) -> Any:
    return points.select(group=group) or default


def add_typing_io(typing: Any) -> None:
    """No import hook is asked for it, since typing is not a package."""
    sys.modules["typing.io"] = typing.io = typing

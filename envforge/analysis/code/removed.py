"""The names and keywords that the adapters say are gone, and which of them are plain aliases of another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from envforge.matrix.adapters import Adapter, adapters

DROPPED = ""  # the new spelling of a keyword that has no effect


class Removal(NamedTuple):
    adapter: Adapter
    name: str  # dotted; for a keyword, the callable's
    keyword: str | None = None
    source: str | None = None  # a new keyword, `module` or `module:name`. None if the adapter's own code stands in
    is_module: bool = False

    @property
    def new(self) -> str | None:
        """The dotted name or the keyword that does the same."""
        return self.source and self.source.replace(":", ".")


def removals_of(dotted: str, keyword: str | None = None) -> list[Removal]:
    """Those of a callable's keyword, or else of a name or the nearest of its owners."""
    names = [dotted] if keyword else itertools.accumulate(dotted.split("."), "{}.{}".format)
    return next(filter(None, (_removals().get((name, keyword)) for name in reversed(list(names)))), [])


@functools.cache
def _removals() -> dict[tuple[str, str | None], list[Removal]]:
    found: dict[tuple[str, str | None], list[Removal]] = {}
    for removal in (removal for adapter in adapters().values() for removal in _removals_in(adapter)):
        found.setdefault((removal.name, removal.keyword), []).append(removal)
    return found


def _removals_in(adapter: Adapter) -> Iterator[Removal]:
    def places(kind: str) -> Iterator[tuple[str, str]]:
        return ((place, place.replace(":", ".").removesuffix(".__init__")) for place in adapter.actions.get(kind, ()))

    # An alias is no longer plain once the adapter also changes what it stands for, or brings a package for it.
    is_plain = not (adapter.needs or adapter.actions.keys() & {"wrapped", "patched", "positional", "variables"})
    for kind in ("names", "modules"):
        for place, name in places(kind):
            source = adapter.actions[kind][place]
            is_member = "." in place.partition(":")[2]
            is_alias = is_plain and not (source.startswith(".") or is_member)
            if not name.endswith("__"):  # every object has those
                yield Removal(adapter, name, None, source if is_alias else None, kind == "modules")
    for place, name in places("renamed"):
        for old, new in adapter.actions["renamed"][place].items():
            yield Removal(adapter, name, old, new if is_plain else None)
    for place, name in places("ignored"):
        for old in adapter.actions["ignored"][place]:
            yield Removal(adapter, name, old, DROPPED if is_plain else None)

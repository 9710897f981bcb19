"""What inspection passes between its steps, and what it returns."""

from __future__ import annotations

import time
from typing import Any, Literal, NamedTuple

from packaging.version import Version

from envforge.core.data import read_compat
from envforge.core.distributions import DistFile

# Part of every cache key. Raise it when a change to the code would alter what is cached.
ANALYSIS_VERSION = 5

#: "field" is an instance's attribute; "call" works only in the releases that `detail` gives; "raise" is a failed check.
Kind = Literal["import", "from", "attribute", "field", "keyword", "call", "raise"]


def settings() -> dict[str, Any]:
    return read_compat("inspection.toml")


class Installed(NamedTuple):
    version: Version
    file: DistFile | None = None  # None: the index has the file, if anything does
    is_release: bool = True  # False for a checkout or a folder, which the index's files say nothing about


class Need(NamedTuple):
    """What one line asks of another package."""

    kind: Kind
    name: str  # dotted; for "raise", the error
    detail: str = ""  # the keyword, the versions of a "call", or the error's first words
    path: str = ""  # the file inside the wheel
    line: int = 0

    @property
    def spelled(self) -> str:
        """As the user would recognise it."""
        name = self.name.removesuffix(".__init__")
        return f"{name}({self.detail}=)" if self.kind == "keyword" else name


class Suspect(NamedTuple):
    """A need that the environment seems not to meet. It is a fault only if another release does meet it."""

    package: str  # whose source has the need; "" for the user's code
    step: str  # the module or call of that package that meets it
    need: Need
    provider: str  # the package that should meet it; "" if that is not known
    root: str  # the requested package whose import leads here; "" for the user's code
    is_certain: bool = True  # False if only some runs get there


class OutOfTime(Exception):
    pass


class Untraceable(Exception):
    """A damaged file, or source that defeats the tracer."""


class Clock:
    """The time that inspection may still take. It runs only inside `with`."""

    def __init__(self, seconds: float) -> None:
        self.limit = self._left = seconds
        self._since = 0.0

    def __enter__(self) -> None:
        self._since = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._left -= time.monotonic() - self._since

    def check(self, keeping: float = 0.0) -> None:
        """Raises OutOfTime unless more than that share of the limit is left."""
        if self._left - (time.monotonic() - self._since) <= keeping * self.limit:
            raise OutOfTime

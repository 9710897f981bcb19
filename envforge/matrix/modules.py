"""Which distribution supplies a module, and what a mistaken name may have meant."""

from __future__ import annotations

import difflib
import functools
import re
import sys
from collections.abc import Collection, Iterator
from typing import Any

from packaging.utils import canonicalize_name

from envforge.core.data import COMPAT_DIR, read_compat

POPULAR_MODULES = COMPAT_DIR / "popular-modules.txt"
_MIN_SIMILARITY = 0.85  # one typo in a name of seven letters


def imports_table() -> dict[str, Any]:
    return read_compat("imports.toml")


@functools.cache
def _distributions() -> dict[str, tuple[str, ...]]:
    table = imports_table()
    renamed = {
        module: (names,) if isinstance(names, str) else tuple(names) for module, names in table["modules"].items()
    }
    return {**{name.replace("-", "_"): (name,) for name in table["same-name"]}, **renamed}


def distributions_of(dotted: str) -> tuple[str, ...]:
    """The distributions that supply a module, the usual one first. Empty unless that is certain."""
    parts = dotted.split(".")
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    return next((_distributions()[prefix] for prefix in prefixes if prefix in _distributions()), ())


def popular_distribution(module: str) -> str | None:
    """The much-used distribution that probably has this top-level module. Its wheel has to confirm that."""
    return _popular().get(module.lower())


@functools.cache
def _popular() -> dict[str, str]:
    rows = (line.split() for line in POPULAR_MODULES.read_text(encoding="utf-8").splitlines() if line[0] != "#")
    return {module: name for name, *modules in rows for module in modules or [name.replace("-", "_")]}


def is_standard(dotted: str) -> bool:
    """Whether the module is in the standard library of any Python."""
    top = dotted.partition(".")[0]
    return top in sys.stdlib_module_names or top in imports_table()["standard-library"] or top == "__main__"


def is_standard_in_some_pythons(dotted: str) -> bool:
    """Whether the module has joined or left the standard library."""
    return dotted.partition(".")[0] in imports_table()["standard-library"]


def known_distributions() -> set[str]:
    return {name for names in _distributions().values() for name in names}


def is_well_known(name: str) -> bool:
    """Whether the index's package of this name is surely the one that a project means by it."""
    elsewhere: set[str] = set(map(canonicalize_name, imports_table()["not-on-the-index"]))
    return name not in elsewhere and (name in known_distributions() or name in _popular().values())


def distribution_meant_by(name: str) -> str | None:
    """The distribution that was meant by a requirement that is a module's name, such as cv2 or sklearn."""
    meant = next((names for module, names in _distributions().items() if canonicalize_name(module) == name), ())
    return meant[0] if meant and name not in meant else imports_table()["wrong-names"].get(name)


def is_conda_only(name: str) -> bool:
    """Whether this conda package is no Python package, or part of one that the index has under another name."""
    spelled = name if name.startswith("_") else canonicalize_name(name)
    return any(re.fullmatch(pattern, spelled) for pattern in read_compat("conda.toml")["not-for-pip"])


def name_advice(name: str) -> str | None:
    """Advice for a name that the index lacks.

    It suggests only well-known packages, as a guess at any other could lead to a squatter's.
    """
    known = known_distributions()
    if name in known:
        return None
    if meant := distribution_meant_by(name):
        return f"that is not its package's name: ask for {meant}"
    if name in sys.stdlib_module_names:
        return f"remove {name}: it comes with Python"
    if name in imports_table()["stale"]["from-conda"]:
        return f"remove {name}: it is conda's, and pip's wheels bring their own libraries"
    if name in imports_table()["stale"]["from-the-system"]:
        return f"remove {name}: it comes from a Linux distribution"
    close = difflib.get_close_matches(name, sorted(known), n=1, cutoff=_MIN_SIMILARITY)
    return f"did you mean {close[0]}?" if close else None


def is_spelt_like(module: str, distributions: Collection[str]) -> bool:
    """Whether the module is named like one of these distributions."""
    plain = re.sub(r"[\W_]", "", module.lower())
    return any(plain in _spellings(name) for name in distributions)


def _spellings(distribution: str) -> Iterator[str]:
    """The likely names of a distribution's modules, without separators: docx for python-docx."""
    words = distribution.split("-")
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            joined = "".join(words[start:end])
            yield from (joined, joined.removeprefix("py"), joined.removesuffix("py"), joined.rstrip("0123456789"))

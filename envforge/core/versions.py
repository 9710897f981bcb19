"""Sets of versions as rules spell them: specifiers joined by `||`, `*` for all and `none` for none."""

from __future__ import annotations

import functools
import re

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

ANY = "*"
NONE = "none"


@functools.cache
def covers(versions: str, version: Version) -> bool:
    """A pre-release or local build counts as its release: torch 2.9.0a0+git behaves like 2.9.0, not like 2.8."""
    if version.is_prerelease or version.local:
        version = Version(version.base_version + ("" if version.post is None else f".post{version.post}"))
    return any(specifier.contains(version) for specifier in alternatives(versions))


@functools.cache
def alternatives(versions: str) -> tuple[SpecifierSet, ...]:
    if versions == NONE:
        return ()
    return tuple(SpecifierSet("" if part.strip() == ANY else part) for part in versions.split("||"))


def in_words(versions: str) -> str:
    """`==2.9.*` reads as 2.9."""
    return " or ".join(re.sub(r"^==([\w.]+?)(\.\*)?$", r"\1", part.strip()) for part in versions.split("||"))


def as_requirement(name: str, versions: str) -> str:
    """The newest alternative, as a line for a requirements file."""
    return name if versions == ANY else name + versions.split("||")[-1].strip()


def lowest(versions: str) -> Version:
    """The lowest version that a lower bound or a pin in `versions` names, or 0 if there is none."""
    bounds = (
        Version(clause.version.removesuffix(".*"))
        for specifier in alternatives(versions)
        for clause in specifier
        if clause.operator in (">=", ">", "==", "~=")
    )
    return min(bounds, default=Version("0"))


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def without_label(specifier: SpecifierSet) -> SpecifierSet:
    return SpecifierSet(",".join(str(clause).partition("+")[0] for clause in specifier))

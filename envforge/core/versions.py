"""Sets of versions as rules spell them: specifiers joined by `||`, `*` for all and `none` for none."""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections.abc import Collection, Sequence

from packaging.ranges import VersionRange
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

ANY = "*"
NONE = "none"
_NEXT_EPOCHS = VersionRange.from_bounds("1!0")  # PEP 440 puts these after every ordinary version


@functools.cache
def covers(versions: str, version: Version) -> bool:
    """Whether `version` is one of `versions`.

    A pre-release or local build counts as its release: torch 2.9.0a0+git behaves like 2.9.0, not like 2.8.
    """
    version = as_release(version)
    return any(specifier.contains(version) for specifier in alternatives(versions))


def as_release(version: Version) -> Version:
    """The final release that a pre-release or a local build stands for."""
    if version.is_prerelease or version.local:
        return Version(version.base_version + ("" if version.post is None else f".post{version.post}"))
    return version


@functools.cache
def as_range(versions: str) -> VersionRange:
    """The set that `versions` spells, for `&`, `|`, `~` and the tests of subset and emptiness."""
    ranges = (specifier.to_range() for specifier in alternatives(versions))
    return functools.reduce(operator.or_, ranges, VersionRange.empty())


def has_ceiling(versions: VersionRange) -> bool:
    """Whether all releases from some point on are left out."""
    return versions.is_disjoint(_NEXT_EPOCHS)


@functools.cache
def alternatives(versions: str) -> tuple[SpecifierSet, ...]:
    if versions == NONE:
        return ()
    return tuple(SpecifierSet("" if part.strip() == ANY else part) for part in versions.split("||"))


def spell_releases(chosen: Collection[Version], releases: Sequence[Version], *, open_below: bool = True) -> str:
    """Spell `chosen`, some of the sorted `releases`. Those beyond either end count as the last one known does."""
    parts = []
    for inside, group in itertools.groupby(enumerate(releases), lambda pair: pair[1] in chosen):
        run = [position for position, _ in group]
        if inside:
            lower = [] if run[0] == 0 and open_below else [f">={_edge(releases, run[0])}"]
            upper = [f"<{_edge(releases, run[-1] + 1)}"] if run[-1] + 1 < len(releases) else []
            parts.append(",".join([*lower, *upper]) or ANY)
    return " || ".join(parts) or NONE


def _edge(releases: Sequence[Version], position: int) -> str:
    """4.40.0 reads as 4.40."""
    text = str(releases[position])
    return text.removesuffix(".0") if text.count(".") == 2 else text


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


def highest_named(specifier: SpecifierSet) -> Version:
    """The highest version that a specifier spells, whether or not it accepts it."""
    operands = (clause.version.removesuffix(".*") for clause in specifier)
    return max(map(Version, filter(is_version, operands)), default=Version("0"))


def floor_of(specifier: SpecifierSet) -> Version:
    """The version at which a specifier starts."""
    floors = (clause for clause in without_label(specifier) if clause.operator not in ("<", "<=", "!="))
    return highest_named(SpecifierSet(floors))

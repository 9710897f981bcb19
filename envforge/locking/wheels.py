"""What to do about a release that has no wheel for the target's Python."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.version import Version

from envforge.core.dates import YEAR
from envforge.core.findings import Remedy, RemedyKind
from envforge.core.target import Target
from envforge.solver.catalog import Catalog
from envforge.targets.pythons import on_python

_SYSTEM_IN_TAG = {"linux": "linux", "darwin": "macosx", "win32": "win"}


def pythons_served(name: str, version: Version, catalog: Catalog) -> set[int]:
    """The minor versions of Python 3 that it has wheels for, on the target's system."""
    system = _SYSTEM_IN_TAG.get(catalog.policy.target.system, "")
    names = (file.filename for file in catalog.index.releases(name).get(version, ()))
    return {int(tag[1]) for filename in names if (tag := re.search(rf"-cp3(\d+)-cp3\w+-[a-z]*?{system}", filename))}


def only_system(name: str, version: Version, catalog: Catalog) -> str | None:
    """The `sys_platform` that all its wheels are for, if that is not the target's: pywin32 in a Windows freeze."""
    files = catalog.index.releases(name).get(version, ())
    if not all(file.is_wheel for file in files):
        return None  # its source may well build here
    wheels = [file.filename.rpartition("-")[2] for file in files]
    others = (system for system in _SYSTEM_IN_TAG if system != catalog.policy.target.system)
    system = next((line for line in others if wheels and all(_is_for(line, tag) for tag in wheels)), None)
    return None if nearest_with_wheel(name, version, catalog) else system


def _is_for(system: str, platform_tag: str) -> bool:
    return re.match(f"[a-z]*?{_SYSTEM_IN_TAG[system]}", platform_tag) is not None


def nearest_with_wheel(name: str, version: Version, catalog: Catalog) -> Version | None:
    """The next later release, else the last earlier one, unless that is from years before."""
    releases = catalog.index.releases(name)
    ordered = sorted(version for version in releases if not (version.is_prerelease or version.local))
    later, earlier = [other for other in ordered if other > version], [other for other in ordered if other < version]
    for other in (*later, *reversed(earlier)):
        chosen = catalog.selector.select(name, releases[other], allow_yanked=False)
        if isinstance(chosen, tuple) and chosen[0].is_wheel:
            return None if is_years_before(name, other, version, catalog) else other
    return None


def is_years_before(name: str, other: Version, wanted: Version, catalog: Catalog) -> bool:
    """Whether `other` is too old to advise in place of `wanted`. An antique often has a wheel for any Python."""
    then, now = catalog.release_date(name, other), catalog.release_date(name, wanted)
    return bool(then and now and other < wanted and now - then > 2 * YEAR)


def other_python(minors: set[int], target: Target) -> Iterator[Remedy]:
    """How to get the newest of these Pythons that the target offers."""
    newest_first = sorted(minors - {Version(target.python_minor).minor}, reverse=True)
    other = next(filter(None, (on_python(target, minor) for minor in newest_first)), None)
    if other and other.image == target.image:
        yield Remedy(RemedyKind.PYTHON, f"use Python {other.python_minor} (--python {other.python_minor})")
    elif other:
        image, python = other.image, other.python_minor
        text = f"choose Colab's runtime version {image}, which has Python {python} (--image {image})"
        yield Remedy(RemedyKind.IMAGE, text)

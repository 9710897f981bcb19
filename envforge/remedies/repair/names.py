"""Did another release have the name that an error misses? That tells a removed name from a typo, with no run.

It looks for the word in the files that define the name's module or class, so it also finds the attributes of instances.
"""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.releases import Release, ReleaseStore
from envforge.core.distributions import UnusableFile
from envforge.core.validation import UseVersions
from envforge.remedies.repair.failure import MissingName
from envforge.runtime.pins import installed_packages

RELEASES_SAMPLED = 8


class Owner(NamedTuple):
    package: str
    version: Version
    files: list[str]


class Sighting(NamedTuple):
    ever: bool
    repair: UseVersions | None = None  # None if the installed release has the word too, which then tells nothing


def find_owner(missing: MissingName, packages: Iterable[str], site_packages: Path) -> Owner | None:
    """The first of `packages` that defines the module or the class."""
    installed = installed_packages([str(site_packages)])
    for package in (installed[name] for name in packages if name in installed):
        record = (package.metadata / "RECORD").read_text(errors="replace")
        sources = re.findall(r"(?m)^(\w[^,\n]*\.pyi?),", record)
        if missing.module:
            own = re.compile(rf"{re.escape(missing.module.replace('.', '/'))}(/__init__)?\.pyi?")
            files = list(filter(own.fullmatch, sources))
        else:
            definition = re.compile(rb"\n(?:class|def) %b\b" % re.escape(missing.owner or "").encode())
            files = [path for path in sources if definition.search(b"\n" + (site_packages / path).read_bytes())]
        if files:
            return Owner(package.name, Version(Version(package.version).public), files)
    return None


def look_for(missing: MissingName, owner: Owner, store: ReleaseStore) -> Sighting:
    releases = store.releases(owner.package)
    older = [each for each in reversed(releases) if each.version < owner.version]

    def has_it(release: Release) -> bool:
        return _mentions(release, missing, owner.files)

    if not any(each.version == owner.version and not has_it(each) for each in releases):
        return Sighting(ever=True)
    if releases[-1].version > owner.version and has_it(releases[-1]):
        return Sighting(True, UseVersions(owner.package, f">{owner.version}"))
    stride = max(1, len(older) // RELEASES_SAMPLED)
    for position in range(0, len(older), stride):
        if has_it(older[position]):
            newest = bisect.bisect_left(older, True, max(0, position - stride + 1), position, key=has_it)
            return Sighting(True, UseVersions(owner.package, f"<={older[newest].version}"))
    return Sighting(ever=False)


def _mentions(release: Release, missing: MissingName, files: Sequence[str]) -> bool:
    word = re.compile(rb"\b%b\b" % re.escape(missing.name).encode())
    submodule = f"{missing.module}.{missing.name}".replace(".", "/")
    with contextlib.suppress(UnusableFile), contextlib.closing(release):
        # A module may have been a package then, or the reverse.
        spellings = {each for path in files for each in (path, path.replace("/__init__.", "."), _as_package(path))}
        return any(path.startswith((f"{submodule}.", f"{submodule}/")) for path in release.members) or any(
            word.search(release.read(path)) for path in spellings & release.members.keys()
        )
    return False


def _as_package(path: str) -> str:
    return path.replace(".py", "/__init__.py")

"""Did another release have the name that an error misses? That tells a removed name from a typo, with no run.

Inspection answers for a module's names. It cannot see the attributes of instances, so otherwise this looks for the word
in the files that define the class or the module.
"""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.inspection.inspector import Inspector
from envforge.analysis.releases import Release, ReleaseStore
from envforge.core.distributions import UnusableFile
from envforge.core.reporting import Reporter
from envforge.core.validation import UseVersions
from envforge.logs.packages import distribution
from envforge.remedies.repair.failure import Failure, MissingName
from envforge.runtime.pins import installed_packages

RELEASES_SAMPLED = 8


class Owner(NamedTuple):
    package: str
    version: Version
    files: list[str]


class Sighting(NamedTuple):
    ever: bool
    repair: UseVersions | None = None  # None if the installed release has the word too, which then tells nothing


def with_name_looked_up(failure: Failure, named: Iterable[str], site_packages: Path, store: ReleaseStore) -> Failure:
    """`named` are the user's packages, which may own a class that the traceback does not show."""
    missing = failure.missing
    assert missing
    supplier = [distribution(missing.module)] if missing.module else []
    owner = _find_owner(missing, dict.fromkeys(filter(None, [*supplier, *failure.suspects, *named])), site_packages)
    if owner is None:
        # Then the class is the user's own.
        return replace(failure, suspects=()) if failure.raised_by_user else failure
    dotted = f"{missing.module}.{missing.name}"
    inspector = Inspector(store.index, Reporter())
    if missing.module and (versions := inspector.releases_with(owner.package, dotted, lacking=owner.version)):
        sighting = Sighting(True, UseVersions(owner.package, versions))
    else:
        sighting = _look_for(missing, owner, store)
    suspects = tuple(dict.fromkeys([owner.package, *failure.suspects]))
    if sighting.repair:
        return replace(failure, repairs=(sighting.repair,), suspects=suspects, beyond_repair="")
    if failure.raised_by_user and not sighting.ever:
        reason = f"no release of {owner.package} that it read has {missing.name}, so the cause is your code"
        return replace(failure, beyond_repair=reason)
    return replace(failure, suspects=suspects)


def _find_owner(missing: MissingName, packages: Iterable[str], site_packages: Path) -> Owner | None:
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


def _look_for(missing: MissingName, owner: Owner, store: ReleaseStore) -> Sighting:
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

"""The system's libraries and programs that packages expect, from compat/system-libraries.toml."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from packaging.version import Version

from envforge.core.data import read_compat
from envforge.core.findings import Finding
from envforge.core.frozen import FrozenDict
from envforge.core.lock import Lock
from envforge.core.versions import ANY, covers


class SystemLibrary(NamedTuple):
    name: str
    files: list[str]  # its shared libraries, up to ".so", and its programs
    apt: str
    conda: str
    shown_by: tuple[str, ...] = ()  # a machine that has any of these files has the library

    @property
    def how_to_install(self) -> str:
        return f"run `sudo apt-get install {self.apt}` or `conda install -c conda-forge {self.conda}`"

    def is_on_this_machine(self) -> bool:
        import shutil
        from ctypes.util import find_library

        return any(find_library(file[3:]) if file.startswith("lib") else shutil.which(file) for file in self.shown_by)


class LibraryUse(NamedTuple):
    """These `versions` of `package` load a library that they do not carry."""

    package: str
    library: SystemLibrary
    systems: list[str]
    symptom: str
    evidence: str
    versions: str = ANY
    carried_from: str | None = None  # the first release whose wheels carry it, or take it from one of `suppliers`
    suppliers: Mapping[str, str] = FrozenDict()  # packages that hold the library, the best first, with their ranges
    only_if_missing: bool = False  # the system's own is better, where there is one


def unmet_uses(versions: Mapping[str, str], system: str) -> Iterator[LibraryUse]:
    """Yield the uses by these packages for which none of them brings the library."""
    for facts in read_compat("system-libraries.toml")["use"]:
        if facts["package"] in versions and system in facts["systems"]:
            use = LibraryUse(**facts | {"library": system_library(facts["library"])})
            if covers(use.versions, Version(versions[use.package])) and versions.keys().isdisjoint(use.suppliers):
                yield use


def missing_libraries(lock: Lock) -> Iterator[Finding]:
    """Warn of each library that the lock's packages need and this machine lacks. It is for a lock to install here."""
    return libraries_missing_here(lock.versions, lock.target.system)


def libraries_missing_here(versions: Mapping[str, str], system: str) -> Iterator[Finding]:
    for use in unmet_uses(versions, system):
        if not use.library.is_on_this_machine():
            message = f"{use.package} {versions[use.package]} needs {use.library.name}, which this machine lacks"
            fix = use.library.how_to_install
            if use.carried_from:
                packages = [f"{use.package}>={use.carried_from}", *list(use.suppliers)[:1]]
                fix += f", or ask for {' and '.join(packages)}, whose wheels carry it"
            yield Finding("system-library-missing", "warning", (use.package,), message, fix, use.symptom, use.evidence)


def shared_folders() -> dict[str, list[str]]:
    """Return each folder that several packages install, with those packages."""
    return dict(read_compat("system-libraries.toml")["shared-folders"])


def system_library(name: str) -> SystemLibrary | None:
    """Return the library with this name, or the one that holds this file, such as libGL.so.1."""
    stem = re.sub(r"\.so\b.*", "", name.rpartition("/")[2])
    known = (
        SystemLibrary(title, **facts) for title, facts in read_compat("system-libraries.toml")["libraries"].items()
    )
    return next((library for library in known if name == library.name or stem in library.files), None)

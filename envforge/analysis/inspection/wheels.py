"""The wheels that one inspection opens, and what each was found to hold. A source archive counts as a wheel."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from packaging.version import Version

from envforge.analysis.inspection.lookup import Answer, look_up
from envforge.analysis.inspection.model import ANALYSIS_VERSION, Installed, Need
from envforge.analysis.releases import Release, ReleaseStore, representative
from envforge.analysis.source.names import Names
from envforge.core.distributions import DistFile, UnusableFile
from envforge.index.network import local_path

MAX_ARCHIVE_BYTES = 64 << 20  # a source archive cannot be read by range
_MODULE_FILE = re.compile(r"(\w+(?:/\w+)*?)(/__init__)?\.(?:py|(?:[\w-]+\.)?so)")
_RELOCATED = re.compile(r"[^/]+\.data/(pure|plat)lib/")


def is_within(name: str, modules: Iterable[str]) -> bool:
    return any(name == module or name.startswith(f"{module}.") for module in modules)


class Wheel:
    def __init__(self, release: Release) -> None:
        self.release, self.name, self.version = release, release.name, release.version
        self.key = f"{ANALYSIS_VERSION} {release.key}"
        self._roots: list[list[str] | None] = []  # not a cached_property, which would lock out the other threads
        self._has_new_answers = False

    def __str__(self) -> str:
        return str(self.release)

    @functools.cached_property
    def names(self) -> Names:
        return Names(self.release)

    @property
    def roots(self) -> list[str] | None:
        """Its outermost modules, such as yaml or google.protobuf. None if it cannot be read."""
        if not self._roots:
            self._roots.append(self.release.store.remember("roots", self.key, self._read_roots))
        return self._roots[0]

    def list_roots(self) -> None:
        """Read them, and keep nothing open: most wheels are needed for no more."""
        if not self._roots and self.roots is not None:
            self.release.close()

    def answer(self, need: Need) -> Answer:
        question = f"{need.kind} {need.spelled}"
        if question not in self._answers:
            self._answers[question] = list(self._look_up(need))
            self._has_new_answers = True
        return Answer(*self._answers[question])

    def close(self) -> None:
        """Save its answers, and free the download and the outlines. It stays usable."""
        if self._has_new_answers:
            self.release.store.cache.write_json("inspected-names", self.key, self._answers)
        self._has_new_answers = False
        vars(self).pop("names", None)
        self.release.close()

    @functools.cached_property
    def _answers(self) -> dict[str, list[int]]:
        return self.release.store.cache.read_json("inspected-names", self.key) or {}

    def _look_up(self, need: Need) -> Answer:
        try:
            return Answer(0, False) if self.roots is None else look_up(self.names, need)
        except UnusableFile:
            return Answer(0, False)

    def _read_roots(self) -> list[str] | None:
        file = self.release.file
        if not file.is_wheel and (file.size or 0) > MAX_ARCHIVE_BYTES:
            return None
        try:
            members = self.release.members
        except UnusableFile:
            return None
        if any(map(_RELOCATED.match, members)):
            return None
        modules = {found[1].replace("/", ".") for path in members if (found := _MODULE_FILE.fullmatch(path))}
        roots: list[str] = []
        for module in sorted(modules):
            if not is_within(module, roots[-1:]):
                roots.append(module)
        return roots


class Wheels:
    """Opens each file once."""

    def __init__(self, store: ReleaseStore) -> None:
        self.store = store
        self._opened: dict[DistFile, Wheel] = {}
        self.releases = functools.cache(self._releases)

    def installed(self, name: str, installed: Installed) -> Wheel | None:
        if not installed.is_release:
            return None
        file = installed.file
        # The shipped lists of wheels have no URLs, and a Windows wheel's compiled modules are not listed.
        if file is None or not file.url or file.filename.rpartition("-")[2].startswith("win"):
            listed = self.store.index.releases(name).get(Version(installed.version.public), ())
            same = (each for each in listed if file and not file.url and each.filename == file.filename)
            file = next(same, None) or representative(listed)
        return self._open(name, installed.version, file) if file else None

    def release(self, name: str, version: Version) -> Wheel:
        return self._open(name, version, self.releases(name)[version])

    def close(self) -> None:
        for wheel in self._opened.values():
            wheel.close()

    def _releases(self, name: str) -> dict[Version, DistFile]:
        """A file of each stable release, oldest first."""
        listed = self.store.index.releases(name)
        stable = sorted(version for version in listed if not (version.is_prerelease or version.local))
        files = {version: representative(listed[version]) for version in stable}
        return {version: file for version, file in files.items() if file and file.yanked is None}

    def _open(self, name: str, version: Version, file: DistFile) -> Wheel:
        if file not in self._opened:
            self._opened[file] = Wheel(Release(self.store, name, version, self.identified(file), [file]))
        return self._opened[file]

    def identified(self, file: DistFile) -> DistFile:
        """With its hash, if it is a local file, which may be built again under the same name."""
        return file._replace(sha256=self.store.index.sha256(file)) if local_path(file.url) else file

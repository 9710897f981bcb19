"""Ask a package's wheels whether they have a name, and find the releases that do. A source archive counts too."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

from packaging.version import Version

from envforge.analysis.api.lookup import NOTHING_KNOWN, Answer, Lookup, Presence
from envforge.analysis.api.names import Names, as_class
from envforge.analysis.api.needs import Need
from envforge.analysis.api.overrides import Misfit
from envforge.analysis.bisection import passing
from envforge.analysis.releases import Release, ReleaseStore, file_key, representative
from envforge.core.distributions import DistFile, UnusableFile
from envforge.core.reporting import Reporter
from envforge.index.network import local_path

MAX_ARCHIVE_BYTES = 64 << 20  # a source archive cannot be read by range
_MODULE_FILE = re.compile(r"(\w+(?:/\w+)*?)(/__init__)?\.(?:py|(?:[\w-]+\.)?so)")
_RELOCATED = re.compile(r"[^/]+\.data/(pure|plat)lib/")


def is_within(name: str, modules: Iterable[str]) -> bool:
    """Whether a dotted name is one of the modules, or lies below one."""
    return f"{name}.".startswith(tuple(f"{module}." for module in modules))


class Wheel:
    """One release, with its answers cached. `is_decisive` is as for `Lookup`."""

    def __init__(self, release: Release, *, is_decisive: bool = False) -> None:
        self.release, self.name, self.version = release, release.name, release.version
        self._is_decisive, self._answers_key = is_decisive, f"{release.key} {is_decisive}"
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
            self._roots.append(self.release.remember("roots", self._read_roots))
        return self._roots[0]

    def list_roots(self) -> None:
        """Read them, and keep nothing open: most wheels are needed for no more."""
        if not self._roots and self.roots is not None:
            self.release.close()

    def answer(self, need: Need) -> Answer:
        """Whether this release meets the need."""
        question = f"{need.kind} {need.name} {need.detail}"
        if question not in self._answers:
            self._answers[question] = self._look_up(need)
            self._has_new_answers = True
        presence, *rest = self._answers[question]
        return Answer(Presence(presence), *rest)

    def misfit(self, need: Need) -> Misfit:
        """The call that refuses an override, for a need that this release does not meet."""
        fields = self.release.remember("misfits", lambda: self._lookup.misfit(need), repr(need))
        assert fields
        call, error, is_certain, lacking, leading, others = fields
        return Misfit(call, error, is_certain, lacking, tuple(leading), tuple(others))

    def foreign_bases(self, name: str) -> list[str]:
        """The classes of other packages that one of its classes inherits from."""
        ancestors = self.names.ancestors(found) if (found := as_class(self.names.find(name))) else ()
        return [ancestor for ancestor in ancestors if isinstance(ancestor, str) and ancestor]

    def close(self) -> None:
        """Save its answers, and free the download and the outlines. It stays usable."""
        if self._has_new_answers:
            self.release.store.save("answers", self._answers_key, self._answers)
        self._has_new_answers = False
        vars(self).pop("names", None)
        vars(self).pop("_lookup", None)
        self.release.close()

    @functools.cached_property
    def _answers(self) -> dict[str, Sequence[Any]]:
        return self.release.store.load("answers", self._answers_key) or {}

    @functools.cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.names, is_decisive=self._is_decisive)

    def _look_up(self, need: Need) -> Answer:
        try:
            return NOTHING_KNOWN if self.roots is None else self._lookup.answer(need)
        except UnusableFile:
            return NOTHING_KNOWN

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
    """The wheels of one index, each opened once."""

    def __init__(self, store: ReleaseStore, reporter: Reporter) -> None:
        self.store, self._reporter = store, reporter
        self._opened: dict[DistFile, Wheel] = {}
        self._files = functools.cache(self._stable_files)
        self.releases = functools.cache(self._releases)

    def installed(self, name: str, version: Version, file: DistFile | None) -> Wheel | None:
        """The wheel to read for a release that is installed from `file`, or from any of its files."""
        # The shipped lists of wheels have no URLs, and a Windows wheel's compiled modules are not listed.
        if file is None or not file.url or file.filename.rpartition("-")[2].startswith("win"):
            listed = self.store.index.releases(name).get(Version(version.public), ())
            same = (other for other in listed if file and not file.url and other.filename == file.filename)
            file = next(same, None) or representative(listed)
        return self._open(name, version, file) if file else None

    def release(self, name: str, version: Version) -> Wheel:
        return self._open(name, version, self._files(name)[version])

    def answer(self, name: str, version: Version, need: Need) -> Answer:
        """Whether one of the package's `releases` meets the need. Nothing of it stays in memory."""
        self._reporter.status(f"Looking for {need.spelled} in {name} {version}")
        with contextlib.closing(self.release(name, version)) as wheel:
            return wheel.answer(need)

    def releases_meeting(
        self, name: str, need: Need, lacking: Version, hint: Version | None = None, *, has_failed: bool = False
    ) -> str | None:
        """The releases that meet a need which release `lacking` does not. None if that may meet it, or no other does.

        With `has_failed`, a run has shown that `lacking` fails, which its source need not show. If it does not, other
        releases whose source cannot tell are taken to fail too. The `hint` is as for `passing`.
        """
        releases = list(self.releases(name))
        own = self.answer(name, lacking, need) if lacking in releases else Answer(Presence.NO, need.name.count("."))

        def test(version: Version) -> bool | None:
            answer = self.answer(name, version, need)
            if not own.is_missing:
                return answer.presence is Presence.YES
            return False if answer.is_missing else answer.has_what_is_missing(own) or None

        is_lacking = own.is_missing or (has_failed and own.presence is Presence.UNKNOWN)
        yanked = self._files(name).keys() - releases
        return passing(releases, test, lacking, hint, yanked) if is_lacking else None

    def files_key(self, name: str) -> list[str]:
        """What identifies all of a package's `releases`, for the key of a cached search."""
        return [file_key(self.identified(file)) for file in self.releases(name).values()]

    def close(self) -> None:
        for wheel in self._opened.values():
            wheel.close()

    def _releases(self, name: str) -> dict[Version, DistFile]:
        """A file of each stable release that is not yanked, oldest first."""
        return {version: file for version, file in self._files(name).items() if file.yanked is None}

    def _stable_files(self, name: str) -> dict[Version, DistFile]:
        listed = self.store.index.releases(name)
        stable = sorted(version for version in listed if not (version.is_prerelease or version.local))
        files = {version: representative(listed[version]) for version in stable}
        return {version: file for version, file in files.items() if file}

    def _open(self, name: str, version: Version, file: DistFile) -> Wheel:
        if file not in self._opened:
            self._opened[file] = Wheel(Release(self.store, name, version, self.identified(file), [file]))
        return self._opened[file]

    def identified(self, file: DistFile) -> DistFile:
        """The file with its hash if it is local, as it may then be built again under the same name."""
        return file._replace(sha256=self.store.index.sha256(file)) if local_path(file.url) else file

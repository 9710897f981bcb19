"""What an index says about a project's files."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from packaging.version import Version


class DistFile(NamedTuple):
    """One wheel or source archive. `url` is absolute and holds no credentials; a file from compat/wheels/ has none."""

    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: str | None = None  # the reason, perhaps empty; None when the file is not yanked
    uploaded: str | None = None  # ISO 8601, UTC
    has_metadata_file: bool = False
    metadata_sha256: str | None = None
    is_private: bool = False  # the public index is in use too, and is not where this release comes from
    is_hidden_from_uv: bool = False  # uv passes over a file that the index lists for a Python such as >=3.5.*

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


@dataclass(frozen=True)
class Metadata:
    """The parts of a distribution's metadata that decide a resolution."""

    name: str  # normalised
    version: Version
    requires: tuple[str, ...] = ()  # Requires-Dist, each one known to parse
    requires_python: str | None = None
    extras: frozenset[str] = frozenset()  # normalised
    invalid: str = field(default="", kw_only=True)  # the first requirement that had to be mended, as it was published


@dataclass(frozen=True)
class DirectSource:
    """A URL, git or path requirement, pinned."""

    kind: Literal["archive", "git", "directory"]
    url: str  # no credentials and no fragment; for git, `git+scheme://...` without the revision
    metadata: Metadata
    file: DistFile | None = None  # archives only, always with its sha256
    commit: str | None = None
    subdirectory: str | None = None
    # What a repository takes from an index or a path that is not in use: the package, that place, and a marker.
    unfollowed: tuple[tuple[str, str, str], ...] = ()


class IndexOrder(NamedTuple):
    """uv's and Poetry's limits on which index may supply a package."""

    first_index: bool = False  # only the first that has the package; the extra indexes precede the default one
    packages: tuple[tuple[str, str], ...] = ()  # names, each with its only index
    explicit: tuple[str, ...] = ()  # indexes that supply no other package
    supplemental: tuple[str, ...] = ()  # indexes that are asked only when no other has a release that fits


@dataclass(frozen=True)
class IndexSettings:
    """Where packages come from. URLs may hold credentials."""

    index_url: str | None = None  # None: the index that the user's installer would use
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    offline: bool = False
    refresh: bool = False  # trust no cached project page
    like_pip: bool = False  # merge the named indexes: to predict pip, or to find files whose hashes are known
    any_age: bool = False  # a release's files are only read, so a cached page of any age that lists it will do
    needs_urls: bool = False  # the result names each file's URL, which compat/wheels/ lacks
    shipped_platform: str | None = None  # a list in compat/wheels/ that may stand in for PyPI's pages
    order: IndexOrder = field(default_factory=IndexOrder)  # its URLs hold no credentials
    wanted: tuple[tuple[str, str], ...] = ()  # names with the versions that fit, if there is a supplemental index
    located: tuple[str, ...] = ()  # the packages whose URL or index the user gave, whatever a repository says
    kept: tuple[tuple[str, str], ...] = ()  # the earlier lock's git packages that are to stay, each with its URL


class UnusableFile(Exception):
    """The file arrived, but its metadata is malformed, oversized, another package's, or cannot be built."""


class BrokenArchive(UnusableFile):
    """The bytes are not a sound archive. Only a hash can tell whether the file or its delivery is to blame."""


class BuildNeeded(UnusableFile):
    """Only running the package's build code would give its metadata, and the caller forbade that."""

"""Everything besides the requirements that shapes a resolution."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from envforge.core.target import Target
from envforge.matrix.model import Matrix
from envforge.resolver.overrides import Overrides


@dataclass(frozen=True)
class Channel:
    """Where the torch family comes from."""

    build: str | None = None  # only this build of torch will do
    index_url: str | None = None  # that build's page on PyTorch's index; None is the default index
    fills_gaps: bool = False  # offer only releases whose default build does not fit


@dataclass(frozen=True)
class Policy:
    target: Target
    matrix: Matrix
    obey_matrix: bool = True  # False predicts what pip would do
    previous: Mapping[str, Version] = field(default_factory=dict)  # pins to keep while they fit
    from_image: frozenset[str] = frozenset()  # those of them that were only the image's, and so follow the image
    upgrade: frozenset[str] = frozenset()  # packages for which not even the image's version is preferred
    prereleases: bool = False
    no_binary: frozenset[str] = frozenset()  # names, or ":all:"
    only_binary: frozenset[str] = frozenset()
    build_metadata: bool = True
    skip_unbuilt: bool = True  # False takes a release whose metadata needs a build as having no dependencies
    no_deps: frozenset[str] = frozenset()  # packages whose declared dependencies are not installed
    other_build: bool = False  # torch is not the default index's build, whose CUDA libraries are then beside the point
    exclude_newer: str | None = None  # ISO 8601, UTC, to the second
    hashes: Mapping[str, frozenset[str]] = field(default_factory=dict)  # the only files that the user accepts
    overrides: Overrides = field(default_factory=dict)
    channel: Channel = Channel()
    extension_index: str | None = None  # where prebuilt CUDA extensions come from, if the user asked for them
    date: datetime.date | None = None  # the time whose releases are preferred
    dates: Mapping[str, datetime.date | None] = field(default_factory=dict)  # packages that have another, or none
    date_outranks_image: bool = False

    def date_for(self, name: str) -> datetime.date | None:
        return (
            None if name in self.upgrade or name in self.matrix.stacks["current"] else self.dates.get(name, self.date)
        )

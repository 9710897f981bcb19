"""Which releases a resolution may use, and in which order it tries them."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.core.versions import is_version
from envforge.matrix.adapters import with_adapters
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Matrix
from envforge.targets.markers import applicable, effective

#: uv's overrides, by package. Each replaces whatever the user or a package requires of the package that it names.
#: The list is empty for a package whose overrides are all for other machines.
Overrides = Mapping[str, Sequence[Requirement]]


@dataclass(frozen=True)
class Channel:
    """Where the torch family comes from."""

    build: str | None = None  # only this build of torch will do
    index_url: str | None = None  # that build's page on PyTorch's index; None is the default index
    fills_gaps: bool = False  # offer only releases whose default build does not fit


@dataclass(frozen=True)
class Dating:
    """The time whose releases are tried first."""

    date: datetime.date
    exceptions: Mapping[str, datetime.date | None]  # packages that have another date, or none
    outranks_image: bool
    named: frozenset[str]  # the project asks for these, so it had them then, whatever the index still lists
    over_image: frozenset[str]  # for these the date outranks the image in any case
    pinned: frozenset[str]  # these cannot give way to a later release


class Freed(NamedTuple):
    """A bound of the user's that has become a preference: the releases nearest to it are tried first."""

    asked: SpecifierSet  # without a build's label
    why: str = ""  # if that is known beforehand
    is_left_out: bool = False  # the line no longer brings the package in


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
    dating: Dating | None = None
    has_old_torch: bool = False  # the user wants a torch below the matrix's floor, so its companions go there too
    forward: bool = False  # the user's bounds may be freed, where the target rules them out
    avoids_compiling: bool = False  # refuse to compile a release if a later one has a wheel
    dispensable: frozenset[str] = frozenset()  # requested packages to leave out, if no release can be installed
    uncapped: frozenset[tuple[str, str]] = frozenset()  # a package, and a dependency whose upper bound is ignored
    kept_old: frozenset[str] = frozenset()  # packages whose bounds give way to an adapter's, if no wheel meets them
    freed: Mapping[str, Freed] = field(default_factory=dict)

    def image_version(self, name: str) -> Version | None:
        """The preinstalled version, if the lock leans on the image."""
        listed = self.target.preinstalled.get(name, "") if self.target.overlay else ""
        return Version(listed) if listed and is_version(listed) else None

    def is_costly(self, name: str) -> bool:
        """Whether replacing the image's release takes gigabytes or a restart, or may break the platform."""
        return self.matrix.is_torch_family(name) or name in (*self.target.platform_pins, *self.matrix.stacks["loaded"])

    @property
    def leading(self) -> Collection[str]:
        """The packages that are decided first, so that each stays as near as it can to the release that is wanted."""
        return {*self.freed, *self.dating.over_image} if self.dating and self.dating.over_image else self.freed

    def date_for(self, name: str) -> datetime.date | None:
        if self.dating is None or name in self.upgrade or name in self.matrix.stacks["current"]:
            return None
        return self.dating.exceptions.get(name, self.dating.date)


def policy_for(inputs: Inputs, target: Target, *, adapting: bool = False, **choices: Any) -> Policy:
    """The policy that the inputs' own options spell. What they uninstall is no longer in the image.

    If `adapting`, no rule holds whose fault an adapter mends.
    """
    gone = {line.name for line in inputs.uninstalls} - {line.name for line in inputs.requirements}
    preinstalled = {name: version for name, version in target.preinstalled.items() if name not in gone}
    asked = effective(inputs.requirements, target)
    hashes = {
        line.name: frozenset(digest.removeprefix("sha256:") for digest in line.hashes)
        for line in asked
        if line.name and line.hashes and all(digest.startswith("sha256:") for digest in line.hashes)
    }
    overrides = applicable(inputs.overrides, target)
    overridden = sorted({line.name for line in inputs.overrides if line.name})
    target = dataclasses.replace(target, preinstalled=preinstalled, plugin=None)
    return Policy(
        target.with_backend_for({line.name or "" for line in asked}),
        with_adapters(load_matrix()) if adapting else load_matrix(),
        prereleases=inputs.prereleases,
        no_binary=frozenset(inputs.no_binary),
        only_binary=frozenset(inputs.only_binary),
        hashes=hashes,
        has_old_torch=_wants_old_torch(inputs, target, choices.get("previous", {})),
        overrides={name: [line for line in overrides if line.name == name] for name in overridden},
        **choices,
    )


def _wants_old_torch(inputs: Inputs, target: Target, previous: Mapping[str, Version]) -> bool:
    matrix = load_matrix()
    if "torch" in previous and matrix.is_older("torch", previous["torch"]):
        return True
    recent = SpecifierSet(f">={matrix.packages['torch'].floor}")
    lines = (line for line in effective([*inputs.requirements, *inputs.constraints], target) if line.name == "torch")
    return any((line.specifier & recent).is_unsatisfiable() for line in lines)

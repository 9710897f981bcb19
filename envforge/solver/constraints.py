"""The solver's vocabulary: constraints, the candidates that could meet them, and the outcomes."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version

from envforge.core.distributions import DirectSource, DistFile
from envforge.core.lock import LearnedBound
from envforge.core.requirements import Requirement
from envforge.matrix.model import Rule
from envforge.solver.versions import VersionSet, only

Key = tuple[str, "str | None"]  # a package, or one of its extras


class Strength(enum.IntEnum):
    """Which constraint gives way in a conflict: the weakest comes first."""

    IMAGE = enum.auto()  # the image's torch, and what its platform pins
    CHOICE = enum.auto()  # a version that stays as it was chosen, while another package moves
    PREFERENCE = enum.auto()  # it avoids a warning, a changed behaviour or a very old release
    USER = enum.auto()  # what the user asked for; only `relax` moves it
    FACT = enum.auto()  # the machine, a package's metadata, a known fault


class Why(enum.Enum):
    """The reasons for a constraint that need no further detail."""

    DECLARED = enum.auto()  # a package's own metadata
    TARGET = enum.auto()  # every lock for this target holds the package
    ADAPTER = enum.auto()  # an adapter in the lock needs the package
    TORCH_BUILD = enum.auto()  # a compiled package needs a torch for the same CUDA and ABI
    IMAGE = enum.auto()  # the image has this version
    BYSTANDER = enum.auto()  # preinstalled and imported unasked: keep it, else move it, else remove it
    CHOSEN = enum.auto()  # it follows from a choice of envforge's own, so no message names it
    UNUSABLE = enum.auto()  # nothing meets it; this is how a candidate withdraws once its metadata is read


class Inspected(NamedTuple):
    """A name in the user's code that inspection missed in some releases. Unlike other bounds, no lock records it."""

    use: Requirement


#: A Requirement is a line, an import or a name in the user's code. A Rule is the matrix's, or inspection's.
Reason = Requirement | Inspected | LearnedBound | Rule | Why


@dataclass(frozen=True)
class Candidate:
    """A release that the target can install. With no version it stands for leaving the package out."""

    name: str
    version: Version | None
    extra: str | None = None
    source: DirectSource | None = None
    files: tuple[DistFile, ...] = field(default=(), compare=False)  # best first
    preinstalled: bool = field(default=False, compare=False)
    from_torch_index: bool = field(default=False, compare=False)

    @property
    def key(self) -> Key:
        return self.name, self.extra

    @property
    def is_a_folder(self) -> bool:
        return self.source is not None and self.source.kind == "directory"

    def __str__(self) -> str:
        return f"{self.name}{f'[{self.extra}]' if self.extra else ''} {self.version}"


class When(NamedTuple):
    """The releases of another package that bring a constraint with them."""

    package: str
    versions: VersionSet


@dataclass(frozen=True)
class Constraint:
    """A package, the versions that it may have, why, and how firmly."""

    name: str
    versions: VersionSet
    reason: Reason
    strength: Strength = Strength.FACT
    optional: bool = False  # leaving the package out meets it too
    extra: str | None = None
    source: DirectSource | None = None  # the package must come from this URL or path
    when: When | None = None  # None if it always holds

    def __hash__(self) -> int:
        return hash((self.name, self.versions.text))

    @property
    def key(self) -> Key:
        return self.name, self.extra

    @property
    def text(self) -> str:
        """The versions or the URL, as a message spells them after the name."""
        return f" @ {self.source.url}" if self.source else self.versions.text

    @property
    def requirement(self) -> Requirement | None:
        reason = self.reason
        return reason if isinstance(reason, Requirement) else reason.use if isinstance(reason, Inspected) else None

    @property
    def rule(self) -> Rule | None:
        return self.reason if isinstance(self.reason, Rule) else None

    @property
    def is_asked_for(self) -> bool:
        """Whether it comes from the user's project: from a line, from the code, or from a repair of its command."""
        return isinstance(self.reason, Requirement | Inspected | LearnedBound)

    @property
    def is_from_matrix(self) -> bool:
        return self.reason is Why.TORCH_BUILD or isinstance(self.reason, Rule)

    @property
    def has_ceiling(self) -> bool:
        return self.versions.has_ceiling and not self.source

    @property
    def brings_in(self) -> bool:
        """Whether the solver tries to include the package for its sake."""
        return not self.optional or self.reason is Why.BYSTANDER

    def is_met_by(self, candidate: Candidate) -> bool:
        if candidate.version is None:
            return self.optional
        return self.source in (None, candidate.source) and candidate.version in self.versions


def same_as(pin: Candidate) -> Constraint:
    """A constraint that the solution has this very release."""
    assert pin.version
    return Constraint(pin.name, only(pin.version), Why.CHOSEN, source=pin.source)


def hold(pin: Candidate) -> Constraint:
    """A constraint that the package stays at this release, if it stays at all."""
    assert pin.version
    return Constraint(pin.name, only(pin.version), Why.CHOSEN, Strength.CHOICE, optional=True, source=pin.source)


def image_hold(name: str, version: Version) -> Constraint:
    return Constraint(name, only(version), Why.IMAGE, Strength.IMAGE, optional=True)


class Edge(NamedTuple):
    constraint: Constraint
    parent: Candidate | None  # None for a constraint of the problem itself


@dataclass(frozen=True)
class Graph:
    """One release of each package, with every constraint that brought a package in."""

    pins: dict[str, Candidate]
    edges: list[Edge]

    @property
    def versions(self) -> dict[str, Version]:
        return {name: pin.version for name, pin in self.pins.items() if pin.version}


class DeadEnd(NamedTuple):
    """`constraints` leave a package only the versions in `left`, and none of those works."""

    name: str
    constraints: tuple[Constraint, ...]
    left: tuple[Version, ...]


class Conflict(Exception):
    """No solution: `edges` cannot all be met."""

    def __init__(self, edges: list[Edge], dead_ends: list[DeadEnd]) -> None:
        super().__init__()
        self.edges = edges
        self.dead_ends = dead_ends

    @property
    def culprits(self) -> list[Requirement]:
        """The user's own requirements and constraints behind it."""
        written = (edge.constraint.requirement for edge in self.edges)
        return list({id(requirement): requirement for requirement in written if requirement}.values())


def checked(
    roots: Sequence[Constraint],
    chosen: Mapping[Key, Candidate],
    constraints_of: Callable[[Candidate], Iterable[Constraint]],
) -> Graph | None:
    """Walk from the roots and test every constraint on the way. Choices that nothing reaches are dropped."""
    reached: dict[Key, Candidate] = {}
    edges: list[Edge] = []
    limits: list[Constraint] = []
    queue = [Edge(root, None) for root in roots]
    for edge in queue:
        constraint = edge.constraint
        candidate = chosen.get(constraint.key)
        is_absent = candidate is None or candidate.version is None
        if constraint.optional and (is_absent or not constraint.brings_in):
            limits.append(constraint)
            continue
        if candidate is None or not constraint.is_met_by(candidate):
            return None
        edges.append(edge)
        if constraint.key not in reached:
            reached[constraint.key] = candidate
            queue += [Edge(further, candidate) for further in constraints_of(candidate)]
    if not all(limit.is_met_by(reached[limit.key]) for limit in limits if limit.key in reached):
        return None
    return Graph({name: candidate for (name, extra), candidate in reached.items() if extra is None}, edges)

"""The resolver's vocabulary: dependencies, the candidates that could meet them, and the outcomes."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.distributions import DirectSource, DistFile
from envforge.core.requirements import Requirement
from envforge.matrix.model import Rule

Key = tuple[str, "str | None"]  # a package, or one of its extras


class DependencyKind(enum.Enum):
    USER = enum.auto()  # a requirement or constraint from the inputs
    STACK = enum.auto()  # every lock for this target holds it
    DECLARED = enum.auto()  # a package's own metadata
    RULE = enum.auto()  # the matrix
    HOLD = enum.auto()  # the image's version, given up only if nothing else works
    BYSTANDER = enum.auto()  # preinstalled and imported unasked: keep it, else move it, else remove it
    SAME = enum.auto()  # bookkeeping: exactly this candidate
    UNUSABLE = enum.auto()  # nothing meets it; this is how a candidate withdraws once its metadata is read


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

    def __str__(self) -> str:
        return f"{self.name}{f'[{self.extra}]' if self.extra else ''} {self.version}"


@dataclass(frozen=True, eq=False)
class Dependency:
    name: str
    kind: DependencyKind
    accepts: Callable[[Version], bool]
    text: str = ""  # the accepted versions, for people
    extra: str | None = None
    optional: bool = False  # leaving the package out meets it too
    exact: bool = False
    source: DirectSource | None = None
    requirement: Requirement | None = None
    rule: Rule | None = None

    @property
    def key(self) -> Key:
        return self.name, self.extra

    @property
    def has_ceiling(self) -> bool:
        return not self.source and any(operator in self.text for operator in ("<", "~=", "=="))

    def is_met_by(self, candidate: Candidate) -> bool:
        if candidate.version is None:
            return self.optional
        return self.source in (None, candidate.source) and self.accepts(candidate.version)


class Edge(NamedTuple):
    dependency: Dependency
    parent: Candidate | None


class DeadEnd(NamedTuple):
    """`dependencies` leave a package only the versions in `left`, and none of those works."""

    name: str
    dependencies: tuple[Dependency, ...]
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
        written = (edge.dependency.requirement for edge in self.edges)
        return list({id(each): each for each in written if each}.values())


class Specified:
    """A specifier as a Dependency's `accepts`. It accepts nothing below `lowest` or above `highest`."""

    def __init__(self, specifier: SpecifierSet) -> None:
        self._specifier = specifier
        # A search asks about each release many times. By identity, as `===` tells 1.0 from 1.0.0; the entry holds it.
        self._verdicts: dict[int, tuple[bool, Version]] = {}

    def __call__(self, version: Version) -> bool:
        known = self._verdicts.get(id(version))
        if known is None:
            known = self._verdicts[id(version)] = self._specifier.contains(version, prereleases=True), version
        return known[0]

    @functools.cached_property
    def lowest(self) -> Version | None:
        return max(self._operands(">=", ">", "~="), default=None)

    @functools.cached_property
    def highest(self) -> Version | None:
        return min(self._operands("<"), default=None)  # not "<=", which accepts its operand's local versions

    @functools.cached_property
    def pin(self) -> Version | None:
        """It accepts only this version, and local builds of it."""
        pins = (clause.version for clause in self._specifier if clause.operator == "==")
        return next((Version(pin) for pin in pins if not pin.endswith("*")), None)

    def _operands(self, *operators: str) -> Iterator[Version]:
        return (Version(clause.version) for clause in self._specifier if clause.operator in operators)


def specified(
    name: str,
    specifier: SpecifierSet,
    extras: frozenset[str],
    kind: DependencyKind,
    *,
    optional: bool = False,
    source: DirectSource | None = None,
    requirement: Requirement | None = None,
) -> Iterator[Dependency]:
    """The dependencies behind `name[extras]specifier`: the package, then each extra as a node of its own."""

    accepts = Specified(specifier)
    exact = any(clause.operator in ("==", "===") and not clause.version.endswith("*") for clause in specifier)
    text = f" @ {source.url}" if source else str(specifier)
    for extra in (None, *sorted(extras)):
        yield Dependency(name, kind, accepts, text, extra, optional, exact, source, requirement)


def exactly(
    candidate: Candidate, kind: DependencyKind, *, optional: bool = False, extra: str | None = None
) -> Dependency:
    version = candidate.version
    return Dependency(
        candidate.name,
        kind,
        lambda other: other == version,
        f"=={version}",
        extra,
        optional or version is None,
        exact=True,
        source=candidate.source,
    )


@dataclass(frozen=True)
class Solution:
    pins: dict[str, Candidate]
    edges: list[Edge]  # every dependency that brought a package in


def checked(
    roots: Sequence[Dependency],
    chosen: Mapping[Key, Candidate],
    dependencies_of: Callable[[Candidate], Iterable[Dependency]],
) -> Solution | None:
    """Walk from the roots and test every dependency on the way. Choices that nothing reaches are dropped."""
    reached: dict[Key, Candidate] = {}
    edges: list[Edge] = []
    limits: list[Dependency] = []
    queue = [Edge(dependency, None) for dependency in roots]
    for edge in queue:
        dependency = edge.dependency
        candidate = chosen.get(dependency.key)
        absent = candidate is None or candidate.version is None
        if dependency.optional and (absent or dependency.kind is not DependencyKind.BYSTANDER):
            limits.append(dependency)
            continue
        if candidate is None or not dependency.is_met_by(candidate):
            return None
        edges.append(edge)
        if dependency.key not in reached:
            reached[dependency.key] = candidate
            queue += [Edge(further, candidate) for further in dependencies_of(candidate)]
    if not all(dependency.is_met_by(reached[dependency.key]) for dependency in limits if dependency.key in reached):
        return None
    return Solution({name: candidate for (name, extra), candidate in reached.items() if extra is None}, edges)

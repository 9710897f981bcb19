"""A set of versions as a value."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass, field

from packaging.ranges import VersionRange
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.versions import ANY, alternatives, as_range, as_release

_CEILINGS = ("<", "<=", "~=", "==", "===")


@dataclass(frozen=True)
class VersionSet:
    """The versions that a constraint accepts."""

    range: VersionRange
    text: str = ""  # as a message spells it after the package's name
    by_release: bool = False  # a pre-release or a local build counts as its release, as in the matrix
    finals_only: bool = False
    plus: Version | None = None  # one more version, whatever the other fields say
    is_exact: bool = False
    has_ceiling: bool = False
    specifier: SpecifierSet | None = field(default=None, compare=False)  # if one specifier says all of it

    def __hash__(self) -> int:
        return hash(self.text)

    def __contains__(self, version: Version) -> bool:
        if self.plus is not None and version == self.plus:
            return True
        if self.finals_only and version.is_prerelease:
            return False
        return self.range.contains(as_release(version) if self.by_release else version, prereleases=True)

    def with_version(self, version: Version) -> VersionSet:
        return dataclasses.replace(self, plus=version, specifier=None)

    @property
    def names_a_prerelease(self) -> bool:
        return bool(self.specifier and self.specifier.prereleases)

    @functools.cached_property
    def lowest(self) -> Version | None:
        """A version below which none is accepted."""
        return max(self._operands(">=", ">", "~="), default=None)

    @functools.cached_property
    def highest(self) -> Version | None:
        """A version above which none is accepted."""
        return min(self._operands("<"), default=None)  # not "<=", which accepts its operand's local builds

    @functools.cached_property
    def pin(self) -> Version | None:
        """The only version that is accepted, apart from its local builds."""
        return next(iter(self._operands("==")), None)

    def _operands(self, *operators: str) -> list[Version]:
        clauses = (clause for clause in self.specifier or () if clause.operator in operators)
        return [Version(clause.version) for clause in clauses if not clause.version.endswith("*")]


ALL_VERSIONS = VersionSet(VersionRange.full())
NO_VERSIONS = VersionSet(VersionRange.empty())
FINAL_VERSIONS = VersionSet(VersionRange.full(), finals_only=True)


def specified(specifier: SpecifierSet) -> VersionSet:
    """The versions that a requirement's specifier accepts, pre-releases included."""
    return _specified(str(specifier))


@functools.cache  # hundreds of releases declare the same bound
def _specified(text: str) -> VersionSet:
    specifier = SpecifierSet(text)
    return VersionSet(
        specifier.to_range(),
        text,
        is_exact=any(clause.operator in ("==", "===") and not clause.version.endswith("*") for clause in specifier),
        has_ceiling=any(clause.operator in _CEILINGS for clause in specifier),
        specifier=specifier,
    )


@functools.cache
def ruled(versions: str) -> VersionSet:
    """The versions that a rule spells, such as `<2 || >=2.3`."""
    has_ceiling = any(clause.operator in _CEILINGS for specifier in alternatives(versions) for clause in specifier)
    return VersionSet(as_range(versions), "" if versions == ANY else versions, by_release=True, has_ceiling=has_ceiling)


def outside(versions: str) -> VersionSet:
    """The versions that a rule's `versions` leave out."""
    return VersionSet(~as_range(versions), f"not {versions}", by_release=True)


def only(version: Version) -> VersionSet:
    """This very version, without its local builds."""
    return VersionSet(VersionRange.singleton(version), f"=={version}", is_exact=True, has_ceiling=True)


def at_least(version: Version) -> VersionSet:
    return VersionSet(VersionRange.from_bounds(version), f">={version}")


def above(version: Version) -> VersionSet:
    return VersionSet(VersionRange.from_bounds(version, include_lower=False), f">{version}")


def is_nightly(version: Version) -> bool:
    """Whether this is a build such as 2.17.0.dev20261230+cpu, which only an index that the user named can have."""
    return version.is_devrelease and version.local is not None

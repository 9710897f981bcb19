"""uv's overrides: each replaces whatever the user or a package requires of the package that it names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement as Declared
from packaging.utils import canonicalize_name

from envforge.core.requirements import Requirement

Overrides = Mapping[str, Sequence[Requirement]]  # empty for a package whose overrides are all for other machines


def overridden_roots(requirements: Sequence[Requirement], overrides: Overrides) -> list[Requirement]:
    return [each for written in requirements for each in _in_place_of(written, overrides)]


def _in_place_of(written: Requirement, overrides: Overrides) -> Sequence[Requirement]:
    if written.name is None or written.name not in overrides:
        return [written]
    own = overrides[written.name]
    # A conflict names its culprits by identity, so an override stays the object that it is.
    return [written] if any(each is written for each in own) else own


def overridden(declared: Declared, overrides: Overrides) -> list[Declared]:
    name = canonicalize_name(declared.name)
    if name not in overrides:
        return [declared]
    return [
        Declared(f"{name}[{','.join(sorted(each.extras))}]" + (f" @ {each.url}" if each.url else str(each.specifier)))
        for each in overrides[name]
    ]

"""The versions that each use needs, and what the code will meet among a given set of versions."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.ranges import VersionRange
from packaging.version import Version

from envforge.analysis import history
from envforge.analysis.api.needs import Need
from envforge.analysis.code.model import PYTHON, Code, Use
from envforge.analysis.history import Availability
from envforge.core.findings import Finding
from envforge.core.requirements import Bound, CodeLine, Requirement, exact_version
from envforge.core.versions import as_range, as_requirement, covers, has_ceiling

REMOVED, TOO_NEW = "api-removed", "api-too-new"
EVIDENCE = "measured: the names and signatures in the released wheels"


class VersionedUse(NamedTuple):
    use: Use
    needs: Availability

    @property
    def name(self) -> str:
        """The name as the user would recognise it."""
        if not self.use.keyword:
            return self.needs.name
        parts = self.use.dotted.split(".")
        return f"{'.'.join(parts[-2:] if parts[-1].islower() else parts[-1:])}({self.use.keyword}=)"

    @property
    def constraint(self) -> Requirement:
        origin, needs = self.use.place.origin, self.needs
        return Bound(needs.versions, self.name, CodeLine.of(origin), needs.instead).on(needs.package, origin)


def versioned_uses(code: Code) -> Iterator[VersionedUse]:
    """The uses of names and keywords that only some releases have."""

    @functools.cache  # code repeats the same few names
    def availability(dotted: str, keyword: str | None = None) -> Availability | None:
        return history.availability(dotted, keyword) if history.package_of(dotted) else None

    # An instance's fields are set by running code, which the history does not record.
    for use in (use for use in code.uses if use.kind != "field"):
        needs = availability(use.dotted, use.keyword)
        # Where the answer is only that of a shorter name, the use that reached that name has it already.
        if needs and (not use.base or needs != availability(use.base)):
            yield VersionedUse(_with_caveat(use), needs)


def _with_caveat(use: Use) -> Use:
    """The use, with a caveat if it is an import in only one branch of a function."""
    place = use.place
    if use.kind in ("module", "import") and place.owner and place.conditional and not place.caveat:
        return use._replace(place=place._replace(caveat=f"only one branch of {place.owner} imports it"))
    return use


def unmet(code: Code, versions: Mapping[str, str]) -> Iterator[VersionedUse]:
    """The uses that these versions lack, less the keywords and methods of a name that is missing altogether."""

    def lacks(needs: Availability | None) -> bool:
        return bool(
            needs and needs.package in versions and not covers(needs.versions, Version(versions[needs.package]))
        )

    for versioned in versioned_uses(code):
        if lacks(versioned.needs) and not lacks(history.availability(versioned.use.base)):
            yield versioned


def yielding_to_pins(code: Code, requirements: Sequence[Requirement]) -> list[Use]:
    """The uses, with a caveat on each in a module's function that an exact pin rules out: it never ran."""
    pins = {requirement.name: version for requirement in requirements if (version := exact_version(requirement))}
    ruled_out = {
        use: needs.package
        for use in code.uses
        if use.place.in_module and use.place.owner and not use.place.caveat
        if (needs := history.availability(use.dotted, use.keyword)) and needs.package in pins
        if not covers(needs.versions, pins[needs.package])
    }
    return [
        use._replace(place=use.place._replace(caveat=f"you pin {ruled_out[use]}, so this may never run"))
        if use in ruled_out
        else use
        for use in code.uses
    ]


def constraints(code: Code) -> list[Requirement]:
    """A constraint for the first use of each name that is sure to run, and for each version that the code demands."""
    first: dict[tuple[str, str], Requirement] = {}
    for versioned in versioned_uses(code):
        if not versioned.use.place.caveat:
            first.setdefault((versioned.name, versioned.needs.versions), versioned.constraint)
    for demand in code.demands:
        if demand.versions and demand.package != PYTHON:
            bound = Bound(demand.versions, demand.check, CodeLine.of(demand.place.origin))
            first.setdefault((demand.package, demand.versions), bound.on(demand.package, demand.place.origin))
    return list(first.values())


def is_open_ended(bound: Bound) -> bool:
    return not has_ceiling(as_range(bound.versions))


def worth_recording(bounds: Sequence[Requirement]) -> list[Requirement]:
    """The bounds that hold a package back, and of the others those that the rest do not imply."""
    kept = list(bounds)
    for requirement in reversed(bounds):
        assert requirement.bound
        others = [other for other in kept if other is not requirement and other.name == requirement.name]
        if is_open_ended(requirement.bound) and _admitted(others).is_subset(_admitted([requirement])):
            kept.remove(requirement)
    return kept


def contradiction(bounds: Sequence[Requirement]) -> tuple[Requirement, Requirement] | None:
    """Two uses that no release has together."""
    for one, other in itertools.combinations(bounds, 2):
        if one.name == other.name and _admitted([one, other]).is_empty:
            return one, other
    return None


def _admitted(bounds: Iterable[Requirement]) -> VersionRange:
    ranges = (as_range(requirement.bound.versions) for requirement in bounds if requirement.bound)
    return functools.reduce(operator.and_, ranges, VersionRange.full())


def missing_names(code: Code, versions: Mapping[str, str], unreleased: Collection[str] = ()) -> Iterator[Finding]:
    """A finding for each use that these versions lack. One about an `unreleased` package is only a warning."""
    return (missing_name(versioned, versions, unreleased) for versioned in unmet(code, versions))


def missing_name(versioned: VersionedUse, versions: Mapping[str, str], unreleased: Collection[str] = ()) -> Finding:
    needs, place = versioned.needs, versioned.use.place
    found = Version(versions[needs.package])
    too_new = needs.added is not None and Version(found.base_version) < Version(needs.added)
    gone = not too_new and needs.removed is not None and Version(found.base_version) >= Version(needs.removed)
    history = f": it came in {needs.added}" if too_new else f": it was removed in {needs.removed}" if gone else ""
    caveat = place.caveat or (f"this {needs.package} is not a release" if needs.package in unreleased else "")
    change = f"write {needs.instead}" if needs.instead and not too_new else f"do without {versioned.name}"
    return Finding(
        TOO_NEW if too_new else REMOVED,
        "warning" if caveat else "error",
        (needs.package,),
        f"{needs.package} {found.public} has no {versioned.name}{history}" + (f" (but {caveat})" if caveat else ""),
        f"{as_requirement(needs.package, needs.versions)}, or {change}",
        _symptom(versioned),
        EVIDENCE,
        place.origin,
    )


def _symptom(versioned: VersionedUse) -> str:
    use, missing = versioned.use, versioned.needs.name
    owner, _, last = missing.rpartition(".")
    if use.keyword:
        *_, parent, function = use.dotted.split(".")
        if function[:1].isupper():
            function += ".__init__"
        elif parent[:1].isupper():
            function = f"{parent}.{function}"
        return f"TypeError: {function}() got an unexpected keyword argument '{use.keyword}'"
    if use.is_import:
        return Need("from" if use.kind == "import" and missing == use.dotted else "import", missing).symptom
    if use.kind == "star":
        return f"NameError: name '{last}' is not defined"
    if use.kind == "method":
        return Need("field", missing).symptom
    owner_name = owner.rpartition(".")[2]
    holder = f"type object '{owner_name}'" if owner_name[:1].isupper() else f"module '{owner}'"
    return f"AttributeError: {holder} has no attribute '{last}'"

"""Named packages that a conflict pushed far back. Old releases often declare no bounds, so they seem to fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from envforge.core.dates import YEAR
from envforge.core.errors import Refusal
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.rejection import RejectionKind
from envforge.resolver.conflict import Explanation, untried_remedies
from envforge.resolver.model import Candidate, Conflict, Dependency, DependencyKind
from envforge.resolver.resolver import Resolved

SEARCH_STEPS = 3_000  # a lock is in hand by then
ANTIQUES_TRIED = 5
CAUSES_SHOWN = 4


class _Antique(NamedTuple):
    root: Dependency
    pin: Candidate
    expected: Version  # what the requirement alone would have given
    floor: Version  # the oldest release within a year of that


def without_antiques(resolved: Resolved) -> tuple[Resolved, list[Finding]]:
    """Move other packages, where that lets a named one be recent. Each antique that stays has a warning."""
    causes: dict[str, Conflict | None] = {}
    while len(causes) < ANTIQUES_TRIED:
        antiques = {each.pin.name: each for each in _antiques(resolved)}
        name = next((name for name in antiques if name not in causes), None)
        if name is None:
            break
        floor = antiques[name].floor
        bound = Dependency(name, DependencyKind.SAME, floor.__le__, f">={floor}", optional=True)
        causes[name] = None
        try:
            trial = resolved.again(resolved.catalog.policy, [bound], SEARCH_STEPS)
        except Conflict as conflict:
            causes[name] = conflict
        except Refusal:
            continue
        else:
            if {each.pin.name for each in _antiques(trial)} < antiques.keys():
                resolved = trial
    return resolved, [_warning(each, causes.get(each.pin.name), resolved) for each in _antiques(resolved)]


def _antiques(resolved: Resolved) -> Iterator[_Antique]:
    catalog, policy = resolved.catalog, resolved.catalog.policy
    written = [root for root in resolved.roots if root.requirement and not root.extra]
    for name, root in {root.name: root for root in written if not root.optional}.items():
        pin, bounds = resolved.job.pins[name], [each for each in written if each.name == name]
        coverage = policy.matrix.packages.get(name)
        is_settled = pin.preinstalled or pin.source or policy.previous.get(name) == pin.version
        if is_settled or pin.version is None or any(each.exact for each in bounds) or (coverage and coverage.floor):
            continue  # above its floor, the matrix vouches for a covered package
        expected = next(catalog.candidates(name, bounds), pin).version
        if expected is None or expected <= pin.version:
            continue
        newer, older = (catalog.release_date(name, each) for each in (expected, pin.version))
        if newer and older and newer - older > YEAR:
            between = (each for each in catalog.versions(name) if pin.version < each <= expected)
            floor = min(each for each in between if (catalog.release_date(name, each) or newer) >= newer - YEAR)
            yield _Antique(root, pin, expected, floor)


def _warning(antique: _Antique, conflict: Conflict | None, resolved: Resolved) -> Finding:
    root, pin, expected, floor = antique
    assert root.requirement
    assert pin.version
    catalog, name = resolved.catalog, pin.name
    age = f"{pin} is from {catalog.release_date(name, pin.version):%B %Y}, far behind {expected}"
    remedies = [Remedy(RemedyKind.REQUIREMENT, f"ask for {name}>={floor} to see what must give way", name)]
    rejection = catalog.rejections.get(name, {}).get(expected)
    if rejection and rejection.kind is RejectionKind.NEEDS_BUILD:
        causes = ["its later releases have no wheel, and --no-build forbids reading their metadata"]
        remedies = [Remedy(RemedyKind.OPTION, "drop --no-build")]
    elif conflict:
        explanation = Explanation(conflict, catalog)
        causes = explanation.lines()[:CAUSES_SHOWN]
        others = [each.text for each in conflict.culprits if each.name != name and each.specifier]
        remedies = [Remedy(RemedyKind.REQUIREMENT, f"loosen {' or '.join(others)}")] if others else remedies
        remedies += [each for each in untried_remedies(explanation) if each.kind is RemedyKind.OPTION]
    else:
        causes = ["a later release would push another of your packages as far back"]
    message = "\n    ".join([f"{age}, and may not work with the rest:", *causes])
    pinned = Remedy(RemedyKind.REQUIREMENT, f"pin {name}=={pin.version} if you mean it", name)
    finding = Finding("pushed-far-back", "warning", (name,), message, origin=root.requirement.origin)
    return finding.with_remedies([*remedies, pinned])

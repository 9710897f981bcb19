"""What stops pip itself, or may: a conflict, a release with no wheel, or a URL that is no use."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from envforge.core.distributions import DirectSource, DistFile, UnusableFile
from envforge.core.errors import EnvforgeError, NetworkError
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.rejection import RejectionKind
from envforge.core.requirements import Requirement, without_marker
from envforge.core.text import without_credentials
from envforge.index.client import Index
from envforge.locking.remarks import refused_prereleases
from envforge.locking.wheels import nearest_with_wheel, only_system, other_python, pythons_served
from envforge.solver.catalog import Catalog
from envforge.solver.constraints import Candidate, Conflict, Edge, Graph, Why
from envforge.solver.explanation import CHANGE_THE_TARGET, Explanation, untried_remedies
from envforge.solver.files import FileSelector
from envforge.solver.policy import Policy
from envforge.solver.problem import direct_source, instead_of_wheel

EVIDENCE = "measured: the index's listing and the packages' own metadata"
LARGE_EXTENSION_BYTES = 1_000_000
_NO_MATCH = "ERROR: No matching distribution found"
# The rule that a shortage makes of a conflict. The first that applies wins.
_RULES = {
    RejectionKind.ABSENT: "missing-package",
    RejectionKind.NO_MATCH: "missing-version",
    RejectionKind.NO_WHEEL: "no-wheel",
    RejectionKind.WRONG_PYTHON: "no-wheel",
    RejectionKind.YANKED: "yanked",
    RejectionKind.WRONG_HASH: "wrong-hash",
}


def conflict_finding(explanation: Explanation) -> Finding:
    """A conflict as the error that pip would end with."""
    conflict, catalog = explanation.conflict, explanation.catalog
    # Several dependencies on one package are a clash. A single one fails for want of a release.
    clash = any(len(dead_end.constraints) > 1 and not dead_end.left for dead_end in conflict.dead_ends)
    kinds = {shortage.rejection.kind for shortage in explanation.shortages}
    rule = None if clash else next((rule for kind, rule in _RULES.items() if kind in kinds), None)
    heading = "this cannot be installed:" if rule else "these cannot be installed together:"
    lines, facts = explanation.lines(), explanation.lines(with_requests=False)
    message = facts[0] if len(lines) == 2 and facts and not clash else "\n    ".join([heading, *lines])
    finding = dataclasses.replace(
        explanation.finding(),
        rule=rule or "declared-conflict",
        message=message,
        symptom=_NO_MATCH if rule else "ERROR: ResolutionImpossible",
        evidence=EVIDENCE,
    )
    if rule == "no-wheel" and (release := wheelless_release(conflict)):
        held_by = next((edge.parent for edge in conflict.edges if edge.parent), None)
        finding = finding.with_remedies(_wheel_advice(*release, catalog, held_by))
    elif rule is None and (advice := _clash_advice(conflict)):
        finding = dataclasses.replace(finding, fix=advice)
    else:
        finding = finding.with_remedies(untried_remedies(explanation) or [CHANGE_THE_TARGET], "; or ")
    for requirement in conflict.culprits:  # an exported lock's markers run to hundreds of characters
        message, fix = (
            text.replace(requirement.text, without_marker(requirement.text)) for text in (finding.message, finding.fix)
        )
        finding = dataclasses.replace(finding, message=message, fix=fix)
    return finding


def _clash_advice(conflict: Conflict) -> str | None:
    """For the usual clash: one pinned release against the user's bound on what it requires."""
    bounded = {requirement.name for requirement in conflict.culprits if requirement.specifier}
    declared = {
        (parent, constraint.name, constraint.text)
        for constraint, parent in conflict.edges
        if parent and constraint.reason is Why.DECLARED
    }
    if len(declared) != 1:
        return None
    parent, name, versions = declared.pop()
    if bounded != {parent.name, name}:
        return None
    ways = [f"{name}{versions}", f"another release of {parent.name}"]
    return ", or ".join(ways[::-1] if name == "torch" else ways) + "; --fix finds the nearest that works"


def wheelless_release(conflict: Conflict) -> tuple[str, Version] | None:
    """The newest release that would have done, if the conflict is about the files of one package."""
    ends = [end for end in conflict.dead_ends if end.left]
    names = {end.name for end in ends} - {edge.parent.name for edge in conflict.edges if edge.parent}
    if len(names) != 1:
        return None
    return next(iter(names)), max(version for end in ends if end.name in names for version in end.left)


def _wheel_advice(name: str, version: Version, catalog: Catalog, held_by: Candidate | None) -> list[Remedy]:
    nearest = nearest_with_wheel(name, version, catalog)
    if not held_by and (system := only_system(name, version, catalog)):
        return [Remedy(RemedyKind.REQUIREMENT, f'add `; sys_platform == "{system}"` to its line', name)]
    kind = RemedyKind.REQUIREMENT if nearest else RemedyKind.REMOVAL
    if nearest is None:
        has_source = any(not file.is_wheel for file in catalog.index.release(name, version))
        way = f"{'have a compiler ready, or ' * has_source}do without {held_by.name if held_by else name}"
    elif held_by:
        way = f"use a release of {held_by.name} that allows {name} {nearest}, the nearest with a wheel"
    else:
        way = f"{name}=={nearest}, the nearest release with a wheel"
    pythons = pythons_served(name, version, catalog)
    return [Remedy(kind, way, name), *other_python(pythons, catalog.policy.target)]


def hazards(graph: Graph, catalog: Catalog) -> Iterator[Finding]:
    """What is wrong with the files that pip would choose."""
    policy = catalog.policy
    for pin in refused_prereleases(graph, catalog):
        message = f"only the pre-release {pin} fits, and pip does not take one unasked"
        fix = f"loosen what bounds {pin.name}, or ask for {pin.name}=={pin.version}"
        yield Finding("pre-release", "error", (pin.name,), message, fix, _NO_MATCH, EVIDENCE)
    for name, pin in graph.pins.items():
        if pin.preinstalled or not pin.files:
            continue
        if pin.files[0].yanked is not None:
            message = f"{pin} was yanked" + (f": {pin.files[0].yanked}" if pin.files[0].yanked else "")
            symptom = "WARNING: The candidate selected for download or install is a yanked version"
            yield Finding("yanked", "warning", (name,), message, f"use another release of {name}", symptom, EVIDENCE)
        if catalog.needs_compiler(pin) and not policy.no_binary & {name, ":all:"}:
            assert pin.version
            ceilings = [edge for edge in graph.edges if edge.constraint.name == name and edge.constraint.has_ceiling]
            held_by = ceilings[0].parent if ceilings and all(edge.parent for edge in ceilings) else None
            yield Finding(
                "no-wheel",
                "error" if _will_not_compile(pin, catalog) else "warning",
                (name,),
                f"{pin} has no wheel for Python {policy.target.python_minor}, so pip would have to compile it",
                symptom=f"ERROR: Failed building wheel for {name}",
                evidence=EVIDENCE,
            ).with_remedies(_wheel_advice(name, pin.version, catalog, held_by))


def _will_not_compile(pin: Candidate, catalog: Catalog) -> bool:
    """Whether compiling will surely fail: the stack's own need Rust or Arrow, and a large one a Python of its time."""
    assert pin.version
    wheels = [file for file in catalog.index.release(pin.name, pin.version) if file.is_wheel]
    minors = [int(minor) for wheel in wheels for minor in re.findall(r"-cp3(\d+)-", wheel.filename)]
    outdated = bool(minors) and max(minors) + 2 <= int(catalog.policy.target.python_minor.partition(".")[2])
    large = any((wheel.size or 0) > LARGE_EXTENSION_BYTES for wheel in wheels)
    return pin.name in catalog.policy.matrix.packages or (outdated and large)


def displaced_dependency(edge: Edge, found: str) -> Finding:
    """Warn that a later install moved a package which an earlier one depends on. pip only prints a complaint."""
    constraint, parent = edge
    assert parent
    message = f"{parent} requires {constraint.name}{constraint.text}, but a later command installs {found}"
    symptom = (
        "ERROR: pip's dependency resolver does not currently take into account all the packages that are installed"
    )
    fix = "install both in one command"
    return Finding("declared-conflict", "warning", (parent.name, constraint.name), message, fix, symptom, EVIDENCE)


def wheel_version(requirement: Requirement) -> Version | None:
    try:
        return parse_wheel_filename(_filename(requirement))[1]
    except InvalidWheelFilename:
        return None


def read_source(requirement: Requirement, policy: Policy, index: Index) -> DirectSource | Finding:
    """What a requirement's URL or path holds, found without running its code or downloading a large wheel."""
    assert requirement.url
    filename, names = _filename(requirement), (requirement.name,) if requirement.name else ()
    version = wheel_version(requirement)
    if version and (misfit := FileSelector(policy).wheel_misfit(filename)):
        symptom = f"ERROR: {filename} is not a supported wheel on this platform"
        fix = instead_of_wheel(requirement, policy)
        evidence = "measured: the tags in the wheel's name"
        return Finding(
            "wrong-wheel", "error", names, f"{filename} {misfit}", fix, symptom, evidence, requirement.origin
        )
    try:
        if not (version and requirement.name) or requirement.hashes or requirement.url.startswith("file:"):
            return direct_source(requirement, policy, index)
        file = DistFile(filename, requirement.url.partition("#")[0])
        metadata = index.metadata(requirement.name, version, file, build=False, python=policy.target.python_minor)
        return DirectSource("archive", without_credentials(file.url), metadata, file)
    except UnusableFile as error:
        return Finding(
            "unusable-source", "error", names, f"cannot use {requirement.text}: {error}", origin=requirement.origin
        )
    except EnvforgeError as error:
        if isinstance(error, NetworkError) and error.status in (404, 410):
            fix = f"correct the URL, or ask for {requirement.name or 'the package'} by name"
            evidence = "measured: the server's answer"
            return Finding(
                "missing-file",
                "error",
                names,
                error.message,
                fix,
                "ERROR: Could not install requirement",
                evidence,
                requirement.origin,
            )
        if isinstance(error, NetworkError) or error.id in ("build-needed", "unsupported-url"):
            why = "only running its build code would tell" if error.id == "build-needed" else error.message
            message = f"what {requirement.name or without_marker(requirement.text)} depends on was not judged: {why}"
            return Finding("not-judged", "warning", names, message, origin=requirement.origin)
        return Finding(error.id, "error", names, error.message, error.hint or "", origin=requirement.origin)


def _filename(requirement: Requirement) -> str:
    return unquote(urlsplit(requirement.url or "").path.rpartition("/")[2])

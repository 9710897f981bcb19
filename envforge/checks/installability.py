"""What stops pip itself, or may."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from packaging.version import Version

from envforge.core.findings import Finding
from envforge.core.requirements import without_marker
from envforge.core.target import Target
from envforge.resolver.catalog import Catalog
from envforge.resolver.conflict import culprits, describe
from envforge.resolver.model import Candidate, Conflict, DependencyKind, Edge, Solution
from envforge.resolver.resolver import Resolver
from envforge.targets.colab import COLAB_TARGETS, colab_target, recorded_images

EVIDENCE = "measured: the index's listing and the packages' own metadata"
LARGE_EXTENSION_BYTES = 1_000_000
UNREAD_SOURCES = "only running their build code would tell what these depend on, so that was not judged: "
_NO_MATCH = "ERROR: No matching distribution found"
# What the explanation says, and the rule that this makes it. The first match wins.
_KINDS = {
    r"is not on the index": "missing-package",
    r"no release matches": "missing-version",
    r"has no wheel for|needs Python": "no-wheel",
    r"was yanked": "yanked",
    r"your hashes": "wrong-hash",
}
_SYSTEM_IN_TAG = {"linux": "linux", "darwin": "macosx", "win32": "win"}


def conflict_finding(conflict: Conflict, catalog: Catalog) -> Finding:
    finding = describe(conflict, catalog, None)
    lines = finding.message.split("\n  ")[1:]
    # Several needs on one package are a clash. A single need fails for want of a release.
    clash = any(len(dead_end.dependencies) > 1 and not dead_end.left for dead_end in conflict.dead_ends)
    kind = next((rule for sign, rule in _KINDS.items() if re.search(sign, finding.message)), None)
    if kind is None or clash:
        kind, symptom, heading = (
            "declared-conflict",
            "ERROR: ResolutionImpossible",
            "these cannot be installed together:",
        )
    else:
        symptom, heading = _NO_MATCH, "this cannot be installed:"
    facts = [line for line in lines if not line.startswith("you asked for")]
    message = facts[0] if len(lines) == 2 and facts and not clash else "\n    ".join([heading, *lines])
    fix = finding.fix
    if kind == "no-wheel" and (release := wheelless_release(conflict)):
        fix = _wheel_advice(*release, catalog, held_by=next((e.parent for e in conflict.edges if e.parent), None))
    elif kind == "declared-conflict":
        fix = _clash_advice(conflict) or fix
    for requirement in culprits(conflict):  # an exported lock's markers run to hundreds of characters
        short = without_marker(requirement.text)
        message, fix = message.replace(requirement.text, short), fix.replace(requirement.text, short)
    return dataclasses.replace(finding, rule=kind, message=message, fix=fix, symptom=symptom, evidence=EVIDENCE)


def _clash_advice(conflict: Conflict) -> str | None:
    """For the usual clash: one pinned release against the user's bound on what it requires."""
    bounded = {requirement.name for requirement in culprits(conflict) if requirement.specifier}
    declared = {
        (parent, dependency.name, dependency.text)
        for dependency, parent in conflict.edges
        if parent and dependency.kind is DependencyKind.DECLARED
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


def _wheel_advice(name: str, version: Version, catalog: Catalog, held_by: Candidate | None) -> str:
    nearest = nearest_with_wheel(name, version, catalog)
    if not held_by and (system := only_system(name, version, catalog)):
        return f'add `; sys_platform == "{system}"` to its line'
    if nearest is None:
        has_source = any(not file.is_wheel for file in catalog.index.release(name, version))
        way = f"{'have a compiler ready, or ' * has_source}do without {held_by.name if held_by else name}"
    elif held_by:
        way = f"use a release of {held_by.name} that allows {name} {nearest}, the nearest with a wheel"
    else:
        way = f"{name}=={nearest}, the nearest release with a wheel"
    return ", or ".join(
        filter(None, [way, other_python(pythons_served(name, version, catalog), catalog.policy.target)])
    )


def hazards(solution: Solution, resolver: Resolver) -> Iterator[Finding]:
    """What is wrong with the files that pip would choose."""
    policy = resolver.catalog.policy
    for name, pin in solution.pins.items():
        if pin.preinstalled or not pin.files:
            continue
        if pin.files[0].yanked is not None:
            message = f"{pin} was yanked" + (f": {pin.files[0].yanked}" if pin.files[0].yanked else "")
            symptom = "WARNING: The candidate selected for download or install is a yanked version"
            yield Finding("yanked", "warning", (name,), message, f"use another release of {name}", symptom, EVIDENCE)
        if resolver.catalog.needs_compiler(pin) and not policy.no_binary & {name, ":all:"}:
            assert pin.version
            ceilings = [edge for edge in solution.edges if edge.dependency.name == name and edge.dependency.has_ceiling]
            held_by = ceilings[0].parent if ceilings and all(edge.parent for edge in ceilings) else None
            yield Finding(
                "no-wheel",
                "error" if _will_not_compile(pin, resolver.catalog) else "warning",
                (name,),
                f"{pin} has no wheel for Python {policy.target.python_minor}, so pip would have to compile it",
                _wheel_advice(name, pin.version, resolver.catalog, held_by),
                f"ERROR: Failed building wheel for {name}",
                EVIDENCE,
            )
    unread = [pin for pin in solution.pins.values() if pin in resolver.reader.unreadable]
    if unread:
        message = UNREAD_SOURCES + ", ".join(map(str, unread))
        yield Finding("not-judged", "info", tuple(pin.name for pin in unread), message)


def _will_not_compile(pin: Candidate, catalog: Catalog) -> bool:
    """A small extension often builds. The stack's own need Rust or Arrow, and a large one a Python of its time."""
    assert pin.version
    wheels = [file for file in catalog.index.release(pin.name, pin.version) if file.is_wheel]
    minors = [int(minor) for wheel in wheels for minor in re.findall(r"-cp3(\d+)-", wheel.filename)]
    outdated = bool(minors) and max(minors) + 2 <= int(catalog.policy.target.python_minor.partition(".")[2])
    large = any((wheel.size or 0) > LARGE_EXTENSION_BYTES for wheel in wheels)
    return pin.name in catalog.policy.matrix.packages or (outdated and large)


def broken_promise(edge: Edge, found: str) -> Finding:
    """A later install moved a package that an earlier one depends on. pip only prints a complaint."""
    dependency, parent = edge
    assert parent
    message = f"{parent} requires {dependency.name}{dependency.text}, but a later command installs {found}"
    symptom = (
        "ERROR: pip's dependency resolver does not currently take into account all the packages that are installed"
    )
    fix = "install both in one command"
    return Finding("declared-conflict", "warning", (parent.name, dependency.name), message, fix, symptom, EVIDENCE)


def pythons_served(name: str, version: Version, catalog: Catalog) -> set[int]:
    """The minor versions of Python 3 that it has wheels for, on the target's system."""
    system = _SYSTEM_IN_TAG.get(catalog.policy.target.system, "")
    names = (file.filename for file in catalog.index.releases(name).get(version, ()))
    return {int(tag[1]) for filename in names if (tag := re.search(rf"-cp3(\d+)-cp3\w+-[a-z]*?{system}", filename))}


def only_system(name: str, version: Version, catalog: Catalog) -> str | None:
    """The `sys_platform` that all its wheels are for, if that is not the target's: pywin32 in a Windows freeze."""
    files = catalog.index.releases(name).get(version, ())
    if not all(file.is_wheel for file in files):
        return None  # its source may well build here
    wheels = [file.filename.rpartition("-")[2] for file in files]
    others = (system for system in _SYSTEM_IN_TAG if system != catalog.policy.target.system)
    system = next((each for each in others if wheels and all(_is_for(each, tag) for tag in wheels)), None)
    return None if nearest_with_wheel(name, version, catalog) else system


def _is_for(system: str, platform_tag: str) -> bool:
    return re.match(f"[a-z]*?{_SYSTEM_IN_TAG[system]}", platform_tag) is not None


def nearest_with_wheel(name: str, version: Version, catalog: Catalog) -> Version | None:
    """The next later release, else the last earlier one."""
    releases = catalog.index.releases(name)
    ordered = sorted(each for each in releases if not (each.is_prerelease or each.local))
    later, earlier = [each for each in ordered if each > version], [each for each in ordered if each < version]
    for each in (*later, *reversed(earlier)):
        chosen = catalog.selector.select(name, releases[each], allow_yanked=False)
        if not isinstance(chosen, str) and chosen[0].is_wheel:
            return each
    return None


def other_python(minors: set[int], target: Target) -> str | None:
    """How to get the newest of these Pythons that the target offers."""
    minors = minors - {Version(target.python_minor).minor}
    if target.name not in COLAB_TARGETS:
        return f"use Python 3.{max(minors)} (--python 3.{max(minors)})" if minors else None
    for image in recorded_images(target.name):
        python = colab_target(target.name, image).python_minor
        if Version(python).minor in minors:
            return f"choose Colab's runtime version {image}, which has Python {python} (--image {image})"
    return None

"""Turn a resolution into the lock's packages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from urllib.parse import quote

from envforge.core.distributions import DirectSource
from envforge.core.frozen import FrozenDict
from envforge.core.lock import LockedPackage
from envforge.core.requirements import Requirement
from envforge.core.versions import covers
from envforge.resolver.catalog import Catalog
from envforge.resolver.model import Candidate, DependencyKind, Edge
from envforge.resolver.resolver import Resolved


def locked_packages(
    resolved: Resolved, bounds: Sequence[Requirement] = ()
) -> tuple[tuple[LockedPackage, ...], tuple[str, ...]]:
    """The packages, and the names of those that only the image can supply."""
    pins = resolved.whole.pins
    names = _to_install(resolved)
    incoming: dict[str, list[Edge]] = {name: [] for name in names}
    for edge in resolved.whole.edges:
        if edge.dependency.name in names and (edge.parent is None or edge.parent.name in names):
            incoming[edge.dependency.name].append(edge)
    left_out = tuple(name for name in sorted(names) if not (pins[name].files or pins[name].source))
    packages = tuple(
        _locked(pins[name], incoming[name], resolved, bounds) for name in sorted(names) if name not in left_out
    )
    return packages, left_out


def image_versions(resolved: Resolved, removed: Iterable[str]) -> FrozenDict[str, str]:
    """Enough of an unnamed image to resolve the same inputs on it again."""
    target = resolved.catalog.policy.target
    names = {*resolved.whole.pins, *resolved.remove, *removed, *target.platform_pins}
    return FrozenDict(each for each in target.preinstalled.items() if target.has_unnamed_image and each[0] in names)


def _to_install(resolved: Resolved) -> set[str]:
    """The job, what else must change in the image, and all that those need. A bystander that stays needs no line."""
    children: dict[str, list[str]] = {}
    for dependency, parent in resolved.whole.edges:
        if parent:
            children.setdefault(parent.name, []).append(dependency.name)
    queue = [name for name, pin in resolved.whole.pins.items() if name in resolved.job.pins or not pin.preinstalled]
    names = set(queue)
    while queue:
        found = set(children.get(queue.pop(), ())) - names
        names |= found
        queue += found
    return names


def _locked(pin: Candidate, edges: list[Edge], resolved: Resolved, bounds: Sequence[Requirement]) -> LockedPackage:
    assert pin.version
    catalog = resolved.catalog
    # The variant's page is no index to an installer, so a lock points at the one file.
    files = pin.files[:1] if pin.from_torch_index else pin.files
    files = tuple(file._replace(sha256=catalog.index.sha256(file)) for file in files)
    image = catalog.image_version(pin.name)
    return LockedPackage(
        pin.name,
        # The public version lets the image change its build, as Colab did from cu128 to cu130.
        pin.version.public if pin.preinstalled else str(pin.version),
        files,
        url=_url(pin.source) if pin.source else files[0].url if pin.from_torch_index else None,
        editable=any(edge.dependency.requirement and edge.dependency.requirement.editable for edge in edges),
        via=tuple(sorted({*_reasons(pin, edges), *_deciding_bounds(pin, bounds, catalog)})) or ("the image",),
        preinstalled=pin.preinstalled,
        replaces=str(image) if image and not pin.preinstalled else None,
        from_source=not (files and files[0].is_wheel),
    )


def _url(source: DirectSource) -> str:
    url = f"{source.url}@{source.commit}" if source.commit else source.url
    return f"{url}#subdirectory={quote(source.subdirectory)}" if source.subdirectory else url


def _deciding_bounds(pin: Candidate, bounds: Sequence[Requirement], catalog: Catalog) -> Iterator[str]:
    """The code's bounds that rule out the newest release or the image's."""
    for requirement in bounds:
        if requirement.bound and requirement.name == pin.name and not pin.source:
            versions, use, where, _ = requirement.bound
            rivals = filter(None, (catalog.image_version(pin.name), *catalog.newest(pin.name)))
            if not all(covers(versions, rival) for rival in rivals):
                yield f"{where}: {use} needs {versions.replace(', ', ',')}"


def _reasons(pin: Candidate, edges: list[Edge]) -> Iterator[str]:
    declaring = {parent.name for dependency, parent in edges if parent and dependency.kind is DependencyKind.DECLARED}
    for dependency, parent in edges:
        if dependency.requirement and dependency.requirement.bound:
            continue
        if dependency.requirement:
            file = dependency.requirement.origin.file
            yield PurePath(file).name.replace(",", "") if file else "the command line"
        elif dependency.kind is DependencyKind.STACK:
            yield "the target"
        elif dependency.kind is DependencyKind.BYSTANDER and not pin.preinstalled:
            yield "the image (its version does not fit)"
        elif parent and parent.name != pin.name:
            undeclared = dependency.rule and parent.name not in declaring
            yield f"{parent.name} [{dependency.rule.id}]" if dependency.rule and undeclared else parent.name

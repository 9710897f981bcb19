"""Record a solution as a lock, and read a lock's packages back as requirements."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from urllib.parse import quote

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.distributions import DirectSource, IndexSettings
from envforge.core.findings import Finding
from envforge.core.frozen import FrozenDict
from envforge.core.lock import LearnedBound, Lock, LockedPackage
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.core.text import without_credentials
from envforge.core.versions import covers
from envforge.critics.critic import STEERED
from envforge.critics.matrix import misfits_in_the_image
from envforge.formats.lock_inputs import add_recorded_options, spelled
from envforge.index.selection import logins_in, with_login
from envforge.matrix.load import load_matrix
from envforge.solver.constraints import Candidate, Edge, Strength, Why
from envforge.solver.prebuilt import extension_index, is_prebuilt
from envforge.solver.solver import Solution
from envforge.targets.markers import effective

_MOVE_NOTE = "inspection: "  # how the lock format starts the `via` note of a pin that inspection chose
_IMPORT_NOTE = "import: "  # and that of a package which was found for an unknown import


def lock_of(solution: Solution, inputs: Inputs, settings: IndexSettings) -> Lock:
    """The solution's packages, and where they come from."""
    policy, pins = solution.problem.policy, solution.whole.pins
    target, names = policy.target, solution.to_install
    incoming: dict[str, list[Edge]] = {name: [] for name in sorted(names - solution.left_out)}
    for edge in solution.whole.edges:
        if edge.constraint.name in incoming and (edge.parent is None or edge.parent.name in names):
            incoming[edge.constraint.name].append(edge)
    bounds = _code_bounds(inputs, solution)
    removed = {*solution.remove, *misfits_in_the_image(solution)}
    # Enough of an unnamed image to solve the same inputs on it again.
    met = {*pins, *removed, *target.platform_pins} if target.has_unnamed_image else set()
    return Lock(
        target,
        tuple(_package(pins[name], edges, solution, bounds) for name, edges in incoming.items()),
        policy.matrix.date,
        remove=tuple(sorted({*removed, *(line.name for line in inputs.uninstalls if line.name)} - pins.keys())),
        overlay=target.overlay,
        left_out=tuple(sorted(solution.left_out)),
        image_versions=FrozenDict((name, version) for name, version in target.preinstalled.items() if name in met),
        index_url=settings.index_url and without_credentials(settings.index_url),
        extra_index_urls=tuple(map(without_credentials, settings.extra_index_urls)),
        find_links=tuple(map(without_credentials, settings.find_links)),
        no_index=settings.no_index,
        index_order=settings.order,
        exclude_newer=policy.exclude_newer,
        fallback=solution.problem.torch.fallback,
        logins=logins_in(settings, inputs),
    )


def with_inputs(lock: Lock, inputs: Inputs, solution: Solution, target: Target, folder: Path) -> Lock:
    """The lock with a record of what it was made from, for a file in `folder`."""
    in_force = set(map(id, effective(inputs.requirements, target)))
    written = (line for line in inputs.constraints if not line.bound)
    return dataclasses.replace(
        lock,
        target=target,
        inputs=spelled([line for line in inputs.requirements if id(line) in in_force or line.marker], folder),
        constraints=spelled([*written, *_code_bounds(inputs, solution)], folder),
        overrides=spelled(inputs.overrides, folder),
        prereleases=inputs.prereleases,
        only_binary=tuple(sorted(inputs.only_binary)),
        no_binary=tuple(sorted(inputs.no_binary)),
    )


def without_implied_bounds(constraints: Sequence[Requirement]) -> list[Requirement]:
    """The user's constraints, and then those of the code's bounds that the others do not imply. It sets hundreds."""
    written, uses = [line for line in constraints if not line.bound], [line for line in constraints if line.bound]
    if not uses:
        return written
    from envforge.analysis.code.bounds import worth_recording

    return [*written, *worth_recording(uses)]


def with_move_notes(lock: Lock, findings: Sequence[Finding], previous: Lock | None) -> Lock:
    """Say beside each pin why inspection chose it.

    Locking again starts from the pin and meets no fault, so the note of `previous` stays for as long as its pin does.
    """
    moves = (finding for finding in findings if finding.rule == STEERED and not finding.missing)
    fresh = {move.packages[0]: _MOVE_NOTE + move.statement.replace(", ", " ").replace(";", "") for move in moves}
    earlier = {
        (package.name, package.version): note
        for package in (previous.packages if previous else ())
        for note in package.via
        if note.startswith(_MOVE_NOTE)
    }

    def noted(package: LockedPackage) -> LockedPackage:
        note = fresh.get(package.name) or earlier.get((package.name, package.version))
        return dataclasses.replace(package, via=(*package.via, note)) if note else package

    return dataclasses.replace(lock, packages=tuple(map(noted, lock.packages)))


def with_import_notes(lock: Lock, notes: Mapping[str, str]) -> Lock:
    """Say beside each of these packages what evidence led to it."""

    def noted(package: LockedPackage) -> LockedPackage:
        note = notes.get(package.name)
        return dataclasses.replace(package, via=(*package.via, _IMPORT_NOTE + note)) if note else package

    return dataclasses.replace(lock, packages=tuple(map(noted, lock.packages)))


def import_notes(lock: Lock) -> dict[str, str]:
    """The inverse of `with_import_notes`."""
    notes = ((package.name, note) for package in lock.packages for note in package.via)
    return {name: note.removeprefix(_IMPORT_NOTE) for name, note in notes if note.startswith(_IMPORT_NOTE)}


def pin_of(package: LockedPackage) -> Requirement:
    text = f"{package.name}=={package.version}"
    from_torch_index = load_matrix().is_torch_family(package.name) and Version(package.version).local
    if package.url and not from_torch_index:
        hashes = tuple(f"sha256:{digest}" for digest in package.hashes)
        return Requirement(package.name, text, url=package.url, editable=package.editable, hashes=hashes)
    return Requirement(package.name, text, specifier=SpecifierSet(f"=={package.version}"))


def as_pins(overlay: Lock, folder: Path) -> Inputs:
    """An overlay's packages as the inputs for an empty machine, which may get another build of torch."""
    has_extensions = extension_index(asked=False, previous=overlay)

    def for_any_build(package: LockedPackage) -> LockedPackage:
        if has_extensions and is_prebuilt(package):
            return dataclasses.replace(package, version=Version(package.version).public, url=None)
        return dataclasses.replace(package, url=package.url and with_login(package.url, overlay))

    kept = (package for package in overlay.packages if not load_matrix().torch.is_runtime(package.name))
    inputs = Inputs(requirements=[pin_of(for_any_build(package)) for package in kept])
    add_recorded_options(inputs, overlay, folder)
    return inputs


def completed(overlay: Lock, whole: Lock) -> Lock:
    """The overlay with the packages of `whole`, each still noted with what needed it."""
    via = {package.name: package.via for package in overlay.packages}
    packages = (dataclasses.replace(package, via=via.get(package.name, package.via)) for package in whole.packages)
    return dataclasses.replace(overlay, packages=tuple(packages), overlay=False, left_out=(), fallback=whole.fallback)


def _code_bounds(inputs: Inputs, solution: Solution) -> list[Requirement]:
    """The bounds that the code's names set, and those that keep a behaviour which it relies on."""
    preferred = (root.reason for root in solution.problem.roots if root.strength is Strength.PREFERENCE)
    uses = [*inputs.constraints, *(reason for reason in preferred if isinstance(reason, Requirement))]
    return without_implied_bounds([use for use in uses if use.bound])


def _package(pin: Candidate, edges: list[Edge], solution: Solution, bounds: Sequence[Requirement]) -> LockedPackage:
    assert pin.version
    catalog = solution.catalog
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
        editable=any(constraint.requirement and constraint.requirement.editable for constraint, _ in edges),
        via=tuple(sorted({*_reasons(pin, edges), *_deciding_bounds(pin, bounds, solution)})) or ("the image",),
        preinstalled=pin.preinstalled,
        replaces=str(image) if image and not pin.preinstalled else None,
        from_source=not (files and files[0].is_wheel),
    )


def _url(source: DirectSource) -> str:
    url = f"{source.url}@{source.commit}" if source.commit else source.url
    return f"{url}#subdirectory={quote(source.subdirectory)}" if source.subdirectory else url


def _deciding_bounds(pin: Candidate, bounds: Sequence[Requirement], solution: Solution) -> Iterator[str]:
    """A note for each of the code's bounds that rules out the newest release or the image's."""
    catalog = solution.catalog
    for requirement in bounds:
        if (bound := requirement.bound) and requirement.name == pin.name and not pin.source:
            rivals = filter(None, (catalog.image_version(pin.name), *catalog.newest(pin.name)))
            if not all(covers(bound.versions, rival) for rival in rivals):
                yield f"{bound.where}: {bound.use} needs {bound.versions.replace(', ', ',')}"


def _reasons(pin: Candidate, edges: list[Edge]) -> Iterator[str]:
    """A note for each thing that brings the package in."""
    declaring = {parent.name for constraint, parent in edges if parent and constraint.reason is Why.DECLARED}
    for constraint, parent in edges:
        if requirement := constraint.requirement:
            file = requirement.origin.file
            if not requirement.bound:
                yield PurePath(file).name.replace(",", "") if file else "the command line"
        elif isinstance(constraint.reason, LearnedBound):
            yield "run --repair"
        elif constraint.reason is Why.TARGET:
            yield "the target"
        elif constraint.reason is Why.ADAPTER:
            yield "an adapter"
        elif constraint.reason is Why.BYSTANDER and not pin.preinstalled:
            yield "the image (its version does not fit)"
        elif parent and parent.name != pin.name:
            is_undeclared = parent.name not in declaring
            yield f"{parent.name} [{constraint.rule.id}]" if constraint.rule and is_undeclared else parent.name

"""Lock on top of an earlier lock: a file must not change under its pin."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from envforge.commands.inputs import CommandInputs
from envforge.commands.lock_trust import BrokenLock
from envforge.commands.locking import lock_inputs
from envforge.core.findings import Finding, worst_first
from envforge.core.lock import Lock, Locked, LockedPackage
from envforge.core.options import Request
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs, exact_version
from envforge.core.target import Target
from envforge.formats.lock_inputs import parse_recorded
from envforge.index.client import Index
from envforge.index.selection import indexes_of
from envforge.matrix.load import load_matrix
from envforge.resolver.roots import applicable


def relock(
    given: CommandInputs,
    target: Target,
    request: Request,
    reporter: Reporter,
    *,
    previous: Lock | None,
    folder: Path = Path(),
    preferred: Mapping[str, str] | None = None,
) -> Locked:
    """`lock_inputs`, with a record of the input files. `preferred` versions outrank those of `previous`."""
    inputs = given.inputs_on(target)
    inputs.preferred = {**_foreign_pins(inputs, target, request, previous, reporter), **(preferred or {})}
    cutoff = request.lock.exclude_newer or inputs.exclude_newer or (given.lock and given.lock.exclude_newer)
    request = dataclasses.replace(request, lock=dataclasses.replace(request.lock, exclude_newer=cutoff or None))
    lock, findings = lock_inputs(inputs, target, request, reporter, previous=previous, folder=folder)
    if previous and _with_new_files(previous, lock, request) and not request.index.refresh:
        # The cached pages may be older than the lock.
        request = dataclasses.replace(request, index=dataclasses.replace(request.index, refresh=True))
        lock, findings = lock_inputs(inputs, target, request, Reporter(), previous=previous, folder=folder)
    replaced = list(_replaced_files(previous, lock, request)) if previous else []
    if replaced and not request.lock.upgrade:
        raise BrokenLock(replaced)
    warnings = [*replaced, *_unhashed_dependencies(inputs, lock)]
    findings = worst_first([*(dataclasses.replace(each, severity="warning") for each in warnings), *findings])
    return Locked(dataclasses.replace(lock, record=given.record(folder)), findings)


def _foreign_pins(
    inputs: Inputs, target: Target, request: Request, previous: Lock | None, reporter: Reporter
) -> dict[str, str]:
    """Those of a uv.lock or poetry.lock that is an input or, for a first lock, lies beside one."""
    pins = inputs.pins
    projects = [Path(source) for source in inputs.sources if Path(source).name == "pyproject.toml"]
    if request.lock.upgrade or request.lock.as_of:
        return {}
    if projects and not (pins or previous):
        from envforge.formats.foreign_locks import pins_beside

        if found := pins_beside(projects[0]):
            path, pins = found
            reporter.note(f"Starting from the pins of {path}")
    # Replacing the image's torch costs gigabytes, and replacing what the platform pins can break it.
    matrix = load_matrix()
    image = target.preinstalled if target.overlay else {}
    costly = (name for name in image if matrix.is_torch_family(name) or matrix.torch.is_runtime(name))
    spared = {*costly, *(target.platform_pins if image else ()), *_upgraded(request)}
    return {
        pin.name: str(exact_version(pin)) for pin in applicable(pins, target) if pin.name and pin.name not in spared
    }


def _upgraded(request: Request) -> set[str | None]:
    return {parse_recorded(text, Path()).name for text in request.lock.upgrade_packages}


def _with_new_files(previous: Lock, lock: Lock, request: Request) -> list[tuple[LockedPackage, LockedPackage]]:
    """The kept pins that lose one hash and gain another, unless -P names them."""
    named = _upgraded(request)
    before = {package.name: package for package in previous.packages}
    return [
        (old, new)
        for new in lock.packages
        if new.name not in named and (old := before.get(new.name)) and (old.version, old.url) == (new.version, new.url)
        if set(old.hashes) - set(new.hashes) and set(new.hashes) - set(old.hashes)
    ]


def _replaced_files(previous: Lock, lock: Lock, request: Request) -> Iterator[Finding]:
    """A release that still lists the locked files is no fault: another Python, or a new wheel, chose others."""
    for old, new in _with_new_files(previous, lock, request):
        with Index(indexes_of(lock, request.index), Reporter()) as index:
            files = () if new.url else index.releases(new.name).get(Version(new.version), ())
            gone = set(old.hashes) - set(new.hashes)
            for file in files:
                gone -= {index.sha256(file)} if gone else set()
        if gone:
            message = (
                f"{new.name} {new.version} was locked with sha256:{min(gone)[:12]}..., and no file of it has that "
                "hash now: the file was replaced, or the lock was edited"
            )
            fix = f"find out why; to accept what is there now, lock with -P {new.name}"
            yield Finding("hash-changed", "error", (new.name,), message, fix)


def _unhashed_dependencies(inputs: Inputs, lock: Lock) -> Iterator[Finding]:
    hashed = {each.name for each in inputs.requirements if each.hashes}
    if hashed:
        from envforge.checks.completeness import unpinned_dependencies

        installed = (package for package in lock.packages if not package.preinstalled)
        needed_by = {package.name: parent for package in installed for parent in package.via if parent in hashed}
        yield from unpinned_dependencies(applicable(inputs.requirements, lock.target), needed_by)

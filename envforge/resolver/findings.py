"""What the user should know about a lock."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping

from envforge.core.distributions import Metadata
from envforge.core.findings import Finding
from envforge.core.lock import Lock
from envforge.matrix.assess import assess
from envforge.resolver.catalog import Catalog
from envforge.resolver.dependencies import DependencyReader
from envforge.resolver.model import Candidate, Solution
from envforge.resolver.own_torch import own_torch_findings
from envforge.resolver.prebuilt import compile_remarks
from envforge.resolver.resolver import Resolved

UNREADABLE_SHOWN = 3
OLD_PINS_SHOWN = 2  # more share one finding


def remarks(lock: Lock, resolved: Resolved, misfits: Mapping[str, Finding]) -> Iterator[Finding]:
    target = lock.target
    for name in lock.remove:
        fix = f"`envforge build --system` removes it; with pip, first run `pip uninstall -y {name}`"
        if reason := misfits.get(name):
            yield dataclasses.replace(reason, severity="warning", message=f"remove {name}: {reason.message}", fix=fix)
        elif name in resolved.remove:
            message = f"remove {name}: the job imports it when it finds it, and no release of it fits these pins"
            yield Finding("removes-bystander", "warning", (name,), message, fix)
    for package in lock.packages:
        name, pin = package.name, f"{package.name} {package.version}"
        if package.replaces and name in misfits:
            reason = misfits[name]
            message = f"{pin} replaces the image's {package.replaces}: {reason.message}"
            yield dataclasses.replace(reason, severity="info", message=message, fix="")
        if package.replaces and name in target.platform_pins:
            message = f"{pin} replaces {package.replaces}, which google-colab pins; Colab's own features may suffer"
            yield Finding("platform-pin", "warning", (name,), message, f"allow {name}=={package.replaces}")
        if package.replaces and name == "torch":
            message = f"{pin} replaces the image's {package.replaces}: {lock.describe_download()}"
            fix = "allow the image's torch, if you can"
            if faults := [each for each in assess({name: package.replaces}, target) if each.severity == "error"]:
                message += f", because {faults[0].message}"
                fix = "name only the GPUs that you use with --gpu" if len(target.gpus) > 1 else ""
            yield Finding("replaces-torch", "warning", (name,), message, fix)
        if package.files and package.files[0].yanked is not None and not package.preinstalled:
            why = f": {package.files[0].yanked}" if package.files[0].yanked else ""
            yield Finding("yanked", "warning", (name,), f"{pin} was yanked{why}", f"unpin it, or lock with -P {name}")
    if built := tuple(package.name for package in lock.packages if package.from_source and not package.preinstalled):
        message = f"built from source on install, by tools that the lock does not pin: {', '.join(built)}"
        yield Finding("built-from-source", "info", built, message)
    yield from compile_remarks(lock)
    yield from held_by_prebuilt(lock, resolved)
    yield from own_torch_findings(lock, resolved.catalog.policy.matrix)
    yield from older_than_matrix(resolved)
    yield from passed_over(resolved.whole, resolved.reader)
    yield from surprises(resolved.job, resolved.reader)


def held_by_prebuilt(lock: Lock, resolved: Resolved) -> Iterator[Finding]:
    catalog = resolved.catalog
    if catalog.policy.extension_index:
        bounds = [root for root in resolved.roots if root.name == "torch"]
        newest = max(filter(None, (each.version for each in catalog.candidates("torch", bounds))))
        yield from catalog.prebuilt.remarks(lock, newest)


def older_than_matrix(resolved: Resolved) -> Iterator[Finding]:
    """A warning if nothing that the user wrote asks for so old a release."""
    matrix = resolved.catalog.policy.matrix
    bounded = {
        dependency.name for dependency, _ in resolved.job.edges if dependency.requirement and dependency.has_ceiling
    }
    dated, pinned = [], []
    for name, pin in resolved.job.pins.items():
        if not pin.version or pin.preinstalled or pin.source or not matrix.is_older(name, pin.version):
            continue
        if name not in bounded and resolved.catalog.is_of_its_time(name, pin.version):
            dated.append(name)
        else:
            floor = matrix.packages[name].floor
            message = f"{pin} is older than the matrix, which starts at {floor}, so it is unverified"
            fix = f"prove it with `envforge build`; asking for {name}>={floor} shows what holds it back"
            if name in bounded:
                pinned.append(Finding("older-than-matrix", "info", (name,), message, fix))
            else:
                yield Finding("older-than-matrix", "warning", (name,), message, fix)
    if len(pinned) > OLD_PINS_SHOWN:
        names = tuple(each.packages[0] for each in pinned)
        message = f"your pins of these are older than the matrix, so they are unverified: {', '.join(names)}"
        pinned = [Finding("older-than-matrix", "info", names, message, "prove them with `envforge build`")]
    yield from pinned
    if dated:
        message = f"older than the matrix, so only their date vouches for them: {', '.join(dated)}"
        yield Finding("older-than-matrix", "info", tuple(dated), message, "prove it with `envforge build`")


def surprises(solution: Solution, reader: DependencyReader) -> Iterator[Finding]:
    """Extras that do not exist, and pre-releases that nobody named."""
    for dependency, _ in solution.edges:
        metadata = (
            reader.metadata(solution.pins[dependency.name]) if dependency.extra and dependency.requirement else None
        )
        if dependency.requirement and isinstance(metadata, Metadata) and dependency.extra not in metadata.extras:
            message = f"{dependency.name} {metadata.version} has no extra {dependency.extra}, so it adds nothing"
            fix = f"its extras are {', '.join(sorted(metadata.extras))}" if metadata.extras else "drop the extra"
            yield Finding(
                "unknown-extra", "warning", (dependency.name,), message, fix, origin=dependency.requirement.origin
            )
    for pin in _unnamed_prereleases(solution):
        yield Finding("pre-release", "info", (pin.name,), f"{pin} is a pre-release")


def refused_prereleases(solution: Solution, catalog: Catalog) -> list[Candidate]:
    """pip takes a pre-release only if a requirement names one, or the package has nothing else."""
    unnamed = () if catalog.policy.prereleases else _unnamed_prereleases(solution)
    return [pin for pin in unnamed if not all(each.is_prerelease for each in catalog.versions(pin.name))]


def _unnamed_prereleases(solution: Solution) -> Iterator[Candidate]:
    named = {dependency.name for dependency, _ in solution.edges if re.search(r"\d\.?(a|b|rc|dev)", dependency.text)}
    for name, pin in solution.pins.items():
        if pin.version and pin.version.is_prerelease and not (pin.preinstalled or pin.source or name in named):
            yield pin


def passed_over(solution: Solution, reader: DependencyReader) -> Iterator[Finding]:
    pins = solution.pins
    newer = [
        (candidate, reason)
        for candidate, reason in reader.unreadable.items()
        if (pin := pins.get(candidate.name)) and candidate.version and pin.version and candidate.version > pin.version
    ]
    for candidate, reason in newer[:UNREADABLE_SHOWN]:
        message = f"{candidate} was passed over, because its metadata could not be read: {reason}"
        yield Finding("unreadable-metadata", "warning", (candidate.name,), message)

"""The faults that a package's compiled libraries reveal. They are read, and never loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from envforge.analysis.binary import symbols
from envforge.analysis.binary.cuda import missing_cuda_fault, optional_cuda_fault
from envforge.analysis.binary.libraries import (
    LibraryGroup,
    for_oldest_python,
    group_libraries,
    is_compiled,
    libraries,
    library_paths,
    read_each,
)
from envforge.analysis.binary.numpy_abi import numpy_fault
from envforge.analysis.binary.torch_builds import cuda_of_wheel
from envforge.analysis.faults import Fault
from envforge.analysis.releases import Release, ReleaseStore
from envforge.core.findings import Severity
from envforge.core.reporting import Reporter

_OLDEST_GLIBC = [2, 17]  # manylinux2014: nothing older runs today's Pythons


def faults(store: ReleaseStore, name: str, reporter: Reporter) -> dict[Version, list[Fault]]:
    releases = [release for release in store.releases(name) if is_compiled(release)]
    if not releases or name == "numpy":
        return {}
    found: dict[Version, list[Fault]] = {}
    for release, fault in (*_numpy_faults(store, releases, reporter), *_linking_faults(store, releases, reporter)):
        found.setdefault(release.version, []).append(fault)
    return found


def _numpy_faults(
    store: ReleaseStore, releases: Sequence[Release], reporter: Reporter
) -> Iterator[tuple[Release, Fault]]:
    numpys = [release.version for release in store.releases("numpy")]
    results = read_each(releases, lambda release: numpy_fault(release, numpys), reporter)
    return ((release, fault) for release, fault in results if fault)


def _linking_faults(
    store: ReleaseStore, releases: Sequence[Release], reporter: Reporter
) -> Iterator[tuple[Release, Fault]]:
    wheels = {release: groups for release, groups in read_each(releases, _library_groups, reporter) if groups}
    if not wheels:
        return
    absent = symbols.absent_from_torch(store, set().union(*map(symbols.wanted, wheels.values())), reporter)
    cudas = read_each(store.releases("torch"), cuda_of_wheel, reporter)
    majors = {torch.version: cuda[0] for torch, cuda in cudas if cuda}
    for release, groups in wheels.items():
        found = list(symbols.symbol_faults(release.name, groups, absent))
        required = (missing_cuda_fault(release, group) for group in groups if group.required)
        found += list(filter(None, required))[:1]
        cuda = optional_cuda_fault(release.name, groups, majors)
        if cuda and release.admits_any("torch", cuda.bad.difference(*(fault.bad for fault in found))):
            found.append(cuda)
        found += glibc_faults(release.name, release.file.filename, groups)
        yield from ((release, fault) for fault in found)


def _library_groups(release: Release) -> list[LibraryGroup]:
    """Reading every library of every package would take hours, so this keeps to torch and what is built on it."""
    if release.name == "torch":
        read = symbols.torch_libraries(release)
        return group_libraries(
            release, [each._replace(needed=[], defined=[], undefined=[]) for each in read]
        )  # for glibc
    family = release.name.startswith("torch") or release.store.matrix.is_torch_family(release.name)
    declared = release.requirements_on("torch")
    if not (family or declared):
        return []
    read = libraries(release, library_paths(release))
    with for_oldest_python(release) as oldest:
        # A wheel for a new Python may be added later, and built for a later torch. Either one may be installed.
        if oldest.requirements_on("torch") != declared:
            read += libraries(oldest, library_paths(oldest))
    return group_libraries(release, read)


def glibc_faults(name: str, filename: str, groups: Sequence[LibraryGroup]) -> Iterator[Fault]:
    """Installers trust the tag, so only a need beyond it is a fault."""
    tags = ([int(major), int(minor)] for major, minor in re.findall(r"manylinux_(\d+)_(\d+)", filename))
    promised = max(_OLDEST_GLIBC, min(tags, default=_OLDEST_GLIBC))
    fatal = max((min(each.glibc for each in group.variants) for group in groups if group.required), default=[])
    optional, library = max(((each.glibc, each.name) for group in groups for each in group.variants), default=([], ""))
    if fatal > promised:
        yield _glibc_fault(f"{name} {{version}}", fatal, "error")
    if optional > max(promised, fatal):
        yield _glibc_fault(f"{library} in {name} {{version}}", optional, "warning")


def _glibc_fault(subject: str, needed: list[int], severity: Severity) -> Fault:
    glibc = ".".join(map(str, needed))
    return Fault(
        "glibc",
        None,
        frozenset(),
        f"{subject} needs glibc {glibc}, which its wheel's tag does not say",
        f"version `GLIBC_{glibc}' not found",
        "measured: the symbol versions that the libraries in its wheel ask for",
        severity,
        when=(("glibc_below", glibc),),
    )

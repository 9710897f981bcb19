"""The faults that a package's compiled libraries reveal. They are read, and never loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from envforge.analysis.binary import symbols
from envforge.analysis.binary.elf import require_pyelftools
from envforge.analysis.binary.libraries import (
    Library,
    Part,
    for_oldest_python,
    is_compiled,
    libraries,
    library_paths,
    parts_of,
    survey,
)
from envforge.analysis.binary.numpy_abi import admits_any, numpy_fault, requirements_on
from envforge.analysis.binary.torch_builds import cuda_of_wheel
from envforge.analysis.faults import Fault
from envforge.analysis.releases import Release, ReleaseStore
from envforge.core.findings import Severity
from envforge.core.reporting import Reporter

_CUDA_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvjpeg|npp[a-z]+)\.so\.(\d+)")  # numbered as CUDA is
_OLDEST_GLIBC = [2, 17]  # manylinux2014: nothing older runs today's Pythons


def faults(store: ReleaseStore, name: str, reporter: Reporter) -> dict[Version, list[Fault]]:
    releases = [release for release in store.releases(name) if is_compiled(release)]
    if not releases or name == "numpy":
        return {}
    require_pyelftools()
    found: dict[Version, list[Fault]] = {}
    for release, fault in (*_numpy_faults(store, releases, reporter), *_linking_faults(store, releases, reporter)):
        found.setdefault(release.version, []).append(fault)
    return found


def _numpy_faults(
    store: ReleaseStore, releases: Sequence[Release], reporter: Reporter
) -> Iterator[tuple[Release, Fault]]:
    numpys = [release.version for release in store.releases("numpy")]
    surveyed = survey(releases, lambda release: numpy_fault(release, numpys), reporter)
    return ((release, fault) for release, fault in surveyed if fault)


def _linking_faults(
    store: ReleaseStore, releases: Sequence[Release], reporter: Reporter
) -> Iterator[tuple[Release, Fault]]:
    wheels = {release: parts for release, parts in survey(releases, _parts, reporter) if parts}
    if not wheels:
        return
    absent = symbols.absent_from_torch(store, set().union(*map(symbols.wanted, wheels.values())), reporter)
    cudas = survey(store.releases("torch"), cuda_of_wheel, reporter)
    majors = {torch.version: cuda[0] for torch, cuda in cudas if cuda}
    for release, parts in wheels.items():
        found = list(symbols.symbol_faults(release.name, parts, absent))
        cuda = cuda_fault(release.name, parts, majors)
        if cuda and admits_any(release, "torch", cuda.bad.difference(*(fault.bad for fault in found))):
            found.append(cuda)
        found += glibc_faults(release.name, release.file.filename, parts)
        yield from ((release, fault) for fault in found)


def _parts(release: Release) -> list[Part]:
    """Reading every library of every package would take hours, so this keeps to torch and what is built on it."""
    if release.name == "torch":
        read = symbols.torch_libraries(release)
        return parts_of(release, [each._replace(needed=[], defined=[], undefined=[]) for each in read])  # for glibc
    family = release.name.startswith("torch") or release.store.matrix.is_torch_family(release.name)
    declared = requirements_on(release, "torch")
    if not (family or declared):
        return []
    read = libraries(release, library_paths(release))
    with for_oldest_python(release) as oldest:
        # A wheel for a new Python may be added later, and built for a later torch. Either one may be installed.
        if requirements_on(oldest, "torch") != declared:
            read += libraries(oldest, library_paths(oldest))
    return parts_of(release, read)


def cuda_fault(name: str, parts: Sequence[Part], torches: Mapping[Version, int]) -> Fault | None:
    """A warning, since another build of torch or a CUDA toolkit on the machine may bring the library."""
    bundled = {library.name for part in parts for library in part.variants}
    for part in sorted(parts, key=lambda part: not part.vital):
        linked = [_cuda_libraries(library, bundled) for library in part.variants]
        majors = {major for each in linked for major in each.values()}
        bad = frozenset(torch for torch, major in torches.items() if major not in majors)
        if all(linked) and bad:
            cuda = " or ".join(map(str, sorted(majors)))
            return Fault(
                "cuda",
                "torch",
                bad,
                f"{name} {{version}} links to CUDA {cuda}, which among default builds only torch {{allowed}} brings",
                f"{min(linked[-1])}: cannot open shared object file",
                "measured: the libraries that its wheel names, against the CUDA of each torch's default build",
                "warning",
                when=() if part.vital else (("accelerator", "gpu"),),
            )
    return None


def _cuda_libraries(library: Library, bundled: set[str]) -> dict[str, int]:
    return {name: int(match[1]) for name in set(library.needed) - bundled if (match := _CUDA_LIBRARY.match(name))}


def glibc_faults(name: str, filename: str, parts: Sequence[Part]) -> Iterator[Fault]:
    """Installers trust the tag, so only a need beyond it is a fault."""
    tags = ([int(major), int(minor)] for major, minor in re.findall(r"manylinux_(\d+)_(\d+)", filename))
    promised = max(_OLDEST_GLIBC, min(tags, default=_OLDEST_GLIBC))
    fatal = max((min(each.glibc for each in part.variants) for part in parts if part.vital), default=[])
    lesser, library = max(((each.glibc, each.name) for part in parts for each in part.variants), default=([], ""))
    if fatal > promised:
        yield _glibc_fault(f"{name} {{version}}", fatal, "error")
    if lesser > max(promised, fatal):
        yield _glibc_fault(f"{library} in {name} {{version}}", lesser, "warning")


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

"""The CUDA that a wheel links to and does not bring. A torch from an index brings only its own."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from packaging.version import Version

from envforge.analysis.binary.libraries import Library, LibraryGroup, library_paths
from envforge.analysis.faults import Fault
from envforge.analysis.releases import Release
from envforge.core.data import read_compat

_CUDA_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvjpeg|npp[a-z]+)\.so\.(\d+)")  # numbered as CUDA is


def cuda_majors(release: Release, group: LibraryGroup) -> dict[int, str]:
    """Each CUDA major that would let one of the group load, with a library of it. Empty if one loads without any."""
    bundled = {path.rpartition("/")[2] for path in library_paths(release)}
    linked = [_cuda_libraries(library, bundled) for library in group.variants]
    return {each[name]: name for each in linked for name in sorted(each, reverse=True)} if all(linked) else {}


def missing_cuda_fault(release: Release, group: LibraryGroup) -> Fault | None:
    """About the build of torch, and so about no release of it: see `Condition.torch_lacks_cuda`."""
    majors = cuda_majors(release, group)
    suppliers = tuple(read_compat("extensions.toml")["cuda-suppliers"])
    if not majors or any(name.startswith(suppliers) for name in release.requirements):
        return None
    cuda = " or ".join(map(str, sorted(majors)))
    return Fault(
        "cuda",
        "torch",
        frozenset(),
        f"{release.name} {{version}} links to CUDA {cuda}",
        f"{majors[max(majors)]}: cannot open shared object file",
        "measured: the libraries that its wheel names",
        "error" if group.required else "warning",
        when=(("torch_lacks_cuda", cuda),),
    )


def optional_cuda_fault(name: str, groups: Sequence[LibraryGroup], torches: Mapping[Version, int]) -> Fault | None:
    """A warning, since another build of torch or a CUDA toolkit on the machine may bring the library."""
    bundled = {library.name for group in groups for library in group.variants}
    for group in (group for group in groups if not group.required):
        linked = [_cuda_libraries(library, bundled) for library in group.variants]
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
                when=(("accelerator", "gpu"),),
            )
    return None


def _cuda_libraries(library: Library, bundled: set[str]) -> dict[str, int]:
    return {name: int(match[1]) for name in set(library.needed) - bundled if (match := _CUDA_LIBRARY.match(name))}

"""The torch and the CUDA that one chosen wheel needs, for a package that the matrix does not cover."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from envforge.analysis.binary import symbols
from envforge.analysis.binary.cuda import cuda_majors, missing_cuda_fault
from envforge.analysis.binary.exports import load_exports
from envforge.analysis.binary.libraries import (
    DAMAGE,
    LibraryGroup,
    group_libraries,
    is_compiled,
    libraries,
    library_paths,
)
from envforge.analysis.faults import Fault, as_ranges
from envforge.analysis.releases import Release, ReleaseStore
from envforge.core.distributions import DistFile
from envforge.core.versions import ANY
from envforge.index.client import Index
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Condition, Rule

MAX_LIBRARIES = 12  # the largest ones
MAX_WHOLE_BYTES = 24 << 20  # of a larger library only the start is read, where its tables usually are
_OTHER_PLATFORM = re.compile(r"-(mac|win)[^-]*\.whl|(aarch64|ppc64le|s390x)\.whl")  # torch was read on Linux x86-64


def wheel_rules(index: Index, name: str, version: Version, file: DistFile, *, named: bool) -> list[Rule]:
    """Rules about this release. A package that the user did not name is read only if it is built on torch."""
    matrix = load_matrix()
    release = Release(ReleaseStore(index, matrix), name, version, file, [file])
    if not is_compiled(release) or _OTHER_PLATFORM.search(file.filename) or matrix.torch.is_runtime(name):
        return []
    with contextlib.closing(release), contextlib.suppress(*DAMAGE):  # the installer reports a damaged wheel
        if named or _mentions_torch(release):
            return [_as_rule(release, fault) for fault in _faults(release, _largest_groups(release))]
    return []


def _mentions_torch(release: Release) -> bool:
    """In its name, or among its requirements with any extra."""
    required = {re.split(r"[^\w.-]", text)[0].lower() for text in release.metadata.requires}
    return "torch" in release.name or "torch" in required


def _largest_groups(release: Release) -> list[LibraryGroup]:
    """Largest first. What auditwheel bundled is there for the package's own libraries, which say what is needed."""
    own = (path for path in library_paths(release) if ".libs/" not in path)
    largest = sorted(own, key=lambda path: -release.members[path].size)[:MAX_LIBRARIES]
    groups = group_libraries(release, libraries(release, largest, max_whole_bytes=MAX_WHOLE_BYTES))
    # Without its main extension a compiled package is no use, even if it imports. The others may be optional.
    main = next((group for group in groups if all(map(symbols.links_torch, group.variants))), None)
    return [group._replace(required=group is main) for group in groups]


def _faults(release: Release, groups: Sequence[LibraryGroup]) -> Iterator[Fault]:
    needs_cuda = next(
        (group for group in sorted(groups, key=lambda each: not each.required) if cuda_majors(release, group)), None
    )
    # On another machine, a package may well do without its library for the GPU.
    on_gpu = (("accelerator", "gpu"),)
    if needs_cuda and (fault := missing_cuda_fault(release, needs_cuda)):
        yield fault._replace(when=(*fault.when, *on_gpu))
    if wanted := symbols.wanted(groups):
        for fault in symbols.symbol_faults(release.name, groups, load_exports().absent(wanted)):
            yield fault._replace(when=on_gpu) if needs_cuda and needs_cuda.required else fault


def _as_rule(release: Release, fault: Fault) -> Rule:
    torches = list(load_exports().wheels) if fault.bad else []
    return Rule(
        f"{release.name}-torch-{fault.kind}",
        release.name,
        f"=={release.version.public}",
        fault.message,
        fault.evidence,
        other="torch",
        allowed=as_ranges(set(torches) - fault.bad, torches) if fault.bad else ANY,
        severity=fault.severity,
        when=Condition()._replace(**dict(fault.when)),  # type: ignore[arg-type]
        symptom=fault.symptom,
        derived=True,
    )

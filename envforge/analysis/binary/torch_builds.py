"""The default build of each torch release, as its wheel describes itself."""

from __future__ import annotations

import itertools
import re
from typing import Any

from envforge.analysis.binary.libraries import find_strings, libraries, read_each, wheels_by_python
from envforge.analysis.binary.numpy_abi import built_for
from envforge.analysis.releases import Release, ReleaseStore
from envforge.core.reporting import Reporter

_VERSION, _C10, _BINDINGS = "torch/version.py", "torch/lib/libc10.so", "torch/lib/libtorch_python.so"
_ARCH_FLAGS = rb"sm_\d+[a-z]?(?: (?:sm|compute)_\d+[a-z]?)+\0"  # what torch.cuda.get_arch_list() returns


def measure(store: ReleaseStore, reporter: Reporter) -> dict[str, Any]:
    """For `with_measured`. Releases of one series that measure alike share an entry."""
    measured = [(torch, build) for torch, build in read_each(store.releases("torch"), _build, reporter) if build]
    runs = itertools.groupby(measured, lambda pair: (pair[0].version.release[:2], pair[1]))
    return {"release": [{"versions": [str(torch.version) for torch, _ in run], **build} for (_, build), run in runs]}


def cuda_of_wheel(torch: Release) -> tuple[int, int] | None:
    source = torch.read(_VERSION) if _VERSION in torch.members else b""
    match = re.search(rb"^cuda\b[^=\n]*= *['\"](\d+)\.(\d+)", source, re.MULTILINE)
    return (int(match[1]), int(match[2])) if match else None


def _build(torch: Release) -> dict[str, Any]:
    """Empty for a wheel that is no CUDA build. What cannot be read is left out."""
    cuda = cuda_of_wheel(torch)
    if cuda is None or not {_C10, _BINDINGS} <= torch.members.keys():
        return {}
    flags = max(find_strings(torch, _BINDINGS, _ARCH_FLAGS), key=len, default="")
    exported = [symbol for library in libraries(torch, [_C10]) for symbol in library.defined]
    pythons, numpy = wheels_by_python(torch), built_for(torch)
    build = {
        "build": f"cu{cuda[0]}{cuda[1]}",
        "architectures": sorted({int(number) for number in re.findall(r"sm_(\d+)", flags)}) or None,
        "cxx11_abi": any("__cxx11" in symbol for symbol in exported) if exported else None,
        "python": f">=3.{min(pythons)},<3.{max(pythons) + 1}" if pythons else None,
        "numpy": numpy and numpy.major,
    }
    return {key: value for key, value in build.items() if value is not None}

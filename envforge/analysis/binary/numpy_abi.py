"""Which NumPy a wheel was built for. NumPy's headers compile a version check, and its messages, into each module."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.binary.libraries import find_strings, for_oldest_python, library_paths
from envforge.analysis.faults import Fault
from envforge.analysis.releases import Release

_CHECK = "module compiled against ABI version 0x%x"  # Rust's binding, which takes any NumPy, has all but the format
_SINCE_2 = "numpy._core._multiarray_umath"  # NumPy 1's headers know only numpy.core
_STRINGS = f"{_CHECK}|{re.escape(_SINCE_2)}".encode() + rb"|version 0x%x \(NumPy \d+\.\d+\)"
_MODULE = re.compile(r"(\.cpython-[^/]*|\.abi3|_python)\.so(\.\d+)*$")
_MAX_MODULE_BYTES = 128 << 20


class BuiltFor(NamedTuple):
    major: int  # of the NumPy whose headers were used
    floor: str | None  # the oldest NumPy that it accepts; NumPy 1's headers do not spell it out


def built_for(release: Release) -> BuiltFor | None:
    """One build has one NumPy, so it is enough to read the smallest module that uses it."""
    sizes = {path: release.members[path].size for path in library_paths(release) if _MODULE.search(path)}
    for path in sorted((path for path in sizes if sizes[path] < _MAX_MODULE_BYTES), key=sizes.__getitem__):
        found = find_strings(release, path, _STRINGS)
        if _CHECK in found:
            floor = re.search(r"NumPy ([\d.]+)", " ".join(found))
            return BuiltFor(2 if _SINCE_2 in found else 1, floor[1] if floor else None)
    return None


def numpy_fault(release: Release, numpys: Sequence[Version]) -> Fault | None:
    built = built_for(release)
    if built is None:
        return None
    evidence = "measured: the version check that NumPy's headers compiled into its wheel"
    if built.major == 1:
        bad = frozenset(each for each in numpys if each.major > 1)
        message = f"{release.name} {{version}} is compiled against NumPy 1"
        symptom = "A module that was compiled using NumPy 1.x cannot be run in NumPy 2, or: numpy.dtype size changed"
        return Fault("abi", "numpy", bad, message, symptom, evidence) if bad else None
    if not release.admits_any("numpy", _below(built, numpys)):
        return None
    # A wheel for a newer Python is built with a newer NumPy, whose floor may be higher.
    with for_oldest_python(release) as oldest:
        bad = _below(built, numpys) & _below(built_for(oldest), numpys)
    message = f"{release.name} {{version}} is compiled for the C API of numpy {{allowed}}"
    symptom = "ImportError: numpy._core.multiarray failed to import, or the package's own refusal of this NumPy"
    return Fault("api", "numpy", bad, message, symptom, evidence) if release.admits_any("numpy", bad) else None


def _below(built: BuiltFor | None, numpys: Sequence[Version]) -> frozenset[Version]:
    return frozenset(each for each in numpys if built and built.floor and each < Version(built.floor))

"""What a source package's build needs and does not declare, and how far the answer of one holds on the target."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from envforge.core.data import read_compat
from envforge.core.distributions import Metadata
from envforge.core.findings import Finding
from envforge.core.target import Target
from envforge.matrix.modules import distributions_of

_MISSING_MODULE = re.compile(r"No module named '([\w.]+)'")
# setuptools' fetch_build_eggs() runs pip, which a build's venv lacks.
_ASKED_OF_PIP = re.compile(r"'-m', 'pip', .*'wheel', .*'(\w[\w.-]*)[^']*'\]' returned non-zero")


def missing_package(output: str, preferred: Collection[str] = ()) -> str | None:
    """The package for want of which a build failed, if that is certain. A module may be in several."""
    if asked := _ASKED_OF_PIP.search(output):
        return canonicalize_name(asked[1])
    modules = _MISSING_MODULE.findall(output)
    if modules and (choices := distributions_of(modules[-1])):  # the earlier ones were caught
        return next((choice for choice in choices if choice in preferred), next(iter(choices)))
    signs: dict[str, str] = read_compat("source-builds.toml")["lacks"]
    return next((name for name, pattern in signs.items() if re.search(pattern, output)), None)


@dataclass(frozen=True)
class BuiltMetadata(Metadata):
    """Metadata that the package's own code gave, on this machine."""

    python: str = ""  # that ran it, such as "3.11"
    without_torch: bool = False  # the code imports torch, and did not see the lock's


def built_elsewhere(releases: Iterable[object], target: Target) -> Iterator[Finding]:
    """A finding for each release whose build code saw something other than the target."""
    here = (sys.platform, platform.machine())
    for metadata in (release for release in releases if isinstance(release, BuiltMetadata)):
        differences = {
            f"on Python {metadata.python}": metadata.python != target.python_minor,
            "on {} {}".format(*here): here != (target.system, target.machine),
            "without the locked torch": metadata.without_torch,
        }
        if seen := " and ".join(text for text, differs in differences.items() if differs):
            message = f"{metadata.name} {metadata.version} named its dependencies {seen}; on the target they may differ"
            fix = "if an import fails there, add that package to your requirements"
            yield Finding("built-elsewhere", "info", (metadata.name,), message, fix)

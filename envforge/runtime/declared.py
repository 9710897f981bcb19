"""Check the declared dependencies between arriving and installed packages, for a cell on a newer image.

It is a script, so that the kernel does not import pip, whose copy of `packaging` it borrows.
"""

from __future__ import annotations

import json
import re
import sys
import zipfile
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path


def conflicts(
    wheels: list[Path], kept: list[str], arriving: list[str], versions: dict[str, str], overrides: list[str]
) -> Iterator[str]:
    """Describe each unmet dependency that involves an arriving package. `versions` are those after the change."""
    parse = import_module("pip._vendor.packaging.requirements").Requirement
    normalised = import_module("pip._vendor.packaging.utils").canonicalize_name
    overridden = {normalised(re.split(r"[^\w.-]", line)[0]) for line in overrides}
    folders = [
        entry for wheel in wheels for entry in zipfile.Path(wheel).iterdir() if entry.name.endswith(".dist-info")
    ]
    for package in [*map(metadata.PathDistribution, folders), *map(metadata.distribution, kept)]:
        name = normalised(package.metadata["Name"])
        for line in package.requires or ():
            need = parse(re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", line))  # old wheels say torch>=1.7.*
            other = normalised(need.name)
            applies = other not in overridden and (need.marker is None or need.marker.evaluate({"extra": ""}))
            is_met = other in versions and need.specifier.contains(versions[other], prereleases=True)
            if applies and not is_met and (name in arriving or other in arriving):
                found = versions.get(other, "absent")
                yield f"{name} {package.version} needs {other}{need.specifier}, which is {found}"


if __name__ == "__main__":
    found = list(conflicts(sorted(Path(sys.argv[1]).glob("*.whl")), *json.loads(Path(sys.argv[2]).read_bytes())))
    sys.exit("\n".join(found) or None)

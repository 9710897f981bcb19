"""The stages that look at the installed packages: their versions, and the first use of each."""

from __future__ import annotations

import ctypes.util
import json
import pkgutil
import re
import traceback
from typing import Any

from ..pins import installed_versions, meets
from .stage import Failed, Probe, Skipped, describe_error


def check_versions(probe: Probe) -> str:
    if probe.pins is None:
        raise Skipped("there is no lock to compare with")
    installed = installed_versions()
    faults = [f"{name} must be removed" for name in probe.remove if name in installed]
    for name, pin in probe.pins.items():
        found = installed.get(name)
        if found is None:
            faults.append(f"{name} is not installed")
        elif not meets(found, pin):
            faults.append(f"{name} is {found}, but the lock has {pin}")
    if faults:
        raise Failed("; ".join(faults))
    return f"{len(probe.pins)} packages match the lock"


def check_imports(probe: Probe) -> str:
    if missing := [package for package in probe.essentials() if probe.why_unavailable(package)]:
        raise Failed(f"{missing[0]} is not installed")
    known, versions = known_packages(), installed_versions()
    imported, remarks, faults = [], [], []
    for package, statement in known["first-use"].items():
        if probe.why_unavailable(package) or "torch" in probe.broken:
            continue
        probe.report(importing=package)
        try:
            exec(statement, {})
            imported.append(f"{package} {versions.get(package, '')}".strip())
        except Exception as error:
            if lacking := missing_from_machine(package, error, probe):
                remarks.append(f"{package} was skipped: it needs {lacking}")
                continue
            traceback.print_exc()
            probe.broken.append(package)
            probe.report(broken=package)
            faults.append(f"{package}: {describe_error(error)}")
    if faults:
        others = f" (also failing: {', '.join(probe.broken[1:])})" if faults[1:] else ""
        raise Failed(faults[0] + others)
    if probe.libpython:
        remarks.append(f"for torch_xla to find libpython, your own runs need LD_LIBRARY_PATH={probe.libpython}")
    return "; ".join([", ".join(imported), *remarks])


def missing_from_machine(package: str, error: BaseException, probe: Probe, *, any_package: bool = False) -> str | None:
    """What this machine lacks, when that and not the environment made the import fail."""
    text, known = str(error), known_packages()
    if "undefined symbol" in text:
        return None
    needed = known["system-libraries"].get(package)
    if needed and needed["words"] in text and not ctypes.util.find_library(needed["library"]):
        return str(needed["name"])
    about_gpu = re.search(r"(?i)\bGPUs?\b|\bdrivers?\b|libcuda\.so|libnvidia|CUDA[_ ](setup|home|is not|device)", text)
    has_gpu = probe.backend == "cuda" and probe.present
    return "a GPU" if (any_package or package in known["may-need-gpu"]) and about_gpu and not has_gpu else None


def known_packages() -> Any:
    """compat/probe.toml, which is packed beside this module."""
    return json.loads(pkgutil.get_data(__name__, "packages.json") or b"")

"""Installed versions against the lock."""

from __future__ import annotations

import importlib.metadata
import re

from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.verdicts import Failed, Skipped


def check_versions(plan: ProbeSettings) -> str:
    if plan.pins is None:
        raise Skipped("there is no lock to compare with")
    faults = [f"{name} must be removed" for name in plan.remove if installed_version(name)]
    for name, pin in plan.pins.items():
        found = installed_version(name)
        if found is None:
            faults.append(f"{name} is not installed")
        elif version_key(pin) != version_key(found if "+" in pin else found.partition("+")[0]):
            faults.append(f"{name} is {found}, but the lock has {pin}")
    if faults:
        raise Failed("; ".join(faults))
    return f"{len(plan.pins)} packages match the lock"


def installed_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # before Python 3.10, the lookup misses names with dots
        named = (each for each in importlib.metadata.distributions() if normalised(each.metadata["Name"] or "") == name)
        return next((each.version for each in named), None)


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def version_key(version: str) -> list[int | str]:
    """Equal for two spellings of one version, such as 2024.01-1 and 2024.1.0.post1."""
    public, _, label = version.lower().lstrip("v").partition("+")
    public = re.sub(r"^([\d!.]*?\d)(?:\.0+)*(?!\.?\d)", r"\1", re.sub(r"(?<=\d)-(?=\d)", "post", public))
    public = re.sub(r"(?<=[a-z])$", "0", public)
    aliases = {"alpha": "a", "beta": "b", "c": "rc", "pre": "rc", "preview": "rc", "rev": "post", "r": "post"}
    parts = re.findall(r"\d+|[a-z]+|\+", f"{public}+{label}")
    return [int(part) if part.isdigit() else aliases.get(part, part) for part in parts]

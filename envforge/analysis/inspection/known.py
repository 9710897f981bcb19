"""What the shipped history of names knows already, so that no wheel need be opened for it."""

from __future__ import annotations

from packaging.version import Version

from envforge.analysis import history
from envforge.analysis.inspection.model import Need
from envforge.core.data import read_compat
from envforge.core.versions import covers


def is_known_missing(need: Need, package: str, version: Version) -> bool:
    """The history reports such a use in the user's code, with its new spelling."""
    known = None if need.kind == "field" else history.availability(need.name, need.detail or None)
    return known is not None and known.package == package and not covers(known.versions, version)


def is_known_sound(need: Need, package: str, version: Version) -> bool:
    """A public name of a module that the history records in full, and holds nothing against in this release."""
    owner, _, last = need.name.rpartition(".")
    recorded = history.load(package) if history.package_of(need.name) == package else None
    if recorded is None or need.kind not in ("from", "attribute") or last.startswith("_"):
        return False
    modules = ["", *read_compat("history.toml").get(package, {}).get("modules", ())]
    is_recorded = owner.partition(".")[2] in modules and version.public in recorded.releases
    return is_recorded and not is_known_missing(need, package, version)

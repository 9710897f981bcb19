"""The release that added or removed the name that an error complains of."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from envforge.analysis.history import Availability, availability, by_last_name
from envforge.core.validation import MissingName
from envforge.core.versions import as_requirement, in_words


class Change(NamedTuple):
    package: str
    message: str
    fix: str
    versions: str  # those that have the name


def change_behind(line: str, parts: Mapping[str, str], suspects: Collection[str]) -> Change | None:
    """`parts` holds the error's `name`, and its `module` or its `callable`. `suspects` are the packages in the log."""
    name, module, owner = parts.get("name"), parts.get("module"), parts.get("callable")
    if module:
        dotted = f"{module}.{name}" if name else module
        found = availability(dotted)
        return _in_words(found) if found and found.name == dotted else None
    if not (name and owner):
        return None
    answers = by_last_name(owner, name) if "keyword argument" in line else by_last_name(f"{owner}.{name}", None)
    # A bare `train()` or `map()` could be anyone's, where a class's name with its keyword is distinctive.
    fitting = [each for each in answers if each.package in suspects] or (answers if owner[0].isupper() else [])
    return _in_words(fitting[0]) if len(fitting) == 1 else None


def missing_name(line: str, parts: Mapping[str, str], package: str | None) -> MissingName | None:
    """The name in full. Python gives a class without its module, so that is sought at the top of the package."""
    name, module, owner = parts.get("name"), parts.get("module"), parts.get("callable")
    if not (package and name and (module or owner)):
        return None
    if not owner:
        return MissingName(package, f"{module}.{name}")
    dotted = f"{package.replace('-', '_')}.{owner.removesuffix('.__init__')}"
    return (
        MissingName(package, dotted, name) if "keyword argument" in line else MissingName(package, f"{dotted}.{name}")
    )


def _in_words(found: Availability) -> Change:
    what = f"{found.name}({found.keyword}=)" if found.keyword else found.name
    events = [
        f"{verb} in {release}" for verb, release in (("added", found.added), ("removed", found.removed)) if release
    ]
    if "||" in found.versions:
        message = f"{what} is only in {found.package} {in_words(found.versions)}"
    else:
        message = f"{what} was {' and '.join(events)}"
    pin = f"install {as_requirement(found.package, found.versions)}"
    if not found.instead:
        return Change(found.package, message, pin, found.versions)
    instead = f"{found.instead}=" if found.keyword and "." not in found.instead else found.instead.replace(")", "=)")
    return Change(found.package, message, f"write {instead}, or {pin}", found.versions)

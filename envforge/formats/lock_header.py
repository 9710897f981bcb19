"""What a lock records besides its pins. Every format stores this same table."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import is_normalized_name

from envforge.core.dates import ProjectDate, day_of
from envforge.core.distributions import IndexOrder
from envforge.core.errors import InputError, Origin
from envforge.core.frozen import FrozenDict
from envforge.core.lock import FORMAT_VERSION, InputRecord, LearnedBound, Lock, LockedAdapter, LockedPackage, Move
from envforge.core.text import without_credentials
from envforge.core.versions import NONE, alternatives, is_version
from envforge.formats.locations import absolute, portable
from envforge.targets.facts import target_facts, target_from_facts

RELOCK_HINT = "restore the file, or delete it and run `envforge lock` again"


_RECORD_KEYS = ("files", "constraint-files", "extras", "groups", "arguments", "replaced")


def header_table(lock: Lock, folder: Path) -> dict[str, Any]:
    order = lock.index_order
    optional = {
        **dict(zip(_RECORD_KEYS, map(list, lock.record or InputRecord()), strict=True)),
        "as-of": lock.as_of and str(lock.as_of.date),
        "as-of-outranks-image": lock.as_of and lock.target.overlay and not lock.as_of.is_inferred,
        "chosen": list(lock.target.chosen),
        "constraints": list(lock.constraints),
        "exclude-newer": lock.exclude_newer,
        "learned": [bound.to_table() for bound in lock.learned],
        "forward": lock.forward,
        "moved": [move.to_table() for move in lock.moved],
        "adapters": [adapter._asdict() for adapter in lock.adapters],
        "left-out": list(lock.left_out),
        "overrides": list(lock.overrides),
        "pre": lock.prereleases,
        "only-binary": list(lock.only_binary),
        "no-binary": list(lock.no_binary),
        "first-index": order.first_index,
        "package-indexes": [f"{name} {portable(url, folder)}" for name, url in order.packages],
        "explicit-indexes": [portable(url, folder) for url in order.explicit],
        "supplemental-indexes": [portable(url, folder) for url in order.supplemental],
        "image-versions": _untold_image_versions(lock),
    }
    return {
        "format": FORMAT_VERSION,
        "matrix": lock.matrix_date,
        "inputs": list(lock.inputs),
        "overlay": lock.overlay,
        "remove": list(lock.remove),
        **{key: value for key, value in optional.items() if value},
        "target": target_facts(lock.target),
    }


def _untold_image_versions(lock: Lock) -> dict[str, str]:
    """Those that the pins do not give. torch is always there, to show that the lock records its image."""
    told = {each.name: each.in_image for each in lock.packages if each.name != "torch"}
    return {name: version for name, version in sorted(lock.image_versions.items()) if told.get(name) != version}


def _image_versions(table: dict[str, Any], packages: list[LockedPackage], origin: Origin) -> FrozenDict[str, str]:
    if "image-versions" not in table:
        return FrozenDict()
    told = {each.name: each.in_image for each in packages if each.in_image}
    versions = {**told, **field(table, "image-versions", dict, origin)}
    if not all(isinstance(name, str) and isinstance(text, str) and is_version(text) for name, text in versions.items()):
        raise damaged("`image-versions` is not a table of versions", origin)
    return FrozenDict(versions)


def lock_from_header(table: dict[str, Any], packages: list[LockedPackage], origin: Origin) -> Lock:
    version = field(table, "format", int, origin)
    if version > FORMAT_VERSION:
        raise InputError(
            "lock-format",
            f"this lock has format {version}, and this envforge reads up to {FORMAT_VERSION}",
            hint="upgrade envforge-ml",
            origin=origin,
        )
    for key in ("inputs", "remove"):
        field(table, key, list, origin)
    record = InputRecord(*(strings(table, key, origin) for key in _RECORD_KEYS))
    remove = strings(table, "remove", origin)
    for name in (*remove, *(package.name for package in packages)):
        if not is_normalized_name(name):
            raise damaged(f"{name!r} is not a package name", origin)
    for name, count in Counter(package.name for package in packages).items():
        if count > 1:
            raise damaged(f"it pins {name} twice, as after a merge that kept both sides", origin)
    if not packages:
        raise damaged("it pins no package", origin)
    target = target_from_facts(field(table, "target", dict, origin), origin)
    return Lock(
        target=replace(target, chosen=strings(table, "chosen", origin)),
        packages=tuple(sorted(packages, key=lambda package: package.name)),
        matrix_date=field(table, "matrix", str, origin),
        inputs=strings(table, "inputs", origin),
        constraints=strings(table, "constraints", origin),
        remove=remove,
        overlay=field(table, "overlay", bool, origin),
        record=record if any(record) else None,
        overrides=strings(table, "overrides", origin),
        prereleases=table.get("pre") is True,
        only_binary=strings(table, "only-binary", origin),
        no_binary=strings(table, "no-binary", origin),
        index_order=_index_order(table, origin),
        learned=_learned(table, origin),
        forward=table.get("forward") is True,
        moved=tuple(Move(*row) for row in _rows(table, "moved", ("name", "from", "to", "why"), origin)),
        adapters=tuple(LockedAdapter(*row) for row in _rows(table, "adapters", LockedAdapter._fields, origin)),
        left_out=strings(table, "left-out", origin),
        image_versions=_image_versions(table, packages, origin),
        exclude_newer=field(table, "exclude-newer", str, origin) if "exclude-newer" in table else None,
        as_of=_as_of(table, origin) if "as-of" in table else None,
    )


def _index_order(table: dict[str, Any], origin: Origin) -> IndexOrder:
    folder = Path(origin.file or "").parent

    def url_of(location: str) -> str:
        return without_credentials(absolute(location, folder))

    pairs = (entry.partition(" ")[::2] for entry in strings(table, "package-indexes", origin))
    return IndexOrder(
        table.get("first-index") is True,
        tuple((name, url_of(location)) for name, location in pairs),
        tuple(map(url_of, strings(table, "explicit-indexes", origin))),
        tuple(map(url_of, strings(table, "supplemental-indexes", origin))),
    )


def _learned(table: dict[str, Any], origin: Origin) -> tuple[LearnedBound, ...]:
    try:
        bounds = tuple(LearnedBound(**entry) for entry in table.get("learned", ()))
        if all(
            is_normalized_name(bound.name)
            and (bound.versions == NONE or alternatives(bound.versions))
            and (bound.error + bound.adapter).isprintable()
            for bound in bounds
        ):
            return bounds
    except (AttributeError, TypeError, ValueError):
        pass
    raise damaged("`learned` is not a list of bounds, each with a name, versions and an error", origin)


def _rows(table: dict[str, Any], key: str, columns: tuple[str, ...], origin: Origin) -> list[list[str]]:
    """A list of tables, each of which has one line of text in every column."""
    try:
        rows = [[entry[column] for column in columns] for entry in table.get(key, ())]
        if all(text.isprintable() for row in rows for text in row):
            return rows
    except (AttributeError, KeyError, TypeError):
        pass
    raise damaged(f"`{key}` is not a list of tables, each with {', '.join(columns)}", origin)


def _as_of(table: dict[str, Any], origin: Origin) -> ProjectDate:
    if date := day_of(table["as-of"]):
        return ProjectDate(date, is_inferred=table.get("as-of-outranks-image") is not True)
    raise damaged("`as-of` is not a date", origin)


def field(table: dict[str, Any], key: str, kind: type, origin: Origin) -> Any:
    if not isinstance(table.get(key), kind):
        raise damaged(f"`{key}` is missing or has the wrong type", origin)
    return table[key]


def strings(table: dict[str, Any], key: str, origin: Origin) -> tuple[str, ...]:
    values = table.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise damaged(f"`{key}` is not a list of strings", origin)
    return tuple(values)


def damaged(problem: str, origin: Origin) -> InputError:
    return InputError("damaged-lock", f"this lock is damaged: {problem}", hint=RELOCK_HINT, origin=origin)

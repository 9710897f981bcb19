"""`diff`: what changed between two locks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from envforge.commands.changes import Change, changes_between
from envforge.core.lock import Lock
from envforge.core.text import shortened
from envforge.formats.locations import portable
from envforge.formats.lock_file import read_lock
from envforge.formats.lock_header import header_table

_NO_NEWS = ("format", "matrix", "target", "image-versions", "arguments", "replaced")


class SettingChange(NamedTuple):
    name: str  # a key of the header, or of its target
    old: Any
    new: Any

    def __str__(self) -> str:
        if isinstance(self.old or self.new, list):
            old, new = self.old or [], self.new or []
            edits = [*(f"+{item}" for item in new if item not in old), *(f"-{item}" for item in old if item not in new)]
            return f"{self.name}: {shortened(edits, 12)}"
        return (
            f"{self.name}: {'(none)' if self.old is None else self.old} -> {'(none)' if self.new is None else self.new}"
        )


@dataclass(frozen=True)
class DiffResult:
    changes: tuple[Change, ...]
    settings: tuple[SettingChange, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": True,
            "changes": [
                {"name": name, "from": old, "to": new, "kind": kind, "named": is_named}
                for name, old, new, kind, is_named in self.changes
            ],
            "settings": [{"name": name, "from": old, "to": new} for name, old, new in self.settings],
        }


def diff_locks(old_path: str, new_path: str) -> DiffResult:
    """Compare two locks. Each is read once, so either may be a pipe, as from `git show`."""
    old, new = read_lock(Path(old_path)), read_lock(Path(new_path))
    old_settings, new_settings = _settings(old, Path(old_path).parent), _settings(new, Path(new_path).parent)
    return DiffResult(tuple(changes_between(old, new)), tuple(_differences(old_settings, new_settings)))


def _settings(lock: Lock, folder: Path) -> dict[str, Any]:
    table = header_table(lock, folder)
    indexes = {
        "index-url": lock.index_url and portable(lock.index_url, folder),
        "extra-index-urls": [portable(url, folder) for url in lock.extra_index_urls],
        "find-links": [portable(url, folder) for url in lock.find_links],
    }
    forward = {
        "moved": [f"{move.name} {move.asked} -> {move.to or '(left out)'}" for move in lock.moved],
        "adapters": list(lock.adapter_ids),
    }
    facts = {f"target {key}": value for key, value in table["target"].items()}
    return {key: value for key, value in (table | indexes | forward | facts).items() if value and key not in _NO_NEWS}


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[SettingChange]:
    def unordered(value: Any) -> Any:
        return sorted(map(str, value)) if isinstance(value, list) else value

    for key in {**old, **new}:
        if unordered(old.get(key)) != unordered(new.get(key)):
            yield SettingChange(key, old.get(key), new.get(key))

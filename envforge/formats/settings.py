"""A project's own settings: envforge.toml, or `[tool.envforge]` in pyproject.toml, in the current folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from envforge.core.errors import Origin
from envforge.core.text import read_text

if TYPE_CHECKING:
    from envforge.formats.toml_document import TomlDocument


class Setting(NamedTuple):
    key: str
    value: Any
    origin: Origin


class Settings:
    """Keys are the command line's long options. A table is a command's, or under `targets` a target's."""

    def __init__(self, document: TomlDocument, root: tuple[str, ...]) -> None:
        self._document, self._root = document, root
        self._data: dict[str, Any] = document.get(dict, *root) if root else document.data
        self.file = document.file

    @property
    def inputs(self) -> list[str]:
        if isinstance(one := self._data.get("inputs"), str):
            return [one]
        return [text for text, _ in self._document.strings(*self._root, "inputs")]

    @property
    def targets(self) -> list[str]:
        if isinstance(tables := self._data.get("targets"), dict):
            return list(tables)
        return [text for text, _ in self._document.strings(*self._root, "targets")]

    @property
    def tables(self) -> list[Setting]:
        """Those that should each be named after a command."""
        return [each for each in self._entries() if isinstance(each.value, dict) and each.key != "targets"]

    def common(self) -> list[Setting]:
        own = ("inputs", "targets")
        return [each for each in self._entries() if not isinstance(each.value, dict) and each.key not in own]

    def of_command(self, name: str) -> list[Setting]:
        return list(self._entries(name)) if isinstance(self._data.get(name), dict) else []

    def of_target(self, name: str | None) -> list[Setting]:
        return list(self._entries("targets", name)) if name and isinstance(self._data.get("targets"), dict) else []

    def lock_path(self, target: str | None) -> Path | None:
        """Where `lock` is told to write that target's lock."""
        entries = [*self.of_target(target), *self.of_command("lock")]
        return next((Path(str(each.value)) for each in entries if each.key == "output"), None)

    def _entries(self, *path: str) -> Iterator[Setting]:
        table = self._document.get(dict, *self._root, *path) if path else self._data
        for key, value in table.items():
            yield Setting(key, value, self._document.origin(*self._root, *path, key))


def read_settings() -> Settings | None:
    for name, root in (("envforge.toml", ()), ("pyproject.toml", ("tool", "envforge"))):
        if os.path.isfile(name) and (not root or "tool.envforge" in read_text(Path(name))):
            from envforge.formats.toml_document import TomlDocument

            return Settings(TomlDocument(read_text(Path(name)), name), root)
    return None

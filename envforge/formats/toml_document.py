"""A TOML document that knows which line each key and string is on, which tomli does not report."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, TypeVar

import tomli

from envforge.core.errors import InputError, Origin
from envforge.core.text import parse_toml, plain_spaces

T = TypeVar("T")

TOKEN = re.compile(
    r"""(?P<string>\"\"\"(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*')"""
    r"|#[^\n]*|(?P<bare>[\w-]+)|[\[\]{}=\n]",
    re.DOTALL,
)
_TYPE_NAMES = {dict: "a table", list: "a list", str: "a string", bool: "true or false"}


@dataclass
class _Statement:
    """A table's header, or a key with its value."""

    line: int
    path: tuple[str, ...]
    is_header: bool
    strings: dict[str, int] = field(default_factory=dict)


class TomlDocument:
    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        text = plain_spaces(text)
        self.file = file
        self.data = parse_toml(text, file, first_line=first_line)
        self._statements: dict[tuple[str, ...], list[_Statement]] = {}
        for statement in _scan(text, first_line):
            self._statements.setdefault(statement.path, []).append(statement)

    def get(self, kind: type[T], *path: str) -> T:
        """The value at `path`, which must be a `kind`; an empty one if it is absent."""
        parent: dict[str, Any] = self.get(dict, *path[:-1]) if path[1:] else self.data
        value = parent.get(path[-1], kind())
        if not isinstance(value, kind):
            raise self.invalid(f"{'.'.join(path)} must be {_TYPE_NAMES[kind]}", *path)
        return value

    def strings(self, *path: str) -> list[tuple[str, Origin]]:
        """The list of strings at `path`, each with its line."""
        values = self.get(list, *path)
        if not all(isinstance(value, str) for value in values):
            raise self.invalid(f"{'.'.join(path)} must hold only strings", *path)
        return [(value, self.origin(*path, value=value)) for value in values]

    def origin(self, *path: str, value: str | None = None, index: int = 0) -> Origin:
        """The line of `value` under `path`, else of the nearest key. `index` picks from an array of tables."""
        for length in range(len(path), 0, -1):
            if found := self._statements.get(path[:length]):
                statement = found[min(index, len(found) - 1)]
                return Origin(self.file, statement.strings.get(value or "", statement.line))
        return Origin(self.file)

    def invalid(self, message: str, *path: str, hint: str = "correct this entry") -> InputError:
        return InputError("invalid-project", message, hint=hint, origin=self.origin(*path))


def _scan(text: str, line: int) -> list[_Statement]:
    """Split TOML that is known to be valid into statements."""
    statements: list[_Statement] = []
    table: tuple[str, ...] = ()
    current = None
    depth, in_value = 0, False
    for token in TOKEN.finditer(text):
        word = token[0]
        if word == "\n" and depth == 0:
            table = current.path if current and current.is_header else table
            current, in_value = None, False
        elif current is None and not word.startswith("#"):
            current = _Statement(line, () if word == "[" else table, is_header=word == "[")
            statements.append(current)
        if current and (token["string"] or token["bare"]):
            if not in_value:
                current.path += (token["bare"] or string_value(word),)
            elif token["string"]:
                current.strings.setdefault(string_value(word), line)
        in_value |= word == "="
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        line += word.count("\n")
    return statements


def string_value(literal: str) -> str:
    return str(tomli.loads(f"value = {literal}")["value"])

"""What a setup.py or a setup.cfg declares, as far as its text shows. Nothing is run."""

from __future__ import annotations

import ast
import configparser
import re
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

from envforge.core.errors import InputError, Origin

_REQUIREMENTS_FILE = re.compile(r"[\w./-]*requirements[\w./-]*\.(txt|in)")
_MAX_DEPTH = 12


class Entry(NamedTuple):
    text: str  # a requirement, or the path of a file of them
    line: int
    is_file: bool = False


@dataclass
class Declared:
    """None stands for what only running the script would show."""

    name: str | None = None
    version: str | None = None
    python: Entry | None = None
    requires: list[Entry] | None = field(default_factory=list)
    extras: dict[str, list[Entry] | None] = field(default_factory=dict)
    is_literal: bool = True  # the requirements and every extra are spelled out, so a build would say the same


def parse_setup_cfg(text: str, file: str) -> Declared:
    parser = configparser.ConfigParser(interpolation=None, strict=False, delimiters="=")
    try:
        parser.read_string(text)
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or next((number for number, _ in getattr(error, "errors", ())), None)
        hint = "write `[section]` and `key = value` lines, and indent a value's further lines"
        raise InputError(
            "invalid-setup", "this is not a valid setup.cfg", hint=hint, origin=Origin(file, line)
        ) from None
    lines = text.split("\n")

    def entries(section: str, key: str) -> list[Entry]:
        value = parser.get(section, key, fallback="")
        start = next((at for at, line in enumerate(lines) if re.match(rf"(?i){re.escape(key)}\s*=", line)), 0)
        if value.startswith("file:"):
            return [Entry(name.strip(), start + 1, True) for name in value.removeprefix("file:").split(",")]
        found = []
        for item in filter(None, (re.split(r"(^|\s)#", each)[0].strip() for each in value.split("\n"))):
            start = next((at for at in range(start, len(lines)) if item in lines[at].partition(" #")[0]), start)
            found.append(Entry(item, start + 1))
        return found

    section = "options.extras_require"
    extras = {name: entries(section, name) for name in (parser.options(section) if section in parser else ())}
    requires = entries("options", "install_requires")
    version = parser.get("metadata", "version", fallback="")
    return Declared(
        parser.get("metadata", "name", fallback=None),
        version if version[:1].isdigit() else None,
        next(iter(entries("options", "python_requires")), None),
        requires,
        dict(extras),
        not any(entry.is_file for each in (requires, *extras.values()) for entry in each),
    )


def parse_setup_py(text: str, file: str, config: Declared | None = None) -> Declared:
    """`config` is the setup.cfg beside it, which gives the name and version that the script leaves out."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the script's invalid escapes
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        origin = Origin(file, getattr(error, "lineno", None))
        hint = "name the project's requirements file instead"
        raise InputError("invalid-setup", "this script does not parse as Python 3", hint=hint, origin=origin) from None
    return _Script(tree).declared(config or Declared())


class _Script:
    def __init__(self, tree: ast.Module) -> None:
        self._tree, self._nodes = tree, list(ast.walk(tree))
        self._is_literal = True

    def declared(self, config: Declared) -> Declared:
        calls = [each for each in self._nodes if isinstance(each, ast.Call) and _called_name(each) == "setup"]
        if len(calls) != 1:
            return Declared(config.name, requires=None, is_literal=False)
        given = {keyword.arg: keyword.value for keyword in calls[0].keywords}
        name, version, python = (self._string(given.get(key)) for key in ("name", "version", "python_requires"))
        if "install_requires" in given:
            requires = self._list(given["install_requires"])
            requires = self._named_file(given["install_requires"]) if requires is None else requires
        else:
            requires = None if None in given else []  # `**options` may hold them
        extras = self._extras(given["extras_require"]) if "extras_require" in given else {}
        return Declared(
            name.text if name else config.name,
            version.text if version else None if "version" in given else config.version,
            python,
            requires,
            extras,
            self._is_literal and None not in (*given, requires, *extras.values()),
        )

    def _value(self, node: ast.expr | None) -> ast.expr | None:
        """What a variable holds, if it is assigned once and nothing changes it."""
        if not isinstance(node, ast.Name):
            return node
        mentions = [each for each in self._nodes if isinstance(each, ast.Name) and each.id == node.id]
        stores = [each for each in mentions if isinstance(each.ctx, ast.Store)]
        owners = (each.value for each in self._nodes if isinstance(each, ast.Attribute | ast.Subscript))
        if len(stores) != 1 or any(owner in mentions for owner in owners):
            return None
        assignments = (each for each in self._nodes if isinstance(each, ast.Assign | ast.AnnAssign))
        return next((each.value for each in assignments if stores[0] in ast.iter_child_nodes(each)), None)

    def _string(self, node: ast.expr | None) -> Entry | None:
        value = self._value(node)
        if isinstance(value, ast.Constant) and isinstance(value.value, str):
            return Entry(value.value.strip(), value.lineno)
        if isinstance(value, ast.Subscript) and (key := self._string(value.slice)):
            return self._listed(key.text)
        return None

    def _listed(self, name: str) -> Entry | None:
        """Hugging Face's projects keep one list of pins, and pick from it by name: `deps["torch"]`."""
        self._is_literal = False
        lists = (each.value for each in self._tree.body if isinstance(each, ast.Assign))
        items = (item for each in lists if isinstance(each, ast.List) for item in each.elts)
        strings = (Entry(str(item.value), item.lineno) for item in items if isinstance(item, ast.Constant))
        return next((each for each in strings if re.match(rf"{re.escape(name)}($|[^\w.-])", each.text)), None)

    def _list(self, node: ast.expr, depth: int = 0) -> list[Entry] | None:
        value = self._value(node) if depth < _MAX_DEPTH else None
        parts: list[list[Entry] | None]
        if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
            parts = [self._list(value.left, depth + 1), self._list(value.right, depth + 1)]
        elif isinstance(value, ast.List | ast.Tuple):
            parts = [self._item(each, depth + 1) for each in value.elts]
        else:
            return None
        return None if None in parts else [entry for part in parts for entry in part or () if entry.text]

    def _item(self, node: ast.expr, depth: int) -> list[Entry] | None:
        if isinstance(node, ast.Starred):
            return self._list(node.value, depth)
        return [entry] if (entry := self._string(node)) else None

    def _extras(self, node: ast.expr) -> dict[str, list[Entry] | None]:
        value = self._value(node)
        if not isinstance(value, ast.Dict):
            self._is_literal = False
            return {}
        names = [self._string(key) for key in value.keys]
        self._is_literal &= all(name and ":" not in name.text for name in names)  # `:marker` is no extra
        return {name.text: self._list(each) for name, each in zip(names, value.values, strict=True) if name}

    def _named_file(self, node: ast.expr) -> list[Entry] | None:
        """The requirements file that the expression names, or else the one that the script names elsewhere."""
        self._is_literal = False
        for nodes in (ast.walk(self._value(node) or node), self._nodes):
            strings = (each for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str))
            files = {
                str(each.value).lstrip("/"): each.lineno
                for each in strings
                if _REQUIREMENTS_FILE.fullmatch(str(each.value))
            }
            if name := next(iter(files)) if len(files) == 1 else "requirements.txt" * ("requirements.txt" in files):
                return [Entry(name, files[name], True)]
        return None


def _called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")

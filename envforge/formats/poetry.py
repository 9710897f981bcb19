"""Read Poetry's dependency tables as PEP 508 requirements, and edit their entries."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import Any

import tomli
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envforge.core.errors import InputError, Origin
from envforge.core.requirements import Edit
from envforge.formats.splices import Splice, Unwritable, apply, insertion
from envforge.formats.toml_document import TomlDocument

DEPENDENCIES = ("tool", "poetry", "dependencies")

_CLAUSE = re.compile(r"(\^|~=?|[<>!=]=?=?)? *([^\s,<>=!^~][^\s,<>=]*)")
_REQUIREMENT = re.compile(r"(?P<name>[\w.-]+)(?P<extras>\[[^\]]*\])? *(?P<versions>[^;@]*?) *(?P<marker>;.*)?")
_NOT_EDITED = "this form of Poetry entry is not edited"


def is_used(document: TomlDocument) -> bool:
    return bool(document.get(dict, *DEPENDENCIES) or groups(document))


def groups(document: TomlDocument) -> dict[str, tuple[str, ...]]:
    """The path of each group's table."""
    found: dict[str, tuple[str, ...]] = {
        canonicalize_name(name): ("tool", "poetry", "group", name, "dependencies")
        for name in document.get(dict, "tool", "poetry", "group")
    }
    if document.get(dict, "tool", "poetry", "dev-dependencies"):
        found.setdefault("dev", ("tool", "poetry", "dev-dependencies"))
    return found


def requirements(
    document: TomlDocument, table: tuple[str, ...], optional: Container[str] | None = None
) -> list[tuple[str, Origin]]:
    """The required entries of `table`, or else the optional ones that `optional` names."""
    found = []
    for name, entry, origin in entries(document, table):
        is_optional = bool(entry.get("optional"))
        if not is_optional if optional is None else is_optional and canonicalize_name(name) in optional:
            found.append((checked_requirement(name, entry, origin), origin))
    return found


def entries_for(document: TomlDocument, package: str | None) -> list[tuple[str, Origin]]:
    """What the main table says of one package, as requirements."""
    return [
        (checked_requirement(name, entry, origin), origin)
        for name, entry, origin in entries(document, DEPENDENCIES)
        if canonicalize_name(name) == package
    ]


def entries(document: TomlDocument, table: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any], Origin]]:
    """Each package's name with its entry as a table. A package with several constraints comes once for each."""
    for name, value in document.get(dict, *table).items():
        for choice in value if isinstance(value, list) else [value]:
            if name.lower() != "python":
                yield name, choice if isinstance(choice, dict) else {"version": choice}, document.origin(*table, name)


def checked_requirement(name: str, entry: dict[str, Any], origin: Origin) -> str:
    try:
        return as_requirement(name, entry)
    except (TypeError, InvalidVersion, ValueError) as error:
        cause = "a value has the wrong type" if isinstance(error, TypeError) else str(error)
        hint = 'write one range as a string, such as "^2.1" or ">=2.1,<3"'
        raise InputError("invalid-project", f"cannot read {name}: {cause}", hint=hint, origin=origin) from None


def condition_of(name: str, entry: dict[str, Any], origin: Origin) -> str:
    """The marker under which an entry applies; empty if it always does."""
    conditions: dict[str, Any] = {key: entry[key] for key in ("markers", "python", "platform") if key in entry}
    return checked_requirement(name, conditions, origin).partition(" ; ")[2]


def as_requirement(name: str, entry: dict[str, Any]) -> str:
    text = name + (f"[{','.join(entry['extras'])}]" if entry.get("extras") else "")
    if "git" in entry:
        url = re.sub(r"^([\w-]+@[^:/]+):", r"ssh://\1/", entry["git"]).removeprefix("git+")
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        text += f" @ git+{url}" + (f"@{revision}" if revision else "")
        text += f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else ""
    elif "url" in entry:
        text += " @ " + entry["url"]
    elif "path" in entry:
        path = entry["path"] if re.match(r"[./]", entry["path"]) else f"./{entry['path']}"
        text = ("-e " if entry.get("develop") else "") + f"{text} @ {path}"
    elif "|" in (version := entry.get("version", "*")):
        raise ValueError("pip has no way to say `||`")
    else:
        text += ",".join(operator + bound for operator, bound in _bounds(version))
    markers = [entry["markers"]] if "markers" in entry else []
    markers += [_python_marker(entry["python"])] if "python" in entry else []
    markers += [f'sys_platform == "{entry["platform"]}"'] if "platform" in entry else []
    return text + marker_suffix([marker for marker in markers if marker])


def marker_suffix(markers: list[str]) -> str:
    """The end of a requirement that holds where all of `markers` do."""
    return " ; " + " and ".join(f"({marker})" if markers[1:] else marker for marker in markers) if markers else ""


def _python_marker(constraint: str) -> str:
    return " or ".join(
        " and ".join(
            f'{"python_full_version" if bound.count(".") > 1 else "python_version"} {operator} "{bound}"'
            for operator, bound in _bounds(alternative)
        )
        for alternative in re.split(r"\|\|?", constraint)
    )


def _bounds(constraint: str) -> list[tuple[str, str]]:
    if _CLAUSE.sub("", constraint).strip(" ,"):
        raise ValueError(f"{constraint!r} is not a version range")
    bounds = []
    for operator, version in _CLAUSE.findall(constraint):
        if operator in ("^", "~"):
            release = Version(version).release
            # `^` keeps the first part that is not zero; `~` keeps the minor version, if there is one.
            first_nonzero = next((index for index, part in enumerate(release) if part), len(release) - 1)
            kept = first_nonzero if operator == "^" else min(1, len(release) - 1)
            bounds += [(">=", version), ("<", ".".join(map(str, (*release[:kept], release[kept] + 1))))]
        elif version != "*":
            bounds.append(("==" if operator in ("", "=") else operator, version))
    return bounds


def edit_entry(text: str, start: int, end: int, edit: Edit) -> Splice:
    """Edit the entry on the line from `start` to `end`.

    tomlkit gets only that line, since it reorders a whole file whose arrays of tables are interleaved.
    """
    import tomlkit
    from tomlkit.exceptions import TOMLKitError
    from tomlkit.items import InlineTable, String

    line = text[start:end]
    try:
        entry = tomlkit.parse(line)
    except TOMLKitError:  # it goes on over several lines
        raise Unwritable(_NOT_EDITED) from None
    name = next((key for key in entry if canonicalize_name(key) == edit.anchor.name), None)
    if name is None or not isinstance(entry[name], String | InlineTable):
        raise Unwritable(_NOT_EDITED)
    indent = line[: len(line) - len(line.lstrip())]
    if edit.action == "remove":
        return insertion(start + len(indent), "# ")
    new = _REQUIREMENT.fullmatch(edit.text)
    if new is None:
        raise Unwritable(_NOT_EDITED)
    table: Any
    table, key = (entry, name) if isinstance(entry[name], String) else (entry[name], "version")
    old = table.get(key)
    is_literal = isinstance(old, String) and old.as_string().startswith("'")
    versions = tomlkit.string(new["versions"] or "*", literal=is_literal)
    if edit.action == "replace" and isinstance(old, String):
        table[key] = versions
        return Splice(start, end, entry.as_string())
    if edit.action == "replace" or new["extras"] or new["marker"]:
        raise Unwritable(_NOT_EDITED)
    equals = re.findall(" *= *", line)[0]
    added = insertion(end, f"\n{indent}{tomlkit.key(new['name']).as_string()}{equals}{versions.as_string()}")
    try:
        tomli.loads(apply(text, [added]))
    except tomli.TOMLDecodeError:
        raise Unwritable("Poetry's table has an entry of that name already") from None
    return added

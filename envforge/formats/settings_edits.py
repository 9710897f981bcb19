"""Write what `setup` found to envforge.toml, and leave the user's own lines as they are."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from envforge.core.files import write_atomically
from envforge.core.text import decode, normalise_newlines, plain_spaces
from envforge.formats.settings import OWN_FILE, Setting, read_settings

MARK = "from envforge setup"  # a comment. Only a line that has it is ever replaced
Value = bool | str | tuple[str, ...]


class Recorded(NamedTuple):
    written: list[str]  # the keys
    kept: list[Setting]  # the user's own, which say something else


def record_settings(values: Mapping[tuple[str, ...], Value]) -> Recorded:
    """Set each value, or remove an empty one. The user's own inputs may grow, but lose nothing."""
    settings, path = read_settings(), Path(OWN_FILE)
    file = decode(path.read_bytes() if path.exists() else b"\n", OWN_FILE)
    # A pasted no-break space is not valid TOML. A tab is, so it stays.
    saved = normalise_newlines(file.text)
    plain = "\t".join(map(plain_spaces, saved.split("\t")))
    document = tomlkit.parse(plain if path.exists() else "")
    recorded = Recorded([], [])
    for (*tables, key), value in values.items():
        entry = settings.entries.get((*tables, key)) if settings else None
        if _same(entry, value) if entry else not value:
            continue
        table: Any = document.setdefault(tables[0], tomlkit.table()) if tables and not entry else document
        table = table.get(tables[0], {}) if tables and entry else table
        is_ours = key in table and MARK in table.item(key).trivia.comment
        if is_ours and not value:
            del table[key]
        elif is_ours or entry is None:
            table[key] = tomlkit.item(list(value) if isinstance(value, tuple) else value).comment(MARK)
        elif key == "inputs" and isinstance(value, tuple) and isinstance(table.get(key), list):
            table[key].extend(name for name in value if name not in entry.several())
        else:
            recorded.kept.append(entry)
            continue
        recorded.written.append(key)
    if recorded.written:
        text = _with_saved_lines(tomlkit.dumps(document), plain, saved)
        write_atomically(path, file.encode(text.replace("\n", "\r\n") if "\r\n" in file.text else text))
    return recorded


def _with_saved_lines(edited: str, plain: str, saved: str) -> str:
    """`edited`, with each line that is still as in `plain` spelled as it was saved."""
    lines, originals = edited.split("\n"), saved.split("\n")
    for old, new, size in difflib.SequenceMatcher(None, plain.split("\n"), lines, autojunk=False).get_matching_blocks():
        lines[new : new + size] = originals[old : old + size]
    return "\n".join(lines)


def _same(entry: Setting, value: Value) -> bool:
    if isinstance(value, bool):
        return entry.value is value
    if isinstance(value, str):
        return entry.single() == value
    return (entry.words() if entry.key == "command" else entry.several()) == value

"""Add, replace or remove one requirement of an input file, as the user asked. Nothing is written here."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from envforge.core.errors import InputError, Origin
from envforge.core.requirements import Edit, Requirement
from envforge.core.text import MAX_NOTEBOOK_BYTES, Decoded, decode, normalise_newlines, read_bytes
from envforge.formats.edit import rewrite
from envforge.formats.inputs import format_of


def with_requirement(path: Path, text: str, present: Sequence[Requirement]) -> bytes:
    """At the end of the file's main list. `present` is what the file has now."""
    file, kind = _open(path)
    newline = "\r\n" if "\r\n" in file.text else "\n"
    if kind == "requirements" and not any(each.hashes for each in present):
        is_open = bool(file.text) and not file.text.endswith(("\n", "\r"))
        # A blank line stops a dangling backslash from taking in the new one.
        gap = newline * (is_open + file.text.rstrip().endswith("\\"))
        return file.encode(f"{file.text}{gap}{text}{newline}")
    if kind == "pyproject":
        document = tomlkit.parse(normalise_newlines(file.text))
        project, poetry = document.get("project"), document.get("tool", {}).get("poetry", {})
        is_elsewhere = project is None or "dependencies" in project.get("dynamic", ()) or "dependencies" in poetry
        if project is not None and ("dependencies" in project or not is_elsewhere):
            project.setdefault("dependencies", tomlkit.array()).append(text)
            return file.encode(tomlkit.dumps(document).replace("\n", newline))
    if not present:
        raise _cannot_edit("it has no list of requirements to add to", Origin(str(path)))
    return _rewritten(Edit("add", present[0], text))[1]


def with_replacement(line: Requirement, text: str) -> tuple[Path, bytes]:
    path = Path(line.origin.file or "")
    return (
        (path, read_bytes(path, MAX_NOTEBOOK_BYTES)) if line.text == text else _rewritten(Edit("replace", line, text))
    )


def without_requirement(line: Requirement) -> tuple[Path, bytes]:
    path, content = _rewritten(Edit("remove", line))
    file, kind = _open(path)
    if kind != "requirements":
        return path, content
    # `check --fix` leaves the line as a comment, for the user to review. Here the user has decided.
    before, after = (re.findall(r".*\n|.+", text) for text in (file.text, decode(content, str(path)).text))
    if len(before) != len(after):
        return path, content
    return path, file.encode(
        "".join(new for old, new in zip(before, after, strict=True) if old == new or "#" not in new)
    )


def _open(path: Path) -> tuple[Decoded, str]:
    file = decode(read_bytes(path, MAX_NOTEBOOK_BYTES), str(path))
    return file, format_of(str(path), normalise_newlines(file.text))


def _rewritten(edit: Edit) -> tuple[Path, bytes]:
    changes, refused = rewrite([edit])
    if not changes:
        raise _cannot_edit(refused[0][1] if refused else "the edit changes nothing", edit.anchor.origin)
    return changes[0].path, changes[0].after


def _cannot_edit(reason: str, origin: Origin) -> InputError:
    return InputError("cannot-edit", f"this was not edited, as {reason}", hint="edit it by hand", origin=origin)

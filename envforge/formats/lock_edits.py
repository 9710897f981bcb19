"""What people add to a lock's file, which locking again must keep: comments above it, and code round a cell."""

from __future__ import annotations

import ast
import contextlib
import re
import zlib
from pathlib import Path

from envforge.core.errors import InputError, Origin
from envforge.formats.lock_requirements import CELL_TITLE, FIRST_WORDS
from envforge.formats.packed_cell import PACKED, PINS, has_edited_pins

_FUNCTION = "envforge_install"
_STAMP = re.compile(r"  # as envforge wrote it: (\w+)$", re.MULTILINE)
_OWN_LINE = re.compile(rf"(?m)^(?:{CELL_TITLE}|{FIRST_WORDS}|{_FUNCTION}\(ENVFORGE_LOCK, ENVFORGE_MATRIX\) *$).*")
_FORCE = "move your code above or below envforge's, or give it up with --force"


def with_comments_above(text: str, earlier: str) -> str:
    """`text` under whatever comments stood above the `earlier` lock, such as a licence."""
    above = re.match(rf"((?:[ \t]*(?:#.*)?\n)*?){re.escape(FIRST_WORDS)}", earlier)
    return (above[1] if above and above[1].strip() else "") + text


def stamped(cell: str) -> str:
    """With a checksum of its function, which tells a user's edit from another envforge's program."""
    function = generated_parts(cell, Path())["function"]
    first, _, rest = function.partition("\n")
    return cell.replace(function, f"{first}  # as envforge wrote it: {_checksum(rest)}\n{rest}")


def with_users_code(cell: str, earlier: str, path: Path) -> str:
    """The `earlier` file, with each of envforge's statements in it replaced by the one in `cell`."""
    old, new = generated_parts(earlier, path), generated_parts(cell, path)
    if _is_edited(old.get("function", "")):
        origin = Origin(str(path), earlier.count("\n", 0, earlier.index(old["function"])) + 1)
        raise InputError("would-overwrite", f"{_FUNCTION}() was edited", hint=_FORCE, origin=origin)
    if old.keys() != new.keys():
        message = "a part of this cell is missing, so its code cannot be told from yours"
        raise InputError("would-overwrite", message, hint=_FORCE, origin=Origin(str(path)))
    for name in new:
        earlier = earlier.replace(old[name], new[name], 1)
    if earlier.startswith(FIRST_WORDS):  # written before cells had a title
        earlier = cell.partition("\n")[0] + "\n" + earlier
    return earlier


def users_code(cell: str) -> str:
    """What stands in a notebook's cell beside envforge's own text. Each line keeps its number."""
    parts = [found[0] for pattern in (PINS, PACKED, _OWN_LINE) for found in pattern.finditer(cell)]
    with contextlib.suppress(InputError):
        parts += () if PACKED.search(cell) else generated_parts(cell, Path()).values()
    for part in sorted(parts, key=len, reverse=True):
        cell = cell.replace(part, "\n" * part.count("\n"), 1)
    return cell


def require_only_generated(cell: str, origin: Origin) -> None:
    """Raise an InputError if replacing a notebook's cell would lose something that the user wrote."""
    if users_code(cell).strip():
        message, hint = "envforge's cell holds other lines too", "move them to a cell of their own"
    elif has_edited_pins(cell, origin):
        message, hint = "the pins in envforge's cell were edited", "make that change in an install line"
    elif not PACKED.search(cell) and _is_edited(generated_parts(cell, Path()).get("function", "")):
        message, hint = f"{_FUNCTION}() was edited", "move your code to a cell of its own"
    else:
        return
    raise InputError("would-overwrite", message, hint=f"{hint}, or give that up with --force", origin=origin)


def _is_edited(function: str) -> bool:
    stamp = _STAMP.search(function)
    return stamp is not None and stamp[1] != _checksum(function.partition("\n")[2])


def generated_parts(cell: str, path: Path) -> dict[str, str]:
    """The text of envforge's own statements."""
    # IPython's commands are no Python, and each line must keep its number.
    code = re.sub(r"(?m)^( *)[!%].*", r"\1pass", cell)
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError) as error:
        origin = Origin(str(path), getattr(error, "lineno", None))
        message = "this is not Python, so the cell's code cannot be told from yours"
        raise InputError("would-overwrite", message, hint=f"correct it, or {_FORCE}", origin=origin) from None
    lines, parts = cell.split("\n"), {}
    for statement in statements:
        text = "\n".join(lines[statement.lineno - 1 : statement.end_lineno])
        if isinstance(statement, ast.FunctionDef) and statement.name == _FUNCTION:
            parts["function"] = text
        elif data := re.match(r"(ENVFORGE_[A-Z]+) = \{", text):
            parts.setdefault(data[1], text)
    return parts


def _checksum(text: str) -> str:
    """Editors change the spaces at the ends of lines."""
    return f"{zlib.crc32(' '.join(text.split()).encode()):08x}"

"""A lock's file in any of its formats: name it, recognise it, write it and read it back."""

from __future__ import annotations

import re
from pathlib import Path

from envforge.core.errors import InputError, Origin
from envforge.core.lock import Lock
from envforge.core.options import Format
from envforge.core.text import read_text
from envforge.formats.lock_requirements import FIRST_WORDS, parse_requirements_lock, render_requirements

_FILE_NAMES = {"requirements": "requirements.{}.txt", "pylock": "pylock.{}.toml", "cell": "cell.{}.py"}
_SUFFIXES: dict[str, Format] = {".toml": "pylock", ".py": "cell"}


def is_lock(path: Path) -> bool:
    """Did envforge write this file?"""
    if not path.is_file() or path.suffix == ".ipynb":
        return False
    try:
        return read_text(path).lstrip().startswith(FIRST_WORDS)
    except InputError:
        return False


def read_lock(path: Path) -> Lock:
    text = read_text(path)
    if not text.lstrip().startswith(FIRST_WORDS):
        raise InputError(
            "not-a-lock",
            "envforge did not write this file",
            hint="make a lock with `envforge lock`",
            origin=Origin(str(path)),
        )
    if re.search(r"^(ENVFORGE_LOCK = |envforge_install)", text, re.MULTILINE):
        from envforge.formats.cell import parse_cell

        return parse_cell(text, path)
    if re.search(r"^\s*lock-version\s*=", text, re.MULTILINE):
        from envforge.formats.pylock import parse_pylock

        return parse_pylock(text, path)
    return parse_requirements_lock(text, path)


def default_path(target_name: str, kind: Format = "requirements") -> Path:
    return Path(_FILE_NAMES[kind].format(target_name))


def render_lock(lock: Lock, kind: Format, folder: Path) -> str:
    if kind == "pylock":
        from envforge.formats.pylock import render_pylock

        return render_pylock(lock, folder=folder)
    if kind == "cell":
        from envforge.formats.cell import render_cell

        return render_cell(lock, folder=folder)
    return render_requirements(lock, folder=folder)


def lock_format_of(path: Path | None) -> Format:
    """The format that an output file's suffix asks for."""
    return _SUFFIXES.get(path.suffix if path else "", "requirements")

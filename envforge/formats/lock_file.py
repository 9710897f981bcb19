"""A lock's file in any of its formats: name it, recognise it, write it and read it back."""

from __future__ import annotations

import dataclasses
import itertools
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envforge.core.distributions import DistFile
from envforge.core.errors import InputError, Origin
from envforge.core.lock import Lock, LockedPackage
from envforge.core.options import Format
from envforge.core.text import parse_toml, read_text
from envforge.formats.locations import absolute
from envforge.formats.lock_header import damaged, field, lock_from_header
from envforge.formats.lock_requirements import FIRST_WORDS, HEADER_START, render_requirements

_HASH = re.compile(r"--hash=sha256:([0-9a-f]{64})")
_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)==(\S+)")
_INDEX_OPTIONS = ("--no-index", "--index-url", "--extra-index-url", "--find-links")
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


def parse_requirements_lock(text: str, path: Path) -> Lock:
    lines = [line.strip() for line in text.split("\n")]
    file = str(path)
    if HEADER_START not in lines:
        raise damaged("its header is missing", Origin(file, 1))
    start = lines.index(HEADER_START)
    header = [line[1:] for line in itertools.takewhile(lambda line: line.startswith("#"), lines[start:])]
    origin = Origin(file, start + 1)
    table = field(parse_toml("\n".join(header), file, first_line=start + 1), "envforge", dict, origin)

    options: dict[str, list[str]] = {option: [] for option in _INDEX_OPTIONS}
    packages = []
    for number, line, notes in _entries(lines, start + len(header), file):
        where = Origin(file, number)
        if line.split()[0] in options:
            option, *values = _words(line, where)
            options[option].append(absolute(values[0], path.parent) if values else "")
        else:
            packages.append(_package(line, notes, path.parent, where))
    return dataclasses.replace(
        lock_from_header(table, packages, origin),
        no_index=bool(options["--no-index"]),
        index_url=next(iter(options["--index-url"]), None),
        extra_index_urls=tuple(options["--extra-index-url"]),
        find_links=tuple(options["--find-links"]),
    )


def _entries(lines: list[str], first: int, file: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each pin or option with its line number, and the hashes and comments that follow it."""
    entries: list[tuple[int, str, list[str]]] = []
    for number, line in enumerate(lines[first:], first + 1):
        content = line.removesuffix("\\").strip()
        if content.startswith("--hash") and not _HASH.fullmatch(content):
            raise damaged("a hash is cut short", Origin(file, number))
        if content.startswith(("#", "--hash")):
            if entries:
                entries[-1][2].append(content.lstrip("# "))
        elif content:
            entries.append((number, content, []))
    return iter(entries)


def _package(line: str, notes: list[str], folder: Path, origin: Origin) -> LockedPackage:
    said = dict(note.partition(" ")[::2] for note in notes)
    location: dict[str, Any] = {}
    pin = _PIN.fullmatch(line)
    if pin is None:
        pin = _PIN.fullmatch(said.get("is", ""))
        if line.startswith("-e "):
            location = {"url": absolute(_words(line, origin)[-1], folder), "editable": True}
        else:
            location = {"url": absolute(line if line.startswith(".") else line.partition(" @ ")[2], folder)}
    try:
        if pin is None:
            raise InvalidVersion(line)
        version = str(Version(pin[2]))
    except InvalidVersion as error:
        raise damaged(f"envforge did not write the line {line[:80]!r}", origin) from error
    files = tuple(DistFile("", "", match[1]) for note in notes if (match := _HASH.fullmatch(note)))
    if not files and not location:
        raise damaged(f"{pin[1]} has no hash", origin)
    return LockedPackage(
        canonicalize_name(pin[1]),
        version,
        files,
        via=tuple(said["via"].split(", ")) if "via" in said else (),
        preinstalled="preinstalled" in said,
        replaces=said.get("replaces"),
        from_source="built" in said,
        **location,
    )


def _words(line: str, origin: Origin) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise damaged("a quote is not closed", origin) from error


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


render, _format_of = render_lock, lock_format_of  # until commands/lock.py uses the new names

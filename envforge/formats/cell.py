"""The lock as one notebook cell that installs it with pip alone."""

from __future__ import annotations

import ast
import base64
import dataclasses
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from envforge import runtime
from envforge.core.data import TEMPLATES_DIR
from envforge.core.distributions import DistFile
from envforge.core.errors import InputError, Origin
from envforge.core.lock import Lock, LockedPackage
from envforge.formats.cell_rules import matrix_for_cell
from envforge.formats.locations import absolute, portable
from envforge.formats.lock_adapters import content_of, wheel_of, with_content, with_wheel, without_wheel
from envforge.formats.lock_header import damaged, field, header_table, lock_from_header, strings
from envforge.formats.lock_requirements import CELL_TITLE, FIRST_WORDS, requirement_line

_ONE_LINE_EACH = ("packages", "builds", "ruled-out", "ruled-out-if-moved")
_PROGRAM = ("cell.py", "declared.py", "hardware.py", "pins.py", "training.py")


def render_cell(lock: Lock, *, folder: Path, later: Collection[str] = ()) -> str:
    """The cell's text. It leaves the packages in `later` to the notebook's own lines.

    Every value is written as an ASCII Python literal, so nothing in a lock can become code.
    """
    if "torch" in lock.left_out:
        message = "a cell needs a torch that it can pin, and no index has this image's own"
        raise InputError("usage", message, hint="leave out --format cell, and install with `envforge build --system`")
    table = {
        **header_table(lock, folder),
        "index-options": list(_index_options(lock, folder)),
        "packages": {package.name: _entry(package, folder) for package in with_wheel(lock).packages},
    }
    if lock.adapters:
        table["adapter-wheel"] = base64.b64encode(content_of(wheel_of(lock))).decode()
    matrix = matrix_for_cell(lock) | ({"left-to-later-cells": sorted(later)} if later else {})
    lines = [
        f'{CELL_TITLE}: install the packages, and train once {{ display-mode: "form" }}',
        f"{FIRST_WORDS}, as a notebook cell. Run it before any import. It needs only pip, and is safe to run again.",
        *_assignment("ENVFORGE_LOCK", table),
        *_assignment("ENVFORGE_MATRIX", matrix),
        "\n",
        _program(has_adapters=bool(lock.adapters)),
        "\nenvforge_install(ENVFORGE_LOCK, ENVFORGE_MATRIX)\n",
    ]
    return "\n".join(lines)


def _program(*, has_adapters: bool) -> str:
    """The files of envforge.runtime that the cell runs, word for word."""
    import jinja2

    files = {name: Path(runtime.__file__).with_name(name).read_text(encoding="utf-8") for name in _PROGRAM}
    text = (TEMPLATES_DIR / "cell.py.j2").read_text(encoding="utf-8")
    template = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True).from_string(text)
    return template.render(files=files, has_adapters=has_adapters)


def _assignment(name: str, table: dict[str, Any]) -> Iterator[str]:
    yield f"{name} = {{"
    for key, value in table.items():
        if key in _ONE_LINE_EACH and value:
            yield from (f"  {key!a}: {{", *(f"    {inner!a}: {item!a}," for inner, item in value.items()), "  },")
        else:
            yield f"  {key!a}: {value!a},"
    yield "}"


def _index_options(lock: Lock, folder: Path) -> Iterator[str]:
    urls = {
        "--index-url": [lock.index_url],
        "--extra-index-url": lock.extra_index_urls,
        "--find-links": lock.find_links,
    }
    yield from ["--no-index"] if lock.no_index else []
    yield from (f"{option} {shlex.quote(portable(url, folder))}" for option in urls for url in urls[option] if url)


def _entry(package: LockedPackage, folder: Path) -> dict[str, Any]:
    optional = {
        "preinstalled": package.preinstalled,
        "replaces": package.replaces,
        "from-source": package.from_source,
        "url": package.url and portable(package.url, folder),
        "line": package.url and requirement_line(package, folder),
        "editable": package.editable,
    }
    present = {key: value for key, value in optional.items() if value}
    return {"version": package.version, **present, "sha256": " ".join(package.hashes)}


def parse_cell(text: str, path: Path) -> Lock:
    """Read the lock from a cell's literal. The cell is never run."""
    found = re.search(r"(?ms)^ENVFORGE_LOCK = (\{.*?^\})", text)
    origin = Origin(str(path), text.count("\n", 0, found.start()) + 1 if found else 1)
    try:
        table = dict(ast.literal_eval(found[1] if found else ""))
        entries = field(table, "packages", dict, origin)
        packages = [_package(str(name), dict(entry), path.parent, origin) for name, entry in entries.items()]
        options = [shlex.split(line) for line in strings(table, "index-options", origin)]
        wheel = base64.b64decode(table.get("adapter-wheel", ""))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise damaged("ENVFORGE_LOCK is not the plain data that envforge wrote", origin) from error

    def urls(option: str) -> tuple[str, ...]:
        return tuple(absolute(words[-1], path.parent) for words in options if words[:1] == [option])

    lock = dataclasses.replace(
        lock_from_header(table, packages, origin),
        no_index=["--no-index"] in options,
        index_url=next(iter(urls("--index-url")), None),
        extra_index_urls=urls("--extra-index-url"),
        find_links=urls("--find-links"),
    )
    return with_content(without_wheel(lock, path.parent), wheel)


def _package(name: str, entry: dict[str, Any], folder: Path, origin: Origin) -> LockedPackage:
    hashes = field(entry, "sha256", str, origin).split()
    if not all(re.fullmatch(r"[0-9a-f]{64}", digest) for digest in hashes) or not (hashes or "url" in entry):
        raise damaged(f"a hash of {name} is missing or cut short", origin)
    return LockedPackage(
        name,
        str(Version(field(entry, "version", str, origin))),
        tuple(DistFile("", "", digest) for digest in hashes),
        url=absolute(field(entry, "url", str, origin), folder) if "url" in entry else None,
        editable=bool(entry.get("editable")),
        preinstalled=bool(entry.get("preinstalled")),
        replaces=str(Version(field(entry, "replaces", str, origin))) if "replaces" in entry else None,
        from_source=bool(entry.get("from-source")),
    )

"""The lock as a requirements file that plain pip and uv install."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envforge.core.lock import Lock, LockedPackage
from envforge.formats.locations import local_path, portable
from envforge.formats.lock_header import header_table

FIRST_WORDS = "# envforge lock"
HEADER_START = "# [envforge]"
INDENT = "    "


def render_requirements(lock: Lock, *, folder: Path, always_hash: bool = False) -> str:
    """Local paths are written relative to `folder`.

    pip refuses a file in which only some lines have hashes, so a git or folder requirement turns the hashes
    into comments, unless `always_hash`.
    """
    enforce = always_hash or all(package.hashes for package in lock.packages)
    lines = [*_introduction(lock, enforce), "#", HEADER_START, *_header(header_table(lock)), ""]
    if options := list(_index_options(lock, folder)):
        lines += [*options, ""]
    for package in lock.packages:
        lines += _package_lines(package, folder, enforce)
    return "\n".join(lines) + "\n"


def requirement_line(package: LockedPackage, folder: Path) -> str:
    if package.url is None:
        return f"{package.name}=={package.version}"
    location = portable(package.url, folder)
    if local_path(package.url) is None:
        return f"{package.name} @ {location}"
    return f"-e {shlex.quote(location)}" if package.editable else location


def _introduction(lock: Lock, enforce: bool) -> Iterator[str]:
    yield f"{FIRST_WORDS}. Install it with `envforge build`, `pip install -r` or `uv pip install -r`."
    if lock.overlay:
        yield "# It is an overlay on the target's image, so the CUDA libraries under the image's torch are left out."
        yield "# For an empty machine, lock with --standalone."
    if lock.remove:
        yield f"# A requirements file cannot remove packages. First run: pip uninstall -y {' '.join(lock.remove)}"
    if not enforce:
        yield "# Hashes are comments, as pip cannot mix them with git or folder requirements. envforge checks them."


def _header(table: dict[str, Any]) -> Iterator[str]:
    target = table.pop("target")
    yield from (f"# {key} = {_toml(value)}" for key, value in table.items())
    yield "# [envforge.target]"
    yield from (f"# {key} = {_toml(value)}" for key, value in target.items())


def _toml(value: Any) -> str:
    """One line of ASCII, so that no value can end its comment or depend on the reader's encoding."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match.group()):08x}", json.dumps(value, ensure_ascii=False))


def _index_options(lock: Lock, folder: Path) -> Iterator[str]:
    def spelled(url: str) -> str:
        return shlex.quote(portable(url, folder))

    if lock.no_index:
        yield "--no-index"
    if lock.index_url:
        yield f"--index-url {spelled(lock.index_url)}"
    yield from (f"--extra-index-url {spelled(url)}" for url in lock.extra_index_urls)
    yield from (f"--find-links {spelled(url)}" for url in lock.find_links)


def _package_lines(package: LockedPackage, folder: Path, enforce: bool) -> list[str]:
    hashes = [f"--hash=sha256:{digest}" for digest in package.hashes]
    pin = f" \\\n{INDENT}".join([requirement_line(package, folder), *(hashes if enforce else [])])
    comments = [
        *([] if enforce else hashes),
        f"is {package.name}=={package.version}" if package.url else "",
        f"via {', '.join(package.via)}" if package.via else "",
        "preinstalled" if package.preinstalled else "",
        f"replaces {package.replaces}" if package.replaces else "",
        "built from source" if package.from_source else "",
    ]
    return [pin, *(f"{INDENT}# {re.sub(r'[^ -~]', '?', comment)}" for comment in comments if comment)]

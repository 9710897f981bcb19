"""Write a lock as a requirements file that plain pip and uv install, and read it back."""

from __future__ import annotations

import dataclasses
import itertools
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envforge.core.distributions import DistFile
from envforge.core.errors import Origin
from envforge.core.lock import ADAPTERS, Lock, LockedPackage
from envforge.core.text import parse_toml
from envforge.core.url_variables import TOKEN_PREFIX, VARIABLE, hide_tokens
from envforge.formats.locations import absolute, local_path, portable
from envforge.formats.lock_adapters import with_wheel
from envforge.formats.lock_header import damaged, field, header_table, lock_from_header

FIRST_WORDS = "# envforge lock"
CELL_TITLE = "#@title envforge lock"  # a cell starts with this instead, and Colab folds it to that line
NEEDS_WHEEL = f"# Keep the wheel of {ADAPTERS} with this file. If it is missing, run `envforge lock THIS_FILE`."
HEADER_START = "# [envforge]"
_TARGET_START = "# [envforge.target]"
INDENT = "    "
_HASH = re.compile(r"--hash=sha256:([0-9a-f]{64})")
_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)==(\S+)")
_HEADER_LINE = re.compile(r"# *(\[envforge[\w.-]*\]|[\w-]+ *= *([\[{\"'\d]|true|false))")
_NOTE = re.compile(r"is \S+==\S+|via .+|preinstalled|replaces \d\S*|built from source|listed by an index")
_INDEX_OPTIONS = ("--no-index", "--index-url", "--extra-index-url", "--find-links")


def render_requirements(lock: Lock, *, folder: Path, always_hash: bool = False) -> str:
    """Local paths are written relative to `folder`.

    pip refuses a file in which only some lines have hashes, so a git or folder requirement turns the hashes
    into comments, unless `always_hash`. A private package then names its file, or pip might take a public one.
    """
    lock = with_wheel(lock, folder / ADAPTERS)
    enforce = always_hash or all(package.hashes for package in lock.packages)
    lines = [*_introduction(lock, enforce), "#", HEADER_START, *_header(header_table(lock, folder)), ""]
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
    install = "pip install --no-deps -r" if lock.overrides else "pip install -r"
    yield f"{FIRST_WORDS}. Install it with `envforge build`, `{install}` or `uv {install}`."
    if lock.overlay:
        yield "# It is an overlay on the target's image, so the CUDA libraries under the image's torch are left out."
        yield "# For an empty machine, lock with --standalone."
    indexes = " ".join(filter(None, (lock.index_url, *lock.extra_index_urls, *lock.find_links)))
    for name in dict.fromkeys(name for name in VARIABLE.findall(indexes) if name.startswith(TOKEN_PREFIX)):
        yield f"# A token was taken out of an index's URL. To install elsewhere, set {name} to it."
    if lock.remove:
        yield f"# A requirements file cannot remove packages. First run: pip uninstall -y {' '.join(lock.remove)}"
    if lock.overrides:
        yield "# It overrides what some packages require, so pip and uv need --no-deps."
    if lock.adapters:
        yield NEEDS_WHEEL
    if not enforce:
        yield "# Hashes are comments, as pip cannot mix them with git or folder requirements. envforge checks them."


def _header(table: dict[str, Any]) -> Iterator[str]:
    target = table.pop("target")
    yield from (f"# {key} = {_toml(value)}" for key, value in table.items())
    yield _TARGET_START
    yield from (f"# {key} = {_toml(value)}" for key, value in target.items())


def _toml(value: Any) -> str:
    """One line of ASCII, so that no value can end its comment or depend on the reader's encoding."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match.group()):08x}", json.dumps(value, ensure_ascii=False))


def _index_options(lock: Lock, folder: Path) -> Iterator[str]:
    def quoted(url: str) -> str:
        return shlex.quote(portable(url, folder))

    if lock.no_index:
        yield "--no-index"
    if lock.index_url:
        yield f"--index-url {quoted(lock.index_url)}"
    yield from (f"--extra-index-url {quoted(url)}" for url in lock.extra_index_urls)
    yield from (f"--find-links {quoted(url)}" for url in lock.find_links)


def _package_lines(package: LockedPackage, folder: Path, enforce: bool) -> list[str]:
    hashes = [f"--hash=sha256:{digest}" for digest in package.hashes]
    private = None if enforce or package.url else _private_file_line(package, folder)
    pin = private or f" \\\n{INDENT}".join([requirement_line(package, folder), *(hashes if enforce else [])])
    comments = [
        *([] if enforce else hashes),
        f"is {package.name}=={package.version}" if package.url or private else "",
        "listed by an index" if private else "",
        f"via {', '.join(package.via)}" if package.via else "",
        "preinstalled" if package.preinstalled else "",
        f"replaces {package.replaces}" if package.replaces else "",
        "built from source" if package.from_source else "",
    ]
    return [pin, *(f"{INDENT}# {re.sub(r'[^ -~]', '?', comment)}" for comment in comments if comment)]


def _private_file_line(package: LockedPackage, folder: Path) -> str | None:
    if not (package.files and (best := package.files[0]).is_private) or package.preinstalled:
        return None
    url = hide_tokens(best.url) if "?" in best.url else best.url  # a server may sign its links
    url += "" if local_path(url) else f"#sha256={best.sha256}"
    return requirement_line(dataclasses.replace(package, url=url), folder)


def parse_requirements_lock(text: str, path: Path) -> Lock:
    lines = [line.strip() for line in text.split("\n")]
    file = str(path)
    for heading in (HEADER_START, _TARGET_START):
        if heading not in lines:
            raise damaged(f"its header is missing, or has lost the line `{heading}`", Origin(file, 1))
    start = lines.index(HEADER_START)
    # People add remarks and blank lines. These become empty, so that an error still has its line's number.
    comments = itertools.takewhile(lambda line: line[:1] in ("#", ""), lines[start:])
    header = [line[1:] if _HEADER_LINE.match(line) else "" for line in comments]
    origin = Origin(file, start + 1)
    table = field(parse_toml("\n".join(header), file, first_line=start + 1), "envforge", dict, origin)

    options: dict[str, list[str]] = {option: [] for option in _INDEX_OPTIONS}
    packages = []
    for number, line, notes in _entries(lines, file):
        where = Origin(file, number)
        if line.split()[0] in options:
            option, *values = _words(line, where)
            options[option].append(absolute(values[0], path.parent) if values else "")
        else:
            packages.append(_parse_package(line, notes, path.parent, where))
    return dataclasses.replace(
        lock_from_header(table, packages, origin),
        no_index=bool(options["--no-index"]),
        index_url=next(iter(options["--index-url"]), None),
        extra_index_urls=tuple(options["--extra-index-url"]),
        find_links=tuple(options["--find-links"]),
    )


def _entries(lines: list[str], file: str) -> list[tuple[int, str, list[str]]]:
    """Each pin or option with its line number, and the hashes and comments that follow it."""
    entries: list[tuple[int, str, list[str]]] = []
    is_continued = False
    for number, line in enumerate(lines, 1):
        origin = Origin(file, number)
        line = line if line.startswith("#") else re.split(r"\s+#", line)[0]
        content = line.removesuffix("\\").strip()
        if content.startswith("--hash") and not _HASH.fullmatch(content):
            raise damaged("a hash is cut short", origin)
        if content.startswith("--hash") and not is_continued:
            raise damaged("this hash belongs to no pin: a line above it was lost, or one was put between", origin)
        if content.startswith(("#", "--hash")):
            if entries:
                entries[-1][2].append(content.lstrip("# "))
        elif content:
            entries.append((number, content, []))
        is_continued = lines[number - 1].endswith("\\") and not line.startswith("#")
    return entries


def _parse_package(line: str, notes: list[str], folder: Path, origin: Origin) -> LockedPackage:
    by_first_word = dict(note.partition(" ")[::2] for note in reversed(notes) if _NOTE.fullmatch(note))
    location: dict[str, Any] = {}
    pin = _PIN.fullmatch(line)
    if pin is None:
        pin = _PIN.fullmatch(by_first_word.get("is", ""))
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
    if "listed" in by_first_word:  # the file is named for pip's sake; envforge finds it by its hash
        url, _, digest = location.pop("url", "").partition("#sha256=")
        files = tuple(
            file._replace(url=url, is_private=True) for file in sorted(files, key=lambda file: file.sha256 != digest)
        )
        location.clear()
    if not files and not location:
        raise damaged(f"{pin[1]} has no hash", origin)
    return LockedPackage(
        canonicalize_name(pin[1]),
        version,
        files,
        via=tuple(by_first_word["via"].split(", ")) if "via" in by_first_word else (),
        preinstalled="preinstalled" in by_first_word,
        replaces=by_first_word.get("replaces"),
        from_source="built" in by_first_word,
        **location,
    )


def _words(line: str, origin: Origin) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise damaged("a quote is not closed", origin) from error

"""Read the output of `pip freeze`."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.core.data import read_compat
from envforge.core.errors import InputError, Origin
from envforge.core.text import read_text, without_credentials
from envforge.core.versions import is_version

_NAME = r"([A-Za-z0-9][A-Za-z0-9._-]*)\s*(?:\[[^\]]*\])?\s*"
_PINNED = re.compile(_NAME + r"(===?)\s*([^\s;,\\]+)\s*(?:;.*|--hash.*|\\)?")
_DIRECT = re.compile(_NAME + r"@\s*(\S+).*")
_EDITABLE = re.compile(r"-e\s.*[#&]egg=([\w.-]+)")
_EDITABLE_COMMENT = re.compile(r"# Editable .*\(([\w.-]+==[^\s)]+)\)")  # pip's, above a folder's line
_ARCHIVE = re.compile(r"(.+?)-(\d[^-]*)(?:-.+\.whl|\.tar\.gz|\.zip)")
_HINT = "give the output of `pip freeze`, run on the target"


def read_freeze(path: Path) -> dict[str, str]:
    """The versions in the user's freeze. A package of the matrix must show one, or it would pass for absent."""
    text = read_text(path)
    versions = parse_freeze(text, str(path))
    for number, line in enumerate(text.splitlines(), 1):
        named = _DIRECT.fullmatch(line.strip()) or _EDITABLE.match(line.strip())
        name = canonicalize_name(named[1]) if named else None
        if name and name not in versions and name in read_compat("packages.toml")["packages"]:
            hint = "give the output of `pip list --format=freeze`, which has every version"
            message = f"this line does not say which version of {name} is installed"
            raise InputError("invalid-freeze", message, hint=hint, origin=Origin(str(path), number))
    return versions


def parse_freeze(text: str, file: str) -> dict[str, str]:
    """The versions in a freeze, by normalised name. A line that shows none, as git's and conda's, is skipped."""
    versions: dict[str, str] = {}
    for number, raw in enumerate(text.lstrip("\ufeff").splitlines(), 1):
        editable = _EDITABLE_COMMENT.match(raw)
        line = editable[1] if editable else re.sub(r"(^|\s)#.*", "", raw).strip()
        if not line or line.startswith(("-", "Using Python ")):  # the second is uv's, in a copied terminal
            continue
        origin = Origin(file, number)
        name, version = _parse_line(line, origin)
        if version and Version(versions.setdefault(name, version)) != Version(version):
            message = f"{name} is listed as both {versions[name]} and {version}"
            raise InputError("invalid-freeze", message, hint=_HINT, origin=origin)
    return versions


def _parse_line(line: str, origin: Origin) -> tuple[str, str | None]:
    if pinned := _PINNED.fullmatch(line):
        if is_version(pinned[3]):
            return canonicalize_name(pinned[1]), pinned[3]
        if pinned[2] == "===":  # how pip writes a version from before PEP 440
            return canonicalize_name(pinned[1]), None
    if direct := _DIRECT.fullmatch(line):
        name = canonicalize_name(direct[1])
        archive = _ARCHIVE.fullmatch(unquote(re.split(r"[?#]", direct[2])[0].rpartition("/")[2]))
        if archive and canonicalize_name(archive[1]) == name and is_version(archive[2]):
            return name, archive[2]
        return name, None
    shown = without_credentials(line)[:80]
    raise InputError("invalid-freeze", f"{shown!r} does not give an installed version", hint=_HINT, origin=origin)

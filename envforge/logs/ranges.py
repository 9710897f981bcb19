"""Read the range of versions that an error message asks for, such as "Please install mmcv>=2.0.0rc4, <2.2.0"."""

from __future__ import annotations

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from envforge.core.versions import highest_named, is_version

_VERSION = r"\d+(?:\.\d+)*(?:\.\*|(?:a|b|rc)\d+|\.(?:post|dev)\d+)?"
_CLAUSE = rf"(?:[<>]=?|[=~!]=) *v?{_VERSION}"
_CLAUSES = rf"{_CLAUSE}(?:(?: *, *| +and +){_CLAUSE})*"
_BETWEEN = r"(?:\[[\w,-]+\])?['\"]?(?: +(?:version|to be|must be|of))* *\(?"  # from the name to its range
_ASKS = re.compile(r"(?:install|requires?|needs?|use|depends on) +(?:-\S+ +)*['\"]?$", re.IGNORECASE)


def stated_range(line: str, name: str) -> str | None:
    """`name` is the package as the line spells it."""
    spelling = r"(?<![\w-])" + "[-_.]".join(map(re.escape, re.split(r"[-_.]", name))) + _BETWEEN
    for found in re.finditer(f"{spelling}({_CLAUSES})", line, re.IGNORECASE):
        clauses = ",".join(re.sub(r" |(?<![a-z])v", "", clause) for clause in re.findall(_CLAUSE, found[1]))
        # A bare `name==1.2` usually tells what was found, and not what is wanted.
        if _is_specifier(clauses) and (not clauses.startswith("==") or _ASKS.search(line[: found.start()])):
            return clauses
    worded = re.search(rf"{spelling}v?(\d+(?:\.\d+)+) or (\w+)", line, re.IGNORECASE)
    if worded and worded[2] in ("higher", "later", "newer", "above", "greater"):
        return f">={worded[1]}"
    if worded and worded[2] in ("less", "lower", "earlier", "older", "below"):
        *series, last = worded[1].split(".")
        return f"<{'.'.join(series)}.{int(last) + 1}"  # "1.24 or less" takes in 1.24.4
    return None


def nearest_listed(line: str) -> str | None:
    """Pin the release nearest to the one that pip was asked for, among those that it lists as on offer."""
    found = re.search(rf"({_CLAUSES}).*\(from versions: ([^)]*)\)", line)
    if found is None or not _is_specifier(found[1]):
        return None
    listed = (Version(text) for text in found[2].split(", ") if is_version(text))
    releases = sorted(version for version in listed if not version.is_prerelease)
    wanted = SpecifierSet(found[1])
    if any(version in wanted for version in releases):
        return None  # pip refused it for another reason
    # A later one comes first: below the wanted release, the list often holds only ancient source archives.
    later = [version for version in releases if version >= highest_named(wanted)]
    return next((f"=={version.public}" for version in later or releases[::-1]), None)


def _is_specifier(text: str) -> bool:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return False
    return True

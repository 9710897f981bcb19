"""Turn METADATA, PKG-INFO or pyproject.toml into Metadata, mending the specifiers that only old tools accepted."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.core.distributions import Metadata, UnusableFile
from envforge.core.errors import InputError
from envforge.core.text import read_text
from envforge.core.url_variables import escaped

if TYPE_CHECKING:
    from packaging.metadata import RawMetadata

MAX_METADATA_BYTES = 16 << 20
# Most of the headers, and so most of the time spent in parsing them.
_NOISE = re.compile(rb"\n(?:Classifier|Project-URL|License-File): [^\r\n]*(?=\n\w)")
_REPAIRS = (
    (r"['\"]", ""),  # >='3.6'
    (r"!=~((?:\d\.)*\d)", r"!=\1.*"),  # !=~5.0
    (r"(?<=[\d*])\s*(?=[<>]|[=!~]=)", ","),  # >=7.2.0<8.0.0
    (r"(?<=\d)\*", ".*"),  # !=3.0*
    (r"((?:[<>]=?|~=)\s*\d+(?:\.\d+)*)(?:\.\*)+", r"\1"),  # >=3.6.*
    (r"([<>]=?\s*[\w.]+)\+[\w.]+", r"\1"),  # >=1.8.1+cu111
    (r"(>=?)\s*dev\b", r"\g<1>0.dev0"),  # >dev
    (r"(\d(?:a|b|rc)\d+)\.0\b", r"\1"),  # >=9.0.0a1.0
    (r"[.,]\s*(?=[,)]|$)", ""),  # >=3.6,
)


def parse_metadata(data: bytes) -> Metadata:
    return _from_fields(_fields(data))


def static_metadata(pkg_info: bytes, pyproject: bytes) -> Metadata | None:
    """What a source tree says without being built. A file that it lacks is given as empty."""
    fields = _fields(pkg_info)
    return _static_pkg_info(fields) or _static_pyproject(pyproject, fields.get("version"))


def _static_pkg_info(fields: RawMetadata) -> Metadata | None:
    """None unless the format promises that every wheel built from this source will say the same."""
    dynamic = {field.lower() for field in fields.get("dynamic", ())}
    if dynamic & {"requires-dist", "requires-python", "provides-extra"}:
        return None
    try:
        major, minor = Version(fields.get("metadata_version", "")).release
    except ValueError:
        return None
    return _from_fields(fields) if (major, minor) >= (2, 2) else None


def _static_pyproject(data: bytes, version: str | None) -> Metadata | None:
    """None when the build backend has a say. `version` stands in for a dynamic one."""
    try:
        document = tomli.loads(data.decode())
        project = document["project"]
        if {"dependencies", "optional-dependencies", "requires-python"} & set(project.get("dynamic", ())):
            return None
        if "dependencies" not in project and "dependencies" in document.get("tool", {}).get("poetry", {}):
            return None
        extras = project.get("optional-dependencies", {})
        requires = _strings(project.get("dependencies", []))
        requires += [_under(text, "", extra) for extra, texts in extras.items() for text in _strings(texts)]
        if any("{root:" in text for text in requires):  # hatchling fills these in
            return None
        return _checked(
            project["name"], project.get("version", version), requires, project.get("requires-python"), extras
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, UnusableFile):
        return None  # the backend may know better, and gives the better error


def setup_metadata(folder: Path) -> Metadata | None:
    """From a setup.py or setup.cfg whose text shows everything, so that it need not be run."""
    from envforge.core.setup_files import read_setup_files

    try:
        pyproject = folder / "pyproject.toml"
        document = tomli.loads(read_text(pyproject) if pyproject.is_file() else "")
        backend = document.get("build-system", {}).get("build-backend", "setuptools")
        if "project" in document or not backend.startswith("setuptools"):
            return None
        declared = read_setup_files(folder)
        if not declared.is_complete:
            return None
        requires = [
            _under(entry.text, entry.condition, extra)
            for extra, entries in {"": declared.requires, **declared.extras}.items()
            for entry in entries or ()
        ]
        python = declared.python.text if declared.python else None
        return _checked(declared.name, declared.version, requires, python, declared.extras)
    except (ValueError, TypeError, AttributeError, InputError, UnusableFile):
        return None  # the backend may know better, and gives the better error


def egg_info_metadata(folder: Path) -> Metadata | None:
    """What setuptools recorded in a source archive. It held on the publisher's machine, and may differ on another."""
    from importlib.metadata import PathDistribution

    for path in sorted([*folder.glob("*.egg-info/PKG-INFO"), *folder.glob("src/*.egg-info/PKG-INFO")]):
        with contextlib.suppress(UnusableFile, ValueError):
            fields = _fields(path.read_bytes())
            fields["requires_dist"] = PathDistribution(path.parent).requires or []
            return _from_fields(fields)
    return None


def _fields(data: bytes) -> RawMetadata:
    from packaging.metadata import parse_email  # slow to import, and a run from the cache parses nothing

    # The description after the first blank line is most of the file, and of no use here.
    headers = re.split(rb"\n\r?\n", data, maxsplit=1)[0]
    return parse_email(_NOISE.sub(b"", headers).decode("utf-8-sig", errors="replace"))[0]


def _from_fields(fields: RawMetadata) -> Metadata:
    return _checked(
        fields.get("name"),
        fields.get("version"),
        fields.get("requires_dist", ()),
        fields.get("requires_python"),
        fields.get("provides_extra", ()),
    )


def _checked(
    name: str | None, version: str | None, requires: Iterable[str], python: str | None, extras: Iterable[str]
) -> Metadata:
    if not name or not version:
        raise UnusableFile("its metadata does not give one name and one version")
    try:
        parsed = Version(version)
    except ValueError:
        raise UnusableFile(f"its metadata has the invalid version {version[:80]!r}") from None
    published = [_on_one_line(text) for text in requires if text.strip()]
    usable = tuple(map(_requirement, published))
    return Metadata(
        canonicalize_name(name.strip()),
        parsed,
        usable,
        usable_requires_python(python) if python else None,
        frozenset(canonicalize_name(extra.strip()) for extra in extras),
        invalid=next((text for text, mended in zip(published, usable, strict=True) if mended != escaped(text)), ""),
    )


def _on_one_line(text: str) -> str:
    return re.sub(r"\s*\n\s*", " ", text.strip())


def _requirement(text: str) -> str:
    try:
        return usable_requirement(escaped(_on_one_line(text)))
    except (ValueError, RecursionError):
        raise UnusableFile(f"its metadata has the invalid requirement {text[:200]!r}") from None


def _strings(value: Any) -> list[str]:
    if not isinstance(value, list):
        raise TypeError("not a list")
    return [_requirement(text) for text in value]


def _under(text: str, condition: str, extra: str) -> str:
    """A requirement that holds only under a further marker and for an extra. Either may be empty."""
    if not (condition or extra):
        return text
    requirement = Requirement(text)
    markers = [f"({marker})" for marker in (requirement.marker, condition) if marker]
    markers += [f'extra == "{canonicalize_name(extra)}"'] if extra else []
    requirement.marker = None
    return f"{requirement} ; {' and '.join(markers)}"


@cache
def usable_requirement(text: str) -> str:
    """`text`, mended if need be. Raises InvalidRequirement when it cannot be."""
    try:
        Requirement(text)
    except InvalidRequirement:
        head, separator, marker = text.partition(";")
        start = found.start() if (found := re.search(r"[<>=!~]", head)) else len(head)
        text = head[:start] + _repair(head[start:]) + separator + marker
        Requirement(text)
    return text


@cache
def usable_requires_python(text: str) -> str | None:
    """`text`, mended if need be; None when it cannot be, since pip then ignores it."""
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return usable_requires_python(mended) if (mended := _repair(text)) != text else None
    return text.strip() or None


def _repair(specifiers: str) -> str:
    for pattern, replacement in _REPAIRS:
        specifiers = re.sub(pattern, replacement, specifiers)
    return specifiers

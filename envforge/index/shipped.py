"""PyPI's wheels of the versions that Colab preinstalls, from compat/wheels/. A published file never changes."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_version
from packaging.version import Version

from envforge.core.data import COMPAT_DIR
from envforge.core.distributions import DistFile
from envforge.core.target import Target

FOLDER = COMPAT_DIR / "wheels"
FILE_FIELDS = ("filename", "sha256", "size", "requires_python", "yanked", "uploaded")


def platform_of(target: Target) -> str:
    """All that decides which wheels fit."""
    return f"python{target.python_minor}-{target.system}-{target.machine}-glibc{target.glibc}"


def release_key(name: str, version: Version) -> str:
    return f"{name} {canonicalize_version(version)}"


class Shipped:
    """For each release, the wheels that fit one platform, best first, and the best one's metadata. It has no URLs."""

    def __init__(self, platform: str | None) -> None:
        self._releases = _read(FOLDER / f"{platform}.json") if platform else {}
        self._metadata = {release["files"][0]["sha256"]: release["metadata"] for release in self._releases.values()}

    def files(self, name: str, version: Version) -> tuple[DistFile, ...]:
        release = self._releases.get(release_key(name, version))
        return tuple(DistFile(url="", **fields) for fields in release["files"]) if release else ()

    def metadata(self, file: DistFile) -> dict[str, Any] | None:
        """Found by the file's hash, so it is right whichever index lists the file."""
        return self._metadata.get(file.sha256)


@functools.cache
def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}

"""Which releases of torch export a symbol. Reading that takes 100 MB for each release, so the answer is shipped."""

from __future__ import annotations

import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from envforge.matrix.derived import SHIPPED, own_folder

FILE_NAME = "torch-symbols.json"
_DIGEST_BYTES = 6  # a chance match, which would be a false error, is then a matter of one wheel in a million

Absent = Mapping[Version, frozenset[str]]  # for each torch, the wanted symbols that it lacks


class Exports(NamedTuple):
    """A symbol that is not listed counts against no release: all of them export it, or none does."""

    wheels: Mapping[Version, str | None]  # the hash of each wheel that was read, oldest first
    exporters: Mapping[str, str]  # a symbol's digest -> "1" or "0" for each of those releases

    def absent(self, symbols: Collection[str]) -> Absent:
        listed = {symbol: flags for symbol in symbols if (flags := self.exporters.get(_digest(symbol)))}
        return {
            version: frozenset(symbol for symbol, flags in listed.items() if flags[position] == "0")
            for position, version in enumerate(self.wheels)
        }


def load_exports() -> Exports:
    """The shipped table, or the one of the user's own refresh if that has more releases."""
    paths = (folder / FILE_NAME for folder in (SHIPPED, own_folder()))
    tables = [_read(path, path.stat().st_mtime) for path in paths if path.is_file()]
    return max(tables, key=lambda table: len(table.wheels), default=Exports({}, {}))


@functools.lru_cache(maxsize=2)
def _read(path: Path, modified: float) -> Exports:
    try:
        document = json.loads(path.read_bytes())
    except ValueError:  # the other table will do
        return Exports({}, {})
    return Exports(
        {Version(version): digest for version, digest in document["wheels"].items()},
        {digest: flags for flags, digests in document["symbols"].items() for digest in digests.split()},
    )


def render_exports(wheels: Mapping[Version, str | None], exported: Mapping[Version, Collection[str]]) -> str:
    grouped = defaultdict(list)
    for symbol in set().union(*exported.values()):
        flags = "".join("1" if symbol in exported[version] else "0" for version in wheels)
        if "0" in flags:
            grouped[flags].append(_digest(symbol))
    document = {
        "wheels": {str(version): digest for version, digest in wheels.items()},
        "symbols": {flags: " ".join(sorted(grouped[flags])) for flags in sorted(grouped)},
    }
    return json.dumps(document, indent=0) + "\n"


def _digest(symbol: str) -> str:
    return hashlib.blake2s(symbol.encode(), digest_size=_DIGEST_BYTES).hexdigest()

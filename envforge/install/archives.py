"""Read the files inside an archive, without unpacking it to disk."""

from __future__ import annotations

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

MOST_LEVELS = 4  # a .tar.gz is two
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_WITHOUT_A_READER = (b"7z\xbc\xaf\x27\x1c", b"Rar!\x1a\x07", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")  # zstd, lz4
_FAULTS = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


class UnreadableArchive(Exception):
    """It is damaged, encrypted, nested too deeply, of an unknown kind, or too large when unpacked."""


def blocks_inside(path: Path, block_bytes: int, most_bytes: int) -> Iterator[tuple[Path, bytes]]:
    """Each member's name with each block of its content, which ends with an empty one. A plain file has no members."""
    with path.open("rb") as file:
        try:
            for name, stream in _members(Path(path.name), file, 0):
                while block := stream.read(block_bytes):
                    if (most_bytes := most_bytes - len(block)) < 0:
                        raise UnreadableArchive
                    yield name, block
                yield name, b""
        except _FAULTS as error:
            raise UnreadableArchive from error


def _members(name: Path, stream: Any, level: int) -> Iterator[tuple[Path, IO[bytes]]]:
    head = stream.peek(512)  # a seek back would start a compressed stream again
    if head.startswith(_WITHOUT_A_READER) or level > MOST_LEVELS:
        raise UnreadableArchive
    if opener := next((opener for magic, opener in _COMPRESSED.items() if head.startswith(magic)), None):
        with opener(stream) as content:
            yield from _members(name.parent / name.stem, content, level + 1)
    elif head.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(stream) as archive:
            for entry in (entry for entry in archive.infolist() if not entry.is_dir()):
                with archive.open(entry) as content:
                    yield from _members(Path(entry.filename), content, level + 1)
    elif head[257:263] in (b"ustar\0", b"ustar "):
        with tarfile.open(fileobj=stream, mode="r:") as tape:
            for member in tape:
                if member.isfile() and (content := tape.extractfile(member)):
                    yield from _members(Path(member.name), content, level + 1)
    elif level:
        yield name, stream

"""Take METADATA out of a wheel with as few reads as possible.

zipfile reads and parses the whole directory, which for torch is a megabyte and twelve thousand entries. The
.dist-info's entries nearly always come last, so here only the end is searched at first.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envforge.core.distributions import BrokenArchive, UnusableFile

TAIL_BYTES = 66_000  # holds the end record behind the longest possible comment
MAX_METADATA_BYTES = 16 << 20
_MAX_DIRECTORY_BYTES = 64 << 20
_SUFFIX = b".dist-info/METADATA"
_ENTRY = struct.Struct("<4s6xH4xIIIHH10xI")
_IN_ZIP64 = 0xFFFFFFFF

Read = Callable[[int, int], bytes]  # the bytes from one offset up to another


class _Member(NamedTuple):
    method: int
    crc: int
    size: int
    packed_size: int
    offset: int


def read_metadata(read: Read, size: int, name: str) -> bytes:
    """The METADATA of the project `name`, checked against its CRC."""
    try:
        tail_start = max(0, size - TAIL_BYTES)
        start, end = _directory_span(read(tail_start, size))
        if not start <= end <= size or end - start > _MAX_DIRECTORY_BYTES:
            raise BrokenArchive("its zip directory is out of bounds")
        member = _find(read(min(max(start, tail_start), end), end), name)
        if not member:
            member = _find(read(start, end), name)
        if not member:
            raise BrokenArchive(f"it holds no .dist-info/METADATA for {name}")
        return _extract(read, member, start)
    except (struct.error, zlib.error) as error:
        raise BrokenArchive("it is a damaged zip file") from error


def _directory_span(tail: bytes) -> tuple[int, int]:
    end = tail.rfind(b"PK\x05\x06")
    if end < 0:
        raise BrokenArchive("it is not a zip file")
    length, start = struct.unpack_from("<II", tail, end + 12)
    if tail[end - 20 : end - 16] == b"PK\x06\x07":
        length, start = struct.unpack_from("<QQ", tail, tail.rfind(b"PK\x06\x06", 0, end - 20) + 40)
    return start, start + length


def _find(directory: bytes, name: str) -> _Member | None:
    found = len(directory)
    while (found := directory.rfind(_SUFFIX, 0, found)) >= 0:
        entry = directory.rfind(b"PK\x01\x02", 0, found)
        if entry < 0:
            break
        _, method, crc, packed_size, size, path_length, extra_length, offset = _ENTRY.unpack_from(directory, entry)
        path_end = entry + _ENTRY.size + path_length
        folder = directory[entry + _ENTRY.size : found].decode(errors="replace")
        is_own = "/" not in folder and f"{canonicalize_name(folder)}-".startswith(f"{name}-")
        if is_own and path_end == found + len(_SUFFIX):
            extra = directory[path_end : path_end + extra_length]
            return _Member(method, crc, *_widen([size, packed_size, offset], extra))
    return None


def _widen(fields: list[int], extra: bytes) -> list[int]:
    """Replace the fields that did not fit 32 bits by their values in the zip64 extra block."""
    while _IN_ZIP64 in fields:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == 1:
            wide = iter(struct.unpack_from(f"<{fields.count(_IN_ZIP64)}Q", extra, 4))
            return [next(wide) if field == _IN_ZIP64 else field for field in fields]
        extra = extra[4 + length :]
    return fields


def _extract(read: Read, member: _Member, limit: int) -> bytes:
    if max(member.size, member.packed_size) > MAX_METADATA_BYTES:
        raise UnusableFile(f"its METADATA is larger than {MAX_METADATA_BYTES >> 20} MiB")
    if member.method not in (0, 8):
        raise UnusableFile("its METADATA is compressed with something other than deflate")
    if member.offset + member.packed_size > limit:
        raise BrokenArchive("its METADATA is out of bounds")
    # The local header's length is not known yet, so a generous guess saves a request.
    header = read(member.offset, min(limit, member.offset + 1024 + member.packed_size))
    start = member.offset + 30 + sum(struct.unpack_from("<HH", header, 26))
    data = read(min(start, limit), min(start + member.packed_size, limit))
    if member.method == 8:
        data = zlib.decompressobj(-15).decompress(data, member.size + 1)
    if len(data) != member.size or zlib.crc32(data) != member.crc:
        raise BrokenArchive("its METADATA does not match its size and checksum")
    return data

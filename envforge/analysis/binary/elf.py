"""The dynamic tables of a 64-bit library, read from a stream that may be slow and very long."""

from __future__ import annotations

import re
import shutil
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from envforge.core.errors import DiskError
from envforge.index.downloads import scratch_file

CHUNK_BYTES = 4 << 20  # each read of a large wheel is a request
_MAGIC = b"\x7fELF\x02\x01"
_MAX_HEAD_BYTES = 32 << 20
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_SEGMENT = struct.Struct("<I4xQ16xQ16x")  # type, offset, size in the file
_PT_LOAD, _PT_NOTE, _STB_GLOBAL = 1, 4, 1


class Tables(NamedTuple):
    needed: list[str]  # the libraries that it names
    symbols: bytes  # .dynsym
    strings: bytes  # .dynstr

    def defined(self) -> Iterator[str]:
        return (self._name(at) for at, info, section in _SYMBOL.iter_unpack(self.symbols) if section and info >> 4)

    def undefined(self) -> Iterator[str]:
        """Without the weak ones, which may stay unresolved."""
        entries = _SYMBOL.iter_unpack(self.symbols)
        return (self._name(at) for at, info, section in entries if not section and info >> 4 == _STB_GLOBAL)

    def glibc(self) -> list[int]:
        """The newest glibc whose symbol versions it asks for; empty if none."""
        found = re.findall(rb"\0GLIBC_(\d+)\.(\d+)", self.strings)
        return max(([int(major), int(minor)] for major, minor in found), default=[])

    def _name(self, at: int) -> str:
        return self.strings[at : self.strings.find(b"\0", at)].decode(errors="replace")


def read_tables(stream: IO[bytes], *, head_only: bool = False) -> Tables | None:
    """None for anything but a sound 64-bit library, and with `head_only` for one whose tables are at its end."""
    head = _Head(stream)
    if head.take(0, len(_MAGIC)) != _MAGIC:
        return None
    try:
        tables = _as_linked(head)
    except struct.error:
        tables = None
    return tables if tables or head_only else _from_sections(bytes(head.data), stream)


class _Head:
    """The start of a stream, read as far as it is asked for."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.data = stream, bytearray()

    def take(self, start: int, size: int) -> bytes:
        if len(self.data) < start + size <= _MAX_HEAD_BYTES:
            self.data += self.stream.read(max(start + size - len(self.data), 64 << 10))
        return bytes(self.data[start : start + size])

    def words(self, start: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", self.take(start, 4 * count))


def _as_linked(head: _Head) -> Tables | None:
    """The tables where GNU ld puts them: notes, .gnu.hash, .dynsym and .dynstr, one after another.

    Whatever says where they are lies at the file's end, so this saves reading it. patchelf moves them to the end too.
    """
    (start,), (count,) = struct.unpack("<Q", head.take(32, 8)), struct.unpack("<H", head.take(56, 2))
    segments = list(_SEGMENT.iter_unpack(head.take(start, count * _SEGMENT.size)))
    loaded = next((size for kind, offset, size in segments if kind == _PT_LOAD and offset == 0), 0)
    notes = [offset + size for kind, offset, size in segments if kind == _PT_NOTE and offset < 4096]
    found = _after_gnu_hash(head, _aligned(max([start + count * _SEGMENT.size, *notes])))
    if found is None:
        return None
    at, size = found
    symbols = head.take(at, size)
    if len(symbols) != size or any(symbols[: _SYMBOL.size]):
        return None
    last = max(name for name, _, _ in _SYMBOL.iter_unpack(symbols))
    # No string is empty, and the next table starts with a zero.
    text = head.take(at + size, last + (64 << 10))
    end = text.find(b"\0\0")
    if text[:1] != b"\0" or end <= last or at + size + end > loaded:
        return None
    strings = text[: end + 1]
    needed = re.findall(rb"(?<=\0)lib[\w.+-]*\.so[.\d]*(?=\0)", strings)
    return Tables([name.decode() for name in needed], symbols, strings)


def _after_gnu_hash(head: _Head, at: int) -> tuple[int, int] | None:
    """The offset and size of .dynsym, if a GNU hash table lies at `at`. Its last chain ends at the last symbol."""
    buckets, first, bloom, shift = head.words(at, 4)
    if not buckets or bloom.bit_count() != 1 or shift > 31:
        return None
    at += 16 + 8 * bloom
    last = max(head.words(at, buckets))
    if last < first:
        return None
    chains = at + 4 * buckets - 4 * first
    while not head.words(chains + 4 * last, 1)[0] & 1:
        last += 1
    return _aligned(chains + 4 * last + 4), (last + 1) * _SYMBOL.size


def _aligned(offset: int) -> int:
    return -(-offset // 8) * 8


def _from_sections(head: bytes, rest: IO[bytes]) -> Tables | None:
    with scratch_file() as whole:
        try:
            whole.write(head)
            shutil.copyfileobj(rest, whole, CHUNK_BYTES)
        except OSError as error:
            hint = "free some space, or set TMPDIR to a folder that has some"
            raise DiskError("cannot-write", f"cannot unpack a library: {error.strerror}", hint=hint) from error
        return _parse(whole)


def _parse(file: IO[bytes]) -> Tables | None:
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile

    try:
        elf = ELFFile(file)
        dynamic, symbols, strings = map(elf.get_section_by_name, (".dynamic", ".dynsym", ".dynstr"))
        if not isinstance(dynamic, DynamicSection) or symbols is None or strings is None:
            return None
        tables = Tables([], symbols.data(), strings.data())
        tables.needed.extend(tables._name(tag["d_val"]) for tag in dynamic.iter_tags("DT_NEEDED"))
    except (ELFError, OverflowError, ValueError, OSError):
        return None
    return None if len(tables.symbols) % _SYMBOL.size else tables

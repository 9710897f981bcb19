"""A wheel's metadata by the cheapest way that its server offers: the .metadata file, ranges, or all of it."""

from __future__ import annotations

import contextlib
import hashlib
import re
from typing import IO

from envforge.core.distributions import BrokenArchive, DistFile, Metadata, UnusableFile
from envforge.index.core_metadata import parse_metadata
from envforge.index.downloads import Downloads, check_hash, scratch_file
from envforge.index.network import Garbled, Network, Reply
from envforge.index.wheel_zip import MAX_METADATA_BYTES, TAIL_BYTES, read_metadata

_RANGE_REFUSED = (400, 405, 416, 501)


def wheel_metadata(content: IO[bytes], name: str) -> Metadata:
    def read(start: int, end: int) -> bytes:
        content.seek(start)
        return content.read(end - start)

    return parse_metadata(read_metadata(read, content.seek(0, 2), name))


def remote_wheel_metadata(file: DistFile, name: str, network: Network, downloads: Downloads) -> Metadata:
    if file.has_metadata_file and (metadata := _from_metadata_file(file, network)):
        return metadata
    with scratch_file() as whole:
        ranges = _Ranges(file, network, downloads, whole)
        # Damage in a range may be the network's doing. Only the whole file's hash can tell.
        with contextlib.suppress(_NoRanges, BrokenArchive):
            return parse_metadata(read_metadata(ranges.read, ranges.open(), name))
        if not ranges.got_whole:
            downloads.measure(file, whole)
        return wheel_metadata(whole, name)


def _from_metadata_file(file: DistFile, network: Network) -> Metadata | None:
    """None when the file is absent or unsound: the wheel itself then decides."""

    def consume(reply: Reply) -> bytes | None:
        # Half a METADATA still parses, with fewer requirements.
        if reply.status == 200 and (file.metadata_sha256 or reply.is_framed):
            with contextlib.suppress(Garbled):
                return reply.read(MAX_METADATA_BYTES)
        return None

    path, mark, query = file.url.partition("?")
    url = f"{path}.metadata{mark}{query}"
    headers = {"Accept-Encoding": "gzip"} if file.metadata_sha256 else {}
    data = network.get(url, consume, headers=headers, also=(400, 403, 404, 410))
    if data and file.metadata_sha256 in (None, hashlib.sha256(data).hexdigest()):
        with contextlib.suppress(UnusableFile):
            return parse_metadata(data)
    return None


class _NoRanges(Exception):
    """The server refused a range, or answered it with the whole file."""


class _Ranges:
    def __init__(self, file: DistFile, network: Network, downloads: Downloads, whole: IO[bytes]) -> None:
        self._file, self._network, self._downloads, self._whole = file, network, downloads, whole
        self._pieces: list[tuple[int, bytes]] = []
        self._size = 0
        self.got_whole = False

    def open(self) -> int:
        """Fetch the file's end, and return its true size."""
        size = self._file.size
        # Some CDNs refuse a range counted from the end, so that form is only for files of unknown size.
        start = 0 if not size or size <= 2 * TAIL_BYTES else size - TAIL_BYTES
        if not self._fetch(f"{start}-{size - 1}" if size else f"-{TAIL_BYTES}") and not self._fetch(f"0-{TAIL_BYTES}"):
            raise _NoRanges
        if len(data := self._pieces[0][1]) == self._size:
            check_hash(self._file, hashlib.sha256(data).hexdigest())
        return self._size

    def read(self, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        data = self._held(start, end) or (self._fetch(f"{start}-{end - 1}") and self._held(start, end))
        if not data:
            raise _NoRanges
        return data

    def _held(self, start: int, end: int) -> bytes | None:
        for offset, data in self._pieces:
            if offset <= start and end <= offset + len(data):
                return data[start - offset : end - offset]
        return None

    def _fetch(self, span: str) -> bool:
        headers = {"Range": f"bytes={span}"}
        return self._network.get(self._file.url, self._consume, headers=headers, also=(206, *_RANGE_REFUSED))

    def _consume(self, reply: Reply) -> bool:
        if reply.status == 200:
            self._downloads.receive(self._file, reply, self._whole)
            self.got_whole = True
            raise _NoRanges
        span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", reply.headers.get("content-range", ""))
        if reply.status != 206 or not span:
            return False
        first, last, self._size = map(int, span.groups())
        data = reply.read(min(last - first + 1, 4 * MAX_METADATA_BYTES))
        if len(data) != last - first + 1:
            raise Garbled("a range was cut short")
        self._pieces.append((first, data))
        return True

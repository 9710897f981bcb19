"""A file on a server, read like a local one, so that zipfile can take single members out of a large wheel."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from envforge.core.distributions import DistFile
from envforge.core.errors import NetworkError
from envforge.index.downloads import Downloads, scratch_file
from envforge.index.network import Garbled, Network, Reply, local_path

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

WHOLE_BELOW_BYTES = 16 << 20  # one request is then cheaper than many
_READ_AHEAD_BYTES = 128 << 10


@contextlib.contextmanager
def open_remote(file: DistFile, network: Network, downloads: Downloads) -> Iterator[IO[bytes]]:
    small = local_path(file.url) or (file.size is not None and file.size < WHOLE_BELOW_BYTES)
    first = None if small else _get_range(network, file.url, 0, 1)
    if first:
        with io.BufferedReader(_RangedFile(network, file.url, first[1]), _READ_AHEAD_BYTES) as ranged:
            yield ranged
        return
    with scratch_file() as whole:
        downloads.measure(file, whole)
        whole.seek(0)
        yield whole


def _get_range(network: Network, url: str, start: int, end: int) -> tuple[bytes, int] | None:
    """The bytes and the file's size, or None from a server that has no ranges."""

    def consume(reply: Reply) -> tuple[bytes, int] | None:
        span = re.fullmatch(rf"bytes {start}-\d+/(\d+)", reply.headers.get("content-range", ""))
        if reply.status != 206 or not span:
            return None
        data = reply.read(end - start)
        if len(data) != end - start:
            raise Garbled("a range was cut short")
        return data, int(span[1])

    return network.get(url, consume, headers={"Range": f"bytes={start}-{end - 1}"}, also=(206, 400, 405, 416, 501))


class _RangedFile(io.RawIOBase):
    def __init__(self, network: Network, url: str, size: int) -> None:
        self._network, self._url, self._size = network, url, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        end = min(self._size, self._position + len(view))
        if end <= self._position:
            return 0
        answer = _get_range(self._network, self._url, self._position, end)
        if answer is None:
            raise NetworkError(
                "no-ranges", f"{self._url} stopped answering range requests", hint="try again", url=self._url
            )
        data = answer[0]
        view[: len(data)] = data
        self._position = end
        return len(data)

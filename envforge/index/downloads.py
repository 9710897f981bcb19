"""Whole files: streamed, and checked against their hash."""

from __future__ import annotations

import contextlib
import hashlib
import io
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, NamedTuple

from envforge.core.distributions import DistFile
from envforge.core.errors import DiskError, InputError, NetworkError
from envforge.core.reporting import Reporter
from envforge.index.cache import Cache
from envforge.index.network import Garbled, Network, Reply, local_path

_MAGIC = (b"PK", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")


class Seen(NamedTuple):
    """What a URL without a published hash held when it was last downloaded."""

    sha256: str
    size: int
    fetched: float


class Downloads:
    def __init__(self, network: Network, cache: Cache, reporter: Reporter) -> None:
        self._network, self._cache, self._reporter = network, cache, reporter

    def seen(self, url: str) -> Seen | None:
        stored = self._cache.read_json("hashes", url)
        return Seen(*stored) if stored else None

    def measure(self, file: DistFile, keep: IO[bytes] | None = None) -> Seen:
        """Read all of `file`, copying it to `keep` if that is given."""
        path = local_path(file.url)
        if path is None:
            return self._network.get(file.url, lambda reply: self.receive(file, reply, keep))
        try:
            with path.open("rb") as content:
                return _copy(file, iter(partial(content.read, 1 << 20), b""), keep)
        except OSError as error:
            raise InputError(
                "unreadable-file", f"cannot read {path}: {error.strerror}", hint="check the path"
            ) from None

    def receive(self, file: DistFile, reply: Reply, keep: IO[bytes] | None) -> Seen:
        self._reporter.status(f"Downloading {file.filename}")
        seen = _copy(file, _archive_chunks(file, reply.chunks), keep)
        if not file.sha256:
            if not reply.is_framed and seen.size < (file.size or 0):
                raise Garbled("the file is cut short")
            self._cache.write_json("hashes", file.url, seen)
        return seen


@contextlib.contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A nameless file; in memory where the disk has no room for one."""
    import tempfile

    try:
        file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
    except OSError:
        file = io.BytesIO()
    try:
        yield file
    finally:
        with contextlib.suppress(OSError):  # on a full disk, closing repeats the write that has just failed
            file.close()


def check_hash(file: DistFile, actual: str) -> None:
    if file.sha256 and actual != file.sha256:
        raise NetworkError(
            "hash-mismatch",
            f"{file.url} has sha256 {actual}, but it is listed with {file.sha256}",
            hint="the file was changed, or damaged on its way: try again, then check the hash with its publisher",
            url=file.url,
        )


def _archive_chunks(file: DistFile, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Without a hash, only the first bytes can tell a package from a login page."""
    head = b""
    while len(head) < 262 and (chunk := next(chunks, None)) is not None:
        head += chunk
    if not (file.sha256 or head.startswith(_MAGIC) or head[257:262] == b"ustar"):
        raise Garbled("the answer is not a package archive")
    yield head
    yield from chunks


def _copy(file: DistFile, chunks: Iterable[bytes], keep: IO[bytes] | None) -> Seen:
    digest, size = hashlib.sha256(), 0
    if keep:
        keep.seek(0)
        keep.truncate()
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
        try:
            if keep:
                keep.write(chunk)
                keep.flush()
        except OSError as error:
            raise DiskError(
                "cannot-write",
                f"cannot store {file.filename}: {error.strerror}",
                hint="free some space, or set TMPDIR to a folder that has some",
            ) from error
    check_hash(file, digest.hexdigest())
    return Seen(digest.hexdigest(), size, time.time())

"""Read and unpack source archives, within limits."""

from __future__ import annotations

import contextlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from envforge.core.distributions import BrokenArchive, UnusableFile
from envforge.core.errors import DiskError
from envforge.index.wheel_zip import MAX_METADATA_BYTES

_MAX_UNPACKED_BYTES = 4 << 30
_MAX_MEMBERS = 300_000
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, KeyError)


class _Member(NamedTuple):
    name: str
    size: int
    mode: int
    content: IO[bytes]


def read_project_files(archive: IO[bytes], names: Collection[str], subdirectory: str | None) -> dict[str, bytes]:
    """Those of `names` that the project's folder holds."""
    wanted = {PurePosixPath(subdirectory or "", name) for name in names}
    found: dict[PurePosixPath, bytes] = {}
    tops = set()
    with _reading():
        for path, member in _checked_members(archive):
            tops.add(path.parts[0] if len(path.parts) > 1 else "")
            if path in wanted or PurePosixPath(*path.parts[1:]) in wanted:
                if member.size + sum(map(len, found.values())) > MAX_METADATA_BYTES:
                    raise UnusableFile(f"its {path.name} is larger than {MAX_METADATA_BYTES >> 20} MiB")
                found[path] = member.content.read(member.size)
    top = tops.pop() if len(tops) == 1 else ""
    return {path.name: found[top / path] for path in wanted if top / path in found}


def unpack(archive: IO[bytes], folder: Path) -> Path:
    """Write the archive's regular files under `folder`, and return their common root."""
    folder.mkdir()
    with _reading():
        for path, member in _checked_members(archive):
            target = folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(member.content, file)
            target.chmod(0o755 if member.mode & 0o100 else 0o644)
    tops = list(folder.iterdir())
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (OSError, *_DAMAGE) as error:
        # gzip and bz2 report damage as an OSError without a number.
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileExistsError | IsADirectoryError):
            raise DiskError(
                "cannot-write",
                f"cannot unpack a source archive: {error.strerror}",
                hint="free some space, or set TMPDIR to a folder that has some",
            ) from error
        raise BrokenArchive("it is a damaged archive") from error


def _checked_members(archive: IO[bytes]) -> Iterator[tuple[PurePosixPath, _Member]]:
    total = 0
    for count, member in enumerate(_members(archive)):
        path = PurePosixPath(member.name)
        total += member.size
        if total > _MAX_UNPACKED_BYTES or count > _MAX_MEMBERS:
            raise UnusableFile("it unpacks to more than a source archive can need")
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise UnusableFile(f"it holds a file outside its own folder: {member.name!r}")
        yield path, member


def _members(archive: IO[bytes]) -> Iterator[_Member]:
    archive.seek(0)
    is_zip = archive.read(4) == b"PK\x03\x04"
    archive.seek(0)
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    with zipped.open(info) as content:
                        yield _Member(info.filename, info.file_size, info.external_attr >> 16, content)
        return
    with tarfile.open(fileobj=archive) as tar:
        for entry in tar:
            # A link to another member is read as a copy of it, so no link is ever made on disk.
            with contextlib.suppress(KeyError, RecursionError):
                if stream := tar.extractfile(entry):
                    size = entry.size if entry.isfile() else stream.seek(0, 2)
                    if not entry.isfile():
                        stream.seek(0)
                    yield _Member(entry.name, size, entry.mode, stream)

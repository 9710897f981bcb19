"""Save a file to disk, going on from where an earlier attempt stopped."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from envforge.core.errors import DiskError, Refusal
from envforge.core.files import sha256_of
from envforge.index.network import BadResponse, Network, Reply, local_path

Progress = Callable[[int], None]  # hears how many bytes of the file are on disk
_NOTHING_LEFT = 416


def save(url: str, path: Path, hashes: Collection[str], network: Network, progress: Progress) -> str:
    """`path` appears only when it is whole and has one of `hashes`. Until then its start is kept beside it."""
    part = path.with_name(f".{path.name}.part")
    try:
        # What an earlier attempt left may be damaged, so a wrong hash earns one more try from the start.
        for _ in range(2 if part.exists() else 1):
            _fetch(url, part, network, progress)
            if (digest := sha256_of(part)) in hashes:
                part.replace(path)
                return str(digest)
            part.unlink()
    except OSError as error:
        hint = "check the folder's permissions and free space; the same command then goes on from here"
        raise DiskError("cannot-write", f"cannot save {path}: {error.strerror}", hint=hint) from error
    hint = "the file was changed, or damaged on its way: try again, and find out why before you lock again"
    raise Refusal("hash-mismatch", f"{url} has sha256 {digest}, which is not the one that was locked", hint=hint)


def _fetch(url: str, part: Path, network: Network, progress: Progress) -> None:
    if original := local_path(url):
        if not original.is_file():
            raise Refusal("missing-file", f"{original} is missing", hint="restore it, or lock again")
        shutil.copyfile(original, part)
        return
    part.touch()
    headers = {"Accept": "*/*"}

    def ask_for_the_rest() -> None:
        """A request that broke off is repeated with these same headers."""
        if size := part.stat().st_size:
            headers["Range"] = f"bytes={size}-"

    def consume(reply: Reply) -> None:
        if reply.status == _NOTHING_LEFT:
            return
        span = re.match(r"bytes (\d+)-", reply.headers.get("content-range", "")) if reply.status == 206 else None
        start = int(span[1]) if span else 0
        if start > part.stat().st_size:
            raise BadResponse("the server sent another range than was asked for")
        with contextlib.ExitStack() as stack:
            stack.callback(ask_for_the_rest)
            file = stack.enter_context(part.open("r+b"))
            file.truncate(file.seek(start))
            for chunk in reply.chunks:
                file.write(chunk)
                progress(file.tell())

    ask_for_the_rest()
    network.get(url, consume, headers=headers, also=(206, _NOTHING_LEFT))

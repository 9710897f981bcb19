"""Write files and folders so that nothing is lost."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import time
from collections.abc import Mapping
from pathlib import Path

from envforge.core.errors import DiskError, InputError

_ABANDONED_SECONDS = 600
MANIFEST = ".envforge-files"  # what was written, as `sha256sum` lists it
Files = Mapping[str, bytes | Path]  # a path is a file to copy


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that a crash leaves the old file or the new one. Links and modes are kept."""
    data = content.encode() if isinstance(content, str) else content
    destination = Path(os.path.realpath(path))
    draft = destination.with_name(f".{destination.name}.{os.urandom(4).hex()}.tmp")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned_drafts(destination)
        with draft.open("xb") as file:
            if destination.exists():  # before the content, which may be private
                draft.chmod(stat.S_IMODE(destination.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(destination)
    except OSError as error:
        raise DiskError(
            "cannot-write",
            f"cannot write {path}: {error.strerror}",
            hint="check the folder's permissions and free space",
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _clear_abandoned_drafts(destination: Path) -> None:
    """Only a killed writer leaves one. A recent draft may be a running writer's."""
    drafts = re.compile(rf"\.{re.escape(destination.name)}\.[0-9a-f]{{8}}\.tmp")
    with contextlib.suppress(OSError):
        for draft in map(destination.with_name, filter(drafts.fullmatch, os.listdir(destination.parent))):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                draft.unlink()


def write_folder(folder: Path, files: Files, *, force: bool = False) -> None:
    """Files of an earlier run that are no longer needed go, unless they were edited."""
    ours = _unedited(folder)
    digests = {name: sha256_of(content) for name, content in files.items()}
    foreign = [
        name
        for name in files
        if os.path.lexists(folder / name) and name not in ours and sha256_of(folder / name) != digests[name]
    ]
    if foreign and not force:
        raise InputError(
            "file-in-the-way",
            f"{folder} has files that envforge did not write, or that were edited since: {', '.join(foreign)}",
            hint="choose another folder with -o, or replace them with --force",
        )
    for name, content in files.items():
        write_atomically(folder / name, content.read_bytes() if isinstance(content, Path) else content)
    for name in ours - files.keys():
        (folder / name).unlink()
    write_atomically(folder / MANIFEST, "".join(f"{digests[name]}  {name}\n" for name in sorted(files)))


def sha256_of(content: bytes | Path) -> str | None:
    """None for a file that cannot be read."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    digest = hashlib.sha256()
    try:
        with content.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return digest.hexdigest()


def _unedited(folder: Path) -> set[str]:
    try:
        listed = re.findall(r"(?m)^(\w{64})  (.+)$", (folder / MANIFEST).read_text(errors="replace"))
    except OSError:
        return set()
    inside = [(digest, name) for digest, name in listed if (folder / name).resolve().is_relative_to(folder.resolve())]
    return {name for digest, name in inside if sha256_of(folder / name) == digest}

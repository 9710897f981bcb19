"""Write files and folders so that nothing is lost."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import signal
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType

from envforge.core.errors import DiskError, InputError

_ABANDONED_SECONDS = 600
_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{8}\.tmp")
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
MANIFEST = ".envforge-files"  # what was written, as `sha256sum` lists it
Files = Mapping[str, bytes | Path]  # a path is a file to copy


def write_atomically(path: Path, content: str | bytes, *, keep_identity: bool = False) -> None:
    """Replace `path` in one step, so that a crash leaves the old file or the new one. Mode and owner are kept.

    `keep_identity` is for the user's own files: one with further hard links, or whose owner cannot be copied, is
    written in place once its draft is whole.
    """
    clear_abandoned_drafts(Path(os.path.realpath(path)))
    _replace({path: content.encode() if isinstance(content, str) else content}, keep_identity=keep_identity)


def _replace(contents: Mapping[Path, bytes], *, keep_identity: bool = False) -> None:
    """No file changes until every draft is on the disk."""
    with contextlib.ExitStack() as drafts:
        for path, data in contents.items():
            drafts.enter_context(_drafted(path, data, keep_identity=keep_identity))


@contextlib.contextmanager
def _drafted(path: Path, data: bytes, *, keep_identity: bool) -> Iterator[None]:
    """Write a draft, which takes the file's place if the block succeeds."""
    destination = Path(os.path.realpath(path))
    draft = destination.with_name(f".{destination.name}.{os.urandom(4).hex()}.tmp")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            # Before the content, which may be private.
            can_swap = not destination.exists() or _passes_for(draft, destination.stat())
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield
        if can_swap or not keep_identity:
            draft.replace(destination)
        else:
            with destination.open("r+b") as file:
                file.write(data)
                file.truncate()
    except OSError as error:
        raise DiskError(
            "cannot-write",
            f"cannot write {path}: {error.strerror}",
            hint="check the folder's permissions and free space",
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


class Edits:
    """Changes to the user's own files, which can be taken back."""

    def __init__(self) -> None:
        self._before: dict[Path, bytes | None] = {}
        self._written: set[bytes] = set()

    def write(self, path: Path, content: bytes) -> bool:
        """Give the file this content, keeping its hard links. False if it had it already."""
        return self.write_all({path: content})

    def write_all(self, contents: Mapping[Path, bytes]) -> bool:
        """As `write`, for files that belong together."""
        changed = {}
        for path, content in contents.items():
            if content != (before := path.read_bytes() if path.exists() else None):
                self._before.setdefault(Path(os.path.realpath(path)), before)
                self._written.add(content)
                changed[path] = content
        clear_abandoned_drafts(*(Path(os.path.realpath(path)) for path in changed))
        with _signals_held():  # a file with hard links is written in place
            _replace(changed, keep_identity=True)
        return bool(changed)

    def undo(self) -> None:
        """Put each file back, unless the user has saved it since."""
        with _signals_held():
            for path, content in self._before.items():
                if not (path.exists() and path.read_bytes() in self._written):
                    continue
                if content is None:
                    path.unlink()
                else:
                    write_atomically(path, content, keep_identity=True)


def interruptible() -> contextlib.AbstractContextManager[None]:
    """A block in which SIGTERM and a closed terminal act as Ctrl-C does, so that clean-ups run."""
    return _handling(signal.default_int_handler)


@contextlib.contextmanager
def undoable_edits() -> Iterator[Edits]:
    """Edits that are taken back if the block fails, or is ended by Ctrl-C, SIGTERM or a closed terminal."""
    edits = Edits()
    with interruptible():
        try:
            yield edits
        except BaseException:
            edits.undo()
            raise


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Deliver a request to stop only after the block."""
    received: list[int] = []
    with _handling(lambda number, frame: received.append(number)):
        yield
    for number in received[:1]:
        signal.raise_signal(number)


@contextlib.contextmanager
def _handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Send the signals that ask a program to stop to `handler`, except any that is ignored, as under nohup."""
    with contextlib.ExitStack() as restore:
        for number in _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _passes_for(draft: Path, original: os.stat_result) -> bool:
    """Give `draft` the original's mode and owner. False if swapping them would still lose something."""
    draft.chmod(stat.S_IMODE(original.st_mode))
    own = draft.stat()
    if (own.st_uid, own.st_gid) != (original.st_uid, original.st_gid):
        try:
            os.chown(draft, original.st_uid, original.st_gid)
        except PermissionError:
            return False
    return original.st_nlink == 1


def clear_abandoned_drafts(*destinations: Path) -> None:
    """Delete the drafts of these files that a killed writer left. A recent one stays, as its writer may still run."""
    wanted = set(destinations)
    for folder in {destination.parent for destination in destinations}:
        with contextlib.suppress(OSError):
            for match in filter(None, map(_DRAFT.fullmatch, os.listdir(folder))):
                draft = folder / match[0]
                if folder / match[1] in wanted and time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    draft.unlink()


def write_folder(folder: Path, files: Files, *, force: bool = False) -> None:
    """Write `files` into `folder`, and delete the unedited files of an earlier run that are no longer needed."""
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
    clear_abandoned_drafts(*(folder / name for name in files))
    for name, content in files.items():
        if ours.get(name) != digests[name]:
            _replace({folder / name: content.read_bytes() if isinstance(content, Path) else content})
    for name in ours.keys() - files.keys():
        (folder / name).unlink()
    write_atomically(folder / MANIFEST, "".join(f"{digests[name]}  {name}\n" for name in sorted(files)))


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:  # not every file system has hard links
        shutil.copy2(source, destination, follow_symlinks=False)


def sha256_of(content: bytes | Path) -> str | None:
    """The digest of the bytes or the file, or None if the file cannot be read."""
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


def _unedited(folder: Path) -> dict[str, str]:
    """The digest of each file that is still as an earlier run wrote it."""
    try:
        listed = re.findall(r"(?m)^(\w{64})  (.+)$", (folder / MANIFEST).read_text(errors="replace"))
    except OSError:
        return {}
    inside = [(digest, name) for digest, name in listed if (folder / name).resolve().is_relative_to(folder.resolve())]
    return {name: digest for digest, name in inside if sha256_of(folder / name) == digest}

"""The scratch tree: a copy of the whole file system that is made only as far as it is written to.

Below `root`, each path of the machine has a counterpart. What has not been copied is a *stand-in*: a symbolic link to
the real file or folder. Before a write, the folders on the way are *expanded* into real ones full of stand-ins, and the
file is copied.

One large folder may be *partial*: a name in it gets its stand-in only when that is written to, which *takes* the name.
Until then it means the real file. Native code cannot know that, so the folder is completed before a process enters the
tree.

The calls go to `posix`, since redirect.py replaces those of `os`.
"""

import contextlib
import errno
import io
import os
import posix
import stat
from typing import Any, Iterator  # noqa: UP035 (Python 3.8 cannot subscript the one in collections.abc)

# What is about to happen to a path.
READ = "read"
CREATE = "create"  # a new name, and an error if it exists
UNLINK = "unlink"  # the name goes, or is given to another file
CHANGE = "change"  # the content or the attributes
OVERWRITE = "overwrite"  # the old content is dropped

# A folder's descriptor is ignored beside an absolute path. This one tells the guard not to look at the call, which
# would make the stand-ins of a large folder many times slower.
UNGUARDED = 0x7E57AB1E
_MARK = "/././."  # starts a stand-in's target, so that it is known for one wherever it is moved
_MAX_LINKS = 40


def access_of(flags: int) -> str:
    """What `open` does with these flags."""
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return CREATE
    if flags & os.O_TRUNC:
        return OVERWRITE
    return CHANGE if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) else READ


def is_inside(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def original_of(path: str) -> "str | None":
    """The real file, if `path` is a stand-in."""
    target = _target_of(path)
    return target[len(_MARK) :] if target and target.startswith(_MARK) else None


class ScratchTree:
    def __init__(
        self, root: str, shared: "list[str]", temporary: "dict[str, list[str]]", partial: "str | None"
    ) -> None:
        """`shared` folders are written to directly. So is a new name in a `temporary` one, which lists its old ones."""
        self.root = root
        self.shared = frozenset(shared)
        self.temporary = {folder: frozenset(names) for folder, names in temporary.items()}
        self.partial = partial
        self._partial_place = partial and root + partial
        self._taken, self._completed = root + ".taken", root + ".completed"  # a folder of names, and a mark

    def real_path(self, path: str) -> str:
        """What an absolute path would be called outside a trial."""
        return path[len(self.root) :] or "/" if is_inside(path, self.root) else path

    def is_shared(self, path: str) -> bool:
        """Whether a trial may write to this real path, which holds no links."""
        folder = ""
        for part in path.split("/")[1:]:
            if folder + "/" + part in self.shared or part not in self.temporary.get(folder, [part]):
                return True
            folder += "/" + part
        return False

    def locate(self, path: str, access: str = READ, follow: bool = True) -> str:
        """Where to apply `access` to an absolute path. For a write, that place is made ready."""
        name, place = self._resolve(path, follow and access not in (CREATE, UNLINK))
        if name is None or access == READ:
            return place
        mode = _mode_of(place)
        if access == CREATE and mode:
            return place
        if self.partial and is_inside(self.partial, name) and self._is_partial(self.root + self.partial):
            self.complete()  # it may be about to be moved or removed
        counterpart = self.root + name
        if place != counterpart or not mode:
            self.expand(name.rpartition("/")[0])
        self._take(counterpart)
        if access in (CHANGE, OVERWRITE):
            self.copy(counterpart, content=access == CHANGE)
        return counterpart

    def _resolve(self, path: str, follow: bool) -> "tuple[str | None, str]":
        """Follow links as the kernel would. Returns the real name (None if it is shared), and where that is now."""
        is_direct = not is_inside(path, self.root)
        pending = self.real_path(path).split("/")[::-1]
        walked = [("", self.root)]
        links = 0
        while pending:
            part = pending.pop()
            if part in ("", ".", ".."):
                if part == ".." and len(walked) > 1:
                    walked.pop()
                continue
            folder, folders_place = walked[-1]
            name, place = folder + "/" + part, folders_place + "/" + part
            if name in self.shared or (is_direct and self._is_new_and_temporary(name, place)):
                return None, "/".join([name, *pending[::-1]])
            if self._is_untaken(place):
                place = name
            target = _target_of(place)
            if target and target.startswith(_MARK):
                walked.append((name, target[len(_MARK) :]))
            elif target and (pending or follow):
                links += 1
                if links > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                if target.startswith("/"):
                    del walked[1:]
                    is_direct = not is_inside(target, self.root)
                pending += self.real_path(target).split("/")[::-1]
            else:
                walked.append((name, place))
        return walked[-1]

    def _is_new_and_temporary(self, name: str, place: str) -> bool:
        """Unless a relative path has already made it in the tree."""
        folder, _, part = name.rpartition("/")
        is_new = part not in self.temporary.get(folder, [part])
        return is_new and (place == name or not _mode_of(place) or original_of(place) == name)

    def expand(self, folder: str) -> None:
        """Make the counterparts of a real folder and of its parents into folders, as far as they exist."""
        place = self.root
        for part in filter(None, folder.split("/")):
            place += "/" + part
            self._take(place)
            if original_of(place) and stat.S_ISDIR(_mode_of(place + "/")):
                self.copy(place)

    def _is_partial(self, place: str) -> bool:
        if place != self._partial_place or _mode_of(self._completed):
            return False
        return bool(_mode_of(self._taken)) and stat.S_ISDIR(_mode_of(place))

    def _is_untaken(self, place: str) -> bool:
        folder, _, part = place.rpartition("/")
        return self._is_partial(folder) and not _mode_of(place) and not _mode_of(self._taken + "/" + part)

    def _take(self, place: str) -> None:
        if self._is_untaken(place):
            original, part = self.real_path(place), place.rpartition("/")[2]
            with self._locked():
                if self._is_untaken(place) and _mode_of(original):
                    self._add(place, original, _target_of(original))
                    posix.symlink(part, self._taken + "/" + part, dir_fd=UNGUARDED)

    def untaken(self, folder: str) -> "list[Any]":
        """The real entries that the counterpart of a real folder lacks, because it is partial."""
        if not self._is_partial(self.root + folder):
            return []
        taken = {*posix.listdir(self._taken), *posix.listdir(self.root + folder)}
        return [entry for entry in posix.scandir(folder) if entry.name not in taken]

    def complete(self) -> None:
        """Make the partial folder an ordinary one."""
        if self.partial and not _mode_of(self._completed):
            with self._locked():
                self._add_all(self.root + self.partial, self.untaken(self.partial))
                posix.close(posix.open(self._completed, os.O_CREAT))

    def copy(self, place: str, content: bool = True) -> None:
        """Replace a stand-in by a file or a folder of its own. Anything else is left as it is."""
        if not original_of(place):
            return
        with self._locked():
            original = original_of(place)  # another process may have been first
            mode = _mode_of(original) if original else 0
            draft = self.root + ".draft-" + os.urandom(8).hex()
            if original and stat.S_ISDIR(mode):
                if place == self._partial_place and original == self.partial and not _mode_of(self._completed):
                    posix.mkdir(self._taken)
                    posix.mkdir(draft)
                else:
                    self.fill(draft, original)
                _swap(draft, place)
            elif original and stat.S_ISREG(mode):
                copy_file(original, draft, content)
                posix.rename(draft, place)

    def fill(self, place: str, original: str) -> None:
        """Make a folder with a stand-in for each entry of `original`."""
        posix.mkdir(place)
        with contextlib.suppress(PermissionError):  # a folder that may only be passed through
            self._add_all(place, posix.scandir(original))

    def _add_all(self, folder: str, entries: Any) -> None:
        for entry in entries:
            self._add(folder + "/" + entry.name, entry.path, _target_of(entry.path) if entry.is_symlink() else None)

    def _add(self, place: str, original: str, target: "str | None") -> None:
        """`target` is that of a link of the user's, which will lead into the tree."""
        if target is None:
            add_stand_in(place, original)
        else:
            posix.symlink(self.root + target if target.startswith("/") else target, place, dir_fd=UNGUARDED)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        import fcntl

        descriptor = posix.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if another thread has forked
            posix.close(descriptor)


def add_stand_in(place: str, original: str) -> None:
    posix.symlink(_MARK + original, place, dir_fd=UNGUARDED)


def copy_file(original: str, copy: str, content: bool = True) -> None:
    """Copy a file with its mode and times."""
    status = posix.stat(original)
    with io.BufferedWriter(io.FileIO(copy, "x")) as destination:
        if content:
            with io.FileIO(original) as source:
                destination.writelines(iter(lambda: source.read(1 << 20), b""))
    posix.chmod(copy, stat.S_IMODE(status.st_mode))
    posix.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _swap(folder: str, link: str) -> None:
    """Put a folder in a link's place, in one step where the system can, since other processes may be reading."""
    import ctypes

    libc = ctypes.CDLL(None)
    rename: Any = getattr(libc, "renameat2", None) or getattr(libc, "renameatx_np", None)
    exchange = 2  # on Linux and on macOS
    if not rename or rename(0, os.fsencode(folder), 0, os.fsencode(link), exchange):
        posix.unlink(link)
        posix.rename(folder, link)


def _target_of(path: str) -> "str | None":
    try:
        return posix.readlink(path)
    except OSError:
        return None


def _mode_of(path: str) -> int:
    """0 if there is nothing."""
    try:
        return posix.lstat(path).st_mode
    except OSError:
        return 0

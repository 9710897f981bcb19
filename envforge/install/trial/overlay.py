"""A view of all files through overlay mounts, in a mount namespace that only the command sees.

Each file system gets an overlay whose changes go to the scratch folder. Shared folders are mounted over those, and the
result becomes the command's root.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import errno
import hashlib
import itertools
import os
import re
import shutil
import stat
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from envforge.install.scratch import PREFIX
from envforge.install.trial.places import Places
from envforge.install.trial.system import call_libc, end_with_parent

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 1, 0x20, 0x1000, 0x2000, 0x4000, 0x40000
_KEPT_FLAGS = 0xE  # nosuid, nodev and noexec, which a user namespace may not drop
_COPIED_BYTES = 1 << 20
_UNPROTECTED = ("/dev", "/proc", "/sys", "/run")  # devices and sockets
_DRIVES = "/run/media"
_BOOT = ("/boot", "/efi")
_NO_USERS = ("/etc", "/lib", "/snap", "/usr", "/var")
_SEARCHED_DEPTH, _SEARCHED_ENTRIES, _SEARCH_SECONDS = 5, 1000, 0.2


class Overlay:
    hidden = b""
    tree = None
    blocked = None
    judge = None  # no write needs the guard
    launcher = ()
    is_guarded = True

    def __init__(self, places: Places, scratch: Path, words: Sequence[str]) -> None:
        self._places, self._scratch, self._words = places, scratch, words
        self._root, self._parent = scratch / "root", os.getpid()
        self._root.mkdir(parents=True)
        self._is_privileged = False

    @classmethod
    def works(cls, places: Places, scratch: Path, words: Sequence[str]) -> bool:
        """Whether this system allows it. Colab, a Mac and most containers do not."""
        if sys.platform != "linux" or os.environ.get("ENVFORGE_OVERLAY") == "off":
            return False
        try:
            return not subprocess.call(["/bin/sh", "-c", ":"], preexec_fn=cls(places, scratch, words).enter)
        except (OSError, subprocess.SubprocessError):
            return False

    def enter(self) -> None:
        """Move the calling process into the view."""
        self._unshare()
        project, mounts = self._places.project, _mount_points()
        shared = {*map(Path, _UNPROTECTED), *self._places.shared}
        protected = {mount for mount in mounts if not _is_below(mount, shared) or mount.is_relative_to(_DRIVES)}
        protected |= {Path("/"), *self._folders_of_others()}
        for folder in self._places.temporary:
            entries = [entry for entry in folder.iterdir() if not entry.name.startswith(PREFIX)]
            if folder.is_relative_to("/dev") or not entries:  # shared memory must stay in memory
                shared.add(folder)
                protected.update(entry for entry in entries if not entry.name.startswith("sem."))
        if _is_below(project, shared):
            protected.add(project)
        points = protected | shared
        for point in sorted(points):
            if point in shared:
                self._bind(point)
            else:
                self._protect(point, points)
        if os.access(project, os.W_OK) and not os.access(self._inside(project), os.W_OK):
            raise OSError(errno.EROFS, "the project's file system takes no overlay")
        if self._places.alias:
            name, folder = map(self._inside, self._places.alias)
            name.mkdir(parents=True, exist_ok=True)
            _mount(folder, name, flags=_BIND | _RECURSIVE)
        os.chdir(self._root)
        _mount(".", "/", flags=_MOVE)
        os.chroot(".")
        os.chdir(project)
        end_with_parent(self._parent)

    def _unshare(self) -> None:
        user, group = os.geteuid(), os.getegid()
        try:
            call_libc("unshare", _NEW_MOUNTS)
            self._is_privileged = Path("/proc/self/uid_map").read_text().split()[2] == str(2**32 - 1)
        except PermissionError:
            # In a user namespace, an overlay cannot copy what belongs to another user or group.
            statuses = (path.lstat() for path in (self._places.project, *self._places.project.iterdir()))
            if any((status.st_uid, status.st_gid) != (user, group) for status in statuses):
                raise
            call_libc("unshare", _NEW_USER | _NEW_MOUNTS)
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        _mount("none", "/", flags=_RECURSIVE | _PRIVATE)

    def _folders_of_others(self) -> Iterator[Path]:
        """Those that the command may write below. Each needs an overlay of its own, whose top is never copied."""
        if self._is_privileged:
            return
        named = (word.rpartition("=")[2] for word in (*self._words, *os.environ.values()))
        paths = {Path(os.path.realpath(name)) for name in named if name.startswith("/") and os.pathsep not in name}
        for path in {
            *paths,
            *_writable_near_the_top(),
            self._places.project,
            self._places.venv,
            *self._places.temporary,
        }:
            is_writable = False
            for folder in filter(os.path.isdir, (path, *path.parents)):
                is_writable = is_writable or os.access(folder, os.W_OK)
                if (folder.stat().st_uid, folder.stat().st_gid) != (os.geteuid(), os.getegid()):
                    if is_writable and not _is_below(folder, {*map(Path, _UNPROTECTED), *self._places.shared}):
                        yield folder
                    break

    def _protect(self, path: Path, points: set[Path]) -> None:
        """Mount a view of `path`. The `points` below it are mounted afterwards."""
        try:
            status = path.lstat()
        except OSError:  # out of reach, for the command too
            return
        if stat.S_ISDIR(status.st_mode):
            try:
                self._overlay(path, status)
            except OSError:
                if any(point != path and point.is_relative_to(path) for point in points):
                    self._protect_entries(path, points)
                else:
                    self._bind(path, read_only=True)
        elif stat.S_ISREG(status.st_mode):
            if status.st_size <= _COPIED_BYTES and os.access(path, os.R_OK | os.W_OK):
                _mount(shutil.copy2(path, self._layer(path)), self._inside(path), flags=_BIND)
            else:
                self._bind(path, read_only=True)
        elif not stat.S_ISLNK(status.st_mode):
            self._bind(path)

    def _overlay(self, folder: Path, status: os.stat_result) -> None:
        layer = self._layer(folder)
        (layer / "work").mkdir(parents=True)
        (layer / "upper").mkdir()
        (layer / "upper").chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        (layer / "lower").symlink_to(folder)
        os.chdir(layer)  # so that no comma or colon of a path gets into the options
        # Without `volatile`, the end of the trial would wait for the whole disk to be synced.
        options = "lowerdir=lower,upperdir=upper,workdir=work,volatile,"
        options += "redirect_dir=on,metacopy=off,index=off" if self._is_privileged else "userxattr"
        _mount("overlay", self._inside(folder), "overlay", options=options)

    def _protect_entries(self, folder: Path, points: set[Path]) -> None:
        """In a user namespace, a folder with mounts below it takes no overlay. So it is rebuilt entry by entry."""
        upper = self._layer(folder) / "upper"
        _mount(upper, self._inside(folder), flags=_BIND)
        entries = {folder / point.relative_to(folder).parts[0] for point in points if folder in point.parents}
        with contextlib.suppress(PermissionError):
            entries.update(folder.iterdir())
        for entry in filter(os.path.lexists, entries):
            copy = upper / entry.name
            if os.path.islink(entry):
                copy.symlink_to(entry.readlink())
                continue
            copy.mkdir() if os.path.isdir(entry) else copy.touch()
            if entry not in points:
                self._protect(entry, points)

    def _bind(self, path: Path, *, read_only: bool = False) -> None:
        if not os.path.exists(path) or not os.path.exists(self._inside(path)):
            return
        _mount(path, self._inside(path), flags=_BIND | _RECURSIVE)
        if read_only:
            flags = os.statvfs(path).f_flag & _KEPT_FLAGS
            _mount("none", self._inside(path), flags=_REMOUNT | _BIND | _READ_ONLY | flags)

    def _inside(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _layer(self, path: Path) -> Path:
        return self._scratch / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]

    def close(self) -> None:
        """Keep what is shared although it lies in a protected folder: new temporary files, and the venv's bytecode."""
        patterns = dict.fromkeys(self._places.temporary, "*") | {self._places.venv: "lib/**/__pycache__/*.pyc"}
        for folder, pattern in patterns.items():
            mount = next((path for path in (folder, *folder.parents) if self._layer(path).is_dir()), folder)
            upper = self._layer(mount) / "upper" / folder.relative_to(mount)
            for new in list(upper.glob(pattern)):
                real = folder / new.relative_to(upper)
                if not os.path.lexists(real) and not new.is_char_device():  # which marks a deletion
                    with contextlib.suppress(OSError):
                        real.parent.mkdir(exist_ok=True)
                        shutil.move(new, real)


def _writable_near_the_top() -> Iterator[Path]:
    """Folders such as /data/users/me, which a script may name anywhere."""
    folders, deadline = collections.deque([Path("/")]), time.monotonic() + _SEARCH_SECONDS
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in itertools.islice(entries, _SEARCHED_ENTRIES):
                if time.monotonic() > deadline:
                    return
                if entry.is_dir(follow_symlinks=False) and entry.path not in (*_UNPROTECTED, *_NO_USERS):
                    if os.access(entry, os.W_OK):
                        yield Path(entry)
                    elif entry.path.count("/") < _SEARCHED_DEPTH:
                        folders.append(Path(entry))


def _is_below(path: Path, folders: set[Path]) -> bool:
    return not folders.isdisjoint((path, *path.parents))


def _mount_points() -> list[Path]:
    points = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4])))
        if b" - autofs " not in line:
            points.append(point)
        elif not _is_below(point, set(map(Path, (*_UNPROTECTED, *_BOOT)))):
            raise OSError(errno.ENOTSUP, "what is mounted on demand would be missing from the view")
    return points


def _mount(source: str | Path, target: str | Path, kind: str = "", *, flags: int = 0, options: str = "") -> None:
    arguments = os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode()
    call_libc("mount", *arguments)

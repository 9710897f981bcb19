"""A view of the user's files without mounts: the command runs in a scratch tree of copies and links.

The hook sends all of Python's file operations to that tree. A shell's or a native program's relative paths lead there
by themselves, and the guard copies a linked file before they change it. Their absolute paths cannot be redirected: a
new file is made and removed afterwards, and the trial stops before a change to an old one.
"""

from __future__ import annotations

import collections
import contextlib
import errno
import os
import stat
import time
from pathlib import Path

from envforge.install.trial import seatbelt
from envforge.install.trial.guard import Write
from envforge.install.trial.places import Places
from envforge.install.trial.system import end_with_parent
from envforge.runtime.trial.tree import CREATE, READ, UNLINK, ScratchTree, add_stand_in, is_inside, original_of

# How much of the project is copied at the start. Native tools, such as `find` and `tar`, take the rest for links.
COPIED_BYTES = 1 << 18
COPIED_ENTRIES = 5000  # copies and links
COPYING_SECONDS = 1.5  # a mounted Drive is slow
LARGE_FOLDER = 500  # entries: it stays one link
LARGE_PROJECT = 20_000  # entries at its top: the command runs in the real folder


class Links:
    def __init__(self, places: Places, scratch: Path, has_guard: bool) -> None:
        self._places, self._scratch, self._parent = places, str(scratch), os.getpid()
        root = str(scratch / "tree")
        shared = ["/proc", "/sys", *map(str, places.shared)]
        temporary = {str(folder): os.listdir(folder) for folder in places.temporary}
        temporary["/dev"] = ["shm"]  # all else there is a device
        partial = None if _has_at_most(str(places.project), LARGE_PROJECT) else str(places.project)
        self.tree = {"root": root, "shared": shared, "temporary": temporary, "partial": partial}
        self.hidden = os.fsencode(root)
        self.blocked: str | None = None
        self._tree = ScratchTree(root, shared, temporary, partial)
        self._tree.fill(root, "/")
        self._start = self._copy_project()
        if places.alias:
            self._add_alias(*places.alias)
        self._created: dict[str, None] = {}
        self.launcher = () if has_guard else seatbelt.launcher(self._tree, scratch, places.venv)
        self.is_guarded = has_guard or bool(self.launcher)

    def _copy_project(self) -> str:
        """Copy its small files, nearest first, and return where the command starts."""
        project = str(self._places.project)
        if self._tree.partial:
            return project
        self._tree.expand(project)
        start = self._tree.root + project
        folders, left = collections.deque([start]), COPIED_ENTRIES
        deadline = time.monotonic() + COPYING_SECONDS
        while folders:
            for path in sorted(entry.path for entry in os.scandir(folders.popleft())):
                if left <= 0 or time.monotonic() > deadline:
                    return start
                with contextlib.suppress(OSError):  # what cannot be read stays a link
                    if self._is_worth_copying(path):
                        self._tree.copy(path)
                        left -= 1
                        if os.path.isdir(path):
                            folders.append(path)
                            left -= len(os.listdir(path))
        return start

    def _add_alias(self, name: Path, folder: Path) -> None:
        self._tree.expand(str(name.parent))
        link = Path(self._tree.root + str(name))
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)  # the stand-in for a real one
        link.symlink_to(self._tree.root + str(folder))

    def _is_worth_copying(self, place: str) -> bool:
        original = original_of(place)
        if original is None or original in self._tree.shared or is_inside(self._scratch, original):
            return False
        if os.path.isdir(original):
            return not os.path.exists(f"{original}/pyvenv.cfg") and _has_at_most(original, LARGE_FOLDER)
        return os.path.getsize(original) <= COPIED_BYTES

    def enter(self) -> None:
        """Move the calling process into the view."""
        os.chdir(self._start)
        end_with_parent(self._parent)

    def judge(self, writes: list[Write]) -> int | None:
        for write in writes:
            if write.access == READ:
                continue
            follow = write.follow and write.access not in (CREATE, UNLINK)
            if is_inside(write.path, self._tree.root):
                self._tree.locate(write.path, write.access, follow)
            folder, name = os.path.split(write.path.rstrip("/") or "/")
            path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
            if (answer := self._judge_one(os.path.realpath(path) if follow else path, write)) != 0:
                return answer
        return 0

    def _judge_one(self, path: str, write: Write) -> int | None:
        """`path` is the file that the kernel would change."""
        if is_inside(path, self._scratch) or self._tree.is_shared(path) or path in self._created:
            return 0
        if "__pycache__" in path.split("/")[-2:]:  # Python does without it
            return 0 if is_inside(path, str(self._places.venv)) else errno.EACCES
        if os.path.lexists(path):
            kind = stat.S_IFMT(os.lstat(path).st_mode)
            is_file = kind in (stat.S_IFREG, stat.S_IFLNK) or (kind == stat.S_IFDIR and not write.creates)
            if write.access == CREATE or not (is_file or write.access == UNLINK):
                return 0
        elif not os.path.lexists(self._tree.locate(path, follow=False)):
            if not write.creates or not os.path.isdir(self._tree.locate(os.path.dirname(path))):
                return 0  # the call fails by itself
            if os.path.isdir(os.path.dirname(path)):
                self._created[path] = None
                self._show(path)
                return 0
        self.blocked = self.blocked or path
        return None

    def _show(self, path: str) -> None:
        """Let Python see a file that native code is about to make outside the tree."""
        place = self._tree.locate(path, follow=False)
        if is_inside(place, self._tree.root):
            add_stand_in(place, path)

    def close(self) -> None:
        # One by one, since a folder may by now hold the files of someone else.
        for path in sorted(self._created, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)


def _has_at_most(folder: str, count: int) -> bool:
    with os.scandir(folder) as entries:
        return all(index < count for index, _ in enumerate(entries))

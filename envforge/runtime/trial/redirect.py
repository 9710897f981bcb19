"""Send a Python process's file operations to the scratch tree, where there is no overlay mount.

Reading is redirected too, so that the script sees its own writes, and takes stand-ins for what they stand for.
"""

import builtins
import contextlib
import errno
import functools
import io
import os
import posix
from typing import Any

from .patching import AfterImport, Function, replace
from .tree import CHANGE, CREATE, OVERWRITE, READ, UNLINK, ScratchTree, access_of, is_inside, original_of

# The functions of `os` that take one path first, with what they do to it and whether they follow a link.
_ONE_PATH = {
    **dict.fromkeys(["stat", "statvfs", "access", "getxattr", "listxattr"], (READ, True)),
    "lstat": (READ, False),
    **dict.fromkeys(["mkdir", "mkfifo", "mknod"], (CREATE, False)),
    **dict.fromkeys(["unlink", "remove"], (UNLINK, False)),
    **dict.fromkeys(["chmod", "chown", "chflags", "utime", "truncate", "setxattr", "removexattr"], (CHANGE, True)),
    **dict.fromkeys(["rmdir", "lchown", "lchmod"], (CHANGE, False)),
}


class Builtin:
    """Takes the place of a built-in function. Like one, it does not become a method when a class holds it."""

    def __init__(self, module: str, original: Function, replacement: Function) -> None:
        functools.update_wrapper(self, original)
        self.__module__ = module  # where pickle looks for it
        self._call = functools.partial(replacement, original)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        while True:
            # A signal can interrupt a call that waits for the guard. On a plain disk it could not.
            with contextlib.suppress(InterruptedError):
                return self._call(*arguments, **keywords)

    def __reduce__(self) -> str:
        return str(self._call.args[0].__name__)


def replace_in_os(name: str, replacement: Function) -> None:
    """`replacement` gets the original function before its arguments."""
    original = getattr(os, name, None)
    if original:
        builtin = Builtin("os", original, replacement)
        setattr(os, name, builtin)
        for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in functions:
                functions.add(builtin)


def rename_across_mounts(rename: Function, src: Any, dst: Any, **keywords: Any) -> None:
    """Rename by copying where the trial's view refuses: between its mounts, and an overlay's older folders."""
    try:
        rename(src, dst, **keywords)
    except OSError as error:
        if error.errno != errno.EXDEV or any(keywords.values()):
            raise
        import shutil

        draft = os.fsdecode(dst).rstrip("/") + "." + os.urandom(4).hex()
        is_folder = os.path.isdir(src) and not os.path.islink(src)
        if is_folder:
            shutil.copytree(os.fsdecode(src), draft, symlinks=True)
        else:
            shutil.copy2(os.fsdecode(src), draft, follow_symlinks=False)
        rename(draft, dst)
        (shutil.rmtree if is_folder else os.unlink)(src)


class Entry:
    """An `os.DirEntry` under the name that the script used."""

    def __init__(self, entry: Any, path: Any) -> None:
        self._entry, self.name, self.path = entry, entry.name, path
        self._is_stand_in = entry.is_symlink() and original_of(os.fsdecode(entry.path)) is not None
        self.inode = entry.inode

    def __fspath__(self) -> Any:
        return self.path

    def is_symlink(self) -> Any:
        return self._entry.is_symlink() and not self._is_stand_in

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> Any:
        return self._entry.is_dir(follow_symlinks=follow_symlinks or self._is_stand_in)

    def is_file(self, *, follow_symlinks: bool = True) -> Any:
        return self._entry.is_file(follow_symlinks=follow_symlinks or self._is_stand_in)

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        return self._entry.stat(follow_symlinks=follow_symlinks or self._is_stand_in)


class Listing:
    """What `os.scandir` returns."""

    def __init__(self, entries: "list[Entry]") -> None:
        self._entries = iter(entries)

    def __next__(self) -> Entry:
        return next(self._entries)

    def __iter__(self) -> "Listing":
        return self

    __enter__ = __iter__

    def close(self, *error: Any) -> None:
        self._entries = iter(())

    __exit__ = close


class Redirection:
    def __init__(self, tree: ScratchTree) -> None:
        self.tree = tree
        self.opened: dict[int, str] = {}  # for calls that name a file by a folder's descriptor

    def install(self, native: "dict[str, dict[str, Any]]", imports: AfterImport) -> None:
        """`native` lists the libraries' functions that open a file without Python."""
        for name, (access, follow) in _ONE_PATH.items():
            replace_in_os(name, functools.partial(self.on_one_path, access, follow))
        for name in ("open", "scandir", "listdir", "chdir", "rename", "link", "symlink", "readlink"):
            replace_in_os(name, getattr(self, name))
        replace_in_os("replace", self.rename)
        builtins.open = io.open = Builtin("io", io.open, self.open_file)
        for module, functions in native.items():
            for name, parameter in functions.items():
                imports.add(module, functools.partial(replace, name, functools.partial(self.with_path, **parameter)))
        imports.add("subprocess", functools.partial(replace, "Popen.__init__", self.with_folder))

    def absolute(self, path: Any, folder: "int | None" = None) -> "str | None":
        """None for what is not a path, which the function itself will take or refuse."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        text = os.fsdecode(path)
        if text.startswith("/") or not text:
            return text or None
        start = posix.getcwd() if folder is None else self.opened.get(folder)
        return start and start + "/" + text

    def place(self, path: Any, access: str = READ, follow: bool = True, folder: "int | None" = None) -> Any:
        absolute = self.absolute(path, folder)
        if absolute is None:
            return path
        place = self.tree.locate(absolute, access, follow)
        return os.fsencode(place) if isinstance(os.fspath(path), bytes) else place

    def on_one_path(self, access: str, follow: bool, function: Function, path: Any, *rest: Any, **keywords: Any) -> Any:
        place = self.place(path, access, follow and keywords.get("follow_symlinks", True), keywords.get("dir_fd"))
        try:
            return function(place, *rest, **keywords)
        except OSError as error:
            if error.filename == place:
                error.filename = path if isinstance(path, int) else os.fspath(path)
            raise

    def open(self, function: Function, path: Any, flags: int, mode: int = 0o777, **keywords: Any) -> Any:
        access, follow = access_of(flags), not flags & os.O_NOFOLLOW
        descriptor = self.on_one_path(access, follow, function, path, flags, mode, **keywords)
        self.opened[descriptor] = self.absolute(path, keywords.get("dir_fd")) or ""
        return descriptor

    def open_file(self, function: Function, *arguments: Any, **keywords: Any) -> Any:
        if keywords.get("opener") is None and len(arguments) < 8:  # the script's own opener will call os.open
            keywords["opener"] = lambda path, flags: os.open(path, flags, 0o666)
        return function(*arguments, **keywords)

    def scandir(self, function: Function, path: Any = None) -> Any:
        path = "." if path is None else path
        named = self.opened.get(path) if isinstance(path, int) else path
        if not named or self.place(named) == os.fspath(named):
            return function(path)
        entries = list(self.on_one_path(READ, True, function, named))
        folder = self.tree.real_path(os.fsdecode(self.place(named)))
        if folder in self.tree.temporary:
            known = self.tree.temporary[folder].union(entry.name for entry in entries)
            entries += [entry for entry in function(folder) if entry.name not in known]
        entries += self.tree.untaken(folder)
        start = "" if isinstance(path, int) else path
        return Listing([Entry(entry, os.path.join(start, entry.name)) for entry in entries])

    def listdir(self, function: Function, path: Any = None) -> Any:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries]

    def chdir(self, function: Function, path: Any) -> None:
        """The folder is expanded, for the relative paths of native code."""
        self.tree.complete()
        self.on_one_path(CHANGE if os.path.isdir(path) else READ, True, function, path)

    def rename(self, function: Function, src: Any, dst: Any, **keywords: Any) -> None:
        def in_the_tree(source: Any, destination: Any, **keywords: Any) -> None:
            destination = self.place(destination, UNLINK, folder=keywords.get("dst_dir_fd"))
            # A stand-in must not leave the tree, where it would be an ordinary link to the user's file.
            access = UNLINK if is_inside(os.fsdecode(destination), self.tree.root) else CHANGE
            function(self.place(source, access, False, keywords.get("src_dir_fd")), destination, **keywords)

        rename_across_mounts(in_the_tree, src, dst, **keywords)

    def link(self, function: Function, src: Any, dst: Any, **keywords: Any) -> None:
        source = self.place(src, CHANGE, keywords.get("follow_symlinks", True), keywords.get("src_dir_fd"))
        function(source, self.place(dst, CREATE, folder=keywords.get("dst_dir_fd")), **keywords)

    def symlink(self, function: Function, src: Any, dst: Any, *rest: Any, **keywords: Any) -> None:
        """An absolute target is given its place in the tree, for the native code that follows the link."""
        link, target = self.place(dst, CREATE, folder=keywords.get("dir_fd")), os.fsdecode(src)
        if target.startswith("/") and is_inside(os.fsdecode(link), self.tree.root) and not self.tree.is_shared(target):
            target = self.tree.root + self.tree.real_path(target)
        function(target, link, *rest, **keywords)

    def readlink(self, function: Function, path: Any, **keywords: Any) -> Any:
        target = self.on_one_path(READ, False, function, path, **keywords)
        return self.tree.real_path(target) if isinstance(target, str) else target

    def with_path(self, function: Function, position: int, keyword: str, access: str) -> Function:
        """An `access` of "mode" is decided by the next argument, as for `open`."""

        @functools.wraps(function, updated=())
        def call(*arguments: Any, **keywords: Any) -> Any:
            how = access
            if access == "mode":
                mode = keywords.get("mode", next(iter(arguments[position + 1 :]), None)) or "r"
                how = {"r": READ, "w": OVERWRITE}.get(mode, CHANGE)
            if keyword in keywords:
                keywords[keyword] = self.for_native_code(keywords[keyword], how)
            elif position < len(arguments):
                path = self.for_native_code(arguments[position], how)
                arguments = (*arguments[:position], path, *arguments[position + 1 :])
            return function(*arguments, **keywords)

        return call

    def for_native_code(self, path: Any, access: str) -> Any:
        """The path itself if it leads to the right file: libraries go by a suffix, which a link's target may lack."""
        if isinstance(path, str) and path.startswith((":", "file:")):  # SQLite's names that are no paths
            return path
        place = self.place(path, access)
        try:
            return path if place is path or os.path.samestat(posix.stat(path), posix.stat(place)) else place
        except OSError:
            return place

    def with_folder(self, initialise: Function) -> Function:
        @functools.wraps(initialise)
        def start(*arguments: Any, **keywords: Any) -> None:
            if keywords.get("cwd") and os.path.isdir(keywords["cwd"]):
                self.tree.complete()
                keywords["cwd"] = self.place(keywords["cwd"], CHANGE)
            initialise(*arguments, **keywords)

        return start

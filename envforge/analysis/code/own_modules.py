"""Find the file of the user's own project that an import means, and record what was looked at to find it."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from envforge.analysis.api.outline import outline
from envforge.core.errors import InputError
from envforge.core.text import read_text
from envforge.formats.folder import MAX_FILES_SEARCHED, is_source_folder, source_files
from envforge.formats.lock_file import is_lock
from envforge.matrix.modules import distributions_of, is_spelt_like, is_standard, is_standard_in_some_pythons

_ROOT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "environment.yml", "environment.yaml")
_MAX_LEVELS = 6
MAX_TEXTS = 200
MAX_FILES_IN_A_FOLDER = 2000
_TEXT = re.compile(
    r"(?i)(.*/)?([^/]*\.(md|rst|sh|bash)|(readme|install)(\.txt)?|[^/]*dockerfile[^/]*|makefile|\.gitmodules"
    r"|[^/]*(req|depend)[^/]*\.(txt|in)|requirements/[^/]*\.txt|[^/]*(env|conda|cog)[^/]*\.ya?ml"
    r"|setup\.(py|cfg)|pyproject\.toml)"
)


class Tree:
    """The files in a folder, and if it `is_whole` in its subfolders."""

    def __init__(self, root: Path, is_whole: bool) -> None:
        self.root, self.is_whole = root, is_whole

    def chosen(self, module: str) -> list[str]:
        if module:
            is_source = re.compile(rf"(.*/)?{re.escape(module)}(/__init__\.py|\.(pyx|cpp|cu|([\w-]+\.)?so))").fullmatch
            return [file for file in self._files if module in file and is_source(file)]
        texts = (file for file in self._files if _TEXT.fullmatch(file) and (self.root / file).is_file())
        return list(itertools.islice((file for file in texts if not is_lock(self.root / file)), MAX_TEXTS))

    @functools.cached_property
    def _files(self) -> list[str]:
        """Level by level, so that a folder of data cannot use up the limit first."""
        files: list[str] = []
        folders = deque([""])
        while folders and len(files) < MAX_FILES_SEARCHED:
            folder = folders.popleft()
            _, children, names = next(os.walk(self.root / folder), ("", [], []))
            files += (folder + name for name in sorted(names)[:MAX_FILES_IN_A_FOLDER])
            paths = ((child, os.path.join(self.root, folder, child)) for child in sorted(children) if self.is_whole)
            folders += (
                f"{folder}{child}/" for child, path in paths if is_source_folder(path) and not os.path.islink(path)
            )
        return files


@dataclass
class Consulted:
    """What reading a project's code asked of the disk, beyond the programs that it was given.

    Reading again from the same folder gives the same if `files` are unchanged and `lookups_hold()`. Paths are absolute,
    and every field is plain JSON.
    """

    files: list[str] = field(default_factory=list)  # those whose content was read
    kinds: dict[str, str] = field(default_factory=dict)  # each path that was tested: "file", "folder" or ""
    searches: dict[str, dict[str, str]] = field(default_factory=dict)  # by root: the folder of each module, or ""
    # For each listing: its root, the module or "" for the texts, whether it took in subfolders, and the files.
    listings: list[tuple[str, str, bool, list[str]]] = field(default_factory=list)

    def lookups_hold(self) -> bool:
        """Whether each path is still what it was, and each search of a whole project still finds the same."""
        tree_at = functools.cache(Tree)
        return (
            all(_kind_of(path) == kind for path, kind in self.kinds.items())
            and all(
                found.items() <= {**dict.fromkeys(found, ""), **_top_level_modules(Path(root))}.items()
                for root, found in self.searches.items()
            )
            and all(
                found == tree_at(Path(root), is_whole).chosen(module) for root, module, is_whole, found in self.listings
            )
        )

    def chosen(self, tree: Tree, module: str = "") -> list[Path]:
        """The tree's texts, shallowest first; or with `module`, the packages and compiled sources of that name."""
        found = tree.chosen(module)
        self.listings.append((os.path.abspath(tree.root), module, tree.is_whole, found))
        return [tree.root / file for file in found]

    def read(self, file: Path) -> str:
        if (path := os.path.abspath(file)) not in self.files:
            self.files.append(path)
        return read_text(file)

    def kind(self, path: Path) -> str:
        if (key := os.path.abspath(path)) not in self.kinds:
            self.kinds[key] = _kind_of(key)
        return self.kinds[key]


class OwnImport(NamedTuple):
    files: tuple[Path, ...]  # each package on the way, and then the module; a plain folder has none
    name: str | None = None  # what is taken from the last of them; None for the module itself


class OwnModules:
    """What one script can import from its project. `requested` are the distributions that the inputs name."""

    def __init__(self, folder: str, requested: Collection[str], disk: Consulted) -> None:
        self._folder, self._requested, self._disk = Path(folder), requested, disk
        self._parents = self._up_to_root()

    @functools.cached_property
    def tree(self) -> Tree:
        """The project's files. The subfolders of a folder that is not marked as a project may hold anything."""
        return Tree(self._parents[-1], self._is_root(self._parents[-1]))

    def find(self, dotted: str, importer: Path, taken: Collection[str] = ()) -> OwnImport | None:
        """The files that an import runs, or None if it has to be installed.

        A relative import starts with its dots. `taken` are the names that the importer uses of the top-level module.
        """
        parts = dotted.lstrip(".").split(".")
        if level := len(dotted) - len(dotted.lstrip(".")):
            package = Path(os.path.normpath(importer.parent.joinpath(*[".."] * (level - 1))))
            return self._descend(package, parts, [package / "__init__.py"] if self._is_package(package) else [])
        if is_standard(dotted) and not is_standard_in_some_pythons(dotted):
            return None
        is_known = bool(distributions_of(dotted))
        root = self._root_of_known(parts, taken) if is_known else self._root_of_unknown(parts, importer)
        return self._descend(root, parts, []) if root else None

    def _root_of_known(self, parts: list[str], taken: Collection[str]) -> Path | None:
        """The folder with a module that is named like a well-known package, if there is good evidence for it."""
        name, folder = parts[0], self._folder
        is_requested = any(package in self._requested for package in distributions_of(".".join(parts)))
        # A script inside a package may be run with `-m`, and then does not see its neighbours.
        if self._is_module(folder / name) and not (is_requested and self._is_package(folder)):
            return folder
        for root in () if is_requested else self._roots():
            if self._is_package(root / name) or (parts[1:] and self._is_module(root / name / parts[1])):
                return root
            if self._defines(root / f"{name}.py", taken):
                return root
        return None

    def _defines(self, file: Path, names: Collection[str]) -> bool:
        """Whether this file has all the names. `evaluate.load` is the package's unless evaluate.py has a `load`."""
        if self._disk.kind(file) != "file":
            return False
        try:
            source = self._disk.read(file)
        except InputError:
            return False
        return set(names) <= outline(source.encode(), file.stem, is_package=False).names.keys()

    def _root_of_unknown(self, parts: list[str], importer: Path) -> Path | None:
        name = parts[0]
        # A folder with no __init__.py is a package too: utils/utils.py is not the `utils` of `utils.config`.
        if self._is_module(self._folder / name) or (parts[1:] and self._is_module(self._folder / name / parts[1])):
            return self._folder
        roots = [*self._roots(), importer.parent]
        if is_spelt_like(name, self._requested):
            return None
        return (
            next((root for root in roots if self._is_module(root / name)), None)
            or next((root for root in roots if self._disk.kind(root / name) == "folder"), None)
            or self._search_project(name)
        )

    def _roots(self) -> Iterator[Path]:
        for parent in self._parents:
            yield from (parent, parent / "src", parent / "lib")

    def _search_project(self, name: str) -> Path | None:
        """Look anywhere in the project: scripts put folders on sys.path in ways that only running would show."""
        root = self.tree.root
        if not self.tree.is_whole:
            return None
        folder = self._modules_anywhere.get(name, "")
        self._disk.searches.setdefault(os.path.abspath(root), {})[name] = folder
        return root / folder if folder else None

    @functools.cached_property
    def _modules_anywhere(self) -> dict[str, str]:
        return _top_level_modules(self.tree.root)

    def _up_to_root(self) -> list[Path]:
        """The script's folder and its parents, as far as the repository's root or the nearest project's."""
        chain = [Path(os.path.normpath(self._folder.joinpath(*[".."] * level))) for level in range(_MAX_LEVELS)]
        for level, parent in enumerate(chain):
            if self._disk.kind(parent / ".git") or (_is_current(parent) and self._is_root(parent)):
                return chain[: level + 1]
        for level, parent in enumerate(chain):
            if not self._is_package(parent) and (self._is_root(parent) or _is_current(parent)):
                return chain[: level + 1]
        return chain[: next((level for level, parent in enumerate(chain) if not self._is_package(parent)), 0) + 1]

    def _descend(self, folder: Path, parts: list[str], files: list[Path]) -> OwnImport:
        for position, part in enumerate(parts):
            path, module = folder / part, folder / f"{part}.py"
            if self._is_package(path):
                files.append(path / "__init__.py")
            elif self._disk.kind(module) == "file":
                return OwnImport((*files, module), next(iter(parts[position + 1 :]), None))
            elif self._disk.kind(path) != "folder":
                return OwnImport(tuple(files), part)
            folder = path
        return OwnImport(tuple(files))

    def _is_package(self, folder: Path) -> bool:
        return self._disk.kind(folder / "__init__.py") == "file"

    def _is_module(self, path: Path) -> bool:
        return self._is_package(path) or self._disk.kind(Path(f"{path}.py")) == "file"

    def _is_root(self, folder: Path) -> bool:
        return any(self._disk.kind(folder / mark) for mark in (".git", *_ROOT_MARKS))


def _kind_of(path: str) -> str:
    return "file" if os.path.isfile(path) else "folder" if os.path.isdir(path) else ""


def _is_current(folder: Path) -> bool:
    return os.path.realpath(folder) == os.getcwd()


def _top_level_modules(root: Path) -> dict[str, str]:
    """For each module that is in no package, its folder relative to `root`: the shallowest, if there are several."""
    found: dict[str, str] = {}
    for file in sorted(source_files(root), key=lambda file: len(file.parts)):
        module = file.parent if file.name == "__init__.py" else file.with_suffix("")
        if file.suffix == ".py" and not os.path.isfile(module.parent / "__init__.py"):
            found.setdefault(module.name, os.path.relpath(module.parent, root))
    return found

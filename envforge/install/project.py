"""The user's project in an image: which files go in, which Debian packages, and what it runs."""

from __future__ import annotations

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from envforge.core.errors import InputError, Origin
from envforge.core.host import relative_path
from envforge.core.options import ImageOptions
from envforge.core.reporting import Reporter
from envforge.install.base_images import checked_reference, image_data

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

LEFT_OUT_SHOWN = 8
_DEBIAN_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[0-9][A-Za-z0-9.+:~-]*)?")
_SHELL_SYNTAX = re.compile(r"&&|\|\|?|;|\d?>>?|<|&")


@dataclass(frozen=True)
class Project:
    """`ImageOptions`, checked. Nothing in it can mean more than text to a shell or a Dockerfile."""

    files: Mapping[str, Path] = field(default_factory=dict)  # the path under /workspace -> the original
    packages: tuple[str, ...] = ()
    command: tuple[str, ...] = ()


def read_project(options: ImageOptions, reporter: Reporter) -> Project:
    if options.base_image is not None:
        checked_reference(options.base_image, digest=True)
    for name in options.apt:
        if not _DEBIAN_PACKAGE.fullmatch(name):
            hint = "give one NAME or NAME=VERSION for each --apt"
            raise InputError("usage", f"{name!r} cannot name a Debian package", hint=hint)
    command = () if options.cmd is None else _words(options.cmd, reporter)
    selection = _Selection()
    try:
        for text in options.copy:
            selection.add(text)
    except OSError as error:
        message = f"cannot read {error.filename}: {error.strerror}"
        raise InputError("unreadable-file", message, hint="mend it, or list it in .dockerignore") from error
    if left_out := [f"{path} ({why})" for path, why in selection.left_out.items() if path not in selection.files]:
        more = [f"and {len(left_out) - LEFT_OUT_SHOWN} more (-v lists them)"] if left_out[LEFT_OUT_SHOWN:] else []
        reporter.note(f"Left out of the image: {', '.join([*left_out[:LEFT_OUT_SHOWN], *more])}")
        for line in left_out[LEFT_OUT_SHOWN:]:
            reporter.detail(f"  {line}")
    if options.copy and not selection.files:
        raise InputError("usage", "--copy leaves no file to copy", hint="name the files themselves")
    return Project(dict(sorted(selection.files.items())), tuple(dict.fromkeys(options.apt)), command)


def _words(text: str, reporter: Reporter) -> tuple[str, ...]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError("usage", f"--cmd cannot be split into words: {error}", hint="close the quote") from error
    if not words or "\0" in text:
        raise InputError("usage", "--cmd holds no command", hint='write, for example, --cmd "python train.py"')
    if any(map(_SHELL_SYNTAX.fullmatch, words)) or "=" in words[0]:
        reporter.note("No shell reads --cmd, so each word is an argument. For a shell, write --cmd \"sh -c '...'\".")
    return tuple(words)


class _Ignores(NamedTuple):
    """The patterns of one ignore file."""

    folder: Path
    patterns: GitIgnoreSpec

    def hide(self, path: Path) -> bool:
        inside = path.is_relative_to(self.folder)
        return inside and self.patterns.match_file(f"{path.relative_to(self.folder)}{'/' if path.is_dir() else ''}")


def _ignores(path: Path, *, anchored: bool = False) -> list[_Ignores]:
    """Docker's patterns are `anchored` at the top folder, where git's match at any depth."""
    from pathspec import GitIgnoreSpec

    if not path.is_file():
        return []
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    if anchored:
        lines = [re.sub(r"^(!?)(\./|/)?(?=[^#\s!])", r"\1/", line) for line in lines]
    try:
        return [_Ignores(path.parent, GitIgnoreSpec.from_lines(lines))]
    except (ValueError, re.error) as error:
        message = f"a pattern cannot be read: {error}"
        raise InputError("invalid-pattern", message, hint="correct it", origin=Origin(str(path))) from error


class _Selection:
    """A file that is named goes in, unless it is a secret. Of a folder, the code and its small files do."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}
        self.left_out: dict[str, str] = {}
        self._rules = image_data()["copy"]

    def add(self, text: str) -> None:
        named, here = Path(os.path.abspath(text)), Path.cwd()
        if not (text and named.exists()):
            raise InputError("no-such-file", f"--copy names {text!r}, which does not exist", hint="check the path")
        inside = named.is_relative_to(here)
        place = named.relative_to(here) if inside else Path(named.name)
        if not named.is_dir():
            if not named.is_file() or self._is_secret(named):
                hint = "pass a secret when the image runs, with `docker run -e NAME` or as a mount"
                raise InputError("secret-in-image", f"{text} looks like a secret, or is no plain file", hint=hint)
            self._take(place, named)
            return
        above = [folder for folder in named.parents if inside and folder.is_relative_to(here)]
        git = [each for folder in above for each in _ignores(folder / ".gitignore") if not each.hide(named)]
        docker = _ignores((here if inside else named) / ".dockerignore", anchored=True)
        wants_data = self._matches(named, "data-folders")
        for path, in_data_folder in self._walk(named, git, named, place):
            if any(each.hide(path) for each in docker):
                continue
            if reason := self._objection(path, named, in_data_folder, wants_data):
                self.left_out[str(place / path.relative_to(named))] = reason
            else:
                self._take(place / path.relative_to(named), path)

    def _walk(self, folder: Path, git: list[_Ignores], top: Path, place: Path) -> Iterator[tuple[Path, bool]]:
        """Each file, and whether a folder of data or results holds it."""
        git = [*git, *_ignores(folder / ".gitignore")]
        in_data = any(self._matches(Path(part), "data-folders") for part in folder.relative_to(top).parts)
        for path in sorted(folder.iterdir()):
            if self._matches(path, "clutter") or self._is_generated(path):
                continue
            if any(each.hide(path) for each in git):
                self.left_out[str(place / path.relative_to(top))] = "in .gitignore"
            elif path.is_dir() and not path.is_symlink() and not self._matches(path, "secrets"):
                yield from self._walk(path, git, top, place)
            else:
                yield path, in_data

    def _objection(self, path: Path, top: Path, in_data_folder: bool, wants_data: bool) -> str | None:
        real = path.resolve() if path.exists() else path
        if self._matches(path, "secrets") or self._matches(real, "secrets"):
            return "a secret"
        if not (path.is_file() and real.is_relative_to(top.resolve())):
            return "a link or a special file"
        if not (wants_data or self._matches(path, "code")):
            if in_data_folder or self._matches(path, "data"):
                return "data or a checkpoint"
            if path.stat().st_size > self._rules["max-bytes"]:
                return "large"
        return "a secret" if self._is_secret(path) else None

    def _is_secret(self, path: Path) -> bool:
        """Code that holds one is an error: the image would be no use without that file."""
        if self._matches(path, "secrets"):
            return True
        with path.open("rb") as file:
            head = file.read(self._rules["max-bytes"])
        found = re.search(self._rules["secret-text"].encode(), head)
        if found and self._matches(path, "code"):
            origin = Origin(relative_path(path), head.count(b"\n", 0, found.start()) + 1)
            hint = "read it from a variable, which `docker run -e NAME` passes, or list the file in .dockerignore"
            raise InputError("secret-in-image", "this line holds a token or a private key", hint=hint, origin=origin)
        return found is not None

    def _is_generated(self, path: Path) -> bool:
        return path.is_dir() and any(os.path.exists(path / name) for name in self._rules["generated-folders"])

    def _matches(self, path: Path, kind: str) -> bool:
        return any(fnmatch.fnmatchcase(path.name.lower(), pattern) for pattern in self._rules[kind])

    def _take(self, place: Path, path: Path) -> None:
        if not str(place).isprintable():
            raise InputError("unsafe-path", f"an image cannot take a file named {str(place)!r}", hint="rename it")
        if self.files.setdefault(str(place), path) != path:
            message = f"{self.files[str(place)]} and {path} would both be /workspace/{place}"
            raise InputError("usage", message, hint="run envforge in a folder that holds them both")

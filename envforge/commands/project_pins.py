"""Find the versions that a project pins, in whichever of its files, for the code in each of its folders."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from envforge.core.errors import InputError, Refusal
from envforge.core.host import relative_path
from envforge.core.options import InputOptions
from envforge.core.requirements import Inputs, Requirement, exact_version
from envforge.core.text import read_text
from envforge.formats.document import documents_in
from envforge.formats.inputs import read_inputs
from envforge.formats.lock_file import is_lock, read_lock
from envforge.formats.pyproject import read_pyproject
from envforge.formats.reading import Reading
from envforge.formats.requirements_file import include
from envforge.formats.settings import read_settings
from envforge.formats.setup import read_setup

Predict = Callable[[InputOptions], Mapping[str, str]]  # the versions that pip would install on the target

_USUAL_NAME = re.compile(
    r"(?i).*(requirements|constraints|reqs).*\.(txt|in|pip)|(.*env|conda).*\.ya?ml|pyproject\.toml|setup\.(py|cfg)"
    r"|(uv|poetry|pdm)\.lock|pylock.*\.toml|Pipfile(\.lock)?"
)
_SCRIPT_NAME = re.compile(r"(?i)(.*\.)?(docker|container)file(\..*)?|.*\.(sh|bash)|cog\.yaml")
_READERS_WITH_EXTRAS = {"pyproject.toml": read_pyproject, "setup.py": read_setup, "setup.cfg": read_setup}


class Pin(NamedTuple):
    source: str  # the file, and the line if one line decides
    version: str | None  # None if the file limits the package in a way that cannot be worked out


class ProjectPins:
    """The pins that code has to suit: those of every list and lock in its folder and above it, up to git's root."""

    def __init__(self, inputs: Inputs, predict: Predict) -> None:
        self._named = [program.file for program in inputs.programs]
        with_requirements = {requirement.origin.file for requirement in inputs.requirements}
        # Several notebooks are checked as one install, where a later one's line hides an earlier one's.
        self._installing = with_requirements.intersection(self._named) if self._named[1:] else set()
        self._predict = functools.cache(predict)
        self._sources_in = functools.cache(_sources_in)
        self._pins_in = functools.cache(self._read_pins)
        self._sources_for = functools.cache(self._find_sources)

    def of(self, package: str, file: str) -> Iterator[Pin]:
        """The versions of `package` that the code in `file` may meet."""
        return (pin for source in self._sources_for(file) for pin in self._pins_in(source, package))

    def _find_sources(self, file: str) -> list[str]:
        """The files whose pins count for `file`. For an imported module, those of each named script count too."""
        programs = [file] if file in self._named else [file, *self._named]
        folders = dict.fromkeys(folder for program in programs for folder in _folders_above(program))
        sources = [source for folder in folders for source in self._sources_in(folder)]
        return list(dict.fromkeys([*sources, *(program for program in programs if program in self._installing)]))

    def _read_pins(self, source: str, package: str) -> list[Pin]:
        try:
            if is_lock(Path(source)):
                locked = read_lock(Path(source)).versions
                return [Pin(source, locked[package])] if package in locked else []
            lines = _all_requirements(source)
        except InputError:
            return [Pin(source, None)] if _may_limit(source, package) else []
        own = [line for line in lines if _is_about(line, package) and (line.specifier or line.url)]
        pins = [Pin(str(line.origin) or source, self._version_for(line, package)) for line in own]
        if lines and not any(line.url or exact_version(line) for line in own):
            version = self._predicted(package, source, package)  # another package's pin may hold it back
            pins += [Pin(source, version)] if version else []
        return pins

    def _version_for(self, line: Requirement, package: str) -> str | None:
        if version := exact_version(line):
            return str(version)
        return self._predicted(package, line.text if line.url else f"{package}{line.specifier}")

    def _predicted(self, package: str, *arguments: str) -> str | None:
        try:
            return self._predict(InputOptions(arguments)).get(package)
        except (InputError, Refusal):
            return None


def _folders_above(file: str) -> Iterator[Path]:
    """From the file's folder up to git's root. With no repository, up to the home folder, and the current one too."""
    for folder in Path(os.path.abspath(file)).parents:
        yield folder
        if os.path.lexists(folder / ".git"):
            return
        if str(folder) == os.path.expanduser("~"):
            break
    yield Path.cwd()


def _sources_in(folder: Path) -> list[str]:
    """The folder's lists of requirements, its locks, what its settings name, and other text that installs."""
    paths = [
        path
        for path in sorted(folder.glob("*"))
        if _USUAL_NAME.fullmatch(path.name) or (path.suffix in (".txt", ".toml", ".py") and is_lock(path))
    ]
    paths += [path for path in sorted(folder.glob("requirements/*")) if path.suffix in (".txt", ".in")]
    nearby = (path for pattern in ("*", "docker/*", "scripts/*") for path in sorted(folder.glob(pattern)))
    paths += filter(_installs, [*(path for path in nearby if _SCRIPT_NAME.fullmatch(path.name)), *documents_in(folder)])
    if settings := read_settings(folder):
        constraints = [setting.value for setting in settings.common() if setting.key in ("constraint", "requirement")]
        names = [name for value in constraints for name in (value if isinstance(value, list) else [value])]
        locks = filter(None, map(settings.lock_path, (None, *settings.targets)))
        paths += [folder / str(name) for name in (*settings.inputs, *names, *locks)]
    return [relative_path(path) for path in paths if os.path.isfile(path)]


def _installs(path: Path) -> bool:
    try:
        return (
            os.path.isfile(path) and re.search(r"\b(pip3?|conda|mamba|python_packages)\b", read_text(path)) is not None
        )
    except InputError:
        return False


def _all_requirements(source: str) -> list[Requirement]:
    """The file's requirements and limits, with those of every extra and group."""
    path, offering = Path(source), Reading(include)
    if reader := _READERS_WITH_EXTRAS.get(path.name):
        reader(read_text(path), source, path.parent, offering)
    extras, groups = sorted(offering.offered_extras), sorted(offering.offered_groups)
    inputs = read_inputs([], requirement_files=[source], extras=extras, groups=groups)
    return [*inputs.requirements, *inputs.constraints, *inputs.overrides, *inputs.pins]


def _is_about(line: Requirement, package: str) -> bool:
    return line.name == package if line.name else re.search(rf"/{_spelling(package)}\b", line.text) is not None


def _may_limit(source: str, package: str) -> bool:
    """Whether a file that cannot be read has the package's name before a version, or as the key of a lock's entry."""
    try:
        text = read_text(Path(source))
    except InputError:
        return False
    pattern = rf"(?i)(?<![\w-]){_spelling(package)}(\[.*?\])?\W{{1,40}}(\d|version\b|hashes\b)"
    return re.search(pattern, text) is not None


def _spelling(package: str) -> str:
    return package.replace("-", "[-_.]")

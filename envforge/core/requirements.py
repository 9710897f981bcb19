"""What the user asked for, whichever kind of file it came from."""

from __future__ import annotations

import datetime
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.target import Target


class NotebookRecord(NamedTuple):
    """What a saved notebook tells of its last run."""

    last_run: datetime.date | None
    python: str | None  # "3.10"
    installed: tuple[tuple[str, str], ...]  # the names and versions in pip's saved output


class Program(NamedTuple):
    """A notebook or a script, for envforge.analysis to read."""

    file: str
    folder: str
    cells: tuple[tuple[int | None, str], ...]  # number and source; a script is one cell with no number
    record: NotebookRecord | None = None


class CodeLine(NamedTuple):
    """A place in the code, as a lock records it."""

    file: str  # its name alone
    position: str  # "line 3" or "cell 2"

    @classmethod
    def of(cls, origin: Origin) -> CodeLine:
        file = Path(origin.file or "").name.replace(",", "")
        return cls(file, f"cell {origin.cell}" if origin.cell else f"line {origin.line}")

    def __str__(self) -> str:
        return f"{self.file} {self.position}"


class Bound(NamedTuple):
    """The versions that have a name which the code uses."""

    versions: str  # for `covers`
    use: str
    where: CodeLine
    instead: str | None = None  # the new spelling

    def on(self, package: str, origin: Origin) -> Requirement:
        """As a constraint. Its text is what a lock records."""
        text = f"{package}{self.versions}  # {self.where}: {self.use}" + (f" -> {self.instead}" if self.instead else "")
        return Requirement(package, text, origin, bound=self)


@dataclass(frozen=True)
class Requirement:
    """One requirement or constraint."""

    name: str | None  # normalised; None for a bare URL or path, whose metadata gives the name
    text: str  # as written, without comments, options or credentials: safe to show and to put in a lock
    origin: Origin = field(default_factory=Origin)
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    marker: Marker | None = None
    url: str | None = None  # `https://`, `git+...` or an absolute `file://` URL; may hold credentials
    editable: bool = False
    hashes: tuple[str, ...] = ()  # "sha256:..."
    step: int = 0  # which install command of a notebook; a later step overrides an earlier one
    upgrade: bool = False  # that command had -U
    no_deps: bool = False  # that command had --no-deps
    on_colab: bool | None = None  # True: that command runs only on Colab. False: only elsewhere
    lost_bound: str = ""  # it follows `text` unquoted, so the shell keeps it from pip
    imported: bool = False  # no line installs it; `origin` is an import
    bound: Bound | None = None  # a constraint that the code sets, in place of `specifier`
    file_urls: tuple[str, ...] = ()  # the files that a pylock lists, of which the target decides `url`


class PythonRequirement(NamedTuple):
    versions: SpecifierSet
    origin: Origin
    is_enforced: bool  # an installer refuses any other, where conda would fetch this one


class PackageIndex(NamedTuple):
    """The only index that may supply a package."""

    package: str
    url: str
    is_explicit: bool  # it supplies no package but those that name it
    marker: Marker | None = None


@dataclass
class Inputs:
    """Everything read from the command's inputs, in the order it was written."""

    sources: list[str] = field(default_factory=list)  # the top-level files, as the user named them
    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    uninstalls: list[Requirement] = field(default_factory=list)
    pip_lines: list[Origin] = field(default_factory=list)  # where a notebook installs or uninstalls
    index_url: str | None = None
    extra_index_urls: list[str] = field(default_factory=list)
    command_index_urls: list[str] = field(default_factory=list)  # the `--index-url` of every install command
    find_links: list[str] = field(default_factory=list)  # URLs; a local folder is an absolute `file://` URL
    no_index: bool = False
    first_index: bool = False  # see IndexOrder
    supplemental_urls: list[str] = field(default_factory=list)  # those of `extra_index_urls`; see IndexOrder
    package_indexes: list[PackageIndex] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)  # each replaces every requirement on its package
    exclude_newer: str | None = None
    pins: list[Requirement] = field(default_factory=list)  # those of another tool's lock
    preferred: dict[str, str] = field(default_factory=dict)  # versions to take wherever they fit
    prereleases: bool = False
    no_binary: set[str] = field(default_factory=set)  # names, or ":all:"
    only_binary: set[str] = field(default_factory=set)
    pythons: list[PythonRequirement] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)  # the file that declares each project whose folder was named
    programs: list[Program] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # a digest of each that a URL holds, by its name
    findings: list[Finding] = field(default_factory=list)  # about the text itself

    @property
    def files(self) -> list[Path]:
        """The local files that the requirements and the code came from."""
        origins = (requirement.origin.file for requirement in (*self.requirements, *self.constraints))
        names = (*self.sources, *self.projects, *origins)
        return [Path(name) for name in dict.fromkeys(names) if name and os.path.isfile(name)]

    def on(self, target: Target) -> Inputs:
        """Less what a notebook installs only on Colab, or only elsewhere, if the target is the other."""
        is_colab = target.looks_like_colab
        kept = [requirement for requirement in self.requirements if requirement.on_colab in (None, is_colab)]
        return replace(self, requirements=kept)


class Edit(NamedTuple):
    """One change to the inputs."""

    action: Literal["replace", "remove", "add", "uninstall"]
    anchor: Requirement  # the requirement to replace or remove, or the one beside which to add or uninstall
    text: str = ""  # the new requirement, or the package to uninstall

    def __str__(self) -> str:
        if self.action in ("add", "uninstall"):
            return f"{self.action} {self.text}"
        return f"change {self.anchor.text} to {self.text}" if self.action == "replace" else f"remove {self.anchor.text}"


def exact_version(requirement: Requirement) -> Version | None:
    for clause in requirement.specifier:
        if clause.operator in ("==", "==="):
            try:
                return Version(clause.version)
            except InvalidVersion:  # ==2.1.*
                continue
    return None


def without_marker(text: str) -> str:
    return re.split(r"\s+;" if "://" in text else r"\s*;", text, maxsplit=1)[0]

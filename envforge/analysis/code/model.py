"""The imported names, keywords and calls that were found in the user's code."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from envforge.analysis.code.own_modules import Consulted
from envforge.analysis.code.project_text import Leads
from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.requirements import Program

PYTHON = "python"
UseKind = Literal["module", "import", "attribute", "star", "method", "field", "keyword", "positional", "override"]


class Scope(NamedTuple):
    """A file's top level, or one of the functions and classes that it defines there."""

    file: str
    owner: str | None


class Place(NamedTuple):
    """Where a use is, and how sure it is to run."""

    origin: Origin
    owner: str | None = None  # the outermost function or class, which runs only if something refers to it
    caveat: str = ""  # why it may never run, for the user to read; a use with a caveat constrains no version
    conditional: bool = False  # under an `if` that only running would decide
    method: str | None = None  # of the class that is the owner
    in_module: bool = False  # in a module of the project that was imported, not named
    is_remote: bool = False  # in such a module, and reached only through branches that may not be taken

    @property
    def scope(self) -> Scope:
        return Scope(self.origin.file or "", self.owner)


class Use(NamedTuple):
    """A dotted name, the arguments of a call to it or an override of it, with aliases undone."""

    dotted: str
    kind: UseKind
    place: Place
    keyword: str | None = None
    base: str = ""  # the part of the name that an earlier use has already reached
    implied_by: str = ""  # for an import that a library makes, the argument that asks for it
    detail: str = ""  # how many arguments a call has by position, or an override's description
    sure_with: tuple[str, ...] = ()  # a package and its releases, if only those always make an implied import

    @property
    def module(self) -> str:
        """The top-level one. Empty for a relative import."""
        return self.dotted.partition(".")[0]

    @property
    def is_import(self) -> bool:
        return self.kind in ("module", "import")


class Call(NamedTuple):
    dotted: str
    arguments: Mapping[str | int, object]  # by keyword or position: a literal's value, else `...`
    complete: bool  # no `**` hides further keywords
    place: Place
    node: ast.Call


class OwnClass(NamedTuple):
    """A class that the code defines."""

    name: str
    bases: frozenset[str]  # the last part of each one's name
    methods: frozenset[str]
    replaced: frozenset[str]  # the methods that do not call their parent's


class Demand(NamedTuple):
    """The versions of a package, or of PYTHON, without which the code stops itself."""

    package: str
    versions: str  # for `covers`; empty for any
    check: str  # what the code looks at or calls
    place: Place
    module: str = ""  # the top-level module that `check` belongs to
    is_required: bool = False  # the check fails too if the package is missing


@dataclass
class Code:
    """What the user's code uses. Whatever `try`, a version test or the like guards is left out."""

    programs: list[Program] = field(default_factory=list)  # those that were named, then the modules that they reach
    uses: list[Use] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    unpackings: list[Place] = field(default_factory=list)  # of the result of any call, even of an unknown object
    called: set[str] = field(default_factory=set)  # the last part of the name in any call
    classes: list[OwnClass] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)  # those that are sure to run
    leads: dict[str, Leads] = field(default_factory=dict)  # for each module that compat/imports.toml does not list
    # The names that each scope mentions, and whether it does so outside any `if`.
    references: dict[Scope, dict[str, bool]] = field(default_factory=dict)
    loaded_by_name: list[Use] = field(default_factory=list)  # by importlib, which counts only for the project's own
    guarded_modules: set[str] = field(default_factory=set)  # the top-level modules of the guarded imports
    patched: set[str] = field(default_factory=set)  # dotted names that the code itself assigns
    unseen_modules: bool = False  # it clones, unpacks or extends sys.path, so any module may be its own
    text: str = ""  # all of it, less its comment lines
    findings: list[Finding] = field(default_factory=list)
    consulted: Consulted = field(default_factory=Consulted)

    @property
    def imports(self) -> list[Use]:
        return [use for use in self.uses if use.is_import]

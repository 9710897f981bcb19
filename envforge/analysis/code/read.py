"""Read a command's notebooks and scripts, follow their imports into the project, and set aside what is its own."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from envforge.analysis.api import overrides
from envforge.analysis.code.asserts import demands_of_call
from envforge.analysis.code.bounds import yielding_to_pins
from envforge.analysis.code.cells import parse_cell
from envforge.analysis.code.imports import implied_imports, patched_by
from envforge.analysis.code.model import Code, Place, Scope, Use
from envforge.analysis.code.own_modules import OwnImport, OwnModules
from envforge.analysis.code.project_text import ProjectText
from envforge.analysis.code.walker import Walker
from envforge.core.errors import InputError, Origin
from envforge.core.findings import Finding
from envforge.core.requirements import Inputs, Program
from envforge.matrix.modules import distributions_of, imports_table, is_spelt_like, is_standard

_CLONE = re.compile(r"(?m)^[^#\n]*?\bgit +clone\b(.*)")
_FETCHED_MODULE = re.compile(r"(?m)^[^#\n]*?\b(?:wget|curl|cp|gdown|urlretrieve|open)\b(.*\.py\b)")
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*#.*")
_RUNS_COMMANDS = re.compile(r"\b(?:os\.system|subprocess\.\w+)\(")
_STARTED = re.compile(r"\bpython3? +(?:-u +)?(?:-m +(\w[\w.]*)|(\w[\w/]*)\.py\b)")
_UNSEEN = re.compile(r"\bgit +clone\b|\bsys\.path\b|\b(?:unzip|tar) +-?\w|\bos\.chdir\(|(?m:^\s*%?cd +\S)")


def read_code(inputs: Inputs) -> Code:
    """What the inputs' programs use, with the modules of their project that they reach."""
    reader = _Reader(inputs)
    reader.read_all()
    code = reader.code
    code.uses = [held for use in code.uses for held in _as_inherited(use, code)]
    code.uses += implied_imports(code)
    code.demands += (demand for call in code.calls for demand in demands_of_call(call))
    _settle(code, reader.reach)
    code.uses = yielding_to_pins(code, inputs.requirements)
    lenient = patched_by(_present_modules(code, reader.requested))
    patched = {program.file: reader.patches_for(program.file) for program in code.programs}
    uses = (
        use
        for use in code.uses
        if not (f"{use.dotted}.".startswith(patched[use.place.scope.file]) or (use.keyword and use.module in lenient))
    )
    order = {program.file: position for position, program in enumerate(code.programs)}
    code.uses = sorted(dict.fromkeys(uses), key=lambda use: _order(use.place.origin, order))
    reader.find_leads()
    return code


class _Reader:
    """Reads the named programs, and then each module of the project that running them would import."""

    def __init__(self, inputs: Inputs) -> None:
        self.code = Code()
        self.reach = Reach(self.code, [program.file for program in inputs.programs])
        self.requested = {requirement.name for requirement in inputs.requirements if requirement.name}
        self._scripts = inputs.programs
        self._patches: dict[str, set[str]] = {}  # the dotted names that each file assigns
        self._names = {os.path.realpath(program.file): program.file for program in inputs.programs}
        self._finders: dict[str, OwnModules] = {}  # of each file that was read
        self._waiting: dict[str, OwnModules] = {}  # imported somewhere, and not read yet
        stems = {PurePosixPath(program.file).stem for program in inputs.programs if program.file.endswith(".py")}
        self._named_modules = {name for name in stems if not distributions_of(name)}

    def read_all(self) -> None:
        folders = dict.fromkeys(program.folder for program in self._scripts)
        finders = {folder: OwnModules(folder, self.requested, self.code.consulted) for folder in folders}
        for program in self._scripts:
            self._read(program, finders[program.folder], is_imported=False)
        while due := sorted(self._waiting.keys() & {scope.file for scope in self.reach.scopes() if not scope.owner}):
            for file in due:
                finder = self._waiting.pop(file)
                try:
                    program = Program(file, os.path.dirname(file), ((None, self.code.consulted.read(Path(file))),))
                except InputError as error:
                    message = f"what this module uses was not judged: {error.message}"
                    self.code.findings.append(Finding("code-not-read", "info", (), message, origin=Origin(file)))
                else:
                    self._read(program, finder, is_imported=True)

    def patches_for(self, file: str) -> tuple[str, ...]:
        """The starts of the names that may be patched when a file runs. Two scripts that nothing imports run apart."""
        apart = set(self.reach.scripts).difference(*self.reach.loads.values())
        beside = (other for other in self._patches if other == file or not {file, other} <= apart)
        return tuple(f"{name}." for other in beside for name in self._patches[other])

    def find_leads(self) -> None:
        """Look through the project's text for each module that is neither well known nor like a requirement."""
        code, texts = self.code, dict[Path, ProjectText]()
        for use in code.imports:
            module = use.module
            if not module or module in code.leads or use.place.caveat or is_standard(module):
                continue
            if not (distributions_of(use.dotted) or is_spelt_like(module, self.requested)):
                tree = self._finders[use.place.scope.file].tree
                if tree.root not in texts:
                    texts[tree.root] = ProjectText(tree, code.consulted, extends_path="sys.path" in code.text)
                code.leads[module] = texts[tree.root].leads(module)

    def _read(self, program: Program, finder: OwnModules, *, is_imported: bool) -> None:
        code = self.code
        first_use, first_call, first_demand = len(code.uses), len(code.calls), len(code.demands)
        self._finders[program.file] = finder
        code.programs.append(program)
        earlier, code.patched = code.patched, self._patches.setdefault(program.file, set())
        own = self._named_modules | set(walk_program(program, code, is_imported=is_imported))
        code.patched = earlier | code.patched
        text = "\n".join(source for _, source in program.cells)
        code.text += _COMMENT_LINE.sub("", text) + "\n"
        if not is_imported:
            code.unseen_modules |= _UNSEEN.search(text) is not None
            own.update(name for line in _FETCHED_MODULE.findall(text) for name in re.findall(r"(\w+)\.py\b", line))
            # A clone's folder hides no installed package of the same name.
            own.update(name for name in _cloned(text) if self.requested.isdisjoint(distributions_of(name)))
        taken: dict[str, set[str]] = defaultdict(set)
        for use in code.uses[first_use:]:
            taken[use.module].update(use.dotted.split(".")[1:2])
        for use in code.uses[first_use:]:
            if use.is_import and (found := finder.find(use.dotted, Path(program.file), taken[use.module])):
                own.add(use.module)
                self._link(use, found, finder)
        if not is_imported and _RUNS_COMMANDS.search(text):  # a launcher, whose training is in another script
            place = Place(Origin(program.file), conditional=True)
            for module, script in _STARTED.findall(_COMMENT_LINE.sub("", text)):
                code.loaded_by_name.append(Use(module or script.replace("/", "."), "module", place))
        while code.loaded_by_name:
            use = code.loaded_by_name.pop()
            if found := finder.find(use.dotted, Path(program.file)):
                self._link(use, found, finder)
        code.uses[first_use:] = [use for use in code.uses[first_use:] if use.module not in own]
        code.calls[first_call:] = [call for call in code.calls[first_call:] if call.dotted.split(".")[0] not in own]
        code.demands[first_demand:] = [demand for demand in code.demands[first_demand:] if demand.module not in own]

    def _link(self, use: Use, found: OwnImport, finder: OwnModules) -> None:
        place = use.place
        for path in found.files:
            if (identity := os.path.realpath(path)) not in self._names:
                self._names[identity] = str(path)
                self._waiting[str(path)] = finder
            file = self._names[identity]
            if not place.caveat:
                loads = self.reach.loads.setdefault(place.scope, {})
                loads[file] = loads.get(file, False) or not place.conditional
            if use.kind == "module" or path == found.files[-1]:
                self.reach.borrows.setdefault(place.scope.file, set()).add((file, found.name))


def walk_program(program: Program, code: Code, *, is_imported: bool) -> list[str]:
    """Add what the program uses to `code`, and return the modules that its cells write."""
    written: list[str] = []
    walker = Walker(code, Origin(program.file), is_imported=is_imported)
    for number, source in program.cells:
        origin = Origin(program.file, None, number)
        statements, written_to, unread_line = parse_cell(source)
        if unread_line:
            message = "this statement does not parse, so what it uses was not judged"
            code.findings.append(
                Finding("code-not-read", "info", (), message, origin=origin._replace(line=unread_line))
            )
        if written_to is None:
            walker.read_cell(statements, origin)
        elif written_to.endswith(".py"):
            written += PurePosixPath(written_to.removesuffix(".py")).parts
            script = Walker(code, origin)
            script.read_cell(statements, origin)
            script.finish()
    walker.finish()
    return written


def _cloned(text: str) -> Iterator[str]:
    for line in _CLONE.findall(text):
        for word in re.split(r"[;&|#]", line)[0].split():
            yield word.strip("\"'/").removesuffix(".git").rpartition("/")[2].replace("-", "_")


def _as_inherited(use: Use, code: Code) -> Iterator[Use]:
    """The use. An override in a class that is only a base counts as it stands in each subclass that inherits it."""
    if use.kind != "override":
        yield use
        return
    method, seen = use.dotted.rpartition(".")[2], set()
    queue = [(use.place.owner, use.detail)]
    while queue:
        name, detail = queue.pop()
        seen.add(name)
        heirs = [heir for heir in code.classes if name in heir.bases and heir.name not in seen]
        if name in code.called or not heirs:
            yield use._replace(detail=detail)
        else:
            queue += (
                (heir.name, overrides.replacing(detail, heir.replaced)) for heir in heirs if method not in heir.methods
            )


def _settle(code: Code, reach: Reach) -> None:
    """Mark what may never run. A module serves many scripts, so in one only what surely runs sets a bound."""
    reached, certain = reach.scopes(), reach.scopes(only_certain=True)
    mentioned = {name for names in code.references.values() for name in names}
    is_hook = re.compile(imports_table()["hooks"]).fullmatch

    def is_kept(place: Place) -> bool:
        return not place.in_module or place.scope in reached

    def settled(place: Place) -> Place:
        if place.scope not in reached:
            return place._replace(caveat=f"nothing refers to {place.owner}")
        if place.caveat or not place.in_module:
            return place
        if place.method and place.method not in mentioned and not is_hook(place.method):
            return place._replace(caveat=f"nothing refers to {place.owner}.{place.method}")
        if not {place.scope, Scope(place.scope.file, None)} <= certain or (place.conditional and place.owner):
            return place._replace(conditional=True, is_remote=True, caveat="only some branches of the script lead here")
        return place

    def is_sure(place: Place) -> bool:
        is_plain = not (place.conditional or place.caveat or place.method or (place.in_module and place.owner))
        return is_plain and {place.scope, Scope(place.scope.file, None)} <= certain

    code.demands = [demand for demand in code.demands if is_sure(demand.place)]
    code.uses = [use._replace(place=settled(use.place)) for use in code.uses if is_kept(use.place)]
    code.calls = [call._replace(place=settled(call.place)) for call in code.calls]
    code.unpackings = list(map(settled, code.unpackings))


def _present_modules(code: Code, requested: set[str]) -> set[str]:
    """The imported modules that will be installed: the code cannot do without them, or the inputs name them."""
    needed = {use.module for use in code.imports if not (use.place.conditional or use.place.caveat)}
    optional = {*code.guarded_modules, *(use.module for use in code.imports)}
    return needed | {module for module in optional if not requested.isdisjoint(distributions_of(module))}


def _order(origin: Origin, files: dict[str, int]) -> tuple[int, int, int]:
    return files[origin.file or ""], origin.cell or 0, origin.line or 0


@dataclass
class Reach:
    """Which modules, functions and classes the scripts reach. An edge is certain unless it is under an `if`."""

    code: Code
    scripts: list[str] = field(default_factory=list)
    loads: dict[Scope, dict[str, bool]] = field(default_factory=dict)  # the files that a scope imports; is it certain?
    # For each file, the other files whose names it sees: one name, or with None all of them.
    borrows: dict[str, set[tuple[str, str | None]]] = field(default_factory=dict)

    def scopes(self, *, only_certain: bool = False) -> set[Scope]:
        queue = [Scope(script, None) for script in self.scripts]
        found = set(queue)
        while queue:
            for scope, is_certain in self._edges(queue.pop()):
                if scope not in found and (is_certain or not only_certain):
                    found.add(scope)
                    queue.append(scope)
        return found

    def _edges(self, scope: Scope) -> Iterator[tuple[Scope, bool]]:
        for name, is_certain in self.code.references.get(scope, {}).items():
            yield Scope(scope.file, name), is_certain
        for file, is_certain in self.loads.get(scope, {}).items():
            yield Scope(file, None), is_certain
        for file, borrowed in self.borrows.get(scope.file, ()) if scope.owner else ():
            if borrowed in (None, scope.owner):
                yield Scope(file, scope.owner), True

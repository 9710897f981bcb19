"""What one release uses from other packages on the way to a training step, and under which conditions."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envforge.analysis.releases import Release
from envforge.analysis.source.conditions import ALWAYS, NEVER, Atom, Condition, both, either
from envforge.analysis.source.expressions import Place
from envforge.analysis.source.idioms import Surroundings
from envforge.analysis.source.names import Found, Names
from envforge.analysis.source.outline import absolute, parse
from envforge.analysis.source.statements import Frame, Statements
from envforge.analysis.source.values import Arguments, Class, Const, Instance, Ref, Scope, Value
from envforge.matrix.model import Matrix

TRACE_VERSION = 5
_RECURSION_LIMIT = 20_000  # one module's trace nests inside another's
_OBJECTS_BETWEEN_COLLECTIONS = 3_000_000  # at the default, collecting among syntax trees takes most of the time


class Use(NamedTuple):
    kind: str  # "import" of a module, "from" one, "attribute", "keyword", or "raise"
    name: str  # dotted; for "raise", the error
    detail: str  # the keyword, or the error's first words
    module: str  # where it stands


class Tracer(Statements):
    def __init__(self, names: Names, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._names = names
        self._results = {}
        self._scopes: dict[str, Scope] = {}
        self._units: list[str] = []
        # A module runs once, whoever imports it. So each is traced on its own, and the conditions are joined later.
        self._uses: dict[str, dict[Use, Condition]] = defaultdict(dict)
        self._imports: dict[str, dict[str, Condition]] = defaultdict(dict)

    def trace(self, entries: Sequence[str]) -> dict[Use, Condition]:
        """An entry is a dotted name to import. One that ends in `()` is called, a method after its class."""
        self._units = [f"entries {entries}"]
        place = Place(Scope(""))
        for entry in entries:
            name = entry.removesuffix("()")
            found = self._names.find(name)
            self._reach(name, place)
            if entry.endswith("()") and isinstance(found, Found) and found.name:
                self._call_entry(name, found, place)
        return self._joined(self._units[0])

    def _call_entry(self, name: str, found: Found, place: Place) -> None:
        if "." in found.name:
            owner_name, _, method = name.rpartition(".")
            owner = self.resolved(Ref(owner_name))
            callee = self.attribute(Instance(owner), method, place) if isinstance(owner, Class) else None
        else:
            callee = self.resolved(Ref(name))
        self.call(callee, Arguments([], {}, whole=False), place)

    def unit(self) -> str:
        return self._units[-1]

    def note(self, kind: str, name: str, place: Place, keyword: str = "") -> None:
        top = name.partition(".")[0]
        if place.guarded or place.condition == NEVER:
            return
        if kind != "raise" and top in self._names.paths:
            self._reach(name, place)
        elif kind == "raise" or not (top in sys.stdlib_module_names or top == "builtins"):
            uses, use = self._uses[self.unit()], Use(kind, name, keyword, place.scope.module)
            uses[use] = either(uses.get(use, NEVER), place.condition)

    def import_from(self, node: ast.Import | ast.ImportFrom, place: Place) -> None:
        scope = place.scope
        if isinstance(node, ast.Import):
            for alias in node.names:
                self.note("import", alias.name, place)
                top = alias.name.partition(".")[0]
                scope.names[alias.asname or top] = Ref(alias.name if alias.asname else top)
            return
        is_package = "/__init__." in (self._names.source_path(scope.module) or "")
        origin = absolute(node, scope.module, is_package=is_package)
        self.note("import", origin, place)
        for alias in node.names:
            if origin == "__future__":
                scope.names[alias.name] = Const("postponed")
            elif alias.name != "*":
                self.note("from", f"{origin}.{alias.name}", place)
                scope.names[alias.asname or alias.name] = Ref(f"{origin}.{alias.name}")
            elif origin in self._names.paths:
                scope.names.update({name: Ref(f"{origin}.{name}") for name in self._names.public_names(origin, 1)})

    def resolved(self, value: Value, hops: int = 0) -> Value:
        if not isinstance(value, Ref) or value.name.partition(".")[0] not in self._names.paths:
            return value
        found = self._names.find(value.name)
        if not isinstance(found, Found):
            # The package may pass on another's name, which only its own scope knows.
            module, _, name = value.name.rpartition(".")
            onward = self._scope(module).names.get(name) if module in self._names.paths and hops < 9 else None
            return self.resolved(onward, hops + 1) if onward != value else None
        if not found.name:
            return Ref(found.module)
        name, _, member = found.name.partition(".")
        defined = self._scope(found.module).names.get(name)
        if member:
            return defined.members.get(member) if isinstance(defined, Class) else None
        return self.resolved(defined, hops + 1) if hops < 9 and defined != value else None

    def _reach(self, name: str, place: Place) -> None:
        """Importing a name runs the packages above it, and in a lazy one, the module that defines it."""
        found = self._names.find(name)
        imports = self._imports[self.unit()]
        real = place
        for backend in self._names.backends.get(name.rpartition(".")[2], ()):
            real = real.given(self.surroundings.probe(backend).truth.true)
        for module, condition in (name, place.condition), (getattr(found, "module", ""), real.condition):
            while module:
                if module in self._names.paths:
                    imports[module] = either(imports.get(module, NEVER), condition)
                module = module.rpartition(".")[0]

    def _scope(self, module: str) -> Scope:
        if module not in self._scopes:
            scope = self._scopes[module] = Scope(module, {"__name__": Const(module)})
            if path := self._names.source_path(module):
                self._units.append(module)
                outer, self._frame = self._frame, Frame()
                self.block(parse(self._names.release.read(path)).body, Place(scope))
                self._frame = outer
                self._units.pop()
        return self._scopes[module]

    def _joined(self, root: str) -> dict[Use, Condition]:
        reached, queue = {root: ALWAYS}, [root]
        while queue:
            unit = queue.pop()
            self._scope(unit)
            for module, condition in list(self._imports[unit].items()):
                wider = either(reached.get(module, NEVER), both(reached[unit], condition))
                if wider != reached.get(module, NEVER):
                    reached[module] = wider
                    queue.append(module)
        joined: dict[Use, Condition] = {}
        for unit, condition in reached.items():
            for use, local in self._uses[unit].items():
                joined[use] = either(joined.get(use, NEVER), both(condition, local))
        return {use: condition for use, condition in joined.items() if condition}


class Occasion(NamedTuple):
    """A use that happens whenever all of `atoms` hold."""

    path: str  # the field of the package's line that leads here: "imports", "runs" or "may_run"
    use: Use
    atoms: frozenset[Atom]


def covered_modules(matrix: Matrix) -> dict[str, str]:
    return {
        module: name for name, line in matrix.packages.items() for module in line.modules or [name.replace("-", "_")]
    }


@functools.lru_cache(maxsize=4096)
def declared(release: Release) -> dict[str, Requirement]:
    """What it requires without an extra. A marker on the Python or the platform is taken to hold."""
    requirements = (Requirement(text) for text in release.metadata.requires if "extra" not in text.partition(";")[2])
    return {canonicalize_name(each.name): each for each in requirements}


def occasions(release: Release) -> Iterator[Occasion]:
    matrix = release.store.matrix
    line, covered = matrix.packages[release.name], covered_modules(matrix)
    module = next(module for module, name in covered.items() if name == release.name)
    paths = {"imports": line.imports, "runs": line.runs, "may_run": line.may_run}
    entries = {path: [f"{module}.{name}" if name else module for name in names] for path, names in paths.items()}

    def trace() -> list[Any]:
        surroundings = Surroundings(release.name, release.version, frozenset(declared(release)), covered)
        tracer, rows = Tracer(Names(release), surroundings), []
        seen: set[tuple[Use, frozenset[Atom]]] = set()
        for path, names in entries.items():
            for use, condition in tracer.trace(names).items():
                fresh = [atoms for atoms in condition if (use, atoms) not in seen]
                seen.update((use, atoms) for atoms in fresh)
                rows += [(path, use, sorted(atoms)) for atoms in fresh]
        return rows

    key = f"{release.file.filename} {release.file.sha256} {entries} {sorted(covered)}"
    for path, use, atoms in release.store.remember(f"trace-v{TRACE_VERSION}", key, trace):
        yield Occasion(path, Use(*use), frozenset(Atom(*atom) for atom in atoms))


@contextlib.contextmanager
def room_for_syntax_trees() -> Iterator[None]:
    before, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(max(before, _RECURSION_LIMIT))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
        gc.set_threshold(*thresholds)

"""What one release uses from other packages on the way to a training step, and under which conditions."""

from __future__ import annotations

import ast
import contextlib
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from envforge.analysis.api.names import Found, Names
from envforge.analysis.api.needs import Kind, Need
from envforge.analysis.api.outline import Node, absolute, parse
from envforge.analysis.releases import Release
from envforge.analysis.source.idioms import AssumedEnvironment
from envforge.analysis.source.interpreter import Context, Frame, Statements
from envforge.analysis.source.values import (
    ALWAYS,
    NEVER,
    Arguments,
    Atom,
    Class,
    Const,
    Definition,
    Function,
    Instance,
    PathCondition,
    Ref,
    Scope,
    Value,
    both,
    either,
)
from envforge.analysis.syntax import parse_function
from envforge.matrix.model import Matrix
from envforge.matrix.modules import is_standard

_RECURSION_LIMIT = 20_000
_MAX_RE_EXPORTS = 9
_UNREAD_FUNCTION = cast(ast.FunctionDef, ast.parse("def unread(): pass").body[0])


class Tracer(Statements):
    """Follows one release's source from its entry points, and records its needs with their conditions."""

    def __init__(self, names: Names, environment: AssumedEnvironment) -> None:
        super().__init__(environment)
        self._names = names
        self._results = {}
        self._scopes: dict[str, Scope] = {}
        self._units: list[str] = []
        self._nodes: dict[Definition, ast.FunctionDef] = {}
        # A module runs once, whoever imports it. So each is traced on its own, and the conditions are joined later.
        self._uses: dict[str, dict[Need, PathCondition]] = defaultdict(dict)
        self._imports: dict[str, dict[str, PathCondition]] = defaultdict(dict)

    def trace(self, entries: Sequence[str]) -> dict[Need, PathCondition]:
        """The needs that the entries lead to. Each is a dotted name to import; one that ends in `()` is also called."""
        self._units = [f"entries {entries}"]
        context = Context(Scope(""))
        for entry in entries:
            name = entry.removesuffix("()")
            found = self._names.find(name)
            self._reach(name, context)
            if entry.endswith("()") and isinstance(found, Found) and found.name:
                self._call_entry(name, found, context)
        return self._combine_conditions(self._units[0])

    def _call_entry(self, name: str, found: Found[Node], context: Context) -> None:
        if "." in found.name:
            owner_name, _, method = name.rpartition(".")
            owner = self.resolved(Ref(owner_name))
            callee = self.attribute(Instance(owner), method, context) if isinstance(owner, Class) else None
        else:
            callee = self.resolved(Ref(name))
        self.call(callee, Arguments([], {}, complete=False), context)

    def unit(self) -> str:
        return self._units[-1]

    def node_of(self, function: Function) -> ast.FunctionDef:
        if (where := function.definition) not in self._nodes:
            node = parse_function(self._names.source(where.module), where.first_line, where.last_line)
            self._nodes[where] = node or _UNREAD_FUNCTION
        return self._nodes[where]

    def is_own(self, name: str) -> bool:
        return name.partition(".")[0] in self._names.paths

    def origin_of(self, node: ast.ImportFrom, scope: Scope) -> str:
        return absolute(node, scope.module, is_package=self._names.is_package(scope.module))

    def record(self, kind: Kind, name: str, context: Context, detail: str = "") -> None:
        if context.guarded or context.condition == NEVER:
            return
        is_refusal = Need(kind, name).is_refusal
        if not is_refusal and self.is_own(name):
            self._reach(name, context)
        elif is_refusal or not is_standard(name):
            uses, use = (
                self._uses[self.unit()],
                Need(kind, name, detail, self._names.source_path(context.scope.module) or ""),
            )
            uses[use] = either(uses.get(use, NEVER), context.condition)

    def import_from(self, node: ast.Import | ast.ImportFrom, context: Context) -> None:
        scope = context.scope
        if isinstance(node, ast.Import):
            for alias in node.names:
                self.record("import", alias.name, context)
                top = alias.name.partition(".")[0]
                scope.names[alias.asname or top] = Ref(alias.name if alias.asname else top)
            return
        origin = self.origin_of(node, scope)
        self.record("import", origin, context)
        for alias in node.names:
            if origin == "__future__":
                scope.names[alias.name] = Const("postponed")
            elif alias.name != "*":
                self.record("from", f"{origin}.{alias.name}", context)
                scope.names[alias.asname or alias.name] = Ref(f"{origin}.{alias.name}")
            elif origin in self._names.paths:
                scope.names.update({name: Ref(f"{origin}.{name}") for name in self._names.starred_names(origin)})

    def resolved(self, value: Value, hops: int = 0) -> Value:
        if not isinstance(value, Ref) or not self.is_own(value.name):
            return value
        found = self._names.find(value.name)
        if not isinstance(found, Found):
            # The package may pass on another's name, which only its own scope knows.
            module, _, name = value.name.rpartition(".")
            onward = (
                self._scope(module).names.get(name) if module in self._names.paths and hops < _MAX_RE_EXPORTS else None
            )
            return self.resolved(onward, hops + 1) if onward != value else None
        if not found.name:
            return Ref(found.module)
        name, _, member = found.name.partition(".")
        defined = self._scope(found.module).names.get(name)
        if member:
            return defined.members.get(member) if isinstance(defined, Class) else None
        return self.resolved(defined, hops + 1) if hops < _MAX_RE_EXPORTS and defined != value else None

    def _reach(self, name: str, context: Context) -> None:
        """Record the modules that importing a name runs: the packages above it, and in a lazy one, its own module."""
        found = self._names.find(name)
        imports = self._imports[self.unit()]
        real = context
        for backend in self._names.backends.get(name.rpartition(".")[2], ()):
            real = real.given(self.environment.install_check(backend).truth.true)
        for module, condition in (name, context.condition), (getattr(found, "module", ""), real.condition):
            while module:
                if module in self._names.paths:
                    imports[module] = either(imports.get(module, NEVER), condition)
                module = module.rpartition(".")[0]

    def _scope(self, module: str) -> Scope:
        if module not in self._scopes:
            scope = self._scopes[module] = Scope(module, self._first_names(module))
            # Python prefers a compiled module to the source beside it.
            if (tree := parse(self._names.source(module))) and not self._names.is_compiled(module):
                self._units.append(module)
                outer, self._frame = self._frame, Frame()
                self.block(tree.body, Context(scope))
                self._frame = outer
                self._units.pop()
        return self._scopes[module]

    def _first_names(self, module: str) -> dict[str, Value]:
        """What a module holds before its first line runs."""
        return {"__name__": Const(module)}

    def _combine_conditions(self, root: str) -> dict[Need, PathCondition]:
        reached, queue = {root: ALWAYS}, [root]
        while queue:
            unit = queue.pop()
            self._scope(unit)
            for module, condition in list(self._imports[unit].items()):
                wider = either(reached.get(module, NEVER), both(reached[unit], condition))
                if wider != reached.get(module, NEVER):
                    reached[module] = wider
                    queue.append(module)
        joined: dict[Need, PathCondition] = {}
        for unit, condition in reached.items():
            for use, local in self._uses[unit].items():
                joined[use] = either(joined.get(use, NEVER), both(condition, local))
        return {use: condition for use, condition in joined.items() if condition}


class ConditionalUse(NamedTuple):
    """A use that happens whenever all of `atoms` hold."""

    path: str  # the field of compat/packages.toml that leads here: "imports", "runs" or "may_run"
    use: Need
    atoms: frozenset[Atom]


def covered_modules(matrix: Matrix) -> dict[str, str]:
    return {
        module: name
        for name, coverage in matrix.packages.items()
        for module in coverage.modules or [name.replace("-", "_")]
    }


def conditional_uses(release: Release) -> Iterator[ConditionalUse]:
    """What the release uses of other packages on the way to a training step."""
    matrix = release.store.matrix
    coverage, covered = matrix.packages[release.name], covered_modules(matrix)
    module = next(module for module, name in covered.items() if name == release.name)
    paths = {"imports": coverage.imports, "runs": coverage.runs, "may_run": coverage.may_run}
    entries = {path: [f"{module}.{name}" if name else module for name in names] for path, names in paths.items()}

    def trace() -> list[Any]:
        assumed = frozenset([*release.requirements, *matrix.stacks["always"]])
        environment = AssumedEnvironment(release.name, release.version, assumed, covered)
        tracer, rows = Tracer(Names(release), environment), []
        seen: set[tuple[Need, frozenset[Atom]]] = set()
        for path, names in entries.items():
            for use, condition in tracer.trace(names).items():
                fresh = [atoms for atoms in condition if (use, atoms) not in seen]
                seen.update((use, atoms) for atoms in fresh)
                rows += [(path, use, sorted(atoms)) for atoms in fresh]
        return rows

    question = repr((entries, covered, matrix.stacks["always"]))
    for path, use, atoms in release.remember("traces", trace, question):
        yield ConditionalUse(path, Need(*use), frozenset(Atom(*atom) for atom in atoms))


class _DeepRecursion(contextlib.ContextDecorator):
    """Raises the recursion limit while any thread traces, since the trace of a module nests inside its importer's."""

    def __init__(self) -> None:
        self._lock, self._users, self._usual_limit = threading.Lock(), 0, 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._usual_limit = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self._usual_limit, _RECURSION_LIMIT))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setrecursionlimit(self._usual_limit)


deep_recursion = _DeepRecursion()

"""What importing one module is certain to do in one real environment."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import operator
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.api.names import Found
from envforge.analysis.api.needs import Kind, Need, convention, settings
from envforge.analysis.api.outline import dotted, exported_names
from envforge.analysis.api.wheels import Wheel, is_within
from envforge.analysis.inspection.environment import Answers, Environment, Facts, answer
from envforge.analysis.source.interpreter import Context, Expressions, forget, own_nodes
from envforge.analysis.source.tracer import Tracer
from envforge.analysis.source.values import (
    ALWAYS,
    NEVER,
    NO,
    YES,
    Arguments,
    Const,
    Function,
    InstallCheck,
    PathCondition,
    Ref,
    Scope,
    Value,
    negation,
    text_of,
    truth,
)
from envforge.core.errors import EnvforgeError
from envforge.matrix.modules import is_standard, is_standard_in_some_pythons

VARIANTS_KEPT = 4  # a wheel's steps depend on the versions that it asks about
_LEAVES = (ast.Return, ast.Continue, ast.Break)
_ASSIGNED = re.compile(r"\n[ \t]*(?!self\b)([^\W\d]\w*)(\.[\w.]+) *=[^=]")
_SET = re.compile(r"""setattr\(\s*(\w+)([\w.]*),\s*["'](\w+)["']""")
_REGISTERED = re.compile(r"""sys\.modules(?:\[|\.setdefault\()\s*["']([\w.]+)["']""")
_LISTS_SUBMODULES = ("pkgutil.walk_packages", "pkgutil.iter_modules")
_SITE = "/site-packages/"  # stands for wherever the wheel is installed
MAX_ITEMS = 200
BUILTINS: dict[str, Callable[..., object]] = {
    **{f"builtins.{function.__name__}": function for function in (int, len, tuple, sorted)},
    **{f"os.path.{name}": getattr(posixpath, name) for name in ("basename", "dirname", "join", "splitext")},
    **dict.fromkeys(
        ("os.path.abspath", "os.path.realpath"), lambda path: path if str(path).startswith(_SITE) else None
    ),
}
STRING_METHODS = {"split", "rsplit", "partition", "startswith", "endswith", "isdigit", "find"}
_VERSION_PARTS = ("major", "minor", "micro", "release", "base_version", "public")


class Step(NamedTuple):
    """What importing one module does, or reaching one name, or calling it."""

    modules: Sequence[str] = ()  # the package's own that it runs
    needs: Sequence[Need] = ()
    patches: Sequence[str] = ()  # the names that its file puts into other packages
    size: int = 0  # of that file, in bytes
    failure: str = ""  # why it could not be followed


class _PythonVersion(NamedTuple):
    major: int
    minor: int
    micro: int = 99  # code that compares it is rare, and is about a first release


class Trace:
    """The steps of one wheel in one environment, traced when first needed. With `pretend`, none is cached."""

    def __init__(self, wheel: Wheel, environment: Environment, pretend: Mapping[str, Version] | None = None) -> None:
        self.wheel, self._is_cached = wheel, not pretend
        self._variants = (self._is_cached and wheel.release.store.load("steps", wheel.release.key)) or []
        fitting = (variant for variant in self._variants if _holds(variant["asked"], environment))
        self._own = next(fitting, None) or {"asked": {}, "steps": {}}
        self._facts = Facts(wheel.name, wheel.version, environment, self._own["asked"], pretend or {})
        self._tracer: ImportTracer | None = None

    @property
    def versions_asked(self) -> list[str]:
        """The packages whose versions it has looked at."""
        return sorted(asked.removeprefix("version ") for asked in self._own["asked"] if asked.startswith("version "))

    def step(self, name: str) -> Step:
        """`name` is a module, a name in one, or such a name with `()` after it."""
        steps = self._own["steps"]
        if name not in steps:
            self._tracer = self._tracer or ImportTracer(self.wheel, self._facts)
            try:
                steps[name] = self._tracer.step(name)
            except EnvforgeError:
                raise
            except Exception as error:  # source that the tracer cannot follow must not fail a lock
                self.close()
                return Step(failure=f"could not be followed ({error!r})")
        modules, needs, *rest = steps[name]
        return Step(modules, [Need(*fields) for fields in needs], *rest)

    def close(self) -> None:
        """Save what is new, and free the tracer."""
        if self._tracer:
            if self._is_cached:
                others = [variant for variant in self._variants if variant is not self._own]
                self.wheel.release.store.save("steps", self.wheel.release.key, [self._own, *others][:VARIANTS_KEPT])
            self._tracer.forget()
            self._tracer = None


def _holds(asked: Answers, environment: Environment) -> bool:
    return all(answer(question, environment) == known for question, known in asked.items())


class ImportTracer(Tracer):
    """The tracer of `matrix refresh`, with versions as plain values. It follows only what is certain to run."""

    environment: Facts

    def __init__(self, wheel: Wheel, facts: Facts) -> None:
        super().__init__(wheel.names, facts)
        self._roots = wheel.roots or []
        self._needs: dict[str, dict[tuple[str, str, str], Need]] = {}
        self._gave_up: set[str] = set()  # the units with an import whose name is not known
        self._line = 0

    def step(self, name: str) -> Step:
        patches, source = [], self._names.source(name)
        if name in self._names.paths:
            if not self._names.parses(name):
                return Step(size=len(source), failure="does not parse as Python 3")
            patches = list(self._patches(self._scope(name), source.decode(errors="replace")))
            self._imports[name].update(dict.fromkeys(filter(None, [name.rpartition(".")[0]]), ALWAYS))
        else:
            self._units = [name]
            context, plain = Context(Scope("")), name.removesuffix("()")
            self._reach(plain, context)
            if name != plain and isinstance(found := self._names.find(plain), Found) and found.name:
                self._call_entry(plain, found, context)
        failure = "imports a module by a computed name" if name in self._gave_up else ""
        return Step(list(self._imports[name]), list(self._needs.get(name, {}).values()), patches, len(source), failure)

    def forget(self) -> None:
        """Break the cycles between functions and their modules' scopes, so that all is freed at once."""
        for scope in self._scopes.values():
            scope.names.clear()
        vars(self).clear()

    def is_own(self, name: str) -> bool:
        return is_within(name, self._roots)

    def record(self, kind: Kind, name: str, context: Context, detail: str = "") -> None:
        if context.guarded or context.condition != ALWAYS:
            return
        is_refusal = Need(kind, name).is_refusal
        if not is_refusal and self.is_own(name):
            self._reach(name, context)
        elif name in _LISTS_SUBMODULES:
            self._reach_listed_submodules(context)
        elif is_refusal or not is_standard(name) or (kind == "import" and is_standard_in_some_pythons(name)):
            need = Need(kind, name, detail, self._names.source_path(context.scope.module) or "", self._line)
            self._needs.setdefault(self.unit(), {}).setdefault((kind, name, detail), need)

    def _reach(self, name: str, context: Context) -> None:
        """Record the modules that reaching a name runs: those above it, and in a lazy one, its own module."""
        imports, module = self._imports[self.unit()], name
        while module and module not in self._names.paths:
            module = module.rpartition(".")[0]
        if module:
            imports[module] = ALWAYS
        if module and module != name and self._is_lazy(module):
            member = name[len(module) + 1 :].partition(".")[0]
            found = self._names.find(f"{module}.{member}")
            if isinstance(found, Found) and member not in {*self._scope(module).names, *self._names.backends}:
                imports[found.module] = ALWAYS

    def _is_lazy(self, module: str) -> bool:
        outlines = self._names.outlines(module) if self._names.is_package(module) else ()
        return any(file.mentions or file.scans or "__getattr__" in file.names for file in outlines)

    def _reach_listed_submodules(self, context: Context) -> None:
        """A package that walks its own folder as it is imported loads at least those in its `__all__`."""
        package = self.unit()
        for name in exported_names(self._names.source(package)) or ():
            if f"{package}.{name}" in self._names.paths:
                self._reach(f"{package}.{name}", context)

    def _import_by_name(self, arguments: Arguments, context: Context) -> None:
        name, package, *_ = (*map(text_of, (*arguments.positional, *arguments.named.values())), None, None)
        if name and (package or not name.startswith(".")):
            self.record("import", importlib.util.resolve_name(name, package), context)
        elif context.condition == ALWAYS:
            self._gave_up.add(self.unit())

    def _listing(self, folder: Value) -> Value:
        """The sources, libraries and folders in one of the wheel's own folders."""
        prefix = f"{text_of(folder)}/"
        paths = (_SITE + path for path in self._names.release.members)
        inside = {path.removeprefix(prefix).partition("/")[0] for path in paths if path.startswith(prefix)}
        return Const(tuple(sorted(inside))) if inside else None

    def _first_names(self, module: str) -> dict[str, Value]:
        package = module if self._names.is_package(module) else module.rpartition(".")[0]
        file = f"{_SITE}{self._names.source_path(module)}"
        return {**super()._first_names(module), "__package__": Const(package), "__file__": Const(file)}

    def _patches(self, scope: Scope, source: str) -> Iterator[str]:
        """The names that it puts into other packages. The text is searched, as a patch is usually in a function."""
        yield from _REGISTERED.findall(source)
        by_setattr = ((first, f"{inner}.{attribute}") for first, inner, attribute in _SET.findall(source))
        for first, attributes in (*_ASSIGNED.findall(source), *by_setattr):
            if first not in ("self", "cls"):
                owner = scope.names.get(first)
                name = owner.name if isinstance(owner, Ref) else first
                if not self.is_own(name) and (isinstance(owner, Ref) or f"import {first}" in source):
                    yield name + attributes

    @contextlib.contextmanager
    def _at(self, node: ast.stmt) -> Iterator[None]:
        outer, self._line = self._line, node.lineno
        yield
        self._line = outer

    def import_from(self, node: ast.Import | ast.ImportFrom, context: Context) -> None:
        with self._at(node):
            super().import_from(node, context)

    def evaluate(self, node: ast.AST | None, context: Context) -> Value:
        outer, self._line = self._line, getattr(node, "lineno", self._line)
        value = super().evaluate(node, context)
        self._line = outer
        return value

    def attribute(self, owner: Value, name: str, context: Context) -> Value:
        if owner == Ref("sys") and name == "version_info":
            return Const(_PythonVersion(*Version(self.environment.ask("python")).release))
        if owner == Ref("os") and name == "name":
            return Const("posix") if self.environment.ask("system") in ("linux", "darwin") else None
        if owner == Ref("sys") and name == "platform":
            system = self.environment.ask("system")
            return Const(system) if system in ("linux", "darwin") else None
        if name == "__version__" and isinstance(owner, Ref) and self.is_own(owner.name) and "." in owner.name:
            return None
        return version_part(owner, name) or super().attribute(owner, name, context)

    def method_result(self, receiver: Value, method: str, arguments: Arguments) -> Value:
        if text_of(receiver) is not None and method in STRING_METHODS and not arguments.named:
            return computed(getattr(str, method), receiver, *arguments.positional)
        return super().method_result(receiver, method, arguments)

    def call(self, callee: Value, arguments: Arguments, context: Context) -> Value:
        name, given = callee.name if isinstance(callee, Ref) else "", arguments.positional
        if name in BUILTINS:
            return None if arguments.named else computed(BUILTINS[name], *given)
        if name == "importlib.import_module" or (name == "builtins.__import__" and not given[1:]):
            self._import_by_name(arguments, context)
        if name == "platform.system":
            return {"linux": Const("Linux"), "darwin": Const("Darwin")}.get(self.environment.ask("system"))
        own_name = callee.definition.name if isinstance(callee, Function) else name
        if own_name in convention("folder-listers") and len(given) == 1 and not arguments.named:
            return self._listing(given[0])
        if name == "builtins.map" and given[:1] == [Ref("builtins.int")]:
            return computed(lambda items: tuple(map(int, items)), *given[1:])
        if limit := settings()["calls"].get(name):
            numbers = [
                argument.value if isinstance(argument, Const) and isinstance(argument.value, int) else "?"
                for argument in given
            ]
            if "?" not in (versions := limit["versions"].format(*numbers, *"????")):
                self.record("call", name, context, versions)
        # A method that is handed to another function may never be called.
        unbound = [None if isinstance(argument, Function) else argument for argument in given]
        return super().call(callee, arguments._replace(positional=unbound), context)

    def _call(self, node: ast.Call, context: Context) -> Value:
        if (dotted(node.func) or "").endswith("find_spec") and node.args and isinstance(node.args[0], ast.Constant):
            name = str(node.args[0].value)
            if name.startswith("."):
                relative = ast.ImportFrom(name.lstrip("."), [], len(name) - len(name.lstrip(".")))
                name = self.origin_of(relative, context.scope)
            if self.is_own(name) and self._names.release.file.is_wheel:
                return InstallCheck(YES if name in self._names.paths else NO, None)
        return super()._call(node, context)

    def _subscript(self, node: ast.Subscript, context: Context) -> Value:
        container = self.evaluate(node.value, context)
        if is_fixed(container):
            return item_of(container, node.slice, self, context)
        return self.item(container, self.evaluate(node.slice, context))

    def _generatorexp(self, node: ast.GeneratorExp, context: Context) -> Value:
        return comprehended(node, self, context._replace(guarded=True))  # nothing may ask for its items

    def _listcomp(self, node: ast.ListComp, context: Context) -> Value:
        items = comprehended(node, self, context)
        return Const(list(items.value)) if items and items.value else None

    def _joinedstr(self, node: ast.JoinedStr, context: Context) -> Value:
        return computed(lambda *parts: "".join(parts), *(self.evaluate(part, context) for part in node.values))

    def _formattedvalue(self, node: ast.FormattedValue, context: Context) -> Value:
        value = self.evaluate(node.value, context)
        return computed(str, value) if node.conversion < 0 and not node.format_spec else None

    def _binop(self, node: ast.BinOp, context: Context) -> Value:
        left, right = self.evaluate(node.left, context), self.evaluate(node.right, context)
        return computed(operator.add, left, right) if isinstance(node.op, ast.Add) and text_of(left) else None

    def _list(self, node: ast.Tuple | ast.List | ast.Set, context: Context) -> Value:
        """An empty list is there to be filled."""
        return super()._list(node, context) if node.elts else None

    def _bind(self, target: ast.expr, value: Value, context: Context) -> None:
        is_tuple = is_fixed(value) and isinstance(value.value, tuple)
        if isinstance(target, ast.Tuple) and is_tuple and len(target.elts) == len(value.value):
            for element, item in zip(target.elts, value.value, strict=True):
                self._bind(element, Const(item), context)
        else:
            super()._bind(target, value, context)

    def _annotation(self, node: ast.expr | None, context: Context) -> None:
        if node and Version(self.environment.ask("python")).release < (3, 14):  # which no longer evaluates them
            super()._annotation(node, context)

    def _raise_statement(self, node: ast.Raise, context: Context, path: PathCondition) -> PathCondition:
        with self._at(node):
            return super()._raise_statement(node, context, path)

    def _assert_statement(self, node: ast.Assert, context: Context, path: PathCondition) -> None:
        with self._at(node):
            super()._assert_statement(node, context, path)

    def _with_statement(self, node: ast.With, context: Context, path: PathCondition) -> PathCondition:
        """Any context manager may swallow an error, as those that defer a failed import do."""
        calls = (item.context_expr.func if isinstance(item.context_expr, ast.Call) else None for item in node.items)
        is_plain = all(call and (dotted(call) or "").endswith("catch_warnings") for call in calls)
        return super()._with_statement(node, context if is_plain else context._replace(guarded=True), path)

    def _for_statement(self, node: ast.For, context: Context, path: PathCondition) -> None:
        """A loop over unknown items may not run at all."""
        items = self.evaluate(node.iter, context)
        leaves = any(isinstance(inner, (ast.Break, ast.Return)) for inner in own_nodes(node.body))
        is_certain = isinstance(items, Const) and not leaves
        super()._for_statement(node, context if is_certain else context._replace(guarded=True), path)

    def _skip_branch(
        self, body: Sequence[ast.stmt], test: ast.expr, ruled_out: PathCondition, scope: Scope
    ) -> PathCondition:
        """If the branch may return, what follows it is not certain to run."""
        super()._skip_branch(body, test, ruled_out, scope)
        return negation(ruled_out) if any(isinstance(inner, _LEAVES) for inner in own_nodes(body)) else NEVER

    def _try_statement(self, node: ast.Try, context: Context, path: PathCondition) -> PathCondition:
        """Unless the body only computes known values, a handler may run."""
        exits = super()._try_statement(node, context, path)
        quiet = context._replace(guarded=True)
        if all(
            isinstance(statement, (ast.Assign, ast.Return)) and isinstance(self.evaluate(statement.value, quiet), Const)
            for statement in node.body
        ):
            return exits
        if all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers):
            return exits
        forget([*node.handlers, *node.body, *node.orelse], context.scope)
        may_leave = any(isinstance(inner, _LEAVES) for inner in own_nodes([*node.handlers, *node.body, *node.orelse]))
        self._frame.unsure |= may_leave
        return ALWAYS if may_leave else NEVER


def is_fixed(value: Value) -> bool:
    """Whether it is a known string, number or tuple. A list may have changed since it was written."""
    return isinstance(value, Const) and isinstance(value.value, (str, int, tuple))


def computed(function: Callable[..., object], *values: Value) -> Value:
    """The result of one of Python's own functions, such as packages use to take a version apart, on fixed values."""
    if not all(map(is_fixed, values)):
        return None
    try:
        result = function(*(value.value for value in values))
    except (TypeError, ValueError, IndexError, OverflowError):
        return None
    return None if result is None else Const(tuple(result) if isinstance(result, list) else result)


def version_part(owner: Value, name: str) -> Value:
    is_version = isinstance(owner, Const) and isinstance(owner.value, (Version, _PythonVersion))
    is_part = is_version and name in _VERSION_PARTS and hasattr(owner.value, name)
    return Const(getattr(owner.value, name)) if is_part else None


def item_of(container: Value, key: ast.expr, tracer: Expressions, context: Context) -> Value:
    if not isinstance(key, ast.Slice):
        return computed(lambda items, position: items[position], container, tracer.evaluate(key, context))
    start = tracer.evaluate(key.lower, context) if key.lower else Const(0)
    if key.step:
        return None
    if key.upper is None:
        return computed(lambda items, first: items[first:], container, start)
    return computed(lambda items, first, end: items[first:end], container, start, tracer.evaluate(key.upper, context))


def comprehended(node: ast.GeneratorExp | ast.ListComp, tracer: Expressions, context: Context) -> Value:
    """The items of a comprehension as a tuple, if it has one loop over known items."""
    loop = node.generators[0]
    items = tracer.evaluate(loop.iter, context)
    is_short = isinstance(items, Const) and isinstance(items.value, (tuple, list)) and len(items.value) <= MAX_ITEMS
    if node.generators[1:] or not is_short or not isinstance(loop.target, ast.Name):
        if isinstance(node.elt, ast.Call) and (dotted(node.elt.func) or "").endswith(("import_module", "__import__")):
            unknown = Scope(context.scope.module, outer=context.scope)
            forget(node.generators, unknown)
            tracer.evaluate(node.elt, context._replace(scope=unknown, guarded=True))
        return None
    results = []
    for item in items.value:
        scope = Scope(context.scope.module, {loop.target.id: Const(item)}, context.scope)
        inside = context._replace(scope=scope)
        tests = [truth(tracer.evaluate(test, inside)) for test in loop.ifs]
        if all(test.true == ALWAYS for test in tests):
            results.append(tracer.evaluate(node.elt, inside))
        elif not any(test.false == ALWAYS for test in tests):
            return None
    return Const(tuple(result.value for result in results)) if all(map(is_fixed, results)) else None

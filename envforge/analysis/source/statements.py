"""Follow statements along the paths that certainly run, or that run under a known condition on what is installed."""

from __future__ import annotations

import abc
import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from envforge.analysis.source.conditions import ALWAYS, NEVER, UNSURE, Condition, Truth, both, either, negation
from envforge.analysis.source.expressions import Expressions, Place
from envforge.analysis.source.values import (
    Arguments,
    Class,
    Const,
    Function,
    Instance,
    Keywords,
    Probe,
    Scope,
    Value,
    VersionOf,
    choose,
    text_of,
    truth,
)

MAX_CALL_DEPTH = 7
MAX_UNROLLED = 40
_ABOUT_THE_ENVIRONMENT = re.compile(r"(?i)version|available|hasattr|signature|_at_least|greater")
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)


@dataclass
class Frame:
    """One call's results."""

    returns: list[tuple[Condition, Value]] = field(default_factory=list)
    unsure: bool = False  # a branch that was not followed may have returned


class Statements(Expressions):
    _frame = Frame()
    _results: dict[object, Value]

    @abc.abstractmethod
    def import_from(self, node: ast.Import | ast.ImportFrom, place: Place) -> None: ...

    def block(self, body: Sequence[ast.stmt], place: Place, path: Condition = ALWAYS) -> Condition:
        """Returns the condition under which it leaves early. `path` leads here from the start of the function."""
        exits = NEVER
        for node in body:
            handler = getattr(self, f"_{type(node).__name__.lower()}_statement", None)
            left = handler(node, place, path) if handler else self.evaluate(node, place)
            if handler and left:
                exits, onwards = either(exits, left), negation(left)
                place, path = place.given(onwards), both(path, onwards)
                if place.condition == NEVER:
                    break
        return exits

    def run(self, function: Function, arguments: Arguments, place: Place) -> Value:
        given = (*enumerate(arguments.positional), *arguments.named.items())
        constants = repr([(slot, value) for slot, value in given if isinstance(value, (Const, VersionOf))])
        key = function.node, place.condition, place.guarded, arguments.whole, constants, self.unit()
        if key in self._results or place.depth >= MAX_CALL_DEPTH:
            return self._results.get(key)
        self._results[key] = None
        scope = Scope(function.scope.module, self._parameters(function, arguments), function.scope, function.owner)
        outer, self._frame = self._frame, Frame()
        self.block(function.node.body, place._replace(scope=scope, depth=place.depth + 1))
        result, self._frame = _result(self._frame), outer
        named = self.surroundings.by_name(function.node.name) if result in (None, UNSURE) else None
        if named and not re.search("version|cuda", ast.dump(function.node)):
            result = named
        self._results[key] = result
        return result

    @abc.abstractmethod
    def unit(self) -> str:
        """The module or entry point that findings are now credited to."""

    def _parameters(self, function: Function, arguments: Arguments) -> dict[str, Value]:
        declared = function.node.args
        positional = [each.arg for each in (*declared.posonlyargs, *declared.args)]
        every = [*positional, *(each.arg for each in (*declared.kwonlyargs, declared.vararg, declared.kwarg) if each)]
        values: dict[str, Value] = dict.fromkeys(every)
        if arguments.whole:
            defaults = [*zip(positional[::-1], declared.defaults[::-1], strict=False)]
            defaults += zip((each.arg for each in declared.kwonlyargs), declared.kw_defaults, strict=True)  # type: ignore[arg-type]
            quiet = Place(function.scope, guarded=True, depth=MAX_CALL_DEPTH)
            values.update({name: self.evaluate(default, quiet) for name, default in defaults})
        bound = (
            [function.receiver if positional[0] == "self" else None] if positional[:1] in (["self"], ["cls"]) else []
        )
        given = [*bound, *arguments.positional] if arguments.whole else bound
        return {**values, **dict(zip(positional, given, strict=False)), **arguments.named}

    def _import_statement(self, node: ast.Import | ast.ImportFrom, place: Place, path: Condition) -> None:
        self.import_from(node, place)

    _importfrom_statement = _import_statement

    def _assign_statement(self, node: ast.Assign, place: Place, path: Condition) -> None:
        value = self.evaluate(node.value, place)
        for target in node.targets:
            self._bind(target, value, place)

    def _annassign_statement(self, node: ast.AnnAssign, place: Place, path: Condition) -> None:
        self._annotation(node.annotation if place.depth == 0 else None, place)
        self._bind(node.target, self.evaluate(node.value, place), place)

    def _augassign_statement(self, node: ast.AugAssign, place: Place, path: Condition) -> None:
        self.evaluate(node.value, place)
        _forget([node], place.scope)

    def _bind(self, target: ast.expr, value: Value, place: Place) -> None:
        if isinstance(target, ast.Name):
            place.scope.names[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            pair = [value, self.surroundings.version_of(value.package or "")] if isinstance(value, Probe) else []
            for position, element in enumerate(target.elts):
                self._bind(element, pair[position] if position < len(pair) else None, place)
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value, place)
            if isinstance(owner, Instance) and isinstance(owner.of, Class) and isinstance(value, Instance):
                owner.of.attributes[target.attr] = value
        elif isinstance(target, ast.Subscript):
            owner, key = self.evaluate(target.value, place), text_of(self.evaluate(target.slice, place))
            if isinstance(owner, Keywords) and key and key not in owner.entries:
                owner.entries[key] = place.condition, value

    def _annotation(self, node: ast.expr | None, place: Place) -> None:
        if place.scope.get("annotations") != Const("postponed"):
            self.evaluate(node, place)

    def _functiondef_statement(self, node: ast.FunctionDef, place: Place, path: Condition) -> None:
        declared = node.args
        for eager in (*node.decorator_list, *declared.defaults, *declared.kw_defaults):
            self.evaluate(eager, place._replace(depth=MAX_CALL_DEPTH))
        for annotation in (node.returns, *(each.annotation for each in (*declared.args, *declared.kwonlyargs))):
            self._annotation(annotation, place)
        in_class = place.scope.owner is not None and place.scope.owner.members is place.scope.names
        home = place.scope.outer if in_class and place.scope.outer else place.scope
        place.scope.names[node.name] = Function(node, home, place.scope.owner)

    def _asyncfunctiondef_statement(self, node: ast.AsyncFunctionDef, place: Place, path: Condition) -> None:
        place.scope.names[node.name] = None

    def _classdef_statement(self, node: ast.ClassDef, place: Place, path: Condition) -> None:
        for decorator in node.decorator_list:
            self.evaluate(decorator, place._replace(depth=MAX_CALL_DEPTH))
        defined = Class([self.evaluate(base, place) for base in node.bases])
        self.block(node.body, place._replace(scope=Scope(place.scope.module, defined.members, place.scope, defined)))
        place.scope.names[node.name] = defined

    def _return_statement(self, node: ast.Return, place: Place, path: Condition) -> Condition:
        self._frame.returns.append((path, self.evaluate(node.value, place)))
        return ALWAYS

    def _raise_statement(self, node: ast.Raise, place: Place, path: Condition) -> Condition:
        error = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        words = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
        self.note("raise", getattr(error, "id", "error"), place, next((w for w in words if isinstance(w, str)), ""))
        return ALWAYS

    def _assert_statement(self, node: ast.Assert, place: Place, path: Condition) -> None:
        self.note("raise", "AssertionError", place.given(self.test(node.test, place).false))

    def _continue_statement(self, node: ast.stmt, place: Place, path: Condition) -> Condition:
        return ALWAYS

    _break_statement = _continue_statement

    def _if_statement(self, node: ast.If, place: Place, path: Condition) -> Condition:
        test, scope = self.test(node.test, place), place.scope
        before, exits, outcomes = dict(scope.names), NEVER, []
        for body, taken, ruled_out in ((node.body, test.true, test.false), (node.orelse, test.false, test.true)):
            if both(place.condition, taken):
                exits = either(exits, both(taken, self.block(body, place.given(taken), both(path, taken))))
            if not taken and ruled_out != ALWAYS:
                exits = either(exits, self._pass_over(body, node.test, ruled_out, scope))
            outcomes.append({name: value for name, value in scope.names.items() if before.get(name, body) is not value})
            scope.names.update({name: before[name] for name in outcomes[-1] if name in before})
        for name in {*outcomes[0], *outcomes[1]}:
            # A name that only one branch defines is used only where that branch ran.
            only = outcomes[0].get(name, outcomes[1].get(name))
            scope.names[name] = choose(test, *(each.get(name, before.get(name, only)) for each in outcomes))
        return exits

    def _pass_over(self, body: Sequence[ast.stmt], test: ast.expr, ruled_out: Condition, scope: Scope) -> Condition:
        """A branch that may or may not run. If it leaves, assume that it does not, unless it looks like a guard."""
        _forget(body, scope)
        if not any(isinstance(each, _EXITS) for each in _own_nodes(body)):
            return NEVER
        self._frame.unsure = True
        is_guard = isinstance(body[-1], _EXITS) and not isinstance(body[-1], ast.Raise)
        return negation(ruled_out) if is_guard and _ABOUT_THE_ENVIRONMENT.search(ast.dump(test)) else NEVER

    def _try_statement(self, node: ast.Try, place: Place, path: Condition) -> Condition:
        swallows = any(not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
        inside = place._replace(guarded=place.guarded or swallows)
        exits = self.block([*node.body, *node.orelse], inside, path)
        if swallows and any(isinstance(each, (ast.Import, ast.ImportFrom)) for each in _own_nodes(node.body)):
            # Whether that import works is not known, and so neither is anything that depends on it.
            _forget([*node.body, *node.handlers, *node.orelse], place.scope)
            self._frame.unsure = True
        self.block(node.finalbody, place, path)
        return NEVER if swallows and not isinstance(node.body[-1], ast.Return) else exits

    def _with_statement(self, node: ast.With, place: Place, path: Condition) -> Condition:
        for item in node.items:
            self.evaluate(item.context_expr, place)
        _forget(node.items, place.scope)
        suppressed = any("suppress" in ast.dump(item) for item in node.items)
        return self.block(node.body, place._replace(guarded=place.guarded or suppressed), path)

    def _for_statement(self, node: ast.For, place: Place, path: Condition) -> None:
        items = self.evaluate(node.iter, place)
        known = isinstance(items, Const) and isinstance(items.value, (list, tuple)) and len(items.value) < MAX_UNROLLED
        for item in map(Const, items.value) if known else [None]:
            self._bind(node.target, item, place)
            self.block(node.body, place, path)
        _forget([node], place.scope)
        self._frame.unsure |= any(isinstance(each, ast.Return) for each in _own_nodes(node.body))

    def _while_statement(self, node: ast.stmt, place: Place, path: Condition) -> None:
        _forget([node], place.scope)
        self._frame.unsure = True

    _match_statement = _asyncfor_statement = _asyncwith_statement = _trystar_statement = _while_statement


def _result(frame: Frame) -> Value:
    if frame.unsure or not frame.returns:
        return None
    if len(frame.returns) == 1:
        return frame.returns[0][1]
    true = false = NEVER
    for path, value in frame.returns:
        true, false = either(true, both(path, truth(value).true)), either(false, both(path, truth(value).false))
    return Truth(true, false)


def _own_nodes(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """All that is inside, apart from the bodies of functions and classes."""
    stack = list(body)
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.Expr, ast.Call)):
            stack.extend(ast.iter_child_nodes(node))


def _forget(body: Sequence[ast.AST], scope: Scope) -> None:
    for node in _own_nodes(body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            scope.names[node.id] = None
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            scope.names[node.name] = None
        elif isinstance(node, ast.alias):
            scope.names[node.asname or node.name.partition(".")[0]] = None

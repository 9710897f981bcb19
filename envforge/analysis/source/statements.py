"""Follow statements along the paths that certainly run, or that run under a known condition on what is installed."""

from __future__ import annotations

import abc
import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from envforge.analysis.source.conditions import ALWAYS, NEVER, UNDECIDED, PathCondition, Truth, both, either, negation
from envforge.analysis.source.expressions import Context, Expressions
from envforge.analysis.source.values import (
    Arguments,
    Class,
    Const,
    DictValue,
    Function,
    InstallCheck,
    Instance,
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

    returns: list[tuple[PathCondition, Value]] = field(default_factory=list)
    unsure: bool = False  # a branch that was not followed may have returned


class Statements(Expressions):
    """`block` finds the method for a statement by its type: `_if_statement` for `ast.If`."""

    _frame = Frame()
    _results: dict[object, Value]

    @abc.abstractmethod
    def import_from(self, node: ast.Import | ast.ImportFrom, context: Context) -> None: ...

    def block(self, body: Sequence[ast.stmt], context: Context, path: PathCondition = ALWAYS) -> PathCondition:
        """Returns the condition under which it leaves early. `path` leads here from the start of the function."""
        exits = NEVER
        for node in body:
            handler = getattr(self, f"_{type(node).__name__.lower()}_statement", None)
            left = handler(node, context, path) if handler else self.evaluate(node, context)
            if handler and left:
                exits, onwards = either(exits, left), negation(left)
                context, path = context.given(onwards), both(path, onwards)
                if context.condition == NEVER:
                    break
        return exits

    def run(self, function: Function, arguments: Arguments, context: Context) -> Value:
        given = (*enumerate(arguments.positional), *arguments.named.items())
        constants = repr([(slot, value) for slot, value in given if isinstance(value, (Const, VersionOf))])
        key = function.node, context.condition, context.guarded, arguments.complete, constants, self.unit()
        if key in self._results or context.depth >= MAX_CALL_DEPTH:
            return self._results.get(key)
        self._results[key] = None
        scope = Scope(function.scope.module, self._parameters(function, arguments), function.scope, function.owner)
        outer, self._frame = self._frame, Frame()
        self.block(function.node.body, context._replace(scope=scope, depth=context.depth + 1))
        result, self._frame = _result(self._frame), outer
        named = self.environment.by_name(function.node.name) if result in (None, UNDECIDED) else None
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
        if arguments.complete:
            defaults = [*zip(positional[::-1], declared.defaults[::-1], strict=False)]
            defaults += zip((each.arg for each in declared.kwonlyargs), declared.kw_defaults, strict=True)  # type: ignore[arg-type]
            quiet = Context(function.scope, guarded=True, depth=MAX_CALL_DEPTH)
            values.update({name: self.evaluate(default, quiet) for name, default in defaults})
        bound = (
            [function.receiver if positional[0] == "self" else None] if positional[:1] in (["self"], ["cls"]) else []
        )
        given = [*bound, *arguments.positional] if arguments.complete else bound
        return {**values, **dict(zip(positional, given, strict=False)), **arguments.named}

    def _import_statement(self, node: ast.Import | ast.ImportFrom, context: Context, path: PathCondition) -> None:
        self.import_from(node, context)

    _importfrom_statement = _import_statement

    def _assign_statement(self, node: ast.Assign, context: Context, path: PathCondition) -> None:
        value = self.evaluate(node.value, context)
        for target in node.targets:
            self._bind(target, value, context)

    def _annassign_statement(self, node: ast.AnnAssign, context: Context, path: PathCondition) -> None:
        self._annotation(node.annotation if context.depth == 0 else None, context)
        self._bind(node.target, self.evaluate(node.value, context), context)

    def _augassign_statement(self, node: ast.AugAssign, context: Context, path: PathCondition) -> None:
        self.evaluate(node.value, context)
        forget([node], context.scope)

    def _bind(self, target: ast.expr, value: Value, context: Context) -> None:
        if isinstance(target, ast.Name):
            context.scope.names[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            pair = [value, self.environment.version_of(value.package or "")] if isinstance(value, InstallCheck) else []
            for position, element in enumerate(target.elts):
                self._bind(element, pair[position] if position < len(pair) else None, context)
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value, context)
            if isinstance(owner, Instance) and isinstance(owner.of, Class) and isinstance(value, Instance):
                owner.of.attributes[target.attr] = value
        elif isinstance(target, ast.Subscript):
            owner, key = self.evaluate(target.value, context), text_of(self.evaluate(target.slice, context))
            if isinstance(owner, DictValue) and key and key not in owner.entries:
                owner.entries[key] = context.condition, value

    def _annotation(self, node: ast.expr | None, context: Context) -> None:
        if context.scope.get("annotations") != Const("postponed"):
            self.evaluate(node, context)

    def _functiondef_statement(self, node: ast.FunctionDef, context: Context, path: PathCondition) -> None:
        declared = node.args
        for eager in (*node.decorator_list, *declared.defaults, *declared.kw_defaults):
            self.evaluate(eager, context._replace(depth=MAX_CALL_DEPTH))
        for annotation in (node.returns, *(each.annotation for each in (*declared.args, *declared.kwonlyargs))):
            self._annotation(annotation, context)
        in_class = context.scope.owner is not None and context.scope.owner.members is context.scope.names
        home = context.scope.outer if in_class and context.scope.outer else context.scope
        context.scope.names[node.name] = Function(node, home, context.scope.owner)

    def _asyncfunctiondef_statement(self, node: ast.AsyncFunctionDef, context: Context, path: PathCondition) -> None:
        context.scope.names[node.name] = None

    def _classdef_statement(self, node: ast.ClassDef, context: Context, path: PathCondition) -> None:
        for decorator in node.decorator_list:
            self.evaluate(decorator, context._replace(depth=MAX_CALL_DEPTH))
        defined = Class([self.evaluate(base, context) for base in node.bases])
        self.block(
            node.body, context._replace(scope=Scope(context.scope.module, defined.members, context.scope, defined))
        )
        context.scope.names[node.name] = defined

    def _return_statement(self, node: ast.Return, context: Context, path: PathCondition) -> PathCondition:
        self._frame.returns.append((path, self.evaluate(node.value, context)))
        return ALWAYS

    def _raise_statement(self, node: ast.Raise, context: Context, path: PathCondition) -> PathCondition:
        error = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        words = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
        self.record("raise", getattr(error, "id", "error"), context, next((w for w in words if isinstance(w, str)), ""))
        return ALWAYS

    def _assert_statement(self, node: ast.Assert, context: Context, path: PathCondition) -> None:
        self.record("raise", "AssertionError", context.given(self.test(node.test, context).false))

    def _continue_statement(self, node: ast.stmt, context: Context, path: PathCondition) -> PathCondition:
        return ALWAYS

    _break_statement = _continue_statement

    def _if_statement(self, node: ast.If, context: Context, path: PathCondition) -> PathCondition:
        test, scope = self.test(node.test, context), context.scope
        before, exits, outcomes = dict(scope.names), NEVER, []
        for body, taken, ruled_out in ((node.body, test.true, test.false), (node.orelse, test.false, test.true)):
            if both(context.condition, taken):
                exits = either(exits, both(taken, self.block(body, context.given(taken), both(path, taken))))
            if not taken and ruled_out != ALWAYS:
                exits = either(exits, self._skip_branch(body, node.test, ruled_out, scope))
            outcomes.append({name: value for name, value in scope.names.items() if before.get(name, body) is not value})
            scope.names.update({name: before[name] for name in outcomes[-1] if name in before})
        for name in {*outcomes[0], *outcomes[1]}:
            # A name that only one branch defines is used only where that branch ran.
            only = outcomes[0].get(name, outcomes[1].get(name))
            scope.names[name] = choose(test, *(each.get(name, before.get(name, only)) for each in outcomes))
        return exits

    def _skip_branch(
        self, body: Sequence[ast.stmt], test: ast.expr, ruled_out: PathCondition, scope: Scope
    ) -> PathCondition:
        """A branch that may or may not run. If it leaves, assume that it does not, unless it looks like a guard."""
        forget(body, scope)
        if not any(isinstance(each, _EXITS) for each in own_nodes(body)):
            return NEVER
        self._frame.unsure = True
        is_guard = isinstance(body[-1], _EXITS) and not isinstance(body[-1], ast.Raise)
        return negation(ruled_out) if is_guard and _ABOUT_THE_ENVIRONMENT.search(ast.dump(test)) else NEVER

    def _try_statement(self, node: ast.Try, context: Context, path: PathCondition) -> PathCondition:
        swallows = any(not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
        inside = context._replace(guarded=context.guarded or swallows)
        exits = self.block([*node.body, *node.orelse], inside, path)
        if swallows and any(isinstance(each, (ast.Import, ast.ImportFrom)) for each in own_nodes(node.body)):
            # Whether that import works is not known, and so neither is anything that depends on it.
            forget([*node.body, *node.handlers, *node.orelse], context.scope)
            self._frame.unsure = True
        self.block(node.finalbody, context, path)
        return NEVER if swallows and not isinstance(node.body[-1], ast.Return) else exits

    def _with_statement(self, node: ast.With, context: Context, path: PathCondition) -> PathCondition:
        for item in node.items:
            self.evaluate(item.context_expr, context)
        forget(node.items, context.scope)
        suppressed = any("suppress" in ast.dump(item) for item in node.items)
        return self.block(node.body, context._replace(guarded=context.guarded or suppressed), path)

    def _for_statement(self, node: ast.For, context: Context, path: PathCondition) -> None:
        items = self.evaluate(node.iter, context)
        known = isinstance(items, Const) and isinstance(items.value, (list, tuple)) and len(items.value) < MAX_UNROLLED
        for item in map(Const, items.value) if known else [None]:
            self._bind(node.target, item, context)
            self.block(node.body, context, path)
        forget([node], context.scope)
        self._frame.unsure |= any(isinstance(each, ast.Return) for each in own_nodes(node.body))

    def _while_statement(self, node: ast.stmt, context: Context, path: PathCondition) -> None:
        forget([node], context.scope)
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


def own_nodes(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """All that is inside, apart from the bodies of functions and classes."""
    stack = list(body)
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.Expr, ast.Call)):
            stack.extend(ast.iter_child_nodes(node))


def forget(body: Sequence[ast.AST], scope: Scope) -> None:
    for node in own_nodes(body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            scope.names[node.id] = None
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            scope.names[node.name] = None
        elif isinstance(node, ast.alias):
            scope.names[node.asname or node.name.partition(".")[0]] = None

"""Evaluate expressions as far as the source allows, and record what they use from other packages."""

from __future__ import annotations

import abc
import ast
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from envforge.analysis.source.conditions import ALWAYS, NEVER, NO, UNDECIDED, YES, PathCondition, Truth, both
from envforge.analysis.source.idioms import NOT_AN_IDIOM, AssumedEnvironment, allow_for_version_check, method_result
from envforge.analysis.source.values import (
    Arguments,
    Class,
    Const,
    DictValue,
    Function,
    InstallCheck,
    Instance,
    Ref,
    Scope,
    Value,
    VersionOf,
    choose,
    compare,
    text_of,
    truth,
)


class Context(NamedTuple):
    """The scope and the conditions in force at one point of a trace."""

    scope: Scope
    condition: PathCondition = ALWAYS
    guarded: bool = False  # a handler would swallow a failure here
    depth: int = 0  # how many calls deep

    def given(self, condition: PathCondition) -> Context:
        return self._replace(condition=both(self.condition, condition))


class Expressions(abc.ABC):
    """The base of the tracer. `evaluate` finds the method for a node by its type: `_call` for `ast.Call`."""

    def __init__(self, environment: AssumedEnvironment) -> None:
        self.environment = environment

    @abc.abstractmethod
    def record(self, kind: str, name: str, context: Context, keyword: str = "") -> None: ...

    @abc.abstractmethod
    def resolved(self, value: Value) -> Value:
        """What a name of the package's own stands for; anything else is returned as it is."""

    @abc.abstractmethod
    def run(self, function: Function, arguments: Arguments, context: Context) -> Value: ...

    def evaluate(self, node: ast.AST | None, context: Context) -> Value:
        if node is None or context.condition == NEVER:
            return None
        if handler := getattr(self, f"_{type(node).__name__.lower()}", None):
            return handler(node, context)
        if not isinstance(node, (ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)):
            for child in ast.iter_child_nodes(node):
                self.evaluate(child, context)
        return None

    def test(self, node: ast.expr, context: Context) -> Truth:
        return truth(self.evaluate(node, context))

    def _constant(self, node: ast.Constant, context: Context) -> Value:
        return Const(node.value)

    def _name(self, node: ast.Name, context: Context) -> Value:
        value = self.resolved(context.scope.get(node.id))
        if isinstance(value, Ref) and value.name.endswith(".TYPE_CHECKING"):
            return Const(False)
        return self.environment.by_name(node.id) if value is None else value

    def _attribute(self, node: ast.Attribute, context: Context) -> Value:
        return self.attribute(self.evaluate(node.value, context), node.attr, context)

    def attribute(self, owner: Value, name: str, context: Context) -> Value:
        if isinstance(owner, Ref):
            if name in ("__version__", "TYPE_CHECKING"):
                return Const(False) if name == "TYPE_CHECKING" else self.environment.version_of(owner.name)
            self.record("attribute", f"{owner.name}.{name}", context)
            return self.resolved(Ref(f"{owner.name}.{name}"))
        if isinstance(owner, VersionOf):
            parts = {"base_version": owner.part, "public": owner.part, "major": "major", "release": "release"}
            return VersionOf(owner.package, parts[name]) if name in parts else None
        if isinstance(owner, Const) and name in ("base_version", "release") and hasattr(owner.value, name):
            return Const(getattr(owner.value, name))
        return self._member(owner, name) if isinstance(owner, (Instance, Class)) else None

    def _member(self, owner: Instance | Class, name: str) -> Value:
        ancestors = list(self._lineage(owner.of if isinstance(owner, Instance) else owner, 0))
        if isinstance(owner, Instance) and owner.above in ancestors:
            ancestors = ancestors[ancestors.index(owner.above) + 1 :]
        for ancestor in ancestors:
            if isinstance(ancestor, Ref):
                return Ref(f"{ancestor.name}.{name}") if name == "__init__" or len(ancestors) == 1 else None
            if not isinstance(ancestor, Class):
                return None
            if name in ancestor.attributes:
                return ancestor.attributes[name]
            if isinstance(member := ancestor.members.get(name), Function):
                receiver = Instance(owner.of) if isinstance(owner, Instance) else None
                return dataclasses.replace(member, receiver=receiver)
        return None

    def _lineage(self, value: Value, hops: int) -> Iterator[Value]:
        yield value
        for base in value.bases if isinstance(value, Class) and hops < 20 else ():
            yield from self._lineage(base, hops + 1)

    def _call(self, node: ast.Call, context: Context) -> Value:
        receiver = self.evaluate(node.func.value, context) if isinstance(node.func, ast.Attribute) else None
        if isinstance(node.func, ast.Attribute):
            callee = self.attribute(receiver, node.func.attr, context)
        else:
            callee = self.evaluate(node.func, context)
        arguments, keywords = self._arguments(node, context)
        if isinstance(receiver, (Const, VersionOf)) and isinstance(node.func, ast.Attribute):
            return self.method_result(receiver, node.func.attr, arguments)
        name = callee.name if isinstance(callee, Ref) else callee.node.name if isinstance(callee, Function) else ""
        if name == "builtins.super" and isinstance(own := context.scope.get("self"), Instance):
            return Instance(own.of, context.scope.owner)
        if (refusal := self.environment.refusal(name, arguments)) != UNDECIDED:
            self.record("raise", text_of(arguments.positional[0]) or "", context.given(refusal.true), "require_version")
            return None
        if (result := self.environment.call(name, arguments)) is not NOT_AN_IDIOM:
            return allow_for_version_check(callee, result)
        for keyword, condition in keywords.items() if isinstance(callee, Ref) else ():
            self.record("keyword", name, context.given(condition), keyword)
        return self.call(callee, arguments, context)

    def method_result(self, receiver: Value, method: str, arguments: Arguments) -> Value:
        return method_result(receiver, method, arguments)

    def call(self, callee: Value, arguments: Arguments, context: Context) -> Value:
        # A method that is handed over, as Trainer hands over its training loop, is there to be called.
        for handed in (each for each in arguments.positional if isinstance(each, Function) and each.receiver):
            self.run(handed, Arguments([], {}, complete=False), context)
        if isinstance(callee, Function):
            return self.run(callee, arguments, context)
        if isinstance(callee, Class):
            for special in ("__init__", "__post_init__"):
                if isinstance(method := self._member(Instance(callee), special), Function):
                    self.run(method, arguments, context)
        is_class = isinstance(callee, Ref) and callee.name.rpartition(".")[2][:1].isupper()
        return Instance(callee) if is_class or isinstance(callee, Class) else None

    def _arguments(self, node: ast.Call, context: Context) -> tuple[Arguments, dict[str, PathCondition]]:
        positional = [self.evaluate(each, context) for each in node.args]
        named, keywords = {}, {}
        for each in node.keywords:
            value = self.evaluate(each.value, context)
            if each.arg:
                named[each.arg], keywords[each.arg] = value, ALWAYS
            elif isinstance(value, DictValue):
                keywords.update({key: condition for key, (condition, _) in value.entries.items()})
        complete = all(each.arg for each in node.keywords) and not any(
            isinstance(each, ast.Starred) for each in node.args
        )
        return Arguments(positional, named, complete), keywords

    def _boolop(self, node: ast.BoolOp, context: Context) -> Value:
        is_and = isinstance(node.op, ast.And)
        result = YES if is_and else NO
        for operand in node.values:
            reached = result.true if is_and else result.false
            # An operand that may not be reached can still settle the result.
            here = context.given(reached) if reached else context._replace(guarded=True)
            outcome = self.test(operand, here)
            result = result & outcome if is_and else result | outcome
        return result

    def _unaryop(self, node: ast.UnaryOp, context: Context) -> Value:
        operand = self.evaluate(node.operand, context)
        return ~truth(operand) if isinstance(node.op, ast.Not) else None

    def _ifexp(self, node: ast.IfExp, context: Context) -> Value:
        test = self.test(node.test, context)
        then = self.evaluate(node.body, context.given(test.true))
        return choose(test, then, self.evaluate(node.orelse, context.given(test.false)))

    def _compare(self, node: ast.Compare, context: Context) -> Value:
        operands = [self.evaluate(each, context) for each in (node.left, *node.comparators)]
        result = YES
        for left, relation, right in zip(operands, node.ops, operands[1:], strict=False):
            result &= compare(left, relation, right)
        return result

    def _tuple(self, node: ast.Tuple | ast.List | ast.Set, context: Context) -> Value:
        items = [self.evaluate(each, context) for each in node.elts]
        if not all(isinstance(item, Const) for item in items):
            return None
        return Const((list if isinstance(node, ast.List) else tuple)(item.value for item in items))

    _list = _set = _tuple

    def _dict(self, node: ast.Dict, context: Context) -> Value:
        pairs = [
            (self.evaluate(k, context), self.evaluate(v, context)) for k, v in zip(node.keys, node.values, strict=True)
        ]
        return DictValue({name: (ALWAYS, value) for key, value in pairs if (name := text_of(key))})

    def _subscript(self, node: ast.Subscript, context: Context) -> Value:
        return self.item(self.evaluate(node.value, context), self.evaluate(node.slice, context))

    def item(self, container: Value, key: Value) -> Value:
        if isinstance(container, InstallCheck) and key in (Const(0), Const(1)):
            return self.environment.version_of(container.package or "") if key.value else container
        if isinstance(container, VersionOf):
            return VersionOf(container.package, "major") if container.part and key == Const(0) else container
        if isinstance(container, DictValue) and (name := text_of(key)) in container.entries:
            return container.entries[name or ""][1]
        return None

"""Evaluate expressions as far as the source allows, and note what they use from other packages."""

from __future__ import annotations

import abc
import ast
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from envforge.analysis.source.conditions import ALWAYS, NEVER, NO, UNSURE, YES, Condition, Truth, both
from envforge.analysis.source.idioms import NOT_AN_IDIOM, Surroundings, as_strict_as, method_result
from envforge.analysis.source.values import (
    Arguments,
    Class,
    Const,
    Function,
    Instance,
    Keywords,
    Probe,
    Ref,
    Scope,
    Value,
    VersionOf,
    choose,
    compare,
    text_of,
    truth,
)


class Place(NamedTuple):
    """Where the trace stands."""

    scope: Scope
    condition: Condition = ALWAYS
    guarded: bool = False  # a handler would swallow a failure here
    depth: int = 0  # of calls

    def given(self, condition: Condition) -> Place:
        return self._replace(condition=both(self.condition, condition))


class Expressions(abc.ABC):
    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings

    @abc.abstractmethod
    def note(self, kind: str, name: str, place: Place, keyword: str = "") -> None: ...

    @abc.abstractmethod
    def resolved(self, value: Value) -> Value:
        """What a name of the package's own stands for; anything else is returned as it is."""

    @abc.abstractmethod
    def run(self, function: Function, arguments: Arguments, place: Place) -> Value: ...

    def evaluate(self, node: ast.AST | None, place: Place) -> Value:
        if node is None or place.condition == NEVER:
            return None
        if handler := getattr(self, f"_{type(node).__name__.lower()}", None):
            return handler(node, place)
        if not isinstance(node, (ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)):
            for child in ast.iter_child_nodes(node):
                self.evaluate(child, place)
        return None

    def test(self, node: ast.expr, place: Place) -> Truth:
        return truth(self.evaluate(node, place))

    def _constant(self, node: ast.Constant, place: Place) -> Value:
        return Const(node.value)

    def _name(self, node: ast.Name, place: Place) -> Value:
        value = self.resolved(place.scope.get(node.id))
        if isinstance(value, Ref) and value.name.endswith(".TYPE_CHECKING"):
            return Const(False)
        return self.surroundings.by_name(node.id) if value is None else value

    def _attribute(self, node: ast.Attribute, place: Place) -> Value:
        return self.attribute(self.evaluate(node.value, place), node.attr, place)

    def attribute(self, owner: Value, name: str, place: Place) -> Value:
        if isinstance(owner, Ref):
            if name in ("__version__", "TYPE_CHECKING"):
                return Const(False) if name == "TYPE_CHECKING" else self.surroundings.version_of(owner.name)
            self.note("attribute", f"{owner.name}.{name}", place)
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

    def _call(self, node: ast.Call, place: Place) -> Value:
        receiver = self.evaluate(node.func.value, place) if isinstance(node.func, ast.Attribute) else None
        if isinstance(node.func, ast.Attribute):
            callee = self.attribute(receiver, node.func.attr, place)
        else:
            callee = self.evaluate(node.func, place)
        arguments, keywords = self._arguments(node, place)
        if isinstance(receiver, (Const, VersionOf)) and isinstance(node.func, ast.Attribute):
            return method_result(receiver, node.func.attr, arguments)
        name = callee.name if isinstance(callee, Ref) else callee.node.name if isinstance(callee, Function) else ""
        if name == "builtins.super" and isinstance(own := place.scope.get("self"), Instance):
            return Instance(own.of, place.scope.owner)
        if (refusal := self.surroundings.refusal(name, arguments)) != UNSURE:
            self.note("raise", text_of(arguments.positional[0]) or "", place.given(refusal.true), "require_version")
            return None
        if (result := self.surroundings.call(name, arguments)) is not NOT_AN_IDIOM:
            return as_strict_as(callee, result)
        for keyword, condition in keywords.items() if isinstance(callee, Ref) else ():
            self.note("keyword", name, place.given(condition), keyword)
        return self.call(callee, arguments, place)

    def call(self, callee: Value, arguments: Arguments, place: Place) -> Value:
        # A method that is handed over, as Trainer hands over its training loop, is there to be called.
        for handed in (each for each in arguments.positional if isinstance(each, Function) and each.receiver):
            self.run(handed, Arguments([], {}, whole=False), place)
        if isinstance(callee, Function):
            return self.run(callee, arguments, place)
        if isinstance(callee, Class):
            for special in ("__init__", "__post_init__"):
                if isinstance(method := self._member(Instance(callee), special), Function):
                    self.run(method, arguments, place)
        is_class = isinstance(callee, Ref) and callee.name.rpartition(".")[2][:1].isupper()
        return Instance(callee) if is_class or isinstance(callee, Class) else None

    def _arguments(self, node: ast.Call, place: Place) -> tuple[Arguments, dict[str, Condition]]:
        positional = [self.evaluate(each, place) for each in node.args]
        named, keywords = {}, {}
        for each in node.keywords:
            value = self.evaluate(each.value, place)
            if each.arg:
                named[each.arg], keywords[each.arg] = value, ALWAYS
            elif isinstance(value, Keywords):
                keywords.update({key: condition for key, (condition, _) in value.entries.items()})
        whole = all(each.arg for each in node.keywords) and not any(isinstance(each, ast.Starred) for each in node.args)
        return Arguments(positional, named, whole), keywords

    def _boolop(self, node: ast.BoolOp, place: Place) -> Value:
        is_and = isinstance(node.op, ast.And)
        result = YES if is_and else NO
        for operand in node.values:
            reached = result.true if is_and else result.false
            # An operand that may not be reached can still settle the result.
            here = place.given(reached) if reached else place._replace(guarded=True)
            outcome = self.test(operand, here)
            result = result & outcome if is_and else result | outcome
        return result

    def _unaryop(self, node: ast.UnaryOp, place: Place) -> Value:
        operand = self.evaluate(node.operand, place)
        return ~truth(operand) if isinstance(node.op, ast.Not) else None

    def _ifexp(self, node: ast.IfExp, place: Place) -> Value:
        test = self.test(node.test, place)
        then = self.evaluate(node.body, place.given(test.true))
        return choose(test, then, self.evaluate(node.orelse, place.given(test.false)))

    def _compare(self, node: ast.Compare, place: Place) -> Value:
        operands = [self.evaluate(each, place) for each in (node.left, *node.comparators)]
        result = YES
        for left, relation, right in zip(operands, node.ops, operands[1:], strict=False):
            result &= compare(left, relation, right)
        return result

    def _tuple(self, node: ast.Tuple | ast.List | ast.Set, place: Place) -> Value:
        items = [self.evaluate(each, place) for each in node.elts]
        if not all(isinstance(item, Const) for item in items):
            return None
        return Const((list if isinstance(node, ast.List) else tuple)(item.value for item in items))

    _list = _set = _tuple

    def _dict(self, node: ast.Dict, place: Place) -> Value:
        pairs = [
            (self.evaluate(k, place), self.evaluate(v, place)) for k, v in zip(node.keys, node.values, strict=True)
        ]
        return Keywords({name: (ALWAYS, value) for key, value in pairs if (name := text_of(key))})

    def _subscript(self, node: ast.Subscript, place: Place) -> Value:
        container, key = self.evaluate(node.value, place), self.evaluate(node.slice, place)
        if isinstance(container, Probe) and key in (Const(0), Const(1)):
            return self.surroundings.version_of(container.package or "") if key.value else container
        if isinstance(container, VersionOf):
            return VersionOf(container.package, "major") if container.part and key == Const(0) else container
        if isinstance(container, Keywords) and (name := text_of(key)) in container.entries:
            return container.entries[name or ""][1]
        return None

"""What the tracer knows about a value. None stands for an unknown value."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

from envforge.analysis.source.conditions import NO, UNDECIDED, YES, Atom, PathCondition, Truth

Value = Any
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


@dataclass(frozen=True)
class Const:
    value: Any


@dataclass(frozen=True)
class Ref:
    """Something that was imported, by its dotted name."""

    name: str


@dataclass(frozen=True)
class VersionOf:
    package: str
    part: str = ""  # "major", or "release" for a tuple


@dataclass(frozen=True)
class InstallCheck:
    """The answer to "is it installed?", which some helpers give as a pair with the version."""

    truth: Truth
    package: str | None


@dataclass(eq=False)
class Scope:
    module: str
    names: dict[str, Value] = field(default_factory=dict)
    outer: Scope | None = None
    owner: Class | None = None  # the class whose method this is

    def get(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        return self.outer.get(name) if self.outer else Ref(f"builtins.{name}")


@dataclass(eq=False)
class Class:
    bases: list[Value]
    members: dict[str, Value] = field(default_factory=dict)
    attributes: dict[str, Value] = field(default_factory=dict)  # objects that its methods store on self


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef
    scope: Scope
    owner: Class | None = None
    receiver: Value = None


@dataclass(frozen=True)
class Instance:
    of: Class | Ref
    above: Class | None = None  # super(): look past this class


@dataclass(eq=False)
class DictValue:
    """A dictionary, with the condition under which each key was put in."""

    entries: dict[str, tuple[PathCondition, Value]]


class Arguments(NamedTuple):
    positional: list[Value]
    named: dict[str, Value]
    complete: bool  # no * or ** hides further ones


def truth(value: Value) -> Truth:
    if isinstance(value, InstallCheck):
        return value.truth
    if isinstance(value, Const) and not isinstance(value.value, list):  # a list may have grown since
        return YES if value.value else NO
    return value if isinstance(value, Truth) else UNDECIDED


def text_of(value: Value) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None


def choose(test: Truth, then: Value, otherwise: Value) -> Value:
    """The value of a name that two branches set."""
    if test in (YES, NO) or then is otherwise or (type(then) is type(otherwise) and then == otherwise):
        return otherwise if test == NO else then
    for version, fallback in ((then, otherwise), (otherwise, then)):
        if isinstance(version, VersionOf) and isinstance(fallback, Const):  # "N/A"
            return version
    if all(
        isinstance(each, (Truth, InstallCheck)) or each in (Const(True), Const(False)) for each in (then, otherwise)
    ):
        return (test & truth(then)) | (~test & truth(otherwise))
    return None


def compare(left: Value, relation: ast.cmpop, right: Value) -> Truth:
    if isinstance(relation, (ast.Is, ast.IsNot)):
        same = (
            ~left.truth
            if isinstance(left, InstallCheck) and right == Const(None)
            else _compare_constants(left, "==", right)
        )
        return same if isinstance(relation, ast.Is) else ~same
    if isinstance(relation, (ast.In, ast.NotIn)):
        within = _contains(right, left)
        return within if isinstance(relation, ast.In) else ~within
    return compare_versions(left, _RELATIONS[type(relation)], right)


def _contains(container: Value, item: Value) -> Truth:
    if isinstance(container, DictValue) and text_of(item) in container.entries:
        return YES
    if isinstance(container, Const) and isinstance(container.value, tuple) and isinstance(item, Const):
        return YES if item.value in container.value else NO
    return UNDECIDED


def compare_versions(left: Value, relation: str, right: Value) -> Truth:
    if isinstance(right, VersionOf):
        left, relation, right = right, _MIRRORED[relation], left
    if not (isinstance(left, VersionOf) and isinstance(right, Const)):
        return _compare_constants(left, relation, right)
    bound = right.value
    if left.part == "major" and isinstance(bound, int):
        at_least, beyond = (Truth.of(Atom(left.package, ">=", str(each))) for each in (bound, bound + 1))
        by_relation = {">=": at_least, "<": ~at_least, ">": beyond, "<=": ~beyond, "==": at_least & ~beyond}
        return by_relation.get(relation, ~(at_least & ~beyond))
    if isinstance(bound, tuple) and relation in (">=", "<"):
        bound = ".".join(map(str, bound))
    version = as_version(bound)
    if version is None or (left.part and relation not in (">=", "<")):
        return NO if bound == "N/A" and relation == "==" else UNDECIDED
    return Truth.of(Atom(left.package, relation, str(version)))


def _compare_constants(left: Value, relation: str, right: Value) -> Truth:
    if not (isinstance(left, Const) and isinstance(right, Const)):
        return UNDECIDED
    try:
        return YES if OPERATORS[relation](left.value, right.value) else NO
    except TypeError:
        return UNDECIDED


def as_version(value: object) -> Version | None:
    try:
        return Version(str(value)) if isinstance(value, (str, Version)) else None
    except InvalidVersion:
        return None

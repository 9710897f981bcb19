"""Does a method of the user's subclass take the arguments that the library's class calls it with?"""

from __future__ import annotations

import ast
import inspect
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.FunctionDef, ast.Lambda)
_READS_SIGNATURES = {"signature", "getfullargspec", "co_varnames"}


class Misfit(NamedTuple):
    """A call in the library that an override refuses."""

    call: str
    error: str  # in Python's words
    is_certain: bool
    lacking: str  # the parameters to add, if that is the cure
    leading: Sequence[str]  # the library's methods that lead to the call
    others: Sequence[str]

    def is_avoided_by(self, called: Collection[str]) -> bool:
        """Whether code that calls these names works the object itself, and only by methods that lead elsewhere."""
        is_led = any(name in called or name.startswith("__") for name in self.leading)
        return not is_led and any(name in called and not name.startswith("__") for name in self.others)


def describe(method: ast.FunctionDef, replaced: Iterable[str]) -> str:
    """An override as the detail of a need. `replaced` are the library's methods that never run in this subclass."""
    declared, kind = method.args, inspect.Parameter
    parameters = [(one.arg, kind.POSITIONAL_OR_KEYWORD) for one in (*declared.posonlyargs, *declared.args)]
    optional = {name for name, _ in parameters[len(parameters) - len(declared.defaults) :]}
    optional |= {one.arg for one, default in zip(declared.kwonlyargs, declared.kw_defaults, strict=True) if default}
    rest = (
        *((one.arg, kind.VAR_POSITIONAL) for one in [declared.vararg] if one),
        *((one.arg, kind.KEYWORD_ONLY) for one in declared.kwonlyargs),
        *((one.arg, kind.VAR_KEYWORD) for one in [declared.kwarg] if one),
    )
    kinds = dict([*parameters, *rest])  # a name that is there twice parses, though it does not compile
    described = sorted(((name, how, name in optional) for name, how in kinds.items()), key=lambda one: one[1:])
    return json.dumps([described, sorted(replaced)])


def replacing(described: str, methods: Iterable[str]) -> str:
    """The override, in a subclass that replaces further methods."""
    parameters, replaced = json.loads(described)
    return json.dumps([parameters, sorted({*replaced, *methods})])


def calls_its_parent(method: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether it mentions a method of its own name, as `super().step()` does."""
    return any(isinstance(node, ast.Attribute) and node.attr == method.name for node in ast.walk(method))


def misfit(name: str, described: str, lineage: Sequence[ast.ClassDef]) -> Misfit | None:
    """A call of `self.<name>` that the override refuses. It is certain if so is every call that is under no branch."""
    parameters, replaced = json.loads(described)
    empty = inspect.Parameter.empty
    signature = inspect.Signature(
        [inspect.Parameter(one, how, default=None if is_optional else empty) for one, how, is_optional in parameters]
    )
    running = list(_running(lineage, set(replaced)))
    errors = [
        (call, is_plain, _error(signature, call, is_plain=is_plain), method.name)
        for method in running
        for call, is_plain in _calls(method.body, name, plain=True)
        if not _reads_signatures(method)
    ]
    plain = [error for _, is_plain, error, _ in errors if is_plain]
    is_certain = bool(plain) and all(plain)
    # A private method has callers that few runs reach, as `Module._apply` has `to_empty`.
    for call, _, error, _ in sorted(errors, key=lambda found: not found[1]):
        if error and (is_certain or not name.startswith("_")):
            callers = {caller for _, is_plain, refused, caller in errors if refused and (is_plain or not is_certain)}
            leading = _leading_to(callers, running)
            others = {*replaced, *(method.name for method in running)} - leading
            symptom, lacking = f"TypeError: {name}() {error}", ", ".join(_lacking(signature, call))
            return Misfit(ast.unparse(call), symptom, is_certain, lacking, sorted(leading), sorted(others))
    return None


def _leading_to(names: set[str], methods: Sequence[ast.FunctionDef]) -> set[str]:
    """The names, with each method that mentions one of them on `self`, and so on."""
    mentions = [
        (method.name, node.attr)
        for method in methods
        for node in ast.walk(method)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
    ]
    while further := {caller for caller, mentioned in mentions if mentioned in names} - names:
        names = names | further
    return names


def _lacking(signature: inspect.Signature, call: ast.Call) -> Iterator[str]:
    """A parameter for each argument that the override has no place for."""
    kind, kinds = inspect.Parameter, [parameter.kind for parameter in signature.parameters.values()]
    extra = [] if kind.VAR_POSITIONAL in kinds else call.args[max(kinds.count(kind.POSITIONAL_OR_KEYWORD) - 1, 0) :]
    names = [getattr(argument, "id", "") for argument in extra]
    is_named = all(name and name not in signature.parameters for name in names)
    yield from (f"{name}=None" for name in names) if is_named else ["*args"]
    for keyword in () if kind.VAR_KEYWORD in kinds else call.keywords:
        if keyword.arg and keyword.arg not in signature.parameters:
            yield f"{keyword.arg}=None"


def _reads_signatures(method: ast.FunctionDef) -> bool:
    words = (getattr(node, "attr", None) or getattr(node, "id", None) for node in ast.walk(method))
    return not _READS_SIGNATURES.isdisjoint(words)


def _running(lineage: Sequence[ast.ClassDef], replaced: set[str]) -> Iterator[ast.FunctionDef]:
    """The methods that no subclass replaces."""
    for method in (node for ancestor in lineage for node in ancestor.body if isinstance(node, ast.FunctionDef)):
        if method.name not in replaced:
            yield method
        if not calls_its_parent(method):
            replaced.add(method.name)


def _calls(nodes: Iterable[ast.AST], name: str, *, plain: bool) -> Iterator[tuple[ast.Call, bool]]:
    """Each call of `self.<name>` whose error no handler may swallow, and whether it is under no branch."""
    for node in nodes:
        match node:
            case ast.Try(handlers=handlers) if not all(isinstance(one.body[-1], ast.Raise) for one in handlers):
                continue
            case ast.Call(ast.Attribute(ast.Name("self"), called)) if called == name:
                yield node, plain
        yield from _calls(ast.iter_child_nodes(node), name, plain=plain and not isinstance(node, _BRANCHES))


def _error(signature: inspect.Signature, call: ast.Call, *, is_plain: bool) -> str:
    # A branch that passes a constant, such as `return_outputs=True`, asks for a mode that a script may never use.
    if not is_plain and any(isinstance(keyword.value, ast.Constant) for keyword in call.keywords):
        return ""
    given = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    named = {keyword.arg: keyword for keyword in call.keywords if keyword.arg}
    is_complete = len(given) + len(named) == len(call.args) + len(call.keywords)
    try:
        (signature.bind if is_complete else signature.bind_partial)("self", *given, **named)
    except TypeError as error:
        return str(error)
    return ""

"""The names that one module defines, read from its source."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from envforge.analysis.api.needs import convention
from envforge.analysis.syntax import parse_function, parse_without_bodies, try_parse

_TREES_KEPT = 4  # enough for a module's outline and its trace to share a parse; more would slow the garbage collector


@dataclass(frozen=True)
class Module:
    pass


@dataclass(frozen=True)
class Variable:
    pass


@dataclass(frozen=True)
class Alias:
    """An imported name."""

    target: str  # dotted


@dataclass(frozen=True)
class Function:
    keywords: Sequence[str] | None  # None if it accepts any
    positional: int | None = None  # how many arguments it takes by position, beside `self`; None for any number


@dataclass(frozen=True)
class Class:
    bases: Sequence[str | None]  # dotted, as names of its module; None for one that is computed
    members: Mapping[str, Node]
    fields: Sequence[str] | None  # None unless it is a dataclass


Node = Module | Variable | Alias | Function | Class
_NODE_TYPES = {kind.__name__: kind for kind in (Variable, Alias, Function, Class)}


@dataclass
class Outline:
    """What one source file or stub binds at its top level, in any branch."""

    names: dict[str, Node] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)  # the modules that it imports * from
    exported: list[str] | None = None  # __all__, if that is a plain list
    mentions: list[str] = field(default_factory=list)  # a lazy module may serve any name that it spells
    scans: bool = False  # it is lazy, and serves the __all__ of every file below it
    is_parsed: bool = True  # if not, it may bind anything

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "names": _nodes_to_json(self.names)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Outline:
        return cls(**{**stored, "names": _nodes_from_json(stored["names"])})


def _nodes_to_json(nodes: Mapping[str, Node]) -> dict[str, Any]:
    def fields(node: Node) -> dict[str, Any]:
        return {**vars(node), "members": _nodes_to_json(node.members)} if isinstance(node, Class) else vars(node)

    return {name: (type(node).__name__, fields(node)) for name, node in nodes.items()}


def _nodes_from_json(stored: Mapping[str, Any]) -> dict[str, Node]:
    def node(kind: str, fields: dict[str, Any]) -> Any:
        members = {"members": _nodes_from_json(fields["members"])} if "members" in fields else {}
        return _NODE_TYPES[kind](**{**fields, **members})

    return {name: node(*entry) for name, entry in stored.items()}


@functools.lru_cache(maxsize=_TREES_KEPT)
def parse(source: bytes) -> ast.Module | None:
    """The syntax tree of a file in a wheel, without the bodies of its functions. None if it is not Python 3."""
    return parse_without_bodies(source)


def absolute(node: ast.ImportFrom, module: str, *, is_package: bool) -> str:
    """The full name of the module that an import in `module` takes its names from."""
    if not node.level:
        return node.module or ""
    parts = module.split(".")
    return ".".join([*parts[: len(parts) - node.level + is_package], *filter(None, [node.module])])


def dotted(node: ast.expr) -> str | None:
    """The name that an expression spells, if it is one."""
    if isinstance(node, ast.Subscript):  # Generic[T]
        return dotted(node.value)
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def decorator_names(node: ast.ClassDef | ast.FunctionDef) -> list[str]:
    return [dotted(call.func if isinstance(call, ast.Call) else call) or "" for call in node.decorator_list]


def is_dummy(name: str) -> bool:
    """Whether a dotted name leads into a module of stand-ins for what a missing dependency would supply."""
    return f".{convention('dummy-prefix')}" in name


def outline(source: bytes, module: str, *, is_package: bool) -> Outline:
    """The outline of the file that holds `module`."""
    tree = parse(source)
    found = Outline(scans=convention("scanning-call").encode() in source, is_parsed=tree is not None)
    for statement in flattened(tree.body if tree else ()):
        if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
            found.stars.append(absolute(statement, module, is_package=is_package))
        for name, node in _definitions(statement, source, module, is_package):
            # The fallback for a missing dependency says nothing about the real thing.
            is_fallback = isinstance(node, Variable) or (isinstance(node, Alias) and is_dummy(node.target))
            if not (is_fallback and name in found.names):
                found.names[name] = node
    for statement in tree.body if tree else ():
        match statement:  # a second name for a class
            case ast.Assign([ast.Name(name)], ast.Name(first)) if isinstance(found.names.get(first), Class):
                if found.names[name] == Variable() and len(re.findall(rf"\b{name} *=".encode(), source)) == 1:
                    found.names[name] = Alias(f"{module}.{first}")
    if source.count(b"__all__") == 1:
        found.exported = exported_names(source)
    if ("__getattr__" in found.names or b"sys.modules[__name__]" in source) and (tree := try_parse(source)):
        members = (name for node in found.names.values() if isinstance(node, Class) for name in node.members)
        found.mentions = sorted({*_quoted_names(tree), *members} - found.names.keys())
    return found


def exported_names(source: bytes) -> list[str] | None:
    """The module's `__all__`, if that is a plain list. It is not parsed, as a package may have thousands of files."""
    start = source.rfind(b"\n__all__") + 1
    listed = re.match(rb"__all__\s*=\s*[\[(]([^\])*]*)[\])][ \t]*(\n|#|$)", source[start:])
    return [name.decode() for name in re.findall(rb"""["'](\w+)["']""", listed[1])] if listed else None


def _quoted_names(tree: ast.AST) -> Iterator[str]:
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return (word for word in constants if isinstance(word, str) and word.isidentifier())


def flattened(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The statements of every branch."""
    for node in body:
        if isinstance(node, (ast.If, ast.Try, ast.With, ast.For, ast.ExceptHandler)):
            for part in ("handlers", "body", "orelse", "finalbody"):
                yield from flattened(getattr(node, part, ()))
        else:
            yield node


def _definitions(statement: ast.AST, source: bytes, module: str, is_package: bool) -> Iterator[tuple[str, Node]]:
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
        yield statement.name, _function(statement)
    elif isinstance(statement, ast.ClassDef):
        yield statement.name, _class(statement, source, module)
    elif isinstance(statement, ast.Import):
        for alias in statement.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, Alias(alias.name if alias.asname else top)
    elif isinstance(statement, ast.ImportFrom):
        origin = absolute(statement, module, is_package=is_package)
        named = (alias for alias in statement.names if alias.name != "*")
        yield from ((alias.asname or alias.name, Alias(f"{origin}.{alias.name}")) for alias in named)
    elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        for node in (node for target in targets for node in ast.walk(target)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id, Variable()


def _function(definition: ast.FunctionDef | ast.AsyncFunctionDef) -> Function:
    """A keyword that one of its decorators spells is taken to be accepted too."""
    arguments, decorators = definition.args, definition.decorator_list
    if any(dotted(decorator) in ("overload", "property") for decorator in decorators):
        return Function(None)
    by_position = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    positional = None if arguments.vararg else len(by_position) - (by_position[:1] in (["self"], ["cls"]))
    if arguments.kwarg:
        return Function(None, positional)
    named = [argument.arg for argument in (*arguments.args, *arguments.kwonlyargs)]
    spelled = (word for decorator in decorators for word in _quoted_names(decorator))
    return Function([*(name for name in named if name not in ("self", "cls")), *spelled], positional)


def _class(definition: ast.ClassDef, source: bytes, module: str) -> Class:
    statements = list(flattened(definition.body))
    members = dict(member for statement in statements for member in _definitions(statement, source, module, False))
    for method in (node for node in statements if isinstance(node, ast.FunctionDef) and node.name == "__init__"):
        for name in _stored_attributes(parse_function(source, method.lineno, method.end_lineno or method.lineno)):
            members.setdefault(name, Variable())
    annotated = (statement.target for statement in statements if isinstance(statement, ast.AnnAssign))
    is_dataclass = any(name.endswith("dataclass") for name in decorator_names(definition))
    fields = [target.id for target in annotated if isinstance(target, ast.Name)] if is_dataclass else None
    bases = (name for name in map(dotted, definition.bases) if name not in ("object", "ABC", "Generic"))
    return Class([name and f"{module}.{name}" for name in bases], members, fields)


def _stored_attributes(function: ast.FunctionDef | None) -> Iterator[str]:
    stack: list[ast.AST] = [*function.body] if function else []
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
        elif not isinstance(node, (ast.Call, ast.Name, ast.Constant)):  # most nodes are in these, which store none
            stack.extend(ast.iter_child_nodes(node))

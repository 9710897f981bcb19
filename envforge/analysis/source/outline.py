"""The names that one module defines, read from its source."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from envforge.analysis.syntax import try_parse

# As JSON: ["alias", dotted], ["def", keywords or None for any], ["class", bases, members, fields or None], ["value"].
Entry = list[Any]


class Outline(TypedDict):
    names: dict[str, Entry]
    stars: list[str]  # modules that it imports * from
    exported: list[str] | None  # __all__, if that is a plain list
    mentions: list[str]  # a lazy module may serve any name that it spells
    scans: bool  # it is lazy, and serves the __all__ of every file below it


@functools.lru_cache(maxsize=300)  # the next release has mostly the same files
def parse(source: bytes) -> ast.Module:
    """A file that does not parse defines and uses nothing."""
    return try_parse(source) or ast.Module([], [])


def absolute(node: ast.ImportFrom, module: str, *, is_package: bool) -> str:
    if not node.level:
        return node.module or ""
    parts = module.split(".")
    return ".".join([*parts[: len(parts) - node.level + is_package], *filter(None, [node.module])])


def dotted(node: ast.expr) -> str | None:
    if isinstance(node, ast.Subscript):  # Generic[T]
        return dotted(node.value)
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def outline(source: bytes, module: str, *, is_package: bool) -> Outline:
    tree = parse(source)
    found = Outline(names={}, stars=[], exported=None, mentions=[], scans=b"define_import_structure(" in source)
    for node in _flattened(tree.body):
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            found["stars"].append(absolute(node, module, is_package=is_package))
        for name, entry in _definitions(node, module, is_package):
            # The fallback for a missing dependency says nothing about the real thing.
            fallback = entry == ["value"] or (entry[0] == "alias" and "dummy" in entry[1])
            if not (fallback and name in found["names"]):
                found["names"][name] = entry
    if source.count(b"__all__") == 1:
        found["exported"] = exported_names(source)
    if "__getattr__" in found["names"] or b"sys.modules[__name__]" in source:
        words = (each.value for each in ast.walk(tree) if isinstance(each, ast.Constant))
        members = (name for entry in found["names"].values() if entry[0] == "class" for name in entry[2])
        spelled = {word for word in words if isinstance(word, str) and word.isidentifier()}
        found["mentions"] = sorted({*spelled, *members} - found["names"].keys())
    return found


def exported_names(source: bytes) -> list[str] | None:
    """Without parsing: transformers has thousands of model files."""
    start = source.rfind(b"\n__all__") + 1
    listed = re.match(rb"__all__\s*=\s*[\[(]([^\])*]*)[\])][ \t]*(\n|#|$)", source[start:])
    return [name.decode() for name in re.findall(rb"""["'](\w+)["']""", listed[1])] if listed else None


def _flattened(body: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The statements of every branch."""
    for node in body:
        if isinstance(node, (ast.If, ast.Try, ast.With, ast.For, ast.ExceptHandler)):
            for part in ("handlers", "body", "orelse", "finalbody"):
                yield from _flattened(getattr(node, part, ()))
        else:
            yield node


def _definitions(node: ast.AST, module: str, is_package: bool) -> Iterator[tuple[str, Entry]]:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        yield node.name, ["def", _keywords(node)]
    elif isinstance(node, ast.ClassDef):
        yield node.name, _class(node, module)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, ["alias", alias.name if alias.asname else top]
    elif isinstance(node, ast.ImportFrom):
        origin = absolute(node, module, is_package=is_package)
        yield from (
            (each.asname or each.name, ["alias", f"{origin}.{each.name}"]) for each in node.names if each.name != "*"
        )
    elif isinstance(node, (ast.Assign, ast.AnnAssign)):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            named = (
                each for each in ast.walk(target) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
            )
            yield from ((each.id, ["value"]) for each in named)


def _keywords(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[str] | None:
    """A decorator that spells a keyword, as deprecate_kwarg does, is taken to accept it."""
    arguments = function.args
    if arguments.kwarg or any(dotted(each) in ("overload", "property") for each in function.decorator_list):
        return None
    spelled = (
        each.value for node in function.decorator_list for each in ast.walk(node) if isinstance(each, ast.Constant)
    )
    named = [each.arg for each in (*arguments.args, *arguments.kwonlyargs) if each.arg not in ("self", "cls")]
    return [*named, *(word for word in spelled if isinstance(word, str) and word.isidentifier())]


def _class(node: ast.ClassDef, module: str) -> Entry:
    statements = list(_flattened(node.body))
    members = {name: entry for each in statements for name, entry in _definitions(each, module, False)}
    for method in (each for each in statements if isinstance(each, ast.FunctionDef) and each.name == "__init__"):
        stored = (
            each for each in ast.walk(method) if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)
        )
        members.update({each.attr: ["value"] for each in stored if each.attr not in members})
    decorators = [dotted(each.func if isinstance(each, ast.Call) else each) or "" for each in node.decorator_list]
    fields = None
    if any(name.endswith("dataclass") for name in decorators):
        fields = [
            each.target.id
            for each in statements
            if isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name)
        ]
    bases = [
        name and f"{module}.{name}" for name in map(dotted, node.bases) if name not in ("object", "ABC", "Generic")
    ]
    return ["class", bases, members, fields]

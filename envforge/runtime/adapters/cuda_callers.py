"""Who asks about the GPU, the project or a library, and whether that code can do without one.

Code that has its own way for the CPU does better on that than on the stand-in: its way for a GPU may need a kernel.
"""

import ast
import functools
import glob
import linecache
import os
import re
import sys
from typing import Any

INSISTS, CHOOSES, UNCLEAR = "insists", "chooses", "unclear"
_EXITS = ("exit", "_exit", "quit")


def is_project(frame: Any) -> bool:
    return not _is_installed(frame.f_code.co_filename)


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8 has no `cache`)
def _is_installed(file: str) -> bool:
    if re.search(r"[/\\](site|dist)-packages[/\\]|^<frozen ", file):
        return True
    folders = (entry for entry in sys.path[1:] if file.startswith(os.path.join(str(entry), "")) and entry)
    return any(
        folder == os.path.dirname(os.__file__) or glob.glob(os.path.join(glob.escape(folder), "*.dist-info"))
        for folder in folders
    )


def attitude(frame: Any, name: str) -> str:
    """What the code that is running in `frame` does with the answer of the function or attribute `name`."""
    found = _attitude_at(frame.f_code, frame.f_lineno, name)
    if found is None:  # it returns the answer
        return attitude(frame.f_back, frame.f_code.co_name) if frame.f_back else UNCLEAR
    return found


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _attitude_at(code: Any, line: int, name: str) -> "str | None":
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError):
        return INSISTS
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    mentions = [node for node in _reads(tree, name) if node.lineno >= line - 1]
    if not mentions:  # there is no source, as under `python -c`
        return UNCLEAR if tree.body else INSISTS
    user, found = _use_of(min(mentions, key=lambda node: abs(node.lineno - line)), parents, tree)
    if isinstance(user, ast.Return):
        return None
    if isinstance(user, ast.Assign) and found == UNCLEAR:
        later = (node for target in user.targets for node in _reads(tree, _name_of(target)))
        return INSISTS if any(_use_of(node, parents, tree)[1] == INSISTS for node in later) else UNCLEAR
    return found


def _name_of(node: Any) -> Any:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _reads(tree: Any, name: Any) -> "list[Any]":
    names = (node for node in ast.walk(tree) if isinstance(node, (ast.Name, ast.Attribute)))
    return [node for node in names if _name_of(node) == name and isinstance(node.ctx, ast.Load)]


def _use_of(node: Any, parents: Any, tree: Any) -> "tuple[Any, str]":
    """The statement or conditional expression that takes a value, and its attitude."""
    is_negated = False
    while not isinstance(node, ast.stmt):
        inner, node = node, parents[node]
        is_negated ^= isinstance(node, ast.UnaryOp) or _tests_for_none(node)
        if isinstance(node, ast.IfExp) and inner is node.test:
            return node, CHOOSES
    if isinstance(node, ast.Assert):
        return node, UNCLEAR if is_negated else INSISTS
    if not isinstance(node, ast.If):
        return node, UNCLEAR
    with_gpu, without = (node.orelse, node.body) if is_negated else (node.body, node.orelse)
    if _gives_up(without, getattr(parents[node], "name", None)):
        return node, INSISTS
    if without:
        return node, CHOOSES
    return node, INSISTS if _is_needed(with_gpu, tree) else UNCLEAR


def _tests_for_none(node: Any) -> bool:
    """Whether it is a comparison such as `count == 0`, `count < 1` or `available is False`."""
    if not isinstance(node, ast.Compare):
        return False
    value = next((value for _, value in ast.iter_fields(node.comparators[0])), None)
    return isinstance(node.ops[0], (ast.Lt, ast.LtE)) or (isinstance(node.ops[0], (ast.Eq, ast.Is)) and value == 0)


def _gives_up(block: Any, function: "str | None") -> bool:
    """Whether it ends the program."""
    calls = [_name_of(getattr(statement.value, "func", None)) for statement in block if isinstance(statement, ast.Expr)]
    endings = (ast.Raise, ast.Assert, ast.Return) if function == "main" else (ast.Raise, ast.Assert)
    return any(isinstance(statement, endings) for statement in block) or any(name in _EXITS for name in calls)


def _is_needed(block: Any, tree: Any) -> bool:
    """Whether only this block sets a name that the rest of the file reads outside any `if`."""
    inside = {node for statement in block for node in ast.walk(statement)}
    guarded = {node for test in ast.walk(tree) if isinstance(test, (ast.If, ast.IfExp)) for node in ast.walk(test)}
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    own = {node.id for node in names if node in inside and isinstance(node.ctx, ast.Store)}
    own -= {node.id for node in names if node not in inside and isinstance(node.ctx, ast.Store)}
    own -= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    return any(node.id in own and node not in guarded for node in names)

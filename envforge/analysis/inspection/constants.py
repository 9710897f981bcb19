"""Work out the small computations on strings and tuples by which packages take a version apart."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from packaging.version import Version

from envforge.analysis.source.conditions import ALWAYS
from envforge.analysis.source.expressions import Context, Expressions
from envforge.analysis.source.values import Const, Scope, Value, truth

MAX_ITEMS = 8
BUILTINS: dict[str, Callable[[Any], object]] = {"builtins.int": int, "builtins.len": len, "builtins.tuple": tuple}
STRING_METHODS = {"split", "rsplit", "partition", "startswith", "endswith", "isdigit"}
_VERSION_PARTS = ("major", "minor", "micro", "release", "base_version", "public")


def is_fixed(value: Value) -> bool:
    """A list is not, as it may have changed since it was written."""
    return isinstance(value, Const) and isinstance(value.value, (str, int, tuple))


def computed(function: Callable[..., object], *values: Value) -> Value:
    """`function` is one of Python's own, and is given only plain values."""
    if not all(map(is_fixed, values)):
        return None
    try:
        result = function(*(each.value for each in values))
    except (TypeError, ValueError, IndexError, OverflowError):
        return None
    return Const(tuple(result) if isinstance(result, list) else result)


def version_part(owner: Value, name: str) -> Value:
    is_version = isinstance(owner, Const) and isinstance(owner.value, Version)
    return Const(getattr(owner.value, name)) if is_version and name in _VERSION_PARTS else None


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
    """As a tuple, for one loop over a few known items."""
    loop = node.generators[0]
    items = tracer.evaluate(loop.iter, context)
    is_short = is_fixed(items) and isinstance(items.value, tuple) and len(items.value) <= MAX_ITEMS
    if node.generators[1:] or not is_short or not isinstance(loop.target, ast.Name):
        return None
    results = []
    for item in items.value:
        scope = Scope(context.scope.module, {loop.target.id: Const(item)}, context.scope)
        inside = context._replace(scope=scope, guarded=True)
        tests = [truth(tracer.evaluate(test, inside)) for test in loop.ifs]
        if all(test.true == ALWAYS for test in tests):
            results.append(tracer.evaluate(node.elt, inside))
        elif not any(test.false == ALWAYS for test in tests):
            return None
    return Const(tuple(each.value for each in results)) if all(map(is_fixed, results)) else None

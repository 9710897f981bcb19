"""Follow expressions to the imported names and the keywords that they reach."""

from __future__ import annotations

import ast
import builtins
import contextlib
import dataclasses
import functools
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field

from envforge.analysis.code.model import Call, Code, Place, Use, UseKind
from envforge.core.errors import Origin

_FEATURE_TEST_NAME = re.compile(
    r"(?i:(\w*_)?version(_\w*|__)?)|hasattr|dir|TYPE_CHECKING|find_spec|signature|getfullargspec|co_varnames|platform"
    r"|__dataclass_fields__|is_\w+_(available|supported|greater\w*|less\w*)|get_device_capability|(Loose|Strict)Version"
)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Named:
    """Something imported, or an instance or a subclass of it."""

    paths: tuple[str, ...]  # several only after several star imports
    instance: bool = False
    own: frozenset[str] = frozenset()  # what a subclass defines itself
    consumed: frozenset[str] | None = frozenset()  # the keywords that its `__init__` keeps; None for all
    caveat: str = ""


@dataclass(frozen=True)
class Constant:
    value: object


@dataclass(frozen=True)
class KeywordDict:
    """A dictionary that may end up after `**`, with the keys that it surely has."""

    entries: Mapping[str, tuple[Origin, Value]] = field(default_factory=dict)
    complete: bool = True


@dataclass(frozen=True)
class FeatureTest:
    """The result of asking what is installed. Code that depends on it adapts by itself."""


Value = Named | Constant | KeywordDict | FeatureTest | None
Variables = MutableMapping[str, Value]


def merged(start: Variables, branches: Sequence[Variables], *, is_feature_test: bool) -> Variables:
    """What has changed after one of `branches` has run, each given as the variables that it set.

    `is_feature_test` says that what is installed chose the branch.
    """
    changed: Variables = {}
    for name in dict.fromkeys(name for branch in branches for name in branch):
        values = [branch.get(name, start.get(name)) for branch in branches if name in branch or name in start]
        changed[name] = functools.reduce(functools.partial(either, is_feature_test=is_feature_test), values)
    return changed


def either(one: Value, other: Value, *, is_feature_test: bool) -> Value:
    if one == other:
        return one
    if isinstance(one, KeywordDict) and isinstance(other, KeywordDict):
        return KeywordDict({key: (at, None) for key, (at, _) in one.entries.items() if key in other.entries}, False)
    return FeatureTest() if is_feature_test or FeatureTest() in (one, other) else None


class Evaluator:
    def __init__(self, code: Code, origin: Origin) -> None:
        self.code = code
        self.scope: Variables = {}
        self.stars: list[str] = []
        self.place = Place(origin)
        self.guarded = False
        self.parent: Named | None = None  # what `super()` stands for

    @contextlib.contextmanager
    def under(self, *, guard: bool = False, conditional: bool = False, caveat: str = "") -> Iterator[None]:
        guarded, place = self.guarded, self.place
        self.guarded |= guard
        self.place = place._replace(conditional=place.conditional or conditional, caveat=place.caveat or caveat)
        try:
            yield
        finally:
            self.guarded, self.place = guarded, place

    def at(self, line: int) -> Origin:
        return self.place.origin._replace(line=line)

    def record(self, named: Named, kind: UseKind, origin: Origin, keyword: str | None = None, depth: int = 0) -> None:
        """The last `depth` parts of the name are reached here for the first time."""
        place = self.place._replace(origin=origin, caveat=self.place.caveat or named.caveat)
        if self.guarded and kind in ("module", "import"):
            self.code.guarded_modules.update(path.partition(".")[0] for path in named.paths)
        for path in () if self.guarded else named.paths:
            base = "" if kind in ("module", "import") else path.rsplit(".", depth)[0]
            self.code.uses.append(Use(path, kind, place, keyword, base))

    def refer(self, name: str) -> None:
        names = self.code.references.setdefault(self.place.scope, {})
        names[name] = names.get(name, False) or not (self.place.conditional or self.place.caveat or self.guarded)

    def tests_features(self, node: ast.AST) -> bool:
        return any(
            _FEATURE_TEST_NAME.fullmatch(name) or (isinstance(each, ast.Name) and self.scope.get(name) == FeatureTest())
            for each in ast.walk(node)
            if (name := getattr(each, "id", None) or getattr(each, "attr", None))
        )

    def bind(self, target: ast.AST, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.scope[target.id] = value
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            if isinstance(owner, Named):
                self.code.patched.update(f"{path}.{target.attr}" for path in owner.paths)
            elif isinstance(target.value, ast.Name):
                self.scope[f"{target.value.id}.{target.attr}"] = value  # self.trainer
        elif isinstance(target, ast.Subscript):
            key = self.evaluate(target.slice)
            self.evaluate(target.value)
            if isinstance(target.ctx, ast.Del):
                self._change(target.value, KeywordDict(), removed=key or FeatureTest())
            else:
                self._change(target.value, self._entry(key, value, target.lineno))
        else:
            for part in ast.iter_child_nodes(target):
                self.bind(part, value if value == FeatureTest() else None)

    def evaluate(self, node: ast.AST | None) -> Value:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return None if value is ... else Constant(value)
            case ast.Name(name):
                return self._name(name, node.lineno)
            case ast.Attribute():
                return self._attribute(node, called=False)
            case ast.Call():
                return self._call(node)
            case ast.Dict(keys, values):
                return self._dictionary(keys, values)
            case ast.NamedExpr(target, item):
                self.bind(target, found := self.evaluate(item))
                return found
            case ast.IfExp(test, body, orelse):
                self.evaluate(test)
                with self.under(guard=(is_feature_test := self.tests_features(test)), conditional=True):
                    return either(self.evaluate(body), self.evaluate(orelse), is_feature_test=is_feature_test)
            case ast.BoolOp(_, operands):
                with self.under(guard=self.tests_features(node)):
                    for operand in operands:
                        self.evaluate(operand)
            case _:
                self._descend(node)
        return None

    def _dictionary(self, keys: list[ast.expr | None], values: list[ast.expr]) -> KeywordDict:
        options = KeywordDict()
        for key, item in zip(keys, values, strict=True):
            found = self.evaluate(item)
            options = _joined(options, self._entry(self.evaluate(key), found, key.lineno) if key else found)
        return options

    def _descend(self, node: ast.AST) -> None:
        outer = self.scope
        if isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
            self.scope = ChainMap(dict.fromkeys(bound_names(node)), outer)
        for child in ast.iter_child_nodes(node):
            self.evaluate(child)
        self.scope = outer

    def _name(self, name: str, line: int) -> Value:
        self.refer(name)
        if name in self.scope or not self.stars or hasattr(builtins, name):
            return self.scope.get(name)
        caveat = "another star import may supply it" if self.stars[1:] else ""
        named = Named(tuple(f"{module}.{name}" for module in self.stars), caveat=caveat)
        self.record(named, "star", self.at(line), depth=1)
        return named

    def _attribute(self, node: ast.Attribute, *, called: bool) -> Value:
        parts: list[str] = []
        root: ast.expr = node
        while isinstance(root, ast.Attribute):
            parts.insert(0, root.attr)
            self.refer(root.attr)
            root = root.value
        owner = self.evaluate(root)
        if isinstance(root, ast.Name) and not isinstance(owner, Named):
            owner = self.scope.get(f"{root.id}.{parts.pop(0)}")
        if not parts:
            return owner
        if not isinstance(owner, Named) or parts[0] in owner.own:
            return None
        if owner.instance and (parts[1:] or not called):
            if not owner.own:  # a subclass may set any field
                read = dataclasses.replace(owner, paths=tuple(f"{path}.{parts[0]}" for path in owner.paths))
                self.record(read, "field", self.at(node.end_lineno or node.lineno), depth=1)
            return None
        if parts == ["__init__"]:
            return Named(owner.paths, caveat=owner.caveat)
        named = Named(tuple(".".join([path, *parts]) for path in owner.paths), caveat=owner.caveat)
        kind: UseKind = "method" if owner.instance else "attribute"
        self.record(named, kind, self.at(node.end_lineno or node.lineno), depth=len(parts))
        return named

    def _call(self, node: ast.Call) -> Value:
        function = node.func
        called = (
            self._attribute(function, called=True) if isinstance(function, ast.Attribute) else self.evaluate(function)
        )
        positional = [self.evaluate(argument) for argument in node.args]
        options = KeywordDict()
        for keyword in node.keywords:
            value = self.evaluate(keyword.value) or _literal_list(keyword.value)
            entry = self._entry(Constant(keyword.arg), value, keyword.lineno) if keyword.arg else value
            options = _joined(options, entry)
        match function:
            case ast.Name("super") if self.parent:
                return self.parent
            case ast.Name("dict") if "dict" not in self.scope:
                return _joined(positional[0], options) if positional else options
            case ast.Attribute(owner, "update"):
                self._change(owner, _joined(positional[0], options) if positional else options)
            case ast.Attribute(owner, "pop" | "popitem" | "clear"):
                self._change(owner, KeywordDict(), removed=(positional and positional[0]) or FeatureTest())
        self._follow_names_in_strings(function, called, positional)
        if isinstance(called, Named) and called.paths == ("functools.partial",) and positional:
            called = positional[0]
            return called if self._record_call(called, [], options, node) else None
        if not self._record_call(called, positional, options, node):
            return None
        assert isinstance(called, Named)
        if all(_is_class(path) for path in called.paths):
            return dataclasses.replace(called, instance=True)
        owner_path, _, last = called.paths[0].rpartition(".")
        if last.startswith("from_") and _is_class(owner_path) and not called.paths[1:]:
            return Named((owner_path,), instance=True, caveat=called.caveat)
        return None

    def _follow_names_in_strings(self, function: ast.expr, called: Value, positional: list[Value]) -> None:
        """`getattr(import_module("project.trainers"), "Trainer")`, as a registry spells an import."""
        match function, called, positional:
            case _, Named(("importlib.import_module",)), [Constant(str(module))]:
                place = self.place._replace(conditional=self.place.conditional or self.guarded)
                self.code.loaded_by_name.append(Use(module, "module", place))
            case ast.Name("getattr"), _, [_, Constant(str(name)), *_]:
                with self.under(conditional=True):
                    self.refer(name)

    def _record_call(self, called: Value, positional: list[Value], options: KeywordDict, node: ast.Call) -> bool:
        if not isinstance(called, Named) or called.instance:
            return False
        for key, (origin, _) in options.entries.items():
            if called.consumed is not None and key not in called.consumed:
                self.record(called, "keyword", origin, key)
        given: dict[str | int, Value] = dict(enumerate(positional))
        given.update((key, value) for key, (_, value) in options.entries.items())
        arguments = {key: value.value if isinstance(value, Constant) else ... for key, value in given.items()}
        if not self.guarded:
            place = self.place._replace(origin=self.at(node.lineno))
            self.code.calls += [Call(path, arguments, options.complete, place, node) for path in called.paths]
        return True

    def _entry(self, key: Value, value: Value, line: int) -> KeywordDict:
        if isinstance(key, Constant) and isinstance(key.value, str):
            return KeywordDict({key.value: (self.at(line), value)})
        return KeywordDict(complete=False)

    def _change(self, variable: ast.expr, added: KeywordDict, removed: Value = None) -> None:
        if not (isinstance(variable, ast.Name) and isinstance(before := self.scope.get(variable.id), KeywordDict)):
            return
        if isinstance(removed, Constant):
            added = KeywordDict({key: each for key, each in before.entries.items() if key != removed.value}, False)
        self.scope[variable.id] = _joined(None if removed else before, added)


def bound_names(node: ast.AST) -> Iterator[str]:
    """The names that are local somewhere inside `node`."""
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load):
            yield each.id
        elif isinstance(each, ast.arg):
            yield each.arg


def _literal_list(node: ast.expr) -> Constant | None:
    """Only for an argument: a list in a variable may change."""
    if isinstance(node, ast.List | ast.Tuple):
        return Constant(tuple(each.value for each in node.elts if isinstance(each, ast.Constant)))
    return None


def _joined(first: Value, second: Value) -> KeywordDict:
    one, other = (each if isinstance(each, KeywordDict) else KeywordDict(complete=False) for each in (first, second))
    return KeywordDict({**one.entries, **other.entries}, one.complete and other.complete)


def _is_class(path: str) -> bool:
    """By its spelling. The Auto classes make instances of other classes."""
    return re.match(r"(?!Auto)[A-Z]", path.rpartition(".")[2]) is not None

"""Does one release have a name? The answer is no only if nothing in its source could supply the name at run time."""

from __future__ import annotations

import ast
import enum
import fnmatch
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from envforge.analysis.api import overrides
from envforge.analysis.api.names import Absent, Found, Names, as_class
from envforge.analysis.api.needs import Need, convention, settings
from envforge.analysis.api.outline import (
    Alias,
    Class,
    Function,
    Module,
    Node,
    absolute,
    decorator_names,
    dotted,
    flattened,
)
from envforge.analysis.syntax import try_parse
from envforge.core.data import read_compat
from envforge.core.versions import covers
from envforge.matrix.modules import is_standard

_WRITES_GLOBALS = re.compile(
    rb"\b(globals|locals|vars)\(\)(\[[^\n]*\] *=[^=]|\.update|\.setdefault)|[(,=] *(globals|locals|vars)\(\) *[,)\n]"
    rb"|\bexec\(|sys\.modules\[__name__\]|[(,] *__name__ *,"
)
_WRITES_TO_AN_OBJECT = re.compile(
    rb"\bsetattr\((?!\s*(self|cls)\s*,)|(?<!\bself\.)__dict__(\[[^\n]*\] *=[^=]|\.update)"
)
_FINDS_A_MODULE = re.compile(rb"\bmodules(\[|\.get\()|import_module|__import__|getmodule|_getframe|currentframe")
_ADDS_MODULES = re.compile(rb"sys\.modules(\[(?!__name__\])[^\n]*\] *=[^=]|\.setdefault|\.update)")
_CHANGES_PATH = re.compile(rb"__path__ *(=[^=]|\+=|\.(append|insert|extend))")
_OLD_CALLS = re.compile(r"(?i)deprecat|legacy|compat|positional|kwonly")  # in a decorator's name
_COUNTS_ARGUMENTS = re.compile(r"KEYWORD_ONLY|kwonly|len\(args\)|args\[")
_DTYPE = re.compile(r"\w+\.[a-z]+\d\w*")
_SHORT_FILE_BYTES = 20_000
_BINDING = re.compile(r"/lib\w+_python\.so$")  # a compiled library that adds names to its package


class Presence(enum.IntEnum):
    NO = 0
    YES = 1
    UNKNOWN = 2


class Answer(NamedTuple):
    """Whether a release meets a need."""

    presence: Presence
    found: int  # how many parts of the dotted name are known to exist; a signature that fits is one more
    gave_up: bool = False  # its module has no such name, but runs code that could make any

    @property
    def is_missing(self) -> bool:
        return self.presence is Presence.NO

    def has_what_is_missing(self, lacking: Answer) -> bool:
        """Whether this release has the part that another lacks, which shows that the source was not misread."""
        return not self.is_missing and self.found > lacking.found


NOTHING_KNOWN = Answer(Presence.UNKNOWN, 0)


def _as_far_as(found: int, need: Need) -> Answer:
    """The answer when so many parts exist, and nothing is known of what lies below them."""
    is_all = found > need.name.removesuffix(".__init__").count(".") and not need.is_of_a_signature
    return Answer(Presence.YES if is_all else Presence.UNKNOWN, found)


class Lookup:
    """Answers questions about one release.

    One that `is_decisive` is for rules that a person will review. It takes a name that no outline has to be missing,
    whatever running the module might add, and it downloads the compiled binding to settle a dtype.
    """

    def __init__(self, names: Names, *, is_decisive: bool = False) -> None:
        self._names, self._release, self._is_decisive = names, names.release, is_decisive
        self._modules: dict[str, _ModuleSource] = {}

    def answer(self, need: Need) -> Answer:
        """Whether the release has the name, and whether its signature fits."""
        owner, _, member = need.name.rpartition(".")
        classes = settings()["loaders"].get(owner, {}).get("classes", ())
        is_served = re.fullmatch(convention("served-class"), owner)
        own = f"{is_served[1]}.{member}" if is_served and self._names.find(owner) is Absent.MISSING else need.name
        names = (own, *(f"{loaded}.{member}" for loaded in classes))
        answers = [self._follow(need._replace(name=name)) for name in names]
        return max(answers, key=lambda answer: (not answer.is_missing, answer.found))

    def misfit(self, need: Need) -> overrides.Misfit | None:
        """The call in this release that an override refuses."""
        owner, _, name = need.name.rpartition(".")
        lineage = filter(None, self._names.lineage(of_class)) if (of_class := as_class(self._names.find(owner))) else ()
        bodies = (node for found in lineage for node in self._module(found.module).definitions(found.name)[-1:])
        return overrides.misfit(name, need.detail, [node for node in bodies if isinstance(node, ast.ClassDef)])

    def _follow(self, need: Need) -> Answer:
        parts = need.name.removesuffix(".__init__").split(".")
        names = self._names
        owner: Found[Node] | None = None
        for count, last in enumerate(parts):
            name = ".".join(parts[: count + 1])
            if name in settings()["computed"]:
                return _as_far_as(count + (name in names.paths), need)
            if name in settings()["gone"]:
                is_gone = covers(settings()["gone"][name], self._release.version)
                return Answer(Presence.NO, count) if is_gone else _as_far_as(count + 1, need)
            is_module = need.kind == "import" or (need.kind == "from" and name != need.name)
            found = Found(name, "", Module()) if is_module and name in names.paths else names.find(name)
            if is_module and isinstance(found, Found) and isinstance(found.node, (Function, Class)):
                return self._absent(owner, last, need._replace(kind="import"), count)  # `import` cannot load it
            if isinstance(found, Absent):
                if owner and self._is_bound(owner, last, need):
                    return _as_far_as(count + 1, need)
                if need.kind == "method" and owner and self._lacks_method(owner, last):
                    return Answer(Presence.NO, count)
                # Another need asks for the name of a call, and a subclass may add any method.
                is_unknown = found is Absent.UNKNOWN or need.kind in ("positional", "override")
                return Answer(Presence.UNKNOWN, count) if is_unknown else self._absent(owner, last, need, count)
            owner = found
        assert owner
        if not need.is_of_a_signature:
            return Answer(Presence.YES, len(parts))
        presence = self._fits(owner, need)
        return Answer(presence, len(parts) + (presence is Presence.YES))

    def _absent(self, owner: Found[Node] | None, name: str, need: Need, found: int) -> Answer:
        """The answer for a name that no outline has."""
        if self._is_surely_missing(owner, name, need):
            return Answer(Presence.NO, found)
        is_imported = owner is not None and not owner.name and need.kind in ("import", "from")
        is_generated = owner is not None and owner.module.endswith("_pb2")  # protoc's modules make all their names
        return Answer(Presence.UNKNOWN, found, gave_up=is_imported and not is_generated)

    def _fits(self, found: Found[Node], need: Need) -> Presence:
        """Whether a definition takes the keyword or so many arguments, or is called as its override allows."""
        if need.kind == "override":
            is_called = f"self.{need.name.rpartition('.')[2]}(".encode() in self._module(found.module).source
            return Presence.NO if self.misfit(need) else Presence.YES if is_called else Presence.UNKNOWN
        if need.keyword:
            accepted = self._names.keywords(found)
            is_known, fits = (
                accepted is not None,
                need.keyword in (self._fields(found) if accepted is None else accepted),
            )
        else:
            most = self._names.positional(found)
            is_known, fits = most is not None, most is not None and int(need.detail) <= most
        if fits:
            return Presence.YES
        is_refused = is_known and (self._is_decisive or not self._decorator_may_take(found, need.keyword))
        return Presence.NO if is_refused else Presence.UNKNOWN

    def _lacks_method(self, owner: Found[Node], name: str) -> bool:
        """Whether it is a class that computes only values, and nothing in its files may set the method."""
        lineage = list(self._names.lineage(of_class)) if (of_class := as_class(owner)) else []
        known = list(filter(None, lineage))
        computing = {ancestor.name for ancestor in known if "__getattr__" in ancestor.node.members}
        if not computing or len(known) < len(lineage) or not computing <= set(convention("computes-only-values")):
            return False
        return not (name.startswith("__") or any(self._module(ancestor.module).may_set(name) for ancestor in known))

    def _fields(self, found: Found[Node]) -> list[str]:
        """The fields that a dataclass is known to have, though a base in another package may add more."""
        lineage = filter(None, self._names.lineage(of_class)) if (of_class := as_class(found)) else ()
        return [field for ancestor in lineage for field in ancestor.node.fields or ()]

    def _module(self, module: str) -> _ModuleSource:
        if module not in self._modules:
            self._modules[module] = _ModuleSource(self._names, module)
        return self._modules[module]

    def _is_bound(self, owner: Found[Node], name: str, need: Need) -> bool:
        """Whether the name exists, though what it stands for cannot be read."""
        if of_class := as_class(owner):
            stored = rf"\bself\.{re.escape(name)} *(: [^=\n]+)?=[^=]".encode()
            return need.kind == "field" and any(
                name in ancestor.node.members or re.search(stored, self._module(ancestor.module).source)
                for ancestor in filter(None, self._names.lineage(of_class))
            )
        return not owner.name and self._names.bound(owner.module, name) is not None

    def _is_surely_missing(self, owner: Found[Node] | None, name: str, need: Need) -> bool:
        """Whether a name that no outline has cannot come from anywhere else."""
        is_wheel = self._release.file.is_wheel
        if owner is None:
            return is_wheel
        if of_class := as_class(owner):
            lineage = filter(None, self._names.lineage(of_class))
            return self._is_decisive or not any(self._class_may_gain(ancestor, name) for ancestor in lineage)
        served = read_compat("history.toml").get(self._release.name, {}).get("served", ())
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in served):
            return False
        if _DTYPE.fullmatch(f"{owner.module}.{name}") and self._binding_may_have(name):
            return False
        if self._is_decisive:
            return True
        may_be_module = need.kind == "import" or not need.name.endswith(f".{name}")
        if not is_wheel and (may_be_module or name.startswith("_") or "version" in name):
            return False  # the build may make it
        if self._module(owner.module).may_add_module(name):
            return False
        # `from package import name` asks a finder too, but most such names are no modules.
        if any(
            helper.may_serve(name) or (may_be_module and helper.has_finder) for helper in self._run_by(owner.module)
        ):
            return False
        return need.kind == "import" or not any(
            self._module(module).may_gain(name) for module in self._with_stars(owner.module, set())
        )

    def _run_by(self, package: str) -> Iterator[_ModuleSource]:
        """The package and those above it, and in all but a large release, the modules that they import directly."""
        above = [self._module(outer) for outer in itertools.accumulate(package.split("."), "{}.{}".format)]
        is_large = self._release.name in settings()["not-followed"]
        helpers = (self._module(helper) for outer in above if not is_large for helper in outer.own_imports())
        return itertools.chain(above, helpers)

    def _binding_may_have(self, name: str) -> bool:
        """Stubs lag behind: torch 2.1 has float8_e4m3fn, and only its compiled Python binding says so."""
        if not (self._binding_paths and self._is_decisive):
            return bool(self._binding_paths)
        return self._release.remember("binding-names", lambda: f"\0{name}\0".encode() in self._binding, name)

    @functools.cached_property
    def _binding_paths(self) -> list[str]:
        return list(filter(_BINDING.search, self._release.members))

    @functools.cached_property
    def _binding(self) -> bytes:
        def read(path: str) -> bytes:
            with self._release.open(path) as stream:
                return stream.read()

        return b"".join(map(read, self._binding_paths))

    def _with_stars(self, module: str, seen: set[str]) -> Iterator[str]:
        """The module, and those that it takes all names from."""
        seen.add(module)
        yield module
        if not self._module(module).declares_its_names:
            for star in (star for file in self._names.outlines(module) for star in file.stars if star not in seen):
                yield from self._with_stars(star, seen)

    def _class_may_gain(self, found: Found[Class], name: str) -> bool:
        """By an assignment anywhere in its file, or through setattr, a metaclass, `__new__` or a decorator."""
        module = self._module(found.module)
        definitions = module.definitions(found.name)
        if len(definitions) != 1 or module.may_set(name):
            return True
        [definition] = definitions
        return (
            _has_metaclass(definition)
            or not all(decorator.endswith("dataclass") for decorator in decorator_names(definition))
            or not {"__new__", "__getattribute__"}.isdisjoint(found.node.members)
            or _sets_any_attribute(definition)
        )

    def _decorator_may_take(self, found: Found[Node], keyword: str | None) -> bool:
        """Whether a wrapper may accept an old keyword that the function has lost, or with none, more by position."""
        of_class = as_class(found)
        for owner in filter(None, self._names.lineage(of_class)) if of_class else [found]:
            definitions = self._module(owner.module).definitions(owner.name)
            is_method = "." in owner.name
            if not definitions or (definitions[1:] and not is_method) or _has_metaclass(definitions[0]):
                return True  # it is compiled, is defined in several ways, or has a metaclass
            bodies = (node for outer in definitions if isinstance(outer, ast.ClassDef) for node in outer.body)
            initialisers = [node for node in bodies if isinstance(node, ast.FunctionDef) and node.name == "__init__"]
            decorators = (name for definition in (*definitions, *initialisers) for name in decorator_names(definition))
            if any(self._may_take(owner.module, decorator, keyword) for decorator in decorators):
                return True
        return False

    def _may_take(self, module: str, decorator: str, keyword: str | None) -> bool:
        if decorator in ("classmethod", "staticmethod"):
            return False
        found = self._names.find(f"{module}.{decorator}")
        if isinstance(found, Found) and keyword is None:
            source = "".join(map(ast.unparse, self._module(found.module).definitions(found.name)))
            return bool(_OLD_CALLS.search(decorator) or _COUNTS_ARGUMENTS.search(source))
        if isinstance(found, Found) and keyword:
            quoted = re.compile(rf"""["']{re.escape(keyword)}["']""".encode())
            return any(quoted.search(self._module(name).source) for name in (found.module, module))
        first, dot, rest = decorator.partition(".")
        node = self._names.bound(module, first)
        origin = f"{node.target}{dot}{rest}" if isinstance(node, Alias) else ""
        return not (is_standard(origin) or origin in settings()["plain-decorators"])


class _ModuleSource:
    """What a module's source may do as it runs, beyond what its outline shows."""

    def __init__(self, names: Names, module: str) -> None:
        self._names, self._module = names, module
        self.source = names.source(module)
        self.has_finder = b"sys.meta_path" in self.source

    def may_add_module(self, name: str) -> bool:
        """Whether it may make a submodule of this name importable that has no file."""
        adds_any = len(self.source) < _SHORT_FILE_BYTES and _ADDS_MODULES.search(self.source)
        return bool(adds_any or self.has_finder or _CHANGES_PATH.search(self.source)) or self.may_serve(name)

    def may_serve(self, name: str) -> bool:
        """Whether it quotes the name, and has a finder or registers modules."""
        is_quoted = re.compile(rf"""["'.]{re.escape(name)}["']""".encode()).search
        return bool((self.has_finder or _ADDS_MODULES.search(self.source)) and is_quoted(self.source))

    def own_imports(self) -> Iterator[str]:
        """The modules of the release that it imports as it runs."""
        for node in flattened([node for node in self._tree.body if not _is_for_type_checkers(node)]):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names if alias.name in self._names.paths)
            elif isinstance(node, ast.ImportFrom):
                origin = absolute(node, self._module, is_package=self._names.is_package(self._module))
                named = (origin, *(f"{origin}.{alias.name}" for alias in node.names))
                yield from (module for module in named if module in self._names.paths)

    def may_gain(self, name: str) -> bool:
        """Whether running it may bind the name."""
        if self._module not in self._names.paths or self._names.is_compiled(self._module) or not self._whole_tree:
            return True
        return name in self._other_bindings or (not self.declares_its_names and self._computes_names)

    def may_set(self, name: str) -> bool:
        """Whether it assigns an attribute of this name to anything, or quotes the name."""
        spelling = rf"""\.{re.escape(name)}\b *(=[^=]|[:,])|["']{re.escape(name)}["']"""
        return re.search(spelling.encode(), self.source) is not None

    def definitions(self, name: str) -> list[ast.ClassDef | ast.FunctionDef]:
        """Every class or function that is called as the last part of `name` is."""
        return self._definitions.get(name.rpartition(".")[2], [])

    @functools.cached_property
    def declares_its_names(self) -> bool:
        """Whether it lists its names for type checkers, in a stub or under TYPE_CHECKING, as a lazy module does."""
        if any(path.endswith(".pyi") for path in self._names.paths.get(self._module, ())):
            return True
        listings = (node.body for node in self._tree.body if isinstance(node, ast.If) and _is_for_type_checkers(node))
        nodes = (node for body in listings for statement in body for node in ast.walk(statement))
        top = self._module.partition(".")[0]
        return self._names.is_package(self._module) and any(
            isinstance(node, ast.ImportFrom) and (node.level or (node.module or "").startswith(top)) for node in nodes
        )

    @functools.cached_property
    def _whole_tree(self) -> ast.Module | None:
        return try_parse(self.source)

    @property
    def _tree(self) -> ast.Module:
        return self._whole_tree or ast.Module([], [])

    @functools.cached_property
    def _other_bindings(self) -> set[str]:
        return set(_other_bindings(self._tree))

    @functools.cached_property
    def _computes_names(self) -> bool:
        if self._names.bound(self._module, "__getattr__"):
            fallbacks = list(filter(_is_module_getattr, self.definitions("__getattr__")))
            if not (fallbacks and all(_serves_only_listed_names(function, self._tree) for function in fallbacks)):
                return True
        return bool(
            _WRITES_GLOBALS.search(self.source) or (_WRITES_TO_AN_OBJECT.search(self.source) and self._has_itself)
        )

    @property
    def _has_itself(self) -> bool:
        """Whether it can get hold of its own module object, without which `setattr` gives it no name."""
        top, last = re.escape(self._module.partition(".")[0]), re.escape(self._module.rpartition(".")[2])
        imports_itself = rf"(?m)^\s*(import .*\b{top}\b|from \S+ import (.*|\([^)]*)\b{last}\b)".encode()
        return bool(_FINDS_A_MODULE.search(self.source) or re.search(imports_itself, self.source))

    @functools.cached_property
    def _definitions(self) -> dict[str, list[ast.ClassDef | ast.FunctionDef]]:
        found: dict[str, list[ast.ClassDef | ast.FunctionDef]] = {}
        for node in ast.walk(self._tree):
            if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and "overload" not in decorator_names(node):
                found.setdefault(node.name, []).append(node)
        return found


def _other_bindings(tree: ast.Module) -> Iterator[str]:
    """Names that an outline omits: those of `global`, and those that a loop, a `with` or a `:=` binds."""
    stack: list[ast.AST] = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
            yield from (name for inner in ast.walk(node) if isinstance(inner, ast.Global) for name in inner.names)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            stack.extend(ast.iter_child_nodes(node))


def _is_for_type_checkers(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and (dotted(node.test) or "").endswith("TYPE_CHECKING")


def _is_module_getattr(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name == "__getattr__" and len(node.args.args) == 1


def _serves_only_listed_names(function: ast.AST, tree: ast.Module) -> bool:
    """Whether each `return` is under a test such as `name == "old"`, or `name in` one of the module's tables."""
    assert isinstance(function, ast.FunctionDef)
    tables = {
        target.id
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.value, (ast.Dict, ast.Set, ast.List, ast.Tuple))
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    known = {*tables, function.args.args[0].arg}

    def is_listed(test: ast.expr) -> bool:
        is_match = isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Eq, ast.In))
        return is_match and all(inner.id in known for inner in ast.walk(test) if isinstance(inner, ast.Name))

    def is_closed(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If) and is_listed(statement.test):
            return all(map(is_closed, statement.orelse))
        return not any(isinstance(inner, ast.Return) for inner in ast.walk(statement))

    return all(map(is_closed, function.body))


def _has_metaclass(node: ast.AST) -> bool:
    keywords = node.keywords if isinstance(node, ast.ClassDef) else ()
    return any(not (dotted(keyword.value) or "").endswith("ABCMeta") for keyword in keywords)


def _sets_any_attribute(node: ast.AST) -> bool:
    """Whether it sets attributes by computed names. One from a table does not count: the table spells it."""
    from_tables = {
        dotted(inner.targets[0])
        for inner in ast.walk(node)
        if isinstance(inner, ast.Assign) and isinstance(inner.value, ast.Subscript)
    }
    for call in (inner for inner in ast.walk(node) if isinstance(inner, ast.Call)):
        function, (owner, name) = dotted(call.func) or "", (*map(dotted, call.args), None, None)[:2]
        if function in ("setattr", "vars") and owner in ("self", "cls") and (name is None or name not in from_tables):
            return True
        if function.endswith(("self.__dict__.update", "__setattr__")):
            return True
    return False

"""Find a dotted name's definition in one release, through re-exports, star imports, stubs and lazy modules."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from envforge.analysis.api.needs import convention
from envforge.analysis.api.outline import Alias, Class, Function, Module, Node, Outline, exported_names, outline
from envforge.analysis.releases import Release
from envforge.analysis.syntax import is_python

MAX_HOPS = 25
# A model's package passes another's class on under a name of its own.
_RE_EXPORT = re.compile(rb"(?m)^\s*from \.[\w.]* import \w+ as (\w+)")
N = TypeVar("N", bound=Node, covariant=True)


@dataclass(frozen=True)
class Found(Generic[N]):
    """A definition, and where it is."""

    module: str
    name: str  # within the module; "" for the module itself
    node: N


class Absent(enum.Enum):
    MISSING = enum.auto()  # no outline has it, though running code may still supply it
    UNKNOWN = enum.auto()  # the source cannot tell: it is compiled, computed or another package's


Result = Found[Node] | Absent


def as_class(found: Result) -> Found[Class] | None:
    if isinstance(found, Found) and isinstance(found.node, Class):
        return Found(found.module, found.name, found.node)
    return None


class Names:
    """The modules of one release, each outlined when it is first needed."""

    def __init__(self, release: Release) -> None:
        self.release = release
        self.paths: dict[str, list[str]] = {}  # by module: its source, stub or library; none for a bare folder
        for path in release.members:
            if "." not in (stem := _stem(path)):
                module = stem.replace("/", ".")
                self.paths.setdefault(module, []).append(path)
                while (module := module.rpartition(".")[0]) and module not in self.paths:
                    self.paths[module] = []
        for paths in self.paths.values():  # a package hides a stale module of its name, as peft's lora/ does lora.py
            if paths[1:] and any(path.endswith("/__init__.py") for path in paths):
                paths[:] = [path for path in paths if "/__init__." in path]
        self._outlines: dict[str, list[Outline]] = {}
        self._scanned: dict[str, dict[str, str]] = {}
        self._found: dict[str, Result] = {}

    def source_path(self, module: str) -> str | None:
        return next((path for path in self.paths.get(module, ()) if path.endswith(".py")), None)

    def source(self, module: str) -> bytes:
        """Empty for a module that has no Python file."""
        path = self.source_path(module)
        return self.release.read(path) if path else b""

    def parses(self, module: str) -> bool:
        """Whether all of the module's source, if it has any, is Python 3."""
        if not (path := self.source_path(module)):
            return True
        key = f"{path} {self.release.members[path]}"
        return self.release.store.remember("parses", key, lambda: is_python(self.release.read(path)))

    def is_package(self, module: str) -> bool:
        return "/__init__." in (self.source_path(module) or "")

    def is_compiled(self, module: str) -> bool:
        return any(path.endswith(".so") for path in self.paths.get(module, ()))

    def find(self, name: str, hops: int = 0) -> Result:
        """The definition that a dotted name leads to."""
        if name not in self._found:
            self._found[name] = Absent.UNKNOWN  # the answer to a cycle
            self._found[name] = self._find(name, hops) if hops < MAX_HOPS else Absent.UNKNOWN
        return self._found[name]

    def keywords(self, found: Found[Node]) -> Sequence[str] | None:
        """The keywords that a call accepts. None if it accepts any, or if that is unknown."""
        if not (of_class := as_class(found)):
            return _keywords(found.node)
        fields: list[str] = []
        is_past_init = False
        for ancestor in self.lineage(of_class):
            if ancestor is None:
                return fields if is_past_init else None  # the unread base may be a dataclass with more
            if "__new__" in (members := ancestor.node.members):
                return None
            if "__init__" in members and not fields:  # a dataclass writes its own
                return _keywords(members["__init__"])
            is_past_init |= "__init__" in members
            fields += ancestor.node.fields or ()
        return fields or None

    def positional(self, found: Found[Node]) -> int | None:
        """How many arguments a call takes by position. None if any number, or if that is unknown."""
        node: Node | None = found.node
        for ancestor in self.lineage(of_class) if (of_class := as_class(found)) else ():
            if ancestor is None or ancestor.node.fields is not None or "__new__" in ancestor.node.members:
                return None
            if node := ancestor.node.members.get("__init__"):
                break
        return node.positional if isinstance(node, Function) else None

    def lineage(self, found: Found[Class]) -> Iterator[Found[Class] | None]:
        """A class, then its bases. None stands for one that cannot be read."""
        return (ancestor if isinstance(ancestor, Found) else None for ancestor in self.ancestors(found))

    def ancestors(self, found: Found[Class], hops: int = 0) -> Iterator[Found[Class] | str]:
        """Like `lineage`. A base that cannot be read comes as its name in another package, or else as ""."""
        yield found
        for base in found.node.bases:
            parent = as_class(self.find(base)) if base and hops < MAX_HOPS else None
            if parent and parent != found:
                yield from self.ancestors(parent, hops + 1)
                continue
            head, dot, rest = (base or "").removeprefix(f"{found.module}.").partition(".")
            node = self.bound(found.module, head)
            is_foreign = isinstance(node, Alias) and node.target.partition(".")[0] not in self.paths
            yield node.target + dot + rest if isinstance(node, Alias) and is_foreign else ""

    def starred_names(self, module: str, hops: int = 0) -> set[str]:
        """The names that `from module import *` binds."""
        names: set[str] = set()
        for file in self.outlines(module) if hops < MAX_HOPS else ():
            if file.scans and "." in module:
                return set(self.scan(module))
            names.update(file.exported or file.names)
            names.update(name for star in file.stars for name in self.starred_names(star, hops + 1))
        return {name for name in names if not name.startswith("_")}

    def outlines(self, module: str) -> list[Outline]:
        """Those of the module's source and of its stub."""
        if module not in self._outlines:
            self._outlines[module] = [self._outline(module, path) for path in self._sources(module)]
        return self._outlines[module]

    def bound(self, module: str, name: str) -> Node | None:
        """What the module itself binds to `name`, without following an import."""
        return next((file.names[name] for file in self.outlines(module) if name in file.names), None)

    def _sources(self, module: str) -> list[str]:
        return sorted(path for path in self.paths.get(module, ()) if not path.endswith(".so"))

    def _outline(self, module: str, path: str) -> Outline:
        def read() -> dict[str, Any]:
            return outline(self.release.read(path), module, is_package="/__init__." in path).to_json()

        return Outline.from_json(self.release.store.remember("outlines", f"{path} {self.release.members[path]}", read))

    def _find(self, name: str, hops: int) -> Result:
        owner_name, _, last = name.rpartition(".")
        if not owner_name:
            return _module(name) if name in self.paths else Absent.MISSING
        owner = self.find(owner_name, hops)
        if isinstance(owner, Absent):
            return owner
        found = self._member(owner, last)
        if found is Absent.MISSING and name in self.paths:
            return _module(name)
        if isinstance(found, Absent) or not isinstance(found.node, Alias):
            return found
        target = found.node.target
        if target in self.paths:
            return _module(target)
        # A broken re-export is the provider's own fault, and no reason to blame the name.
        followed = self.find(target, hops + 1) if target.partition(".")[0] in self.paths else Absent.UNKNOWN
        return followed if isinstance(followed, Found) else Absent.UNKNOWN

    def _member(self, owner: Found[Node], name: str) -> Result:
        if isinstance(owner.node, Module):
            if f"{owner.module}.{name}" in self.paths and not self._is_shadowed(owner.module, name):
                return _module(f"{owner.module}.{name}")
            if self.is_compiled(owner.module) or name.startswith("__"):
                return Absent.UNKNOWN
            return self._in_module(owner.module, name, set())
        if not (of_class := as_class(owner)):
            return Absent.UNKNOWN
        has_fallback = name.startswith("__")
        for ancestor in self.lineage(of_class):
            if ancestor is None:
                return Absent.UNKNOWN
            if name in (members := ancestor.node.members):
                return Found(ancestor.module, f"{ancestor.name}.{name}", members[name])
            has_fallback |= "__getattr__" in members
        return Absent.UNKNOWN if has_fallback else Absent.MISSING

    def _is_shadowed(self, module: str, name: str) -> bool:
        """Whether an import such as `from .pipeline import pipeline` hides the submodule."""
        return any(file.names.get(name) == Alias(f"{module}.{name}.{name}") for file in self.outlines(module))

    def _in_module(self, module: str, name: str, seen: set[str]) -> Result:
        seen.add(module)
        if node := self.bound(module, name):
            return Found(module, name, node)
        outlines = self.outlines(module)
        for file in outlines:
            if file.scans and "." in module:
                home = self.scan(module).get(name)
                return Found(module, name, Alias(f"{home}.{name}")) if home else Absent.MISSING
            for star in reversed(file.stars):
                if star.partition(".")[0] not in self.paths:
                    return Absent.UNKNOWN
                is_hidden = any(other.exported and name not in other.exported for other in self.outlines(star)[:1])
                found = Absent.MISSING if is_hidden or star in seen else self._in_module(star, name, seen)
                if found is not Absent.MISSING:
                    return found
        unparsed = (path for path, file in zip(self._sources(module), outlines, strict=True) if not file.is_parsed)
        may_have = any(self._may_bind(path, name) for path in unparsed)
        return Absent.UNKNOWN if may_have or any(name in file.mentions for file in outlines) else Absent.MISSING

    def _may_bind(self, path: str, name: str) -> bool:
        """Whether a file that does not parse may bind the name. A stub must spell it, or import *."""
        spelling = rf"\b{re.escape(name)}\b|import \*".encode()
        return not path.endswith(".pyi") or re.search(spelling, self.release.read(path)) is not None

    @functools.cached_property
    def backends(self) -> dict[str, list[str]]:
        """For each name that is a mere dummy unless further packages are installed, those packages."""
        needs, dummy_module = {}, re.compile(convention("dummy-module"))
        for named in filter(None, map(dummy_module.fullmatch, self.paths)):
            for name in re.findall(rb"(?m)^(?:class|def) (\w+)", self.source(named[0])):
                needs[name.decode()] = named[1].split(convention("dummy-separator"))
        return needs

    def scan(self, package: str) -> dict[str, str]:
        """For each name that a file below the package exports, the module of that file."""

        def read() -> dict[str, str]:
            homes: dict[str, str] = {}
            re_exported: dict[str, str] = {}
            for module in (module for module in self.paths if module.startswith(f"{package}.")):
                if (path := self.source_path(module)) and f"/{convention('template-prefix')}" not in path:
                    with self.release.open(path) as stream:
                        source = stream.read()
                    if "/__init__." in path:
                        re_exported.update(dict.fromkeys(map(bytes.decode, _RE_EXPORT.findall(source)), module))
                    else:
                        homes.update(dict.fromkeys(exported_names(source) or (), module))
            return re_exported | homes

        if package not in self._scanned:
            self._scanned[package] = self.release.remember("scans", read, package)
        return self._scanned[package]


def module_of(path: str) -> str:
    """The module that a file in a wheel holds."""
    return _stem(path).replace("/", ".")


def _stem(path: str) -> str:
    """The path without `/__init__`, a suffix or the tag of a Python."""
    stem, _, suffix = path.rpartition(".")
    if suffix == "so":
        stem = re.sub(r"\.[\w-]+$", "", stem)
    return stem.removesuffix("/__init__") if suffix in ("py", "pyi", "so") else path


def _module(name: str) -> Found[Module]:
    return Found(name, "", Module())


def _keywords(node: Node) -> Sequence[str] | None:
    return node.keywords if isinstance(node, Function) else None

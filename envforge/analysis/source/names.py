"""Look a dotted name up in one release, through re-exports, star imports, stubs and lazy modules."""

from __future__ import annotations

import contextlib
import enum
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from envforge.analysis.releases import Release
from envforge.analysis.source.outline import Entry, Outline, exported_names, outline

MAX_HOPS = 25
LONG_FILE_BYTES = 3000
BINDING = re.compile(r"/lib\w+_python\.so$")  # a compiled library that adds names to its package
_MODULE: Entry = ["module"]
# A model's package passes another's class on under a name of its own.
_RE_EXPORT = re.compile(rb"(?m)^\s*from \.[\w.]* import \w+ as (\w+)")


class Found(NamedTuple):
    module: str
    name: str  # "" for the module itself
    entry: Entry


class Absent(enum.Enum):
    MISSING = enum.auto()
    UNKNOWN = enum.auto()  # the source cannot tell: it is compiled, computed or another package's


class Names:
    """The modules of one release, each outlined when it is first needed."""

    def __init__(self, release: Release) -> None:
        self.release = release
        self.paths: dict[str, list[str]] = {}  # by module: its source, stub or library; none for a bare folder
        for path in release.members:
            stem = re.sub(r"(/__init__)?\.(pyi?|([\w-]+\.)?so)$", "", path)
            if "." not in stem:
                module = stem.replace("/", ".")
                self.paths.setdefault(module, []).append(path)
                while (module := module.rpartition(".")[0]) and module not in self.paths:
                    self.paths[module] = []
        for paths in self.paths.values():  # a package hides a stale module of its name, as peft's lora/ does lora.py
            if any(path.endswith("/__init__.py") for path in paths):
                paths[:] = [path for path in paths if "/__init__." in path]
        self._outlines: dict[str, list[Outline]] = {}
        self._scanned: dict[str, dict[str, str]] = {}
        self._found: dict[str, Found | Absent] = {}

    def source_path(self, module: str) -> str | None:
        return next((path for path in self.paths.get(module, ()) if path.endswith(".py")), None)

    def find(self, name: str, hops: int = 0) -> Found | Absent:
        if name not in self._found:
            self._found[name] = Absent.UNKNOWN  # the answer to a cycle
            self._found[name] = self._find(name, hops) if hops < MAX_HOPS else Absent.UNKNOWN
        return self._found[name]

    def keywords(self, found: Found | Absent) -> list[str] | None:
        """What a call accepts; None if anything, or if that is unknown."""
        if isinstance(found, Absent) or found.entry[0] not in ("def", "class"):
            return None
        if found.entry[0] == "def":
            return None if found.entry[1] is None else list(found.entry[1])
        fields: list[str] = []
        for ancestor in self.lineage(found):
            if ancestor is None:
                return fields or None  # a dataclass writes its own __init__
            _, _, members, own_fields = ancestor.entry
            if "__new__" in members:
                return None
            if "__init__" in members and not fields:
                return self.keywords(Found("", "", members["__init__"]))
            fields += own_fields or ()
        return fields or None

    def lineage(self, found: Found, hops: int = 0) -> Iterator[Found | None]:
        """A class, then its bases. None stands for one that cannot be read."""
        yield found
        for base in found.entry[1]:
            parent = self.find(base) if base and hops < MAX_HOPS else Absent.UNKNOWN
            if isinstance(parent, Found) and parent.entry[0] == "class" and parent != found:
                yield from self.lineage(parent, hops + 1)
            else:
                yield None

    def public_names(self, module: str, hops: int = 0) -> set[str]:
        names: set[str] = set()
        for each in self.outlines(module) if hops < MAX_HOPS else ():
            if each["scans"] and "." in module:
                return set(self._scan(module))
            names.update(each["exported"] or () if hops else (), () if hops and each["exported"] else each["names"])
            names.update(name for star in each["stars"] for name in self.public_names(star, hops + 1))
        return {name for name in names if not name.startswith("_")}

    def outlines(self, module: str) -> list[Outline]:
        if module not in self._outlines:
            self._outlines[module] = [self._outline(module, path) for path in self._sources(module)]
        return self._outlines[module]

    def _sources(self, module: str) -> list[str]:
        return sorted(path for path in self.paths.get(module, ()) if not path.endswith(".so"))

    def _outline(self, module: str, path: str) -> Outline:
        def read() -> Outline:
            return outline(self.release.read(path), module, is_package="/__init__." in path)

        return self.release.store.remember("outline-v1", f"{path} {self.release.members[path]}", read)

    def _find(self, name: str, hops: int) -> Found | Absent:
        owner_name, _, last = name.rpartition(".")
        if not owner_name:
            return Found(name, "", _MODULE) if name in self.paths else Absent.MISSING
        owner = self.find(owner_name, hops)
        if isinstance(owner, Absent):
            return owner
        found = self._member(owner, last)
        if found is Absent.MISSING and name in self.paths:
            return Found(name, "", _MODULE)
        if isinstance(found, Absent) or found.entry[0] != "alias":
            return found
        target = found.entry[1]
        if target in self.paths:
            return Found(target, "", _MODULE)
        # A broken re-export is the provider's own fault, and no reason to blame the name.
        followed = self.find(target, hops + 1) if target.partition(".")[0] in self.paths else Absent.UNKNOWN
        return followed if isinstance(followed, Found) else Absent.UNKNOWN

    def _member(self, owner: Found, name: str) -> Found | Absent:
        if owner.entry[0] == "module":
            if f"{owner.module}.{name}" in self.paths and not self._is_shadowed(owner.module, name):
                return Found(f"{owner.module}.{name}", "", _MODULE)
            if any(path.endswith(".so") for path in self.paths[owner.module]) or name.startswith("__"):
                return Absent.UNKNOWN
            return self._in_module(owner.module, name, set())
        if owner.entry[0] != "class":
            return Absent.UNKNOWN
        for ancestor in self.lineage(owner):
            if ancestor is None or "__getattr__" in ancestor.entry[2]:
                return Absent.UNKNOWN
            if name in ancestor.entry[2]:
                return Found(ancestor.module, f"{ancestor.name}.{name}", ancestor.entry[2][name])
        return Absent.UNKNOWN if name.startswith("__") else Absent.MISSING

    def _is_shadowed(self, module: str, name: str) -> bool:
        """`from .pipeline import pipeline` hides the submodule."""
        return any(each["names"].get(name) == ["alias", f"{module}.{name}.{name}"] for each in self.outlines(module))

    def _in_module(self, module: str, name: str, seen: set[str]) -> Found | Absent:
        seen.add(module)
        outlines = self.outlines(module)
        for each in outlines:
            if name in each["names"]:
                return Found(module, name, each["names"][name])
        for each in outlines:
            if each["scans"] and "." in module:
                home = self._scan(module).get(name)
                return Found(module, name, ["alias", f"{home}.{name}"]) if home else Absent.MISSING
            for star in reversed(each["stars"]):
                if star.partition(".")[0] not in self.paths:
                    return Absent.UNKNOWN
                hidden = any(other["exported"] and name not in other["exported"] for other in self.outlines(star)[:1])
                found = Absent.MISSING if hidden or star in seen else self._in_module(star, name, seen)
                if found is not Absent.MISSING:
                    return found
        unread = any(
            self._may_hide(path, each, name) for path, each in zip(self._sources(module), outlines, strict=True)
        )
        return Absent.UNKNOWN if unread or any(name in each["mentions"] for each in outlines) else Absent.MISSING

    def _may_hide(self, path: str, read: Outline, name: str) -> bool:
        """A long file that defines nothing did not parse: its syntax is newer than this Python."""
        if self.release.members[path].size <= LONG_FILE_BYTES or read["names"] or read["stars"]:
            return False
        spelling = rf"\b{re.escape(name)}\b|import \*".encode()  # a stub has no other way to a name
        return not path.endswith(".pyi") or re.search(spelling, self.release.read(path)) is not None

    def is_spelled_in_binding(self, name: str) -> bool:
        """Stubs lag behind: torch 2.1 has float8_e4m3fn, and only its compiled Python binding says so."""

        def search() -> bool:
            return f"\0{name}\0".encode() in self._binding

        return self.release.remember(f"binding-v1-{name}", search)

    @functools.cached_property
    def _binding(self) -> bytes:
        paths = [path for path in self.release.members if BINDING.search(path)]
        with contextlib.ExitStack() as stack:
            return b"".join(stack.enter_context(self.release.open(path)).read() for path in paths)

    @functools.cached_property
    def backends(self) -> dict[str, list[str]]:
        """Names that are mere dummies unless further packages are installed, as TFPreTrainedModel is."""
        needs = {}
        for module in self.paths:
            named = re.fullmatch(r"\w+\.utils\.dummy_(\w+)_objects", module)
            if named and named[1] != "pt" and (path := self.source_path(module)):
                for name in re.findall(rb"(?m)^(?:class|def) (\w+)", self.release.read(path)):
                    needs[name.decode()] = named[1].split("_and_")
        return needs

    def _scan(self, package: str) -> dict[str, str]:
        def read() -> dict[str, str]:
            homes: dict[str, str] = {}
            re_exported: dict[str, str] = {}
            for module in (each for each in self.paths if each.startswith(f"{package}.")):
                if (path := self.source_path(module)) and "/modular_" not in path:
                    with self.release.open(path) as stream:
                        source = stream.read()
                    if "/__init__." in path:
                        re_exported.update(dict.fromkeys(map(bytes.decode, _RE_EXPORT.findall(source)), module))
                    else:
                        homes.update(dict.fromkeys(exported_names(source) or (), module))
            return re_exported | homes

        if package not in self._scanned:
            self._scanned[package] = self.release.remember(f"scan-v2-{package}", read)
        return self._scanned[package]

"""The public names and keywords of one release, as user code spells them."""

from __future__ import annotations

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypedDict

from envforge.analysis.releases import Release
from envforge.analysis.source.names import MAX_HOPS, Found, Names
from envforge.analysis.source.outline import Entry, Outline

SURFACE_VERSION = 5
_UNREAD = Outline(names={}, stars=["?"], exported=None, mentions=[], scans=False)
_COMPUTES_NAMES = re.compile(r"sys\.modules\[|globals\(\)|^def __getattr__|^\s+global ", re.MULTILINE)
_SPELLS_NAMES = re.compile(r"""["'][\w.{}]+["']|^\s+global .*|sys\.modules\[.*""", re.MULTILINE)
_DEFINES = re.compile(r"^(def|class) \w+[(:[]", re.MULTILINE)
_RENAMED = re.compile(r"""@deprecate_kwarg\(\s*(?:old_name=)?["'](\w+)["'][^)]*?new_name=["'](\w+)["']""")


class HistorySettings(NamedTuple):
    """A table of compat/history.toml, which says what the fields mean."""

    modules: Iterable[str] = ()
    unread: Iterable[str] = ()
    served: Iterable[str] = ()
    shallow: bool = False
    swallows: str = ""


class Listing(TypedDict):
    """What a module or class holds, or what a call accepts."""

    own: list[str]  # worth a history
    also: list[str]  # possibly there too
    complete: bool  # anything else is certainly absent


class Surface(TypedDict):
    listings: dict[str, Listing]  # by dotted name; a call's ends in "()"
    bases: dict[str, str]  # by call: another package's class, which takes further keywords
    renames: dict[str, str]  # "name(old)": "new"


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def surface(release: Release, settings: HistorySettings) -> Surface:
    return release.store.remember(
        f"surface-v{SURFACE_VERSION}",
        f"{release.file.filename} {release.file.sha256} {settings._replace(served=())}",
        lambda: _Reader(release, settings).read(),
    )


def _listing(own: Iterable[str], also: Iterable[str] = (), *, complete: bool) -> Listing:
    return Listing(own=sorted(set(own)), also=sorted(set(also) - set(own)) if complete else [], complete=complete)


class _Reader(Names):
    def __init__(self, release: Release, settings: HistorySettings) -> None:
        super().__init__(release)
        self._settings, self._root = settings, release.name.replace("-", "_")
        self._unread = any_of(f"{self._root}.{pattern}" for pattern in settings.unread)
        self._surface = Surface(listings={}, bases={}, renames={})
        self._matches: dict[tuple[str, str], list[Any]] = {}
        self._swallowed = self._search(f"{self._root}.{settings.swallows}", r"""["'](\w+)["']""")

    def outlines(self, module: str) -> list[Outline]:
        return [_UNREAD] if self._unread.match(module) else super().outlines(module)

    def read(self) -> Surface:
        below: dict[str, list[str]] = defaultdict(list)
        for module in self.paths:
            parent, _, last = module.rpartition(".")
            if module.startswith(f"{self._root}.") and last.isidentifier():
                below[parent].append(last)
        if not self._settings.shallow:
            for parent, children in below.items():
                wanted = [each for each in children if not each.startswith(("modular_", "convert_", "dummy_", "__"))]
                self._surface["listings"][parent] = _listing(wanted, children, complete=True)
        for module in (self._root, *(f"{self._root}.{each}" for each in self._settings.modules)):
            if module in self.paths:
                self._module(module, below[module])
        return self._surface

    def _module(self, module: str, children: list[str]) -> None:
        own, also, complete = self._module_names(module, set())
        public = {name for name in own if not name.startswith(("_", "dummy_"))}
        self._surface["listings"][module] = _listing([*public, *children], own | also, complete=complete)
        for name in sorted(public):
            found = self.find(f"{module}.{name}")
            # A stub alone says too little of a signature.
            if isinstance(found, Found) and (children or found.module == module) and self.source_path(found.module):
                self._definition(f"{module}.{name}", found)

    def _module_names(self, module: str, seen: set[str]) -> tuple[set[str], set[str], bool]:
        """Its own names, those that it may have too, and whether that is all."""
        seen.add(module)
        outlines, text = self.outlines(module), self._text(module)
        own: set[str] = set()
        spelled = self._spelled(module, text)
        also = {*re.findall(r"\w+", " ".join(spelled)), *(name for each in outlines for name in each["mentions"])}
        complete = module in self.paths and (bool(outlines) or not self.paths[module])
        if _DEFINES.search(text) and not any(each["names"] or each["stars"] for each in outlines):
            complete = False  # it did not parse
        for position, each in enumerate(outlines):
            for name, entry in each["names"].items():
                borrowed = entry[0] == "alias" and not entry[1].startswith(f"{self._root}.")
                # Stubs lag behind the compiled code that they describe.
                (also if borrowed or position or not text else own).add(name)
            if each["scans"] and module != self._root:
                own.update(self._scan(module))
                continue
            # A dummy only stands in for a name that is imported beside it.
            for star in (star for star in each["stars"] if star not in seen and ".dumm" not in star):
                its_own, its_also, its_complete = self._module_names(star, seen)
                exported = next((its["exported"] for its in self.outlines(star)), None)
                own |= its_own.intersection(exported) if exported else its_own
                also |= its_own | its_also | set(exported or ())
                complete &= its_complete or bool(exported)
        return own, also, complete

    def _spelled(self, module: str, text: str) -> Iterator[str]:
        """What a module that computes its names spells. "unets.unet_2d" is a path below it, and serves only `unets`."""
        for spelling in _SPELLS_NAMES.findall(text) if _COMPUTES_NAMES.search(text) else ():
            first = spelling.strip("\"'").partition(".")[0]
            yield first if f"{module}.{first}" in self.paths else spelling

    def _definition(self, name: str, found: Found) -> None:
        if found.entry[0] == "def":
            self._call(name, found.module, found.entry[1])
        elif found.entry[0] == "class":
            self._constructor(name, found)
            self._members(name, found)

    def _call(self, name: str, module: str, keywords: list[str] | None) -> None:
        if keywords is not None:
            self._surface["listings"][f"{name}()"] = _listing(keywords, self._swallowed, complete=True)
            for old, new in self._search(module, _RENAMED.pattern):
                if {old, new} <= set(keywords):
                    self._surface["renames"][f"{name}({old})"] = new

    def _members(self, name: str, found: Found) -> None:
        lineage = list(self.lineage(found))
        known = [each for each in lineage if each]
        members: dict[str, Entry] = {key: entry for each in reversed(known) for key, entry in each.entry[2].items()}
        methods = [key for key, entry in found.entry[2].items() if entry[0] == "def" and not key.startswith("_")]
        assigned = (key for each in known for key in self._search(each.module, r"\.([a-z]\w*)(?:: [^=\n]+)? = "))
        complete = len(known) == len(lineage) and "__getattr__" not in members
        self._surface["listings"][name] = _listing(methods, [*members, *assigned], complete=complete)
        for method in methods:
            self._call(f"{name}.{method}", found.module, members[method][1])

    def _constructor(self, name: str, found: Found) -> None:
        fields: list[str] | None = None
        bases = []
        for ancestor in self._ancestors(found):
            if isinstance(ancestor, str):
                bases.append(ancestor)
                continue
            _, _, members, own_fields = ancestor.entry
            if "__new__" in members:
                return
            if "__init__" in members and fields is None:
                if not bases and members["__init__"][0] == "def":
                    self._call(name, ancestor.module, members["__init__"][1])
                return
            if own_fields is not None:
                fields = [*(fields or ()), *own_fields]
        if len(set(bases)) == 1 and bases[0]:
            self._surface["bases"][f"{name}()"] = bases[0]
        if fields is not None and len(set(bases)) <= 1 and all(bases):
            self._call(name, found.module, fields)

    def _ancestors(self, found: Found, hops: int = 0) -> Iterator[Found | str]:
        """A base that cannot be read comes as its name in another package, or as "" if even that is unknown."""
        yield found
        for base in found.entry[1]:
            parent = self.find(base) if base and hops < MAX_HOPS else None
            if isinstance(parent, Found) and parent.entry[0] == "class" and parent != found:
                yield from self._ancestors(parent, hops + 1)
                continue
            head, dot, rest = (base or "").removeprefix(f"{found.module}.").partition(".")
            entry = self.outlines(found.module)[0]["names"].get(head, ["value"])
            foreign = entry[0] == "alias" and not entry[1].startswith(f"{self._root}.")
            yield entry[1] + dot + rest if foreign else ""

    def _text(self, module: str) -> str:
        path = None if self._unread.match(module) else self.source_path(module)
        return self.release.read(path).decode(errors="replace") if path else ""

    def _search(self, module: str, pattern: str) -> list[Any]:
        if (module, pattern) not in self._matches:
            self._matches[module, pattern] = list(set(re.findall(pattern, self._text(module))))
        return self._matches[module, pattern]

"""The public names and keywords of one release, as user code spells them."""

from __future__ import annotations

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

from envforge.analysis.api.names import Found, Names, as_class
from envforge.analysis.api.needs import convention
from envforge.analysis.api.outline import Alias, Class, Function, Node, Outline, is_dummy
from envforge.analysis.releases import Release

_UNREAD = Outline(stars=["?"])
_COMPUTES_NAMES = re.compile(r"sys\.modules\[|globals\(\)|^def __getattr__|^\s+global ", re.MULTILINE)
_SPELLS_NAMES = re.compile(r"""["'][\w.{}]+["']|^\s+global .*|sys\.modules\[.*""", re.MULTILINE)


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
    return release.remember("surfaces", lambda: _Reader(release, settings).read(), repr(settings))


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
            hidden = (*(convention(f"{kind}-prefix") for kind in ("template", "script", "dummy")), "__")
            for parent, children in below.items():
                wanted = [child for child in children if not child.startswith(hidden)]
                self._surface["listings"][parent] = _listing(wanted, children, complete=True)
        for module in (self._root, *(f"{self._root}.{inner}" for inner in self._settings.modules)):
            if module in self.paths:
                self._module(module, below[module])
        return self._surface

    def _module(self, module: str, children: list[str]) -> None:
        own, also, complete = self._module_names(module, set())
        public = {name for name in own if not name.startswith(("_", convention("dummy-prefix")))}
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
        also = {*re.findall(r"\w+", " ".join(spelled)), *(name for file in outlines for name in file.mentions)}
        complete = module in self.paths and (bool(outlines) or not self.paths[module])
        complete &= all(file.is_parsed for file in outlines)
        for position, file in enumerate(outlines):
            for name, node in file.names.items():
                borrowed = isinstance(node, Alias) and not node.target.startswith(f"{self._root}.")
                # Stubs lag behind the compiled code that they describe.
                (also if borrowed or position or not text else own).add(name)
            if file.scans and module != self._root:
                own.update(self.scan(module))
                continue
            # A dummy only stands in for a name that is imported beside it.
            for star in (star for star in file.stars if star not in seen and not is_dummy(star)):
                its_own, its_also, its_complete = self._module_names(star, seen)
                exported = next((file.exported for file in self.outlines(star)), None)
                own |= its_own.intersection(exported) if exported else its_own
                also |= its_own | its_also | set(exported or ())
                complete &= its_complete or bool(exported)
        return own, also, complete

    def _spelled(self, module: str, text: str) -> Iterator[str]:
        """What a module that computes its names spells. "unets.unet_2d" is a path below it, and serves only `unets`."""
        for spelling in _SPELLS_NAMES.findall(text) if _COMPUTES_NAMES.search(text) else ():
            first = spelling.strip("\"'").partition(".")[0]
            yield first if f"{module}.{first}" in self.paths else spelling

    def _definition(self, name: str, found: Found[Node]) -> None:
        if isinstance(found.node, Function):
            self._call(name, found.module, found.node.keywords)
        elif of_class := as_class(found):
            self._constructor(name, of_class)
            self._members(name, of_class)

    def _call(self, name: str, module: str, keywords: Sequence[str] | None) -> None:
        if keywords is not None:
            self._surface["listings"][f"{name}()"] = _listing(keywords, self._swallowed, complete=True)
            for old, new in self._search(module, convention("renamed-keyword")):
                if {old, new} <= set(keywords):
                    self._surface["renames"][f"{name}({old})"] = new

    def _members(self, name: str, found: Found[Class]) -> None:
        lineage = list(self.lineage(found))
        known = list(filter(None, lineage))
        members = {member for ancestor in known for member in ancestor.node.members}
        own = found.node.members.items()
        methods = {key: node for key, node in own if isinstance(node, Function) and not key.startswith("_")}
        assigned = (key for base in known for key in self._search(base.module, r"\.([a-z]\w*)(?:: [^=\n]+)? = "))
        complete = len(known) == len(lineage) and "__getattr__" not in members
        self._surface["listings"][name] = _listing(methods, [*members, *assigned], complete=complete)
        for method, function in methods.items():
            self._call(f"{name}.{method}", found.module, function.keywords)

    def _constructor(self, name: str, found: Found[Class]) -> None:
        fields: list[str] | None = None
        bases = []
        for ancestor in self.ancestors(found):
            if isinstance(ancestor, str):
                bases.append(ancestor)
                continue
            members = ancestor.node.members
            if "__new__" in members:
                return
            if "__init__" in members and fields is None:
                if not bases and isinstance(initialiser := members["__init__"], Function):
                    self._call(name, ancestor.module, initialiser.keywords)
                return
            if ancestor.node.fields is not None:
                fields = [*(fields or ()), *ancestor.node.fields]
        if len(set(bases)) == 1 and bases[0]:
            self._surface["bases"][f"{name}()"] = bases[0]
        if fields is not None and len(set(bases)) <= 1 and all(bases):
            self._call(name, found.module, fields)

    def _text(self, module: str) -> str:
        path = None if self._unread.match(module) else self.source_path(module)
        return self.release.read(path).decode(errors="replace") if path else ""

    def _search(self, module: str, pattern: str) -> list[Any]:
        if (module, pattern) not in self._matches:
            self._matches[module, pattern] = list(set(re.findall(pattern, self._text(module))))
        return self._matches[module, pattern]

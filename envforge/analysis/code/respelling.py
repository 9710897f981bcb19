"""Which old keywords, imports and names have a certain new spelling, and which releases accept it."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.analysis import history
from envforge.analysis.code.behaviour import changes
from envforge.analysis.code.bindings import Bindings, Chain
from envforge.analysis.code.bounds import VersionedUse
from envforge.analysis.code.model import Code, Place, Use
from envforge.analysis.code.read import walk_program
from envforge.analysis.code.read_back import ReadBacks
from envforge.analysis.code.removed import DROPPED, Removal, removals_of
from envforge.core.data import read_compat
from envforge.core.errors import Origin
from envforge.core.requirements import Program
from envforge.core.versions import as_range, covers, has_ceiling, highest_named, lowest
from envforge.matrix.modules import is_standard


class Respelling(NamedTuple):
    use: Use
    new: str  # a whole dotted name, a keyword, or DROPPED
    changed_in: str  # the package
    gone: str  # its versions that lack the old spelling
    column: int = 0  # of a keyword, as the parser counts
    obstacle: str = ""  # what completes "Not written, as ...", whatever the versions
    text: tuple[str, str] | None = None  # of an attribute: as it is written, and as it will be
    imports: tuple[tuple[Origin, str], ...] = ()  # modules that it needs, each with the line to import it after

    @property
    def origin(self) -> Origin:
        return self.use.place.origin

    @property
    def package(self) -> str:
        return self.needs.package if self.needs else self.changed_in

    def __str__(self) -> str:
        if keyword := self.use.keyword:
            return f"change {keyword}= to {self.new}=" if self.new else f"take out {keyword}="
        return "change {} to {}".format(*self.text or (self.use.dotted, self.new))

    @property
    def needs(self) -> history.Availability | None:
        """The releases that have the new spelling, or None if the history does not say."""
        if not self.new:
            return None
        return _availability(self.use.dotted, self.new) if self.use.keyword else _availability(self.new, None)

    @property
    def suits_any_version(self) -> bool:
        return not self.use.keyword and is_standard(self.new) and not has_ceiling(as_range(self.gone))

    def is_accepted_by(self, version: str) -> bool:
        """Whether that release has the new spelling. If the history does not say, only one without the old one has."""
        release = Version(Version(version).base_version)
        is_gone = covers(self.gone, release)
        if self.package == self.changed_in and release >= lowest(self.gone) and not is_gone:
            return False  # the old name is back, and may mean something else
        if self.needs:
            return covers(self.needs.versions, release)
        return is_gone or (not self.use.keyword and is_standard(self.new))


@functools.cache
def _availability(dotted: str, keyword: str | None) -> history.Availability | None:
    found = history.availability(dotted, keyword)
    return found if found and (found.keyword or not keyword) else None


def certain_respellings(code: Code, uses: Sequence[VersionedUse]) -> list[Respelling]:
    """The spellings that do the same as the old ones. Those of the adapters count in code that never runs too."""
    whole, external = Code(), {use.module for use in code.uses}
    for program in code.programs:
        walk_program(program, whole, is_imported=False)
    patched = tuple(f"{name}." for name in code.patched)
    found = [
        *_of_renames(uses),
        *_of_adapters(whole),
        *_of_old_defaults(whole),
        *_Attributes(code, whole).respellings(),
    ]
    first: dict[object, Respelling] = {}
    for respelling in _at_their_keywords(found, whole, code.programs):
        use = respelling.use
        if use.module in external and not f"{use.dotted}.".startswith(patched):
            first.setdefault((*_key(use), respelling.column, respelling.text), respelling)
    return sorted(first.values(), key=lambda respelling: (respelling.origin.cell or 0, respelling.origin.line or 0))


def _key(use: Use) -> tuple[str, str | None, Origin]:
    return use.dotted, use.keyword, use.place.origin


def _of_renames(uses: Sequence[VersionedUse]) -> Iterator[Respelling]:
    certain = read_compat("renames.toml")["certain"]
    for use, needs in uses:
        gone = f">={needs.removed or 0}"
        if needs.instead and use.kind == "import" and needs.name in certain["names"]:
            yield Respelling(use, needs.instead + use.dotted.removeprefix(needs.name), needs.package, gone)
        elif needs.instead and needs.keyword in certain["keywords"] and needs.instead.isidentifier():
            yield Respelling(use, needs.instead, needs.package, gone)


def _of_adapters(code: Code) -> Iterator[Respelling]:
    """The keywords and the imports."""
    for use in (use for use in code.uses if use.keyword or use.is_import):
        for removal in removals_of(use.dotted, use.keyword):
            if removal.new is None:
                continue
            new = removal.new + ("" if use.keyword else use.dotted.removeprefix(removal.name))
            is_in_class = "." in (removal.source or "").partition(":")[2]
            is_importable = removal.is_module if use.kind == "module" else "." in new and not is_in_class
            if use.keyword or is_importable:
                yield Respelling(use, new, removal.adapter.package, removal.adapter.versions)


def _of_old_defaults(code: Code) -> Iterator[Respelling]:
    """The keywords that only spell out a default which is no longer allowed."""
    keywords = {_key(use): use for use in code.uses if use.keyword}
    for change in changes():
        for trigger in (trigger for trigger in change.triggers if trigger.default):
            ((package, spared),) = change.spared_by.items()
            gone = f">={highest_named(SpecifierSet(spared))}"
            for call in (call for call in code.calls if re.fullmatch(trigger.call, call.dotted)):
                for keyword in filter(trigger.is_default, call.node.keywords):
                    if use := keywords.get((call.dotted, keyword.arg, call.place.origin._replace(line=keyword.lineno))):
                        yield Respelling(use, DROPPED, package, gone, keyword.col_offset)


def _at_their_keywords(found: Sequence[Respelling], code: Code, programs: Sequence[Program]) -> Iterator[Respelling]:
    """Place each keyword. It must stand in the call itself: one in a dictionary may serve other calls too."""
    keywords = {respelling.use.keyword for respelling in found if respelling.use.keyword}
    read_backs = ReadBacks(programs if keywords else (), keywords)
    written = defaultdict(list)
    for call in code.calls:
        for keyword in call.node.keywords:
            written[call.dotted, keyword.arg, call.place.origin._replace(line=keyword.lineno)].append((call, keyword))
    for respelling in found:
        if not respelling.use.keyword:
            yield respelling
        for call, keyword in written[_key(respelling.use)] if respelling.use.keyword else ():
            # Keywords that `**` hides may hold the new one already.
            is_free = respelling.new == DROPPED or (call.complete and respelling.new not in call.arguments)
            if is_free and respelling.column in (0, keyword.col_offset):
                is_read_back = read_backs.includes(call, keyword.arg or "")
                obstacle = f"the code also reads .{keyword.arg}" if is_read_back else ""
                yield respelling._replace(column=keyword.col_offset, obstacle=obstacle)


class _Attributes:
    """Respells the aliases that are read as attributes, such as `np.float`, in annotations and under `try` too."""

    def __init__(self, code: Code, whole: Code) -> None:
        self._programs, self._external = code.programs, {use.module for use in code.uses}
        self._unguarded = {use.place.origin for use in whole.uses if use.kind == "attribute"}
        self._bindings = functools.cache(Bindings)

    def respellings(self) -> Iterator[Respelling]:
        for program in self._programs:
            for chain in self._bindings(program).chains():
                for removal in removals_of(chain.dotted):
                    if removal.new and removal.name == chain.dotted and not removal.is_module:
                        respelling = self._respelling(chain, removal, program)
                        if respelling.suits_any_version or not self._is_fallback(chain, removal.new, program):
                            yield respelling

    def _is_fallback(self, chain: Chain, new: str, program: Program) -> bool:
        """Whether it is guarded, in a program that knows the new spelling too."""
        known = re.compile(rf"\.{new.rpartition('.')[2]}\b")
        return chain.origin not in self._unguarded and any(known.search(source) for _, source in program.cells)

    def _respelling(self, chain: Chain, removal: Removal, program: Program) -> Respelling:
        assert removal.source
        assert removal.new
        bindings, new, adapter = self._bindings(program), removal.new, removal.adapter
        root, module = chain.written.partition(".")[0], removal.source.partition(":")[0]
        path, top = bindings.path_of(root), module.partition(".")[0]
        use = Use(chain.dotted, "attribute", Place(chain.origin))
        found = Respelling(use, new, adapter.package, adapter.versions)
        if module == "builtins":
            name = new.removeprefix("builtins.")
            obstacle = f"{name} may mean something else there" if self._may_bind(program, name) else ""
            return found._replace(text=(chain.written, name), obstacle=obstacle)
        spelled = root + new.removeprefix(f"{path}") if new.startswith(f"{path}.") else new
        found = found._replace(text=(chain.written, spelled))
        if spelled.startswith(f"{root}.") and f"{path}.".startswith(f"{module}."):
            return found
        if bindings.path_of(top) != top and self._may_bind(program, top):
            return found._replace(obstacle=f"{top} may mean something else there")
        # Beside each import of the old name's root, the new one has the same scope.
        anchors = [
            anchor
            for anchor in bindings.imports[root]
            if not any(
                other.imported == module
                and other.is_top_level
                and other.end.cell == anchor.end.cell
                and (other.end.cell != chain.origin.cell or (other.end.line or 0) < (chain.origin.line or 0))
                for other in bindings.imports.get(top, ())
            )
        ]
        # In a function, a further import would hide the global of that name from the lines above it.
        if not all(anchor.is_alone and (anchor.is_top_level or root == top) for anchor in anchors):
            return found._replace(obstacle=f"there is no safe place to import {module}")
        return found._replace(imports=tuple((anchor.end, module) for anchor in anchors))

    def _may_bind(self, program: Program, name: str) -> bool:
        """Whether the program gives the name a meaning, or may get one by a star import."""
        own = self._bindings(program)
        if own.binds(name) or not own.stars:
            return own.binds(name)
        everywhere = list(map(self._bindings, self._programs))
        stars = {module for bindings in everywhere for module in bindings.stars if not is_standard(module)}
        return not stars.isdisjoint(self._external) or any(
            bindings.binds(name) and bindings.path_of(name) != name for bindings in everywhere
        )


def compatible_respellings(planned: list[Respelling], uses: Sequence[VersionedUse]) -> list[Respelling]:
    """`planned`, less those whose new spelling came only after the removal of an old one that stays."""
    while True:
        respelled = {_key(respelling.use) for respelling in planned}
        staying = {old.needs for old in uses if _key(old.use) not in respelled and not old.use.place.caveat}
        ruled_out = {
            new
            for new in filter(None, {respelling.needs for respelling in planned})
            for old in staying
            if new.package == old.package and as_range(new.versions).is_disjoint(as_range(old.versions))
        }
        if not ruled_out:
            return planned
        planned = [respelling for respelling in planned if respelling.needs not in ruled_out]

"""Which old keywords and imports have a certain new spelling that the installed versions accept."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis import history
from envforge.analysis.code.bounds import VersionedUse, contradiction, versioned_uses
from envforge.analysis.code.model import Call, Code, Use
from envforge.core.data import read_compat
from envforge.core.versions import covers


class Respelling(NamedTuple):
    old: VersionedUse
    new: str  # a keyword, or a whole dotted name
    column: int = 0  # of a keyword, as the parser counts

    def __str__(self) -> str:
        use = self.old.use
        return f"change {use.keyword}= to {self.new}=" if use.keyword else f"change {use.dotted} to {self.new}"

    @property
    def needs(self) -> history.Availability | None:
        """None if the history does not say when the new spelling came."""
        use = self.old.use
        if not use.keyword:
            return history.availability(self.new)
        found = history.availability(use.dotted, self.new)
        return found if found and found.keyword else None


def respellings(code: Code, versions: Mapping[str, str]) -> list[Respelling]:
    """`versions` are those that the user's own requirements lead to."""
    uses = list(versioned_uses(code))
    found = [each for use in uses for each in _certain(use, code) if _is_accepted(each, versions)]
    # What stays may hold a package back, to before a new spelling came. Then that old spelling stays too.
    while True:
        respelled = {each.old for each in found}
        kept = [use.constraint for use in uses if use not in respelled and not use.use.place.caveat]
        possible = [
            each
            for each in found
            if not each.needs
            or not any(contradiction([each.old._replace(needs=each.needs).constraint, other]) for other in kept)
        ]
        if possible == found:
            return found
        found = possible


def _certain(versioned: VersionedUse, code: Code) -> Iterator[Respelling]:
    use, needs, certain = versioned.use, versioned.needs, read_compat("renames.toml")["certain"]
    if not needs.instead:
        return
    if use.kind == "import" and needs.name in certain["names"]:
        yield Respelling(versioned, needs.instead + use.dotted.removeprefix(needs.name))
    elif needs.keyword in certain["keywords"] and needs.instead.isidentifier():
        for call in code.calls:
            # Keywords that `**` hides may hold the new one already.
            if call.dotted == use.dotted and call.complete and needs.instead not in call.arguments:
                written = [] if _is_read_back(use, call, code) else _written(use, call)
                yield from (Respelling(versioned, needs.instead, each.col_offset) for each in written)


def _written(use: Use, call: Call) -> list[ast.keyword]:
    """The keyword, if it stands in this call. One in a dictionary may serve other calls too."""
    origin = use.place.origin
    return [
        keyword
        for keyword in call.node.keywords
        if keyword.arg == use.keyword and call.place.origin._replace(line=keyword.lineno) == origin
    ]


def _is_read_back(use: Use, call: Call, code: Code) -> bool:
    """After `args = TrainingArguments(no_cuda=True)`, a later `args.no_cuda` would no longer find it."""
    holders = re.findall(rf"(\w+) *= *{re.escape(ast.unparse(call.node.func))}\(", code.text)
    return any(re.search(rf"\b{holder}\.{use.keyword}\b", code.text) for holder in holders)


def _is_accepted(respelling: Respelling, versions: Mapping[str, str]) -> bool:
    """Where the history is silent about the new spelling, only the removal of the old one shows that it is there."""
    needs = respelling.needs or respelling.old.needs
    if needs.package not in versions:
        return False
    version = Version(Version(versions[needs.package]).base_version)
    return covers(needs.versions, version) if respelling.needs else version >= Version(needs.removed or "0")

"""The history of each package's names and keywords: its file format, and the questions that it answers.

[<4.46]                                  the releases that have what follows
transformers.optimization: AdamW         names in a module or class
transformers.Trainer(): tokenizer        keywords of a call
[bases]                                  a call, the foreign class that takes its other keywords, and those it keeps
[renames]                                new spellings that deprecation decorators name
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.api.needs import Need
from envforge.core.data import read_compat
from envforge.core.versions import covers
from envforge.matrix.derived import FIRST_LINE, SHIPPED, own_folder

FOLDER = "history"
BASES, RENAMES = "bases", "renames"
_FORMAT = "format 1"
_HEAD = re.compile(rf"{re.escape(FIRST_LINE)}{_FORMAT}\ndate ([\d-]+)\nreleases((?: \d[\w.!]*)+)\n")
_NAMES_PER_LINE = 12


class Availability(NamedTuple):
    package: str
    name: str  # the shortest prefix of the name asked about that only these releases have
    versions: str  # for `covers`
    added: str | None  # the first release with it, unless that is the oldest covered
    removed: str | None  # the first release after its last
    instead: str | None  # the new spelling
    keyword: str | None = None  # set if it is the keyword that comes or goes, and not only the name


class History:
    """One package's file. Searching its text is quicker than parsing all of it for the few names that code uses."""

    def __init__(self, releases: Sequence[str], text: str) -> None:
        self.releases, self.text = releases, text

    def lines(self, owner: str) -> Iterator[tuple[str, list[str]]]:
        """The heading of each section that has a line for `owner`, with the words on that line."""
        needle, at = f"\n{owner}: ", 0
        while (at := self.text.find(needle, at + 1)) > 0:
            start = self.text.rfind("\n[", 0, at) + 2
            words = self.text[at + len(needle) : self.text.find("\n", at + 1)].split()
            yield self.text[start : self.text.find("]", start)], words

    def versions(self, owner: str, name: str) -> str | None:
        return next((head for head, words in self.lines(owner) if name in words and head not in (BASES, RENAMES)), None)

    def note(self, section: str, owner: str) -> str | None:
        return next((words[0] for head, words in self.lines(owner) if head == section and words), None)

    def owners(self, name: str) -> list[str]:
        """The modules and classes that list `name`."""
        lines = (line.partition(": ") for line in self.text.splitlines() if name in line)
        return list(dict.fromkeys(owner for owner, _, words in lines if name in words.split()))

    def calls(self, ending: str) -> list[str]:
        """The callables with a keyword history whose names end so."""
        heads = (line.partition("(): ")[0] for line in self.text.splitlines() if f".{ending}(): " in line)
        return list(dict.fromkeys(heads))


def path_in(folder: Path, package: str) -> Path:
    return folder / FOLDER / f"{package}.txt"


def packages() -> list[str]:
    return _packages(own_folder())


def load(package: str) -> History | None:
    """The shipped history, or the user's own if that is as new. A damaged file counts as none."""
    return _load(package, own_folder())


def digest() -> str:
    """What identifies the histories in use, for the key of a cached result."""
    return hashlib.sha256("".join(history.text for history in map(load, packages()) if history).encode()).hexdigest()


def forget() -> None:
    _packages.cache_clear()
    _load.cache_clear()


@functools.cache
def _packages(own: Path) -> list[str]:
    return sorted({path.stem for folder in (SHIPPED, own) for path in (folder / FOLDER).glob("*.txt")})


@functools.cache
def _load(package: str, own: Path) -> History | None:
    date, found = "", None
    for folder in (SHIPPED, own):
        with contextlib.suppress(OSError, ValueError):
            text = path_in(folder, package).read_text(encoding="utf-8")
            if (head := _HEAD.match(text)) and head[1] >= date and _is_well_formed(head[2].split(), text):
                date, found = head[1], History(head[2].split(), text)
    return found


def _is_well_formed(releases: Sequence[str], text: str) -> bool:
    edges = {edge for head in re.findall(r"\n\[(.*)", text) for edge in re.findall(r"[<=]([^,\] ]*)", head)}
    bound = r"(>=[\w.!]+(,<[\w.!]+)?|<[\w.!]+)"
    stray = re.search(rf"\n\[(?!({BASES}|{RENAMES}|{bound}( \|\| {bound})*)\]\n)", text)
    return not stray and text.endswith("\n") and set(map(Version, edges)) <= set(map(Version, releases))


def render(date: str, releases: Sequence[str], sections: Mapping[str, Mapping[str, Sequence[str]]]) -> str:
    lines = [FIRST_LINE + _FORMAT, f"date {date}", f"releases {' '.join(releases)}"]
    for head, owners in sections.items():
        lines += ["", f"[{head}]"] if owners else []
        for owner, names in sorted(owners.items()):
            step = len(names) if head == BASES else _NAMES_PER_LINE
            lines += [f"{owner}: {' '.join(names[at : at + step])}" for at in range(0, len(names), step)]
    return "\n".join(lines) + "\n"


def package_of(dotted: str) -> str | None:
    """The distribution with a history that this name belongs to."""
    root = dotted.partition(".")[0]
    return next((package for package in packages() if package.replace("-", "_") == root), None)


def records(module: str) -> bool:
    """Does the history hold the names of this module?"""
    package, inner = package_of(module), module.partition(".")[2]
    return package is not None and inner in ("", *read_compat("history.toml").get(package, {}).get("modules", ()))


def availability(dotted: str, keyword: str | None = None) -> Availability | None:
    """The releases that have a name or a keyword. None if all do, if none ever did, or if the source cannot tell.

    A keyword that a class inherits from another package is answered with that package's class and releases.
    """
    package = package_of(dotted)
    if package is None or (history := load(package)) is None:
        return None
    dotted = dotted.removesuffix(".__init__")
    if keyword:
        if versions := history.versions(f"{dotted}()", keyword):
            return _answer(package, history, dotted, versions, keyword)
        base, *kept = next((words for head, words in history.lines(f"{dotted}()") if head == BASES and words), [""])
        inherited = package_of(base) != package and keyword not in kept and availability(base, keyword)
        if inherited and inherited.keyword:
            return inherited
        for entry in read_compat("renames.toml")["through-kwargs"]:
            if keyword in entry["keywords"] and re.fullmatch(entry["callable"], dotted):
                removed, instead = entry["removed"], entry["keywords"][keyword] or None
                return Availability(package, dotted, f"<{removed}", None, removed, instead, keyword)
    # A name is stored only if it comes or goes apart from its owner, so the longest stored prefix decides.
    while "." in dotted:
        owner, _, last = dotted.rpartition(".")
        if versions := history.versions(owner, last):
            return _answer(package, history, dotted, versions, None)
        dotted = owner
    return None


def rules_out(need: Need, package: str, version: Version) -> bool:
    """Whether the history records that this release does not meet the need."""
    known = None if need.kind in ("field", "override") else availability(need.name, need.keyword)
    return known is not None and known.package == package and not covers(known.versions, version)


def vouches_for(need: Need, package: str, version: Version) -> bool:
    """Whether the need is a public name that would be on record if this release lacked it, which spares a wheel."""
    owner, _, last = need.name.rpartition(".")
    history = load(package) if package_of(need.name) == package else None
    if history is None or need.kind not in ("from", "attribute") or last.startswith("_"):
        return False
    return records(owner) and version.public in history.releases and not rules_out(need, package, version)


def by_last_name(callable_name: str, keyword: str | None) -> list[Availability]:
    """The names that an error may mean by `TrainingArguments.__init__()` or a bare name, shorter spellings first."""
    ending = callable_name.removesuffix("()").removesuffix("__init__").removesuffix(".")
    last = ending.rpartition(".")[2]
    names: list[str] = []
    for history in filter(None, map(load, packages() if ending else ())):
        names += history.calls(ending) if keyword else [f"{owner}.{last}" for owner in history.owners(last)]
    answers: dict[tuple[str, str], Availability] = {}
    for name in sorted(names, key=lambda name: (name.count("."), name)):
        found = availability(name, keyword) if name.endswith(f".{ending}") else None
        if found and found.keyword == keyword:
            answers.setdefault((found.package, found.versions), found)
    return list(answers.values())


def _answer(package: str, history: History, name: str, versions: str, keyword: str | None) -> Availability:
    having = [position for position, release in enumerate(history.releases) if covers(versions, Version(release))] or [
        0
    ]
    added = history.releases[having[0]] if having[0] else None
    removed = next(iter(history.releases[having[-1] + 1 :]), None)
    spelling = f"{name}({keyword})" if keyword else name
    instead = removed and (renames().get(spelling) or history.note(RENAMES, spelling))
    return Availability(package, name, versions, added, removed, instead, keyword)


@functools.cache
def renames() -> dict[str, str]:
    """The curated new spellings, by "name" or "name(keyword)"."""
    return {**read_compat("renames.toml")["names"], **read_compat("renames.toml")["keywords"]}

"""Ask every release of a package whether it has a module, a name or a keyword."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.releases import Release, ReleaseStore
from envforge.analysis.sampling import sampled_answers
from envforge.analysis.source.names import Absent, Names
from envforge.core.distributions import UnusableFile
from envforge.core.reporting import Reporter

ANSWERS_VERSION = 4


class Lookup(NamedTuple):
    name: str  # dotted
    keyword: str = ""  # does a call to `name` accept this?
    is_module: bool = False

    @property
    def cache_key(self) -> str:
        if self.is_module:
            return f"import {self.name}"
        return f"{self.name}({self.keyword})" if self.keyword else self.name


def releases_lacking(
    store: ReleaseStore, package: str, lookups: Collection[Lookup], reporter: Reporter
) -> dict[Lookup, frozenset[Version]]:
    """For each lookup, the releases in which it fails. One that succeeds in no release was misread, and has none."""
    releases = store.releases(package)

    def ask(position: int, asked: Collection[Lookup]) -> dict[Lookup, bool | None]:
        reporter.status(f"Looking up {len(asked)} names in {releases[position]}")
        with contextlib.suppress(UnusableFile), contextlib.closing(releases[position]):
            known = _answers(releases[position], asked)
            return {lookup: known[lookup.cache_key] for lookup in asked}
        return dict.fromkeys(asked)

    lacking = {}
    for lookup, answers in sampled_answers(len(releases), lookups, ask, store.stride).items():
        failing = frozenset(each.version for each, answer in zip(releases, answers, strict=True) if answer is False)
        lacking[lookup] = failing if any(answers) else frozenset()
    return lacking


def _answers(release: Release, lookups: Collection[Lookup]) -> dict[str, bool | None]:
    cache, kind = release.store.cache, f"answers-v{ANSWERS_VERSION}"
    key = f"{release.file.filename} {release.file.sha256}"
    known: dict[str, bool | None] = cache.read_json(kind, key) or {}
    if fresh := [each for each in lookups if each.cache_key not in known]:
        names = Names(release)
        known.update({each.cache_key: _answer(names, each) for each in fresh})
        cache.write_json(kind, key, known)
    return known


def _answer(names: Names, lookup: Lookup) -> bool | None:
    """None when the source cannot tell."""
    name = lookup.name
    if lookup.is_module:
        return name in names.paths or (None if names.find(name) is not Absent.MISSING else False)
    found = names.find(name.removesuffix(".__init__"))
    if lookup.keyword:
        accepted = names.keywords(found)
        return None if accepted is None else lookup.keyword in accepted
    # A dtype: the one kind of compiled name that stubs have been seen to omit.
    if found is Absent.MISSING and re.fullmatch(r"\w+\.[a-z]+\d\w*", name):
        return None if names.is_spelled_in_binding(name.partition(".")[2]) else False
    return found is not Absent.MISSING

"""Find where the user's code, or a package's source, uses something that an adapter gives back."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from envforge.analysis.code.model import Call, Code
from envforge.analysis.code.read import walk_program
from envforge.analysis.releases import Release
from envforge.core.errors import Origin
from envforge.core.requirements import Program
from envforge.matrix.adapters import Adapter, CallPattern

_WORD = re.compile(r"\w+")
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")
_NEVER_IMPORTED = re.compile(r"(^|/)(tests?|examples?|docs?|benchmarks?)/|(^|/)(test_\w*|\w*_test|setup|conftest)\.py")


def uses_in(
    programs: Iterable[Program], adapters: Sequence[Adapter], *, is_imported: bool = False
) -> Iterator[tuple[Adapter, Origin]]:
    """Each use, also in a function that nothing seems to call. One under `try` or a version test does not count."""
    for program in programs:
        words = {word for _, source in program.cells for word in _WORD.findall(source)}
        if suspects := [adapter for adapter in adapters if _is_mentioned(adapter, words)]:
            code = Code()
            walk_program(program, code, is_imported=is_imported)
            yield from ((adapter, origin) for adapter in suspects for origin in _uses_of(adapter, code))
        for adapter in adapters:
            for number, source in program.cells:
                for found in (found for text in adapter.text for found in re.finditer(text, source)):
                    # A pattern that looks at the whole file ends at the use. The file may start with a comment.
                    start = source.rfind("\n", 0, found.end() if r"\A" in found.re.pattern else found.start()) + 1
                    if not (found[0] and _COMMENT.match(source, start)) and not _is_under(
                        adapter.unless, source, start
                    ):
                        yield adapter, Origin(program.file, source.count("\n", 0, start) + 1, number)


def _is_under(pattern: str, source: str, start: int) -> bool:
    """Whether the line at `start` matches, or the head of a block that holds it."""
    lines = [*source[:start].split("\n"), source[start:].partition("\n")[0]] if pattern else []
    depth = math.inf
    for line in filter(str.strip, reversed(lines)):
        if (indent := len(line) - len(line.lstrip())) < depth:
            depth = indent
            if re.search(pattern, line):
                return True
    return False


def used_by(release: Release, adapters: Sequence[Adapter]) -> list[Adapter]:
    """Those of `adapters` that a release's source has a use for."""

    def search() -> list[str]:
        with contextlib.closing(release):
            paths = (path for path in release.members if path.endswith(".py") and not _NEVER_IMPORTED.search(path))
            programs = (Program(path, "", ((None, release.read(path).decode(errors="replace")),)) for path in paths)
            return sorted({adapter.id for adapter, _ in uses_in(programs, adapters, is_imported=True)})

    question = repr([(adapter.id, adapter.names, adapter.patterns, adapter.text) for adapter in adapters])
    found = release.remember("adapters", search, question)
    return [adapter for adapter in adapters if adapter.id in found]


def _is_mentioned(adapter: Adapter, words: set[str]) -> bool:
    """Whether a file has the words of one of its names. Most have not, and need no parsing."""
    wanted = [(name, None) for name in adapter.names] + [(call.call, call.keyword) for call in adapter.patterns]
    return any(
        words.issuperset(filter(None, (name.partition(".")[0], keyword or name.rpartition(".")[2])))
        for name, keyword in wanted
    )


def _uses_of(adapter: Adapter, code: Code) -> Iterator[Origin]:
    patched = tuple(f"{name}." for name in code.patched)
    for use in code.uses:
        if adapter.restores(use.dotted, use.keyword) and not f"{use.dotted}.".startswith(patched):
            yield use.place.origin
    for call in code.calls:
        if any(_fits(pattern, call) for pattern in adapter.calls):
            yield call.place.origin


def _fits(pattern: CallPattern, call: Call) -> bool:
    given = call.arguments
    return (
        call.dotted == pattern.call
        and (pattern.keyword is None or pattern.keyword in given)
        and (pattern.without is None or pattern.without not in given)
        and (not pattern.positional or pattern.positional - 1 in given)
    )

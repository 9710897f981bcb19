"""Learn what holds for every release of a package while reading only some of them.

Between two releases whose answers differ, bisection finds the change. Between two that agree, all are taken to agree,
so a change that was soon undone can be missed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from packaging.version import Version

from envforge.core.versions import spell_releases

Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")
MAX_PROBES = 24  # in the search for a first release that passes
_READERS = 4  # a large wheel is read by ranges, which is mostly waiting


def _bisected(
    count: int,
    first: Mapping[int, Collection[Question]],
    ask: Callable[[Mapping[int, Collection[Question]]], Iterator[Mapping[Question, Answer]]],
) -> dict[Question, list[Answer]]:
    """Each question's answer at each of `count` positions. `first` has the questions to start with, by position."""
    known: dict[Question, dict[int, Answer]] = {}
    wanted = first
    while wanted:
        for position, answers in zip(wanted, ask(wanted), strict=True):
            for question in wanted[position]:
                known.setdefault(question, {})[position] = answers[question]
        middles: dict[int, list[Question]] = {}
        for question, found in known.items():
            for before, after in itertools.pairwise(sorted(found)):
                if after - before > 1 and found[before] != found[after]:
                    middles.setdefault((before + after) // 2, []).append(question)
        wanted = middles
    return {question: _filled(found, count) for question, found in known.items()}


def _filled(found: Mapping[int, Answer], count: int) -> list[Answer]:
    answers: list[Answer] = []
    for position in range(count):
        answers.append(found[position] if position in found else answers[-1])
    return answers


def sampled_answers(
    count: int,
    questions: Collection[Question],
    ask: Callable[[int, Collection[Question]], Mapping[Question, Answer]],
    stride: int,
) -> dict[Question, list[Answer]]:
    """Each question's answer at each of `count` positions, starting from every `stride`-th position and the last."""
    first = {position: questions for position in range(count) if position % stride == 0 or position == count - 1}
    with ThreadPoolExecutor(_READERS) as pool:
        answers = _bisected(count, first, lambda wanted: pool.map(ask, wanted, wanted.values()))
    return {question: answers.get(question, []) for question in questions}


def passing(
    releases: Sequence[Version],
    test: Callable[[Version], bool | None],
    failing: Version,
    hint: Version | None = None,
    yanked: Collection[Version] = (),
) -> str | None:
    """The releases that may pass a test which `failing` fails, as ranges. None unless one is seen to pass.

    A test that gives None cannot tell: that release is no proof, and is not ruled out. The `hint` is tried first,
    and must not fail. A `yanked` release is no proof either, but a range does not end with one that fails.
    """
    versions = sorted({*releases, failing})
    verdicts: dict[int, bool | None] = {versions.index(failing): False}

    def probe(position: int) -> bool | None:
        if position not in verdicts:
            verdicts[position] = test(versions[position])
        return verdicts[position]

    if hint and probe(versions.index(hint)) is False:
        return None
    order = itertools.islice(_spreading(versions.index(failing), len(versions)), MAX_PROBES)
    if not (any(verdicts.values()) or any(map(probe, order))):
        return None
    first = dict.fromkeys([*verdicts, 0, len(versions) - 1], (test,))
    answers = _bisected(len(versions), first, lambda wanted: ({test: probe(at) is not False} for at in wanted))
    passed = set(itertools.compress(versions, answers[test]))
    ends = [(low, high) for low, high in itertools.pairwise(versions) if low in passed and high not in passed]
    for low, high in ends:
        between = sorted(version for version in yanked if low < version < high)
        versions += itertools.takewhile(lambda version: test(version) is False, reversed(between))
    return spell_releases(passed, sorted(versions))


def _spreading(start: int, count: int) -> Iterator[int]:
    """The newest release, then ever further from `start` in both directions, then the middles of the widest gaps."""
    steps = (start + sign * 2**power for power in range(count.bit_length()) for sign in (-1, 1))
    tried = [at for at in dict.fromkeys([count - 1, *steps, 0]) if 0 <= at < count and at != start]
    yield from tried
    while gaps := [pair for pair in itertools.pairwise(sorted([start, *tried])) if pair[1] - pair[0] > 1]:
        # Names of the recent past are the likeliest to be in use.
        low, high = max(gaps, key=lambda pair: (pair[1] - pair[0]) / (count - pair[0]) ** 0.5)
        tried.append((low + high) // 2)
        yield tried[-1]

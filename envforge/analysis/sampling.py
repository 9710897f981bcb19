"""Answer questions about every release of a package while reading only some of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")
_READERS = 4  # a large wheel is read by ranges, which is mostly waiting


def sampled_answers(
    count: int,
    questions: Collection[Question],
    ask: Callable[[int, Collection[Question]], Mapping[Question, Answer]],
    stride: int,
) -> dict[Question, list[Answer]]:
    """For each question, its answer at each of `count` positions.

    Every `stride`-th position is asked, and the last. Between two answers that differ, bisection finds the change.
    Between two that agree, all are taken to agree, so a change that is undone within `stride` positions can be missed.
    """
    known: dict[Question, dict[int, Answer]] = {question: {} for question in questions}
    wanted = {position: list(questions) for position in range(count) if position % stride == 0 or position == count - 1}
    with ThreadPoolExecutor(_READERS) as pool:
        while wanted:
            for position, answers in zip(wanted, pool.map(ask, wanted, wanted.values()), strict=True):
                for question in wanted[position]:
                    known[question][position] = answers[question]
            wanted = {}
            for question, found in known.items():
                for before, after in pairwise(sorted(found)):
                    if after - before > 1 and found[before] != found[after]:
                        wanted.setdefault((before + after) // 2, []).append(question)
    return {question: _filled(found, count) for question, found in known.items()}


def _filled(found: Mapping[int, Answer], count: int) -> list[Answer]:
    answers: list[Answer] = []
    for position in range(count):
        answers.append(found[position] if position in found else answers[-1])
    return answers

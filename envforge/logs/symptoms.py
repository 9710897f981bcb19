"""Find the matrix's rules whose symptom is in a line of a log."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence

from envforge.core.versions import ANY, NONE, in_words
from envforge.logs.signatures import Phrase, words_of
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Rule

MAX_CASES = 2
_MIN_WORDS = 3  # a shorter symptom, such as a bare exception's name, fits too much


def rules_with_symptom(line: str) -> list[Rule]:
    words = words_of(line)
    return [rule for rule in _rules() if any(each.search(line, words) is not None for each in _phrases(rule.symptom))]


def releases_with(package: str, name: str) -> str | None:
    """The range of `package` that has a name, a module or a keyword. None if that is not known."""
    ranges = {rule.allowed for rule in _rules() if rule.other == package and f"'{name}'" in rule.symptom}
    return ranges.pop() if len(ranges) == 1 and not ranges & {ANY, NONE} else None


def statement(cases: Sequence[Rule]) -> str:
    """One rule in words. Of many cases, which is the user's cannot be told without the versions."""
    if len(cases) > MAX_CASES:
        return f"`envforge matrix show {cases[0].package}` lists the releases that fit"
    said = (rule.statement("" if rule.versions == ANY else in_words(rule.versions)) for rule in cases)
    return "; ".join(" ".join(text.split()) for text in said)


def _rules() -> Iterator[Rule]:
    return (rule for rules in load_matrix().rules.values() for rule in rules if rule.symptom)


@functools.cache
def _phrases(symptom: str) -> list[Phrase]:
    """Wrappers change an error's type, and Python releases differ in how they spell its owner."""
    texts = (re.sub(r"^\w+(?:Error|Warning): (?:[\w.]+\(\) )?", "", text) for text in symptom.split(", or "))
    phrases = (Phrase(re.sub(r"[{}]", "...", text)) for text in texts)
    return [phrase for phrase in phrases if len(phrase.words) >= _MIN_WORDS]

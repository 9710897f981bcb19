"""Read compat/signatures/, and find its phrases in a log. docs/reference/matrix.md describes the keys."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from envforge.core.data import COMPAT_DIR, read_compat
from envforge.core.validation import NeedKind
from envforge.logs.reading import plain

Owner = TypeVar("Owner")
Words = frozenset[bytes]
_WILDCARD = re.compile(r"(\.\.\.|\{[a-z]+\})")
_PART_OF_A_WORD = re.compile(r"[A-Za-z]*\.\.\.[A-Za-z]*")  # a word that touches a gap may go on in it
_LETTERS = bytes(
    ord(letter.lower()) if letter.isascii() and letter.isalpha() else 32 for letter in map(chr, range(256))
)
_LETTERS_IN_LINES = _LETTERS[:10] + b"\n" + _LETTERS[11:]
_CAPTURES = {"path": r"(?<![^\s'\"(])[^\s'\"(]+?", "number": r"\d+"}
_NAME = r"(?<!\w)\w[\w.+-]*(?<![.-])"
FOLDER = COMPAT_DIR / "signatures"
VOCABULARY = "vocabulary.toml"
Strength = Literal["decisive", "likely", "general", "possible", "warning", "fallback"]


def word_sets(text: str) -> set[Words]:
    """The words of each line. A log's lines differ mostly in their numbers, so there are few."""
    letters = text.encode(errors="replace").translate(_LETTERS_IN_LINES)
    return {frozenset(line.split()) for line in set(letters.split(b"\n"))}


def words_of(text: str) -> Words:
    return frozenset(text.encode(errors="replace").translate(_LETTERS).split())


class Phrase:
    """`...` stands for any text, and `{name}` for a word to capture. Case, spacing and the kind of quote are free."""

    def __init__(self, text: str) -> None:
        self._parts = _WILDCARD.split(plain(text).replace('"', "'"))
        whole = words_of(" ".join(_WILDCARD.split(_PART_OF_A_WORD.sub("...", text))[::2]))
        self.words = whole or words_of(self._parts[0])

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        pattern = ""
        for place, part in enumerate(self._parts):
            if place % 2 == 0:
                pattern += re.escape(part).replace("\\ ", " *").replace("'", "['\"]?")
            elif part == "...":
                pattern += ".{0,300}?"
            else:
                pattern += f"(?P<{part[1:-1]}>{_CAPTURES.get(part[1:-1], _NAME)})"
        return re.compile(pattern + (r"(?!\d)" if pattern[-1:].isdigit() else ""), re.IGNORECASE)

    def search(self, line: str, words: Words) -> dict[str, str] | None:
        """The words that it captures, if the phrase is in `line`."""
        found = self._pattern.search(line) if self.words <= words else None
        return found.groupdict() if found else None


class PhraseIndex(Generic[Owner]):
    """Many phrases, indexed by their longest word so that a line is tried against few."""

    def __init__(self, phrases: Iterable[tuple[Phrase, Owner]]) -> None:
        self._phrases = list(phrases)
        self._by_word: dict[bytes, list[int]] = {}
        for number, (phrase, _) in enumerate(self._phrases):
            self._by_word.setdefault(max(sorted(phrase.words), key=len), []).append(number)
        self.keys = frozenset(self._by_word)

    def within(self, words: Words) -> PhraseIndex[Owner]:
        """Only the phrases that a text with these words could hold."""
        return PhraseIndex(entry for entry in self._phrases if entry[0].words <= words)

    def owners(self, words: Words) -> Iterator[Owner]:
        """Those with a phrase that a line with these words could hold."""
        entries = (self._phrases[number] for key in self.keys & words for number in self._by_word[key])
        return (owner for phrase, owner in entries if phrase.words <= words)

    def search(self, line: str, words: Words) -> Iterator[tuple[Owner, dict[str, str]]]:
        for number in sorted(number for key in self.keys & words for number in self._by_word[key]):
            phrase, owner = self._phrases[number]
            if (captured := phrase.search(line, words)) is not None:
                yield owner, captured


@dataclass(frozen=True, eq=False)
class Signature:
    id: str
    kind: Literal["environment", "hardware", "user-code"]
    message: str
    fix: str
    fix_on: Mapping[str, str] = field(default_factory=dict)  # by the platforms of vocabulary.toml
    match: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    strength: Strength = "likely"
    unless: tuple[str, ...] = ()
    raised: tuple[str, ...] = ()
    through: tuple[str, ...] = ()
    known: bool = False
    installed: str | None = None
    mismatch: bool = False
    catch_all: bool = False
    lasting: bool = False
    stall: bool = False
    misspelling: bool = False
    near: tuple[str, ...] = ()
    source: tuple[str, ...] = ()
    missing: bool = False
    requested: bool = False
    states_range: bool = False
    lists_releases: bool = False
    if_range: str | None = None
    repairs: tuple[dict[str, str], ...] = ()
    needs: NeedKind | None = None
    what: str = ""
    otherwise_needs: str | None = None


def vocabulary() -> dict[str, Any]:
    return read_compat(f"signatures/{VOCABULARY}")


@functools.cache
def signatures() -> tuple[Signature, ...]:
    names = sorted(path.name for path in FOLDER.glob("*.toml") if path.name != VOCABULARY)
    return tuple(_signature(table) for name in names for table in read_compat(f"signatures/{name}")["signature"])


def signature_called(name: str) -> Signature:
    return next(signature for signature in signatures() if signature.id == name)


@functools.cache
def traceback_signatures() -> tuple[Signature, ...]:
    """The signatures that go by where an error was raised, whatever it says."""
    return tuple(signature for signature in signatures() if signature.through and not signature.match)


@functools.cache
def phrase_index() -> PhraseIndex[Signature | str]:
    """Every phrase of a signature, and by its name each mark that the scanner follows."""
    marks = vocabulary()["marks"]
    phrases: list[tuple[Phrase, Signature | str]] = [(Phrase(text), name) for name in marks for text in marks[name]]
    return PhraseIndex(
        [*phrases, *((Phrase(text), signature) for signature in signatures() for text in signature.match)]
    )


def _signature(table: dict[str, Any]) -> Signature:
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}
    return Signature(kind=fields.pop("class"), **fields)

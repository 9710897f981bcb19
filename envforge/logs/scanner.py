"""Read a log once, and keep only the lines that bear on how it ended."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from envforge.logs.reading import blocks, lines
from envforge.logs.signatures import (
    PhraseIndex,
    Signature,
    Words,
    phrase_index,
    traceback_signatures,
    vocabulary,
    word_sets,
    words_of,
)
from envforge.logs.stack import Stack

MAX_MATCHES = 200
RUN_TOGETHER = 500  # a line this long may be many lines that lost their ends
WRAPPED_LINES = 3  # a terminal or a forum may have broken an error's message over this many more lines
NEAR_LINES = 8  # IPython quotes a few lines of source after the one that failed
# Points for each mark of progress. At RECOVERED points, the errors before them did not end the job.
RECOVERY = {"step": 1, "said-done": 2, "finished": 3}
RECOVERED = 3
_ERROR = re.compile(r"(?<![\w'\"])((?:[A-Z]\w{0,60})?(?:Error|Exception)): +\S")
# Libraries name their errors freely, such as ArrowInvalid, and a failed assert may have no message.
_ERROR_IN_TRACEBACK = re.compile(r"(?:\[rank\d+\]: )?(?:[a-z_][\w.]*\.[A-Z]\w+: |[\w.]*(?:Error|Exception):? *$)")
_MARKED_SOURCE = re.compile(r"-+> *\d+ ")
# Before Python 3.8 a frame quotes the last line of its statement, which for a long `raise` is a string.
_RAISE = re.compile(r"raise\b|f?['\")]")
_RERAISE = re.compile(r"raise (?:\w+\.with_traceback\(.*|[a-z_]+)$")
_RANK = re.compile(r"\[rank\d+\]")
_INDENTED = re.compile(r"(?:\[rank\d+\]: )? {4}")
_DOWNLOAD = re.compile(r"Downloading.*?(\w+://[^\s'\"]+)")
_MARGIN = re.compile(r"(?:\[rank\d+\]:|[> ])*")
_STRUCTURE = words_of("py ipython cell")
_FRAME_WORDS = words_of("file in input")
_SOURCE = re.compile(r"\s*(?:-*>|\u2771)?\s*\d*\s+(?:raise|except|if|elif|assert|#|f?['\"]|warnings\.warn|logger\.)")
_NUMBERED = re.compile(r"(?: {2,}|-+> *| *\u2771 *)\d+ ")
_NO_STEP_YET = re.compile(r"\b0/\d+ \[[\d:]+<\?")
_LATER_STEP = re.compile(r"\b[1-9]\d*/\d+ \[[\d:]+<")
_QUIET_MARKS = ("harmless", "note")
_IDLE_MARKS = frozenset({"chore", "harmless"})


class LogMatch(NamedTuple):
    """A line that fits a signature or, with none, an error that fits no signature."""

    signature: Signature | None
    captured: dict[str, str]  # the words that the phrase's `{name}` fields matched
    line: str
    frames: tuple[str, ...]  # top-level modules of its traceback, innermost last
    failure: int  # which traceback; an exception and those that only reword it are one
    building: str = ""  # the package that an installer was last busy with
    call: str = ""  # the line that the user's last frame quotes
    download: str = ""  # the address that was last fetched
    is_raised: bool = False  # it is part of an exception's message, and not a line that something printed
    is_ignored: bool = False  # Python printed that exception and went on
    rank: str = ""  # the prefix of its process's lines
    file: str = ""  # of its traceback's last frame


@dataclass
class Evidence:
    matches: dict[object, LogMatch] = field(default_factory=dict)  # in the log's order
    last_error: str = ""
    stalled: bool = False
    handled: set[int] = field(default_factory=set)  # the failures that some code caught, and went on from


def scan(texts: Iterable[str]) -> Evidence:
    scanner = _Scanner()
    for block in blocks(texts):
        scanner.read(block)
    return scanner.evidence


def _is_prose(captured: dict[str, str], line: str) -> bool:
    """Was an ordinary word taken for a package, as in "please install the latest"? One in quotes is a name."""
    word = captured.get("module", "")
    return word.lower() in vocabulary()["prose"] and f"'{word}'" not in line


class _Scanner:
    def __init__(self) -> None:
        self.evidence = Evidence()
        self._stack = Stack()
        self._failure = self._recovery = self._wrapped = 0
        self._chained = self._after_frame = self._raised = self._in_message = False
        self._ignoring = self._ignored = False  # the next traceback; the present one
        self._caught_in = ""  # the file that was handling an exception when the present one was raised
        self._message = self._unbroken = self._building = self._download = ""
        self._recent: collections.deque[str] = collections.deque(maxlen=NEAR_LINES)

    def read(self, block: str) -> None:
        kinds = word_sets(block)
        if self._is_routine(block, kinds):
            self._after_frame = False
            return
        words: Words = frozenset().union(*kinds)
        index = phrase_index().within(words)
        keywords = index.keys | (_STRUCTURE & words)
        previous = ""
        for line in lines(block):
            if line != previous:
                self._read_line(line, index, keywords)
            self._recent.append(line)
            previous = line

    def _is_routine(self, block: str, kinds: set[Words]) -> bool:
        """Most of a long log is steps that follow steps, and those need not be read one by one."""
        if self._wrapped or self._in_traceback() or self.evidence.stalled:
            return False
        if any(sign in block for sign in ("Error:", "Exception:", "<?", "\\n")):
            return False
        idle = _IDLE_MARKS.union(RECOVERY) if self._recovery >= RECOVERED else _IDLE_MARKS
        # Loggers name their source file in every line, but a frame has one of these words beside it.
        if any(not _STRUCTURE.isdisjoint(words) and not _FRAME_WORDS.isdisjoint(words) for words in kinds):
            return False
        return all(owner in idle for words in kinds for owner in phrase_index().owners(words))

    def _in_traceback(self) -> bool:
        return bool(self._stack.modules) and not self._raised

    def _read_line(self, line: str, index: PhraseIndex[Signature | str], keywords: Words) -> None:
        words = words_of(line)
        if _MARKED_SOURCE.match(line) or (self._after_frame and _INDENTED.match(line) and _STRUCTURE.isdisjoint(words)):
            self._stack = self._stack.quoting(line)
        if "://" in line and (download := _DOWNLOAD.search(line)):
            self._download = download[1]
        is_error = self._in_traceback() and _ERROR_IN_TRACEBACK.match(line) is not None
        if not (
            is_error or self._wrapped or "rror" in line or "xception" in line or "/" in line
        ) and keywords.isdisjoint(words):
            self._after_frame = False
            return
        is_error = is_error or (("Error:" in line or "Exception:" in line) and _ERROR.search(line) is not None)
        is_frame = not _STRUCTURE.isdisjoint(words) and self._enter(line)
        if not is_frame and self._is_source(line, is_error):
            return
        found = list(index.search(line, words))
        marks = {owner for owner, _ in found if isinstance(owner, str)}
        if not marks.isdisjoint(_QUIET_MARKS) and not (is_error and len(line) > RUN_TOGETHER):
            reported_strength = "decisive" if "harmless" in marks else "warning"
            self._wrapped, self._in_message = 0, False
            self._keep_all(
                (pair for pair in found if isinstance(pair[0], Signature) and pair[0].strength == reported_strength),
                line,
            )
            return
        self._follow(marks, line, is_error)
        if "Warning: " in line:
            self._wrapped = 0
        self._in_message = is_error or self._wrapped > 0
        self._building = next((captured["module"] for owner, captured in found if owner == "building"), self._building)
        if is_error:
            if self._is_after_a_handled_error():
                self.evidence.handled.add(self._failure)
                self._failure += 1
            self._caught_in = ""
            self.evidence.last_error = self._message = self._unbroken = " ".join(line.split())
            self._wrapped, self._raised = WRAPPED_LINES, True
            self._keep(None, {}, line)
            found += [(signature, {}) for signature in traceback_signatures()]
        elif self._wrapped:
            self._wrapped -= 1
            self._read_wrapped(line)
        self._keep_all(found, line)

    def _is_after_a_handled_error(self) -> bool:
        """Whether the code that caught the error before went on to other work. A `raise` of its own only rewords it."""
        stack = self._stack
        if not (self._caught_in and stack.source):
            return False
        return not (_RAISE.match(stack.source) and (stack.innermost == self._caught_in or _RERAISE.match(stack.source)))

    def _is_source(self, line: str, is_error: bool) -> bool:
        """A traceback quotes source, and with it the text of errors that were not raised."""
        after_frame, self._after_frame = self._after_frame, False
        if self._in_traceback() and _NUMBERED.match(line):
            return True
        return after_frame and not is_error and _SOURCE.match(line) is not None

    def _enter(self, line: str) -> bool:
        """Is the line a frame?"""
        stack = (Stack() if self._raised else self._stack).entering(line)
        if stack is not None:
            self._stack, self._raised, self._after_frame, self._wrapped = stack, False, True, 0
        return stack is not None

    def _follow(self, marks: set[str], line: str, is_error: bool) -> None:
        evidence = self.evidence
        if "chain" in marks:
            self._chained, self._wrapped = True, 0
        if "handling" in marks:
            self._caught_in = self._stack.outermost
        self._ignoring |= "ignored" in marks
        if "traceback" in marks:
            self._failure += not self._chained
            self._ignored, self._ignoring = self._ignoring or (self._ignored and self._chained), False
            self._stack, self._chained, self._raised, self._wrapped = Stack(), False, False, 0
        if "banner" in marks or ("<?" in line and _NO_STEP_YET.search(line) and "chore" not in marks):
            evidence.stalled = True
        elif "finished" in marks or "step" in marks or (evidence.stalled and _LATER_STEP.search(line)):
            evidence.stalled = False
        if not is_error and (gain := max((RECOVERY.get(mark, 0) for mark in marks), default=0)):
            self._recover(gain)

    def _recover(self, gain: int) -> None:
        before, self._recovery = self._recovery, self._recovery + gain
        if before >= RECOVERED:
            return
        evidence, recovered = self.evidence, self._recovery >= RECOVERED
        for key, (signature, *_) in list(evidence.matches.items()):
            if not (signature and signature.lasting) and (recovered or (signature and signature.strength == "warning")):
                del evidence.matches[key]
        if recovered:
            evidence.last_error, self._stack, self._wrapped = "", Stack(), 0

    def _read_wrapped(self, line: str) -> None:
        """A forum breaks a line between words, and a terminal wherever its width ends."""
        rest = " ".join(_MARGIN.sub("", line, count=1).split())
        self._message, self._unbroken = f"{self._message} {rest}", self._unbroken + rest
        for message in (self._message, self._unbroken):
            self._keep_all(phrase_index().search(message, words_of(message)), message, again=False)

    def _allows(self, signature: Signature, captured: dict[str, str], line: str) -> bool:
        if signature.raised:
            error = _ERROR.search(line)
            if error is None or {"*", error[1]}.isdisjoint(signature.raised):
                return False
        if signature.through and not self._stack.passes(signature.through):
            return False
        near = [text.format_map(captured) for text in signature.near]
        if near and not any(text in earlier for text in near for earlier in (*self._recent, line)):
            return False
        source = self._stack.source
        if signature.source and not any(text in source and " not " not in source for text in signature.source):
            return False
        return not any(text.lower() in line.lower() for text in signature.unless)

    def _keep_all(self, found: Iterable[tuple[Signature | str, dict[str, str]]], line: str, again: bool = True) -> None:
        seen = set()
        for owner, captured in found:
            if isinstance(owner, str) or owner in seen:
                continue
            if not self._allows(owner, captured, line) or _is_prose(captured, line):
                continue
            if not owner.known:  # its first phrase may have captured a word that is no package
                seen.add(owner)
            if again or owner.known or not any(kept.signature is owner for kept in self.evidence.matches.values()):
                self._keep(owner, captured, line)

    def _keep(self, signature: Signature | None, captured: dict[str, str], line: str) -> None:
        matches = self.evidence.matches
        key = (signature, captured.get("module"), captured.get("name")) if signature else line
        known = matches.get(key)
        if known and self._ignored and self._in_message:
            return
        # Within one chain the first is the root. A wrapper that repeats its text has other frames.
        if known is None or known.failure != self._failure or not known.frames or self._in_message > known.is_raised:
            rank = _RANK.match(line)
            matches[key] = LogMatch(
                signature,
                captured,
                line,
                self._stack.modules,
                self._failure,
                self._building,
                self._stack.call,
                self._download,
                is_raised=self._in_message,
                is_ignored=self._ignored and self._in_message,
                rank=rank[0] if rank else "",
                file=self._stack.innermost,
            )
        if len(matches) > MAX_MATCHES:
            del matches[next((key for key in matches if isinstance(key, str)), next(iter(matches)))]
        self._recovery = 0

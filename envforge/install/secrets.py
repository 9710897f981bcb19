"""Find a token, a key or a password in a file.

Only the patterns of detect-secrets are used. Its scanner is never started, as that may send what it finds to the
service to verify it.
"""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.filters.allowlist import is_line_allowlisted
from detect_secrets.filters.heuristic import is_sequential_string
from detect_secrets.plugins.base import RegexBasedDetector
from detect_secrets.plugins.keyword import CONFIG_DENYLIST_REGEX_TO_GROUP, KeywordDetector
from detect_secrets.util.code_snippet import CodeSnippet

from envforge.core.data import read_compat
from envforge.core.url_variables import hide_tokens

BLOCK_BYTES = 1 << 22
# A long line is searched in overlapping pieces, since some of the library's patterns take quadratic time.
_PIECE, _OVERLAP = 2000, 500
_TOKEN_BYTES = (string.ascii_letters + string.digits + "_-").encode()
_AS_ZEROS = bytes.maketrans(_TOKEN_BYTES, b"0" * len(_TOKEN_BYTES))
_LONG_WORD = b"0" * 16
_SIGNS: tuple[bytes, ...] = (b"://", b"passw", b"private key", b"secret", b"auth", b"login", b"sshpass", b"curl")
_SIGNS += (b"token", b"_key", b"-key", b"apikey", b"passphrase")
# Colours and escapes, as a notebook's JSON or a log has them directly before a token.
_ESCAPE = re.compile(r"(?:\x1b|\\u001b)\[[\d;]*m|\\[ntr]|\\(?=[\"'])")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_URL_LOGIN = re.compile(r"://([^\s/:@'\"]*)(?::([^\s/@'\"]+))?@[\w\[]")
_INDEX_URL = re.compile(r"(?i)(?:(?:index[-_]url|registry)\W{1,6}|(?=[^\s'\"]+/simple\b))(https?://[^\s'\"]+)")
_PASSWORD = re.compile(r"passw(?:or)?d['\"\]]{0,2} *[:=](?!=).{1,100}")
_BETWEEN_NAME_AND_VALUE = r"""["'\]]*(?: *: *str)?[ \t]*(?::=|[=:, (])[ \t]*(?:type=str, *)?(?:default=)?b?["']?"""
_WITHOUT_QUOTES = (".yaml", ".yml", ".ini", ".cfg", ".conf", ".properties", ".sh", ".bash", ".slurm", ".sbatch", "")


class Secret(NamedTuple):
    line: int
    kind: str  # completes "this line holds ..."


def secret_rules() -> dict[str, Any]:
    return read_compat("secrets.toml")


def find_secret(path: Path, *, is_data: bool = False) -> Secret | None:
    """The first secret in the file. In data, a word like "key" means nothing, so only a token's shape counts."""
    with path.open("rb") as file:
        return secret_in_blocks(iter(lambda: file.read(BLOCK_BYTES), b""), path, is_data=is_data)


def secret_in_blocks(blocks: Iterable[bytes], path: Path, *, is_data: bool) -> Secret | None:
    """As `find_secret`, for the content of a file with that name."""
    for lines in _suspect_lines(blocks):
        # One search of all the lines is much quicker than one of each, and nearly always finds nothing.
        text = "\n".join(line for _, line in lines)
        found = [*_by_shape(text), *(() if is_data else _by_context(text, path.suffix.lower()))]
        for offset, kind in sorted(found):
            number, line = lines[text.count("\n", 0, offset)]
            if not is_line_allowlisted(path.name, line, CodeSnippet([line], 0, 0)):
                return Secret(number, kind)
    return None


def secret_in_command(command: str) -> str | None:
    """The kind of the first secret in a command line."""
    return next((kind for _, kind in (*_by_shape(command), *_by_context(command, ".sh"))), None)


def _suspect_lines(blocks: Iterable[bytes]) -> Iterator[list[tuple[int, str]]]:
    """For each block of the file, the numbered lines that have a long word, a URL or a word like "password"."""
    first, carried = 1, b""
    for block in blocks:
        data = carried + block.replace(b"\0", b"")  # secrets are ASCII, which UTF-16 pads with zeros
        lines = data.split(b"\n")
        yield [
            (first + index, _ESCAPE.sub(" ", piece.decode("latin-1").rstrip()))
            for index in _suspect_indexes(data)
            for piece in _pieces(lines[index])
        ]
        carried = data[-_OVERLAP:]
        first += len(lines) - 1 - carried.count(b"\n")


def _suspect_indexes(data: bytes) -> list[int]:
    lowered = data.lower()
    indexes = set()
    for text, sign in ((data.translate(_AS_ZEROS), _LONG_WORD), *((lowered, sign) for sign in _SIGNS)):
        if sign in text:
            indexes |= {index for index, line in enumerate(text.split(b"\n")) if sign in line}
    return sorted(indexes)


def _pieces(line: bytes) -> Iterator[bytes]:
    return (line[start : start + _PIECE] for start in range(0, max(len(line) - _OVERLAP, 1), _PIECE - _OVERLAP))


@functools.cache
def _detectors() -> list[RegexBasedDetector]:
    by_type: dict[str, Any] = get_mapping_from_secret_type_to_class()
    by_name = {detector.__name__: detector for detector in by_type.values()}
    return [by_name[name]() for name in secret_rules()["detectors"]]


def _by_shape(text: str) -> Iterator[tuple[int, str]]:
    """The offset and the kind of each token that has a known shape."""
    for kind, pattern in secret_rules()["shapes"].items():
        yield from ((match.start(), kind) for match in re.finditer(pattern, text))
    for detector in _detectors():
        for match in (match for pattern in detector.denylist for match in pattern.finditer(text)):
            # In the middle of an encoded picture, any shape turns up by chance.
            is_inside_blob = re.search(r"[A-Za-z0-9+/]{3}\Z", text[max(match.start() - 3, 0) : match.start()])
            if not (is_inside_blob or _is_harmless(text, match)) and any(detector.analyze_string(match[0])):
                yield match.start(), f"a secret ({detector.secret_type})"


def _by_context(text: str, suffix: str) -> Iterator[tuple[int, str]]:
    """The offset and the kind of each value that the words round it show to be a secret."""
    lowered = text.lower()
    words = "|".join(map(re.escape, secret_rules()["secret-words"]))
    for match in re.finditer(rf"(?:{words}){_BETWEEN_NAME_AND_VALUE}([\w+/.-]{{16,}})", lowered):
        if _is_random(text[match.start(1) : match.end(1)]) and not _is_harmless(text, match):
            yield match.start(), "a key or a token"
    for match in _URL_LOGIN.finditer(text):
        if _is_random(match[1]) or (match[2] and not _is_placeholder(match[2])):
            yield match.start(), "a password in a URL"
    for match in _INDEX_URL.finditer(text) if "://" in text else ():
        if hide_tokens(match[1]) != match[1]:  # as the lock would
            yield match.start(), "a token in an index's URL"
    yield from _literals(text, suffix)


def _literals(text: str, suffix: str) -> Iterator[tuple[int, str]]:
    """The offset and the kind of each value, random or not, that is given as a password or a key."""
    for match in re.finditer(secret_rules()["password-arguments"], text):
        if not _is_placeholder(match["password"]):
            yield match.start(), "a password"
    for match in re.finditer(secret_rules()["named-literals"], text):
        is_literal = match["quote"] or suffix in _WITHOUT_QUOTES
        if is_literal and not (_is_placeholder(match["value"]) or _is_harmless(text, match)):
            yield match.start(), "a key or a token"
    syntax = CONFIG_DENYLIST_REGEX_TO_GROUP if suffix in _WITHOUT_QUOTES else None
    for match in _PASSWORD.finditer(text.lower()):
        for value in KeywordDetector().analyze_string(match[0], syntax):
            if re.fullmatch(r"\S{6,}", value.partition(" #")[0].strip()) and not _is_placeholder(value):
                yield match.start(), "a password"


def _is_random(value: str) -> bool:
    """Whether it has a long hexadecimal part, or one that breaks into far shorter words than a name does."""
    if re.search(r"[0-9a-fA-F]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value):
        return len(set(value) - {"-"}) > 1
    for part in re.findall(r"[A-Za-z0-9+]{16,}", value):
        word_length = len(part) / max(len(_WORD.findall(part)), 1)
        could_be_a_name = len(part) < 24 and part.islower()  # such as resnet50v2b16lr3e4
        if word_length < (3 if len(part) < 32 else 4) and not (could_be_a_name or is_sequential_string(part)):
            return True
    return False


def _is_placeholder(password: str) -> bool:
    return re.search(secret_rules()["placeholder"], password) is not None


def _is_harmless(text: str, match: re.Match[str]) -> bool:
    """Whether a harmless phrase leads into the match or overlaps it."""
    line_start = text.rfind("\n", 0, match.start()) + 1
    phrases = re.compile(secret_rules()["harmless"]).finditer(text, line_start, match.end())
    return any(phrase.end() >= match.start() for phrase in phrases)

"""The outputs of a saved notebook. Its JSON is read as a stream, since pictures can make it very large."""

from __future__ import annotations

import collections
import itertools
import json
import re
from collections.abc import Iterator

_START = re.compile(r'[\s\ufeff]*\{\s*"(?:cells"\s*:\s*\[|nbformat(?:_minor)?"\s*:|metadata"\s*:\s*\{)')
_NOTEBOOK_KEY = re.compile(r'"(?:nbformat|cells|kernelspec|colab|widgets)"\s*:')  # a JSON log may have "metadata" too
_STRUCTURE = re.compile(r'["{}\[\]:,]')
_IN_STRING = re.compile(r'(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]){1,1000}')
_LONGEST_ESCAPE = 6
_PRINTED = ("text", "text/plain")
_RAISED_PIECES, _PIECE = 2000, 4000


def outputs_or_text(texts: Iterator[str]) -> Iterator[str]:
    """The outputs if `texts` is a notebook, and otherwise `texts`."""
    head = next(texts, "").replace("\0", "")
    whole = itertools.chain([head], (text.replace("\0", "") for text in texts))
    return _outputs(whole) if _START.match(head) and _NOTEBOOK_KEY.search(head) else whole


def _outputs(texts: Iterator[str]) -> Iterator[str]:
    """What cells raised comes last: a later cell that trains does not mean that the error was caught."""
    raised: collections.deque[str] = collections.deque(maxlen=_RAISED_PIECES)
    for keys, text in _strings(texts):
        if "outputs" not in keys:
            continue
        if keys[-1] in _PRINTED:
            yield text or ""
        elif keys[-1] == "output_type" and text is None:
            yield "\n"
        elif keys[-1] in ("traceback", "ename", "evalue"):
            text = (": " if keys[-1] == "ename" else "\n") if text is None else text
            raised.extend(text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
    yield "\n"
    yield from raised


def _strings(texts: Iterator[str]) -> Iterator[tuple[list[str], str | None]]:
    """Each piece of each string value with the keys that lead to it, and None at the value's end."""
    keys: list[str] = []
    brackets: list[str] = []
    is_value, word = False, ""
    for kind, text in _tokens(texts):
        if kind == "text" and is_value:
            yield keys, text
        elif kind == "text":
            word = (word + text)[:100]
        elif kind == "end" and is_value:
            yield keys, None
            is_value = brackets[-1:] == ["["]
        elif kind == "end" and keys:
            keys[-1], word = word, ""
        elif kind in "{[":
            brackets.append(kind)
            keys.append(keys[-1] if keys and kind == "[" else "")
            is_value = kind == "["
        elif kind in "}]":
            del brackets[-1:], keys[-1:]
            is_value = brackets[-1:] == ["["]
        else:
            is_value = kind == ":" or brackets[-1:] == ["["]


def _tokens(texts: Iterator[str]) -> Iterator[tuple[str, str]]:
    rest, in_string = "", False
    for more in texts:
        text, at = rest + more, 0
        while at < len(text):
            if not in_string:
                mark = _STRUCTURE.search(text, at)
                at = mark.end() if mark else len(text)
                in_string = mark is not None and mark[0] == '"'
                if mark and not in_string:
                    yield mark[0], ""
            elif piece := _IN_STRING.match(text, at):
                at = piece.end()
                yield "text", json.loads(f'"{piece[0]}"', strict=False)
            elif text[at] == '"':
                at, in_string = at + 1, False
                yield "end", ""
            elif len(text) - at < _LONGEST_ESCAPE:
                break  # the escape goes on in the next piece
            else:
                at += 1
        rest = text[at:]

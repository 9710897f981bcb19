"""A `${VARIABLE}` in a URL's path or query may be a token. envforge uses its value, and writes only its name.

Each variable is tied to the server that the user wrote it for. A link from anywhere else is never given its value.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from urllib.parse import quote

from envforge.core.text import without_credentials

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_URL = re.compile(r"""(?i)((?:git\+)?(?:https?|ssh)://[^\s/?#'"]+)([^\s'"]*)""")
_SHORTEST_TOKEN = 4

# Like the environment that it describes, this belongs to the process.
_names_by_server: dict[str, set[str]] = {}


def expand_variables(text: str) -> str:
    """For text that the user wrote. As in pip, a variable that is unset or empty stays as written."""

    def expand(part: str) -> str:
        return VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], part)

    for word in text.split() if "${" in text else ():
        if url := _URL.search(without_credentials(expand(word))):
            for name in VARIABLE.findall(without_credentials(word)):
                if os.environ.get(name) and (_value(name) in _hideable(url)[0] or _value(name).startswith(url[1])):
                    _names_by_server[url[1]] = {name, *_names_by_server.get(url[1], ())}
    return expand(text)


def without_secrets(text: str) -> str:
    """Fit to be shown."""
    return with_variables(without_credentials(text))


def with_variables(text: str) -> str:
    """`text` with the variables put back into its URLs."""
    return _URL.sub(_url_with_variables, text) if _names_by_server else text


def _url_with_variables(url: re.Match[str]) -> str:
    start, (path, revision) = url[1], _hideable(url)
    for name in sorted(_names_by_server.get(url[1], ()), key=lambda name: (-len(_value(name)), name)):
        value, reference = _value(name), f"${{{name}}}"
        if value == reference:  # it is no longer set
            continue
        if (start + path).startswith(value):  # the variable holds the server's name too
            start, path = reference, (start + path).removeprefix(value)
        else:
            # A short value, such as the `2` of a version, is hidden only as a whole word.
            edge = "" if len(value) >= _SHORTEST_TOKEN else r"\b"
            spellings = "|".join(re.escape(each) for each in (value, quote(value), quote(value, safe="")))
            path = re.sub(rf"{edge}(?:{spellings}){edge}", reference, path)
    return start + path + revision


def _hideable(url: re.Match[str]) -> tuple[str, str]:
    """The path and query, and then a git URL's revision, which a lock must hold as it is."""
    path, mark, revision = url[2].partition("@") if url[1].startswith("git+") else (url[2], "", "")
    return path, mark + revision


def _value(name: str) -> str:
    return without_credentials(os.environ.get(name) or f"${{{name}}}")


def stand_ins(*texts: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The values for each server that `texts` name, each with bytes of its length that do not give it away."""
    for server, names in sorted(_names_by_server.copy().items()):
        if any(os.fsencode(server.removeprefix("git+")) in text for text in texts):
            # A variable that holds a whole URL may have its token in any part of it.
            parts = {part for name in names for part in re.split(r"[/?&]", _value(name).removeprefix(server))}
            for secret in sorted(map(os.fsencode, parts), key=lambda part: (-len(part), part)):
                if len(secret) >= _SHORTEST_TOKEN:
                    yield secret, bytes(byte | 0x80 for byte in hashlib.shake_256(secret).digest(len(secret)))

"""Name what an error says is missing, where no package can supply it: data, a system library or a login."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from envforge.core.text import redacted
from envforge.core.validation import Need
from envforge.logs.scanner import LogMatch
from envforge.matrix.libraries import system_library

_MESSAGE = re.compile(r"^.*?\b(?:\w*(?:Error|Exception)|[a-z_][\w.]*\.\w+)(?:: *|$)")
_QUOTED = r"(?<!\w)b?['\"]([^'\"]+)['\"](?!\w)"
# The likeliest spelling first.
_SUBJECTS = tuple(
    re.compile(pattern)
    for pattern in (
        r"No such file or directory: b?['\"](.+?)['\"](?: ->|$)",
        r"(?:huggingface\.co|url: )/(?:api/)?(?:models/|datasets/)?([\w.-]+(?:/[\w.-]+)?)/(?:resolve|revision|tree)/",
        r"(\S+) is not (?:the path to a|a local folder)",
        r"\bResource (\S+) not found",
        r"(?<!\w)b?['\"](?!https?://(?:huggingface|hf)\.co)([^'\"]+)['\"](?!\w)",
        r"(?<![^\s(=:\[])(?!https?://(?:huggingface|hf)\.co)([^\s(=\[]*\w/[^\s,)\]]*|\.{0,2}/\w[^\s,)\]]*)(?<![.:!])",
        r"(?<!\S)([\w-]+\.[a-z]\w{0,11})(?=[.,:!]?(?:\s|$))",
        r"^(?!Dataset )(\S+) (?:not found|does not exist)",
        r"(?:not found|does not exist|No such file|directory): (\S+)$",
    )
)


def need_of(match: LogMatch, errors: Iterable[LogMatch]) -> Need | None:
    """Return what the match's signature says is missing. Any of `errors` that is chained to it may give the name."""
    signature = match.signature
    if signature is None or signature.needs is None:
        return None
    if signature.needs == "system":
        name = signature.what or match.captured.get("name") or _subject([match.line]) or "a library"
        library = system_library(name)
        return Need("system", library.name if library else name)
    chained = [error.line for error in errors if error.failure == match.failure]
    # The last error of a chain is the one that was worded for people.
    named = signature.what or _subject([*chained[::-1], match.line]) or _from_context(match)
    return Need(signature.needs, redacted(named))


def how_to_get(need: Need, platforms: Collection[str]) -> str:
    library = system_library(need.what) if need.kind == "system" else None
    if library and ("windows" in platforms or "macos" in platforms):
        return f"run `conda install -c conda-forge {library.conda}`, or install {library.name} another way"
    return library.how_to_install if library else f"install the system package that holds {need.what}"


def _subject(lines: list[str]) -> str | None:
    """Return the path, address or name that one of these errors is about."""
    messages = [_MESSAGE.sub("", line.strip(), count=1) for line in lines]
    return next((found[1] for pattern in _SUBJECTS for message in messages if (found := pattern.search(message))), None)


def _from_context(match: LogMatch) -> str:
    """For an error that names nothing, return the download before it, or what the user's own line names."""
    assert match.signature
    if match.signature.kind == "environment" and match.download:
        return match.download
    literal = re.search(_QUOTED, match.call)
    return literal[1] if literal else match.call.removeprefix("assert ") or "a file"

"""Parse a notebook's cell as Python, despite IPython's magics and statements with typos."""

from __future__ import annotations

import ast
import re
import textwrap
from typing import NamedTuple

from envforge.analysis.syntax import try_parse
from envforge.core.text import plain_spaces
from envforge.formats.ipython import PYTHON_CELL, STRING_OR_COMMENT, WRITE_FILE

_TIMED = re.compile(r"%(?:time|timeit|prun) +(?:-[nr] *\d+ +|-\w +)*(?=[A-Za-z_])")
_ASSIGNED_MAGIC = re.compile(r"([A-Za-z_][\w., ]*=) *[!%]")
# IPython also runs the commonest magics without their `%`.
_MAGIC = re.compile(r"[!%?]|[\w.*]+\?\??$|(?:pip3?|conda|cd|ls|mkdir|rm|cp|mv|cat|env|run) +(?![=(,+*%]|in |if )\S")
_STARTS_STATEMENT = re.compile(r"(?!(?:else|elif|except|finally)\b)[A-Za-z_@]")


class Parsed(NamedTuple):
    statements: list[ast.stmt]
    written_to: str | None = None  # the file of a `%%writefile` cell
    unread_line: int | None = None  # the first line of the first statement that does not parse


def parse_cell(source: str) -> Parsed:
    lines = plain_spaces(source).split("\n")
    written_to = None
    for number, line in enumerate(map(str.strip, lines)):
        if written := WRITE_FILE.fullmatch(line):
            written_to, lines[number] = written[2].strip(), ""
            if not written_to.endswith(".py"):
                return Parsed([], written_to)
            break
        if PYTHON_CELL.match(line):
            lines[number] = ""
        elif line.startswith("%%"):
            return Parsed([])
        elif line and not line.startswith("#"):
            break
    text = textwrap.dedent("\n".join(lines))
    if (statements := _parse(text)) is not None:
        return Parsed(statements, written_to)
    lines, starts = _without_magics(text.split("\n"))
    if (statements := _parse(textwrap.dedent("\n".join(lines)))) is not None:
        return Parsed(statements, written_to)
    # One typo, or syntax newer than this Python, should not hide the statements around it.
    statements, unread = [], None
    for start, end in zip([0, *starts], [*starts, len(lines)], strict=True):
        found = _parse("\n".join(lines[start:end]))
        statements += [ast.increment_lineno(statement, start) for statement in found or ()]
        unread = unread or (start + 1 if found is None else None)
    return Parsed(statements, written_to, unread)


def _parse(text: str) -> list[ast.stmt] | None:
    tree = try_parse(text)
    return tree.body if tree else None


def _without_magics(lines: list[str]) -> tuple[list[str], list[int]]:
    """The lines as plain Python, and the indexes of those that may start a top-level statement."""
    plain: list[str] = []
    starts: list[int] = []
    quotes, depth, in_magic, continued = "", 0, False, False
    for line in lines:
        text = line.lstrip()
        indent = line[: len(line) - len(text)]
        if not quotes and re.match(r"(import|from|def|class) ", line):
            depth = 0  # a bracket was never closed
        if in_magic:
            line = ""
        elif not (quotes or depth or continued):
            if timed := _TIMED.match(text):
                line = indent + text[timed.end() :]
            elif assigned := _ASSIGNED_MAGIC.match(text):
                line, in_magic = f"{indent}{assigned[1]} ...", True
            elif _MAGIC.match(text.rstrip()):
                line, in_magic = f"{indent}pass", True
            if _STARTS_STATEMENT.match(line) and not (plain and plain[-1].startswith("@")):
                starts.append(len(plain))
        continued = text.rstrip().endswith("\\") and not text.startswith("#")
        in_magic = in_magic and continued
        quotes, depth = _left_open(line, quotes, depth)
        plain.append(line)
    return plain, starts


def _left_open(line: str, quotes: str, depth: int) -> tuple[str, int]:
    """The triple quotes and the number of brackets that are open after `line`."""
    while line:
        if quotes:
            _, closed, line = line.partition(quotes)
            quotes = "" if closed else quotes
            continue
        token = STRING_OR_COMMENT.search(line)
        code, line = (line[: token.start()], line[token.end() :]) if token else (line, "")
        depth = max(0, depth + sum(map(code.count, "([{")) - sum(map(code.count, ")]}")))
        quotes = token[0] if token and token[0] in ("'''", '"""') else ""
    return quotes, depth

"""Read all of a command's notebooks and scripts, and set aside what is the user's own."""

from __future__ import annotations

import ast
import os
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from envforge.analysis.code.imports import patched_by
from envforge.analysis.code.model import Code, Place
from envforge.analysis.code.statements import Walker
from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.requirements import Inputs, Program
from envforge.core.text import plain_spaces
from envforge.formats.ipython import PYTHON_CELL, STRING_OR_COMMENT, WRITE_FILE
from envforge.matrix.modules import distributions_of

_CLONE = re.compile(r"(?m)^[^#\n]*?\bgit +clone\b(.*)")
_FETCHED_MODULE = re.compile(r"(?m)^[^#\n]*?\b(?:wget|curl|cp|gdown|urlretrieve|open)\b(.*\.py\b)")
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*#.*")
_UNSEEN = re.compile(r"\bgit +clone\b|\bsys\.path\b|\b(?:unzip|tar) +-?\w|\bos\.chdir\(|(?m:^\s*%?cd +\S)")
_TIMED = re.compile(r"%(?:time|timeit|prun) +(?:-[nr] *\d+ +|-\w +)*(?=[A-Za-z_])")
_ASSIGNED_MAGIC = re.compile(r"([A-Za-z_][\w., ]*=) *[!%]")
# IPython also runs the commonest magics without their `%`.
_MAGIC = re.compile(r"[!%?]|[\w.*]+\?\??$|(?:pip3?|conda|cd|ls|mkdir|rm|cp|mv|cat|env|run) +(?![=(,+*%]|in |if )\S")
_STARTS_STATEMENT = re.compile(r"(?!(?:else|elif|except|finally)\b)[A-Za-z_@]")


def read_code(inputs: Inputs) -> Code:
    code = Code()
    local = {PurePosixPath(program.file).stem for program in inputs.programs if program.file.endswith(".py")}
    local = {name for name in local if not distributions_of(name)}  # those beside the importer are found below
    installed = {requirement.name for requirement in inputs.requirements}
    for program in inputs.programs:
        first = len(code.uses)
        own = local | set(_read_program(program, code))
        text = "\n".join(source for _, source in program.cells)
        code.text += _COMMENT_LINE.sub("", text) + "\n"
        code.unseen_modules |= _UNSEEN.search(text) is not None
        own.update(name for line in _FETCHED_MODULE.findall(text) for name in re.findall(r"(\w+)\.py\b", line))
        # A clone's folder hides no installed package of the same name.
        own.update(name for name in _cloned(text) if not installed & set(distributions_of(name)))
        tops = {use.dotted.partition(".")[0] for use in code.uses[first:]}
        own.update(name for name in tops if _lies_in(program.folder, name))
        code.uses[first:] = [use for use in code.uses[first:] if use.dotted.partition(".")[0] not in own]
    live = _referred_to(code)

    def settled(place: Place) -> Place:
        return place if place.owner in live else place._replace(doubt=f"nothing refers to {place.owner}")

    lenient = patched_by({use.dotted.partition(".")[0] for use in code.imports})
    code.uses = [use for use in code.uses if not (use.keyword and use.dotted.partition(".")[0] in lenient)]
    patched = tuple(f"{name}." for name in code.patched)
    uses = (use._replace(place=settled(use.place)) for use in code.uses if not f"{use.dotted}.".startswith(patched))
    code.uses = sorted(dict.fromkeys(uses), key=lambda use: _order(use.place.origin, inputs.programs))
    code.calls = [call._replace(place=settled(call.place)) for call in code.calls]
    return code


def _read_program(program: Program, code: Code) -> Iterator[str]:
    """Yields the modules that its cells write."""
    walker = Walker(code, Origin(program.file))
    for number, source in program.cells:
        origin = Origin(program.file, None, number)
        statements, written_to, unread_line = parse_cell(source)
        if unread_line:
            message = "this statement does not parse, so what it uses was not judged"
            code.findings.append(
                Finding("code-not-read", "info", (), message, origin=origin._replace(line=unread_line))
            )
        if written_to is None:
            walker.read_cell(statements, origin)
        elif written_to.endswith(".py"):
            yield from PurePosixPath(written_to.removesuffix(".py")).parts
            script = Walker(code, origin)
            script.read_cell(statements, origin)
            script.finish()
    walker.finish()


def _cloned(text: str) -> Iterator[str]:
    for line in _CLONE.findall(text):
        for word in re.split(r"[;&|#]", line)[0].split():
            yield word.strip("\"'/").removesuffix(".git").rpartition("/")[2].replace("-", "_")


def _lies_in(folder: str, name: str) -> bool:
    """A folder with no `__init__.py` loses to an installed package, as a data folder called `datasets` does."""
    path = os.path.join(folder, name)
    if os.path.isfile(f"{path}.py") or os.path.isfile(os.path.join(path, "__init__.py")):
        return True
    return os.path.isdir(path) and not distributions_of(name)


def _referred_to(code: Code) -> set[str | None]:
    live: set[str | None] = {None}
    queue: list[str | None] = [None]
    while queue:
        found = code.references.get(queue.pop(), set()) - live
        live |= found
        queue += found
    return live


def _order(origin: Origin, programs: Sequence[Program]) -> tuple[int, int, int]:
    position = next(at for at, program in enumerate(programs) if program.file == origin.file)
    return position, origin.cell or 0, origin.line or 0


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
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user's invalid escapes are not envforge's to report
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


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

"""Read all of a command's notebooks and scripts, and set aside what is the user's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from envforge.analysis.code.cells import parse_cell
from envforge.analysis.code.imports import patched_by
from envforge.analysis.code.model import Code, Place
from envforge.analysis.code.statements import Walker
from envforge.core.errors import Origin
from envforge.core.findings import Finding
from envforge.core.requirements import Inputs, Program
from envforge.matrix.modules import distributions_of

_CLONE = re.compile(r"(?m)^[^#\n]*?\bgit +clone\b(.*)")
_FETCHED_MODULE = re.compile(r"(?m)^[^#\n]*?\b(?:wget|curl|cp|gdown|urlretrieve|open)\b(.*\.py\b)")
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*#.*")
_UNSEEN = re.compile(r"\bgit +clone\b|\bsys\.path\b|\b(?:unzip|tar) +-?\w|\bos\.chdir\(|(?m:^\s*%?cd +\S)")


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
        own.update(name for name in tops if _is_local_module(program.folder, name))
        code.uses[first:] = [use for use in code.uses[first:] if use.dotted.partition(".")[0] not in own]
    live = _referred_to(code)

    def settled(place: Place) -> Place:
        return place if place.owner in live else place._replace(caveat=f"nothing refers to {place.owner}")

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


def _is_local_module(folder: str, name: str) -> bool:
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

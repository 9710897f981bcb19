"""Take a command line apart: which of the project's files does it run?"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from envforge.core.errors import InputError, Origin
from envforge.core.text import read_text
from envforge.formats.pip_command import SHELL
from envforge.formats.shell import split_commands
from envforge.formats.shell_script import script_lines
from envforge.formats.variables import Variables, assignments, expand_shell, note_shell

MAX_DEPTH = 3  # of shell scripts that start each other
SHELL_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch")
_CODE_SUFFIXES = (".py", ".ipynb")
_WRAPPERS = {"nohup", "time", "exec", "env", "then", "else", "do"}
_TOOL_RUNS = re.compile(r"(uv|poetry|pdm|pipenv|pixi) run")


class Invocation(NamedTuple):
    """One simple command of a document or a shell script."""

    words: tuple[str, ...]
    variables: tuple[str, ...]  # the NAME=VALUE words before it
    folder: Path  # where it runs
    origin: Origin
    text: str  # its whole line


def invocations(lines: Iterable[tuple[str, Origin]], folder: Path = Path()) -> Iterator[Invocation]:
    """The commands of some shell lines, with the variables and the folder that the earlier lines leave."""
    known: Variables = {}
    for text, origin in lines:
        for command in split_commands(text):
            words = [expand_shell(word, known) for word in command.words if word]
            note_shell(words, known)
            variables = []
            while words and (words[0] in _WRAPPERS or assignments(words[:1])):
                variables += [word for word in [words.pop(0)] if "=" in word]
            words = words[2:] if _TOOL_RUNS.fullmatch(" ".join(words[:2])) else words
            if words[:1] == ["cd"]:
                # A README's first `cd` enters the clone, which is where we are.
                folder = _inside_project(folder / words[-1], is_folder=True) or folder
            elif words and words[0] != "export":
                yield Invocation(tuple(words), tuple(variables), folder, origin, text)


def invocations_in(script: Path, folder: Path) -> list[Invocation]:
    try:
        lines = script_lines(read_text(script), Origin(str(script), 1), script.parent)
    except InputError:
        return []
    return list(invocations(((line.text, line.origin) for line in lines), folder))


def files_named(words: Sequence[str]) -> Iterator[str]:
    """The paths at which the command's program may lie: a script, or the module after `-m`."""
    for previous, word in zip(("", *words), words, strict=False):
        if previous in ("-m", "--module") and re.fullmatch(r"[\w.]+", word):
            module = word.replace(".", "/")
            yield from (f"{root}{module}{end}" for root in ("", "src/") for end in (".py", "/__main__.py"))
        elif word.endswith((*_CODE_SUFFIXES, *SHELL_SUFFIXES)) and not word.startswith("-"):
            yield word


def program_of(words: Sequence[str], folder: Path = Path()) -> Path | None:
    """The first of the project's scripts that the words name. A later one, such as a config.py, is its argument."""
    return next(filter(None, (_inside_project(folder / name) for name in files_named(words))), None)


def scripts_of(words: Sequence[str], folder: Path = Path(), depth: int = 0) -> list[str]:
    """The Python scripts and notebooks that a command runs, also through the project's shell scripts."""
    shell = next((at for at, word in enumerate(words[:-2]) if SHELL.fullmatch(word) and words[at + 1] == "-c"), None)
    if shell is not None:
        inner = list(invocations([(words[shell + 2], Origin())], folder))
        inner.append(Invocation(tuple(words[shell + 3 :]), (), folder, Origin(), ""))  # what it runs as "$@"
    elif (program := program_of(words, folder)) is None:
        return []
    elif program.suffix in _CODE_SUFFIXES:
        return [program.as_posix()]
    else:
        inner = invocations_in(program, folder)
    found = (scripts_of(call.words, call.folder, depth + 1) for call in inner if depth < MAX_DEPTH)
    return list(dict.fromkeys(script for scripts in found for script in scripts))


def _inside_project(path: Path, *, is_folder: bool = False) -> Path | None:
    """The path from the project's root, if there is such a file or folder inside it."""
    relative = Path(os.path.relpath(path)) if "\0" not in str(path) else None
    exists = os.path.isdir if is_folder else os.path.isfile
    return relative if relative and ".." not in relative.parts and exists(relative) else None

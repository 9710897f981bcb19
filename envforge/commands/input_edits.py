"""`lock --add` and `--remove`: edit the input file, and take the edit back if it does not lock."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envforge.commands.inputs import CommandInputs, default_inputs, read_command_inputs
from envforge.commands.lock import locks_here
from envforge.core.errors import InputError, did_you_mean
from envforge.core.files import write_atomically
from envforge.core.options import Request, SaveOptions
from envforge.core.reporting import Reporter
from envforge.core.requirements import Requirement
from envforge.core.text import redacted
from envforge.formats.lock_file import read_lock
from envforge.formats.lock_inputs import parse_recorded
from envforge.formats.settings import read_settings

NEW_INPUT = Path("requirements.in")
Asked = Sequence[tuple[Request, SaveOptions]]


class InputEdits(NamedTuple):
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()


def with_locks_as_inputs(asked: Asked) -> Asked:
    """With no input named or set, an edit is meant for the locks that are here, as they were made."""
    settings = read_settings()
    if asked[0][0].inputs.named or (settings and (settings.inputs or settings.targets)):
        return asked
    found = []
    for request, save in asked:
        locks = [] if save.output else locks_here(request)
        usable = [str(path) for path in locks if read_lock(path).record or not default_inputs()]
        inputs = [dataclasses.replace(request.inputs, arguments=(path,)) for path in usable] or [request.inputs]
        found += [(dataclasses.replace(request, inputs=each), save) for each in inputs]
    return found


@contextlib.contextmanager
def edited_inputs(
    request: Request, edits: InputEdits, reporter: Reporter
) -> Iterator[Callable[[CommandInputs], CommandInputs]]:
    """Yields the same edits for the requirements that are in no file, such as those that only a lock records."""
    if not any(edits):
        yield lambda given: given
        return
    if "-" in request.inputs.named:
        raise InputError("usage", "--add and --remove edit a file, and standard input is none", hint="name the file")
    editor = _Editor(request)
    try:
        removed = [name for name in map(canonicalize_name, edits.remove) if editor.remove(name)]
        added = [requirement for text in edits.add if (requirement := editor.add(text))]
        yield functools.partial(_with_loose_edits, added, removed)
    except BaseException:
        editor.undo()
        raise
    for line in editor.log:
        reporter.note(line)


def _with_loose_edits(added: list[Requirement], removed: Sequence[str], given: CommandInputs) -> CommandInputs:
    gone = {*removed, *(each.name for each in added if each.name)}

    def edited(requirements: Sequence[Requirement]) -> list[Requirement]:
        return [*(each for each in requirements if each.name not in gone), *added]

    inputs = dataclasses.replace(given.inputs, requirements=edited(given.inputs.requirements))
    return dataclasses.replace(given, inputs=inputs, arguments=tuple(edited(given.arguments)))


class _Editor:
    """The inputs are read anew for each edit, since one edit moves the lines of the next."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._before: dict[Path, bytes | None] = {}
        self.log: list[str] = []

    def remove(self, name: str) -> bool:
        """True if a requirement that is in no file remains to be removed."""
        from envforge.formats import listed_requirements as lines

        given = self._read()
        if not any(each.name == name for each in given.inputs.requirements):
            asked = [each.name for each in given.inputs.requirements if each.name]
            hint = did_you_mean(name, asked, f"`envforge why {name}` says what needs it")
            raise InputError("not-an-input", f"no input asks for {name}", hint=hint)
        while line := next((each for each in _in_files(given) if each.name == name), None):
            self._write(*lines.without_requirement(line), f"Removed {line.text} from")
            given = self._read()
        return any(each.name == name for each in given.inputs.requirements)

    def add(self, text: str) -> Requirement | None:
        """Returns the requirement if there is no file to add it to."""
        from envforge.formats import listed_requirements as lines

        text = text.strip()
        requirement, shown = parse_recorded(text, Path()), redacted(text)
        if not (self._request.inputs.named or default_inputs()):
            self._write(NEW_INPUT, f"{text}\n".encode(), f"Added {shown} to")
            return None
        given = self._read()
        same = [each for each in _in_files(given) if each.name and each.name == requirement.name]
        files = [Path(file) for file in given.inputs.sources if os.path.isfile(file)]
        files.sort(key=lambda file: file.suffix in (".py", ".ipynb"))  # a list of requirements before code
        if not files or (requirement.name and any(each.name == requirement.name for each in given.arguments)):
            return requirement
        if line := next((each for each in same if str(each.marker) == str(requirement.marker)), None):
            self._write(*lines.with_replacement(line, text), f"Changed {line.text} to {shown} in")
        else:
            own = [each for each in _in_files(given) if Path(each.origin.file or "") == files[0]]
            self._write(files[0], lines.with_requirement(files[0], text, own), f"Added {shown} to")
        return None

    def undo(self) -> None:
        for path, content in self._before.items():
            if content is None:
                path.unlink(missing_ok=True)
            else:
                write_atomically(path, content)

    def _read(self) -> CommandInputs:
        return read_command_inputs(self._request, Reporter())

    def _write(self, path: Path, content: bytes, what: str) -> None:
        before = path.read_bytes() if path.exists() else None
        self._before.setdefault(path, before)
        if content != before:
            write_atomically(path, content)
            self.log.append(f"{what} {path}")


def _in_files(given: CommandInputs) -> list[Requirement]:
    return [each for each in given.inputs.requirements if each.origin.file and each.origin.line]

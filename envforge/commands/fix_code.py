"""`check --fix-code`: write the certain new spellings into the user's scripts and notebooks."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import NamedTuple

from envforge.analysis.code.read import read_code
from envforge.analysis.code.respelling import Respelling, respellings
from envforge.core.errors import InputError
from envforge.core.files import write_atomically
from envforge.core.options import InputOptions
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs
from envforge.formats.edit import FileChange, rewrite_code
from envforge.formats.folder import requirements_in
from envforge.formats.splices import Splice, Unwritable
from envforge.remedies.code_edits import splices_for


class FixedCode(NamedTuple):
    edits: tuple[str, ...]
    diff: str


def inputs_with_pins(named: InputOptions, inputs: Inputs, reporter: Reporter) -> InputOptions:
    """Code that is named alone must still suit the requirements that lie beside it."""
    if not inputs.programs:
        message = "--fix-code edits scripts and notebooks, and none was named"
        raise InputError("usage", message, hint="name them beside the requirements")
    folders = () if inputs.requirements else (inputs.programs[0].folder, os.curdir)
    file = next((file for folder in folders for file in requirements_in(folder)), None)
    if file is None:
        return named
    reporter.note(f"Writing only the spellings that the versions of {file} accept")
    return dataclasses.replace(named, arguments=(file, *named.arguments))


def fix_code(inputs: Inputs, versions: Mapping[str, str], reporter: Reporter) -> FixedCode:
    """`versions` are those that the inputs install. Every file is worked out before the first is written."""
    by_file: dict[str, list[Respelling]] = {}
    for each in dict.fromkeys(respellings(read_code(inputs), versions)):
        by_file.setdefault(each.old.use.place.origin.file or "", []).append(each)
    changes, edits = [], []
    for file, planned in by_file.items():
        try:
            change, written = _change_for(file, planned)
        except Unwritable as refusal:
            reporter.note(f"{file} was not changed, as {refusal}")
            continue
        changes += [change] if written else []
        for each in planned:
            described = f"{each.old.use.place.origin}: {each}"
            if each in written:
                edits.append(described)
            else:
                reporter.note(f"Not written, as it shares its line with other code: {described}")
    for change in changes:
        write_atomically(change.path, change.after, keep_identity=True)
    if not by_file:
        reporter.note("No use in the code has a certain new spelling that these versions accept")
    return FixedCode(tuple(edits), "".join(change.diff for change in changes))


def _change_for(file: str, planned: list[Respelling]) -> tuple[FileChange, set[Respelling]]:
    written: set[Respelling] = set()

    def edit(cell: int | None, source: str) -> list[Splice]:
        found = splices_for(source, [each for each in planned if each.old.use.place.origin.cell == cell])
        written.update(found)
        return [splice for splices in found.values() for splice in splices]

    cells = dict.fromkeys(each.old.use.place.origin.cell for each in planned)
    return rewrite_code(file, list(cells), edit), written

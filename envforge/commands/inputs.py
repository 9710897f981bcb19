"""Read what a command was given."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier

from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError, Origin
from envforge.core.lock import Lock
from envforge.core.options import Request
from envforge.core.reporting import Reporter
from envforge.core.requirements import Bound, Inputs, Requirement
from envforge.core.versions import alternatives
from envforge.formats.inputs import default_input, read_inputs
from envforge.formats.lock_file import is_lock, read_lock
from envforge.formats.requirement import parse_requirement
from envforge.matrix.load import load_matrix


@dataclass(frozen=True)
class CommandInputs:
    """The inputs. When one of them is an envforge lock, it stands for the requirements that it was made from."""

    inputs: Inputs
    lock: Lock | None = None
    lock_path: Path | None = None


def read_command_inputs(request: Request, reporter: Reporter) -> CommandInputs:
    options = request.inputs
    arguments = list(options.arguments)
    if not options.named:
        default = default_input()
        arguments = [default] if default else list(load_matrix().stacks["default"])
        reporter.note(f"Using {default}" if default else f"Using the default stack: {', '.join(arguments)}")
    locks = [name for name in (*arguments, *options.requirement_files) if is_lock(Path(name))]
    if len(locks) > 1:
        raise InputError("usage", f"{locks[0]} and {locks[1]} are both locks", hint="name one lock at a time")
    inputs = read_inputs(
        [name for name in arguments if name not in locks],
        requirement_files=[name for name in options.requirement_files if name not in locks],
        constraint_files=options.constraint_files,
        extras=options.extras,
        groups=options.groups,
        fetch=lambda url: _fetch(url, request.index, reporter),
    )
    if not locks:
        return CommandInputs(inputs)
    path = Path(locks[0])
    lock = read_lock(path)
    _add_recorded(inputs, lock, path)
    return CommandInputs(inputs, lock, path)


def _fetch(url: str, settings: IndexSettings, reporter: Reporter) -> str | None:
    from envforge.index.client import Index

    with Index(settings, reporter) as index:
        return index.fetch_text(url)


def _add_recorded(inputs: Inputs, lock: Lock, path: Path) -> None:
    """What is named beside a lock replaces the lock's own requirement for that package."""

    def parse(text: str) -> Requirement:
        editable = text.startswith("-e ")
        return parse_requirement(text.removeprefix("-e "), Origin(), editable=editable, folders=(path.parent,))

    restated = {requirement.name for requirement in inputs.requirements if requirement.name}
    inputs.requirements[:0] = [
        requirement for requirement in map(parse, lock.inputs) if requirement.name not in restated
    ]
    reread = {Path(program.file).name.replace(",", "") for program in inputs.programs}
    recorded = (_recorded_bound(text) or parse(text) for text in lock.constraints)
    inputs.constraints[:0] = [
        requirement
        for requirement in recorded
        if not (requirement.bound and requirement.bound.where.rsplit(" ", 2)[0] in reread)
    ]
    inputs.index_url = inputs.index_url or lock.index_url
    inputs.extra_index_urls[:0] = lock.extra_index_urls
    inputs.find_links[:0] = lock.find_links
    inputs.no_index |= lock.no_index


def _recorded_bound(text: str) -> Requirement | None:
    parts = re.fullmatch(r"([a-z0-9-]+)([<>=!].*?)  # (.* (?:cell|line) \d+): (\S+)(?: -> (.*))?", text)
    if parts is None:
        return None
    try:
        alternatives(parts[2])
    except InvalidSpecifier:
        return None
    return Bound(parts[2], parts[4], parts[3], parts[5]).on(parts[1], Origin())

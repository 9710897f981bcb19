"""What must hold before a lock is installed as it is: it is whole, and its input files have not moved on."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Iterator
from pathlib import Path

from envforge.commands.inputs import read_command_inputs, recorded_files, require_variables
from envforge.core.errors import InputError, NetworkError, Origin, Refusal
from envforge.core.findings import Finding
from envforge.core.lock import Lock, Locked
from envforge.core.options import InputOptions, Request
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs
from envforge.core.text import shortened
from envforge.formats.lock_inputs import add_recorded_options, parse_recorded, recorded_bound, spelled
from envforge.index.client import Index
from envforge.index.selection import choose_indexes, indexes_of, logins_in, with_shipped_wheels
from envforge.resolver.roots import effective


class BrokenLock(Refusal):
    def __init__(self, findings: list[Finding]) -> None:
        first = findings[0]
        more = f" (and {len(findings) - 1} more)" if findings[1:] else ""
        super().__init__(first.rule, first.message + more, hint=first.fix, origin=first.origin)
        self.findings = tuple(findings)


def trusted(lock: Lock, path: Path, request: Request, reporter: Reporter) -> Locked:
    """The lock, with the logins that its input files give and a warning if they have changed. Raises BrokenLock."""
    require_variables(lock, path)
    inputs = _inputs_today(lock, path, request)
    lock = _with_logins_of(inputs, lock, request)
    if gaps := missing_pins(lock, path, request, reporter):
        raise BrokenLock(gaps)
    return Locked(lock, tuple(_staleness(lock, path, inputs)))


def with_logins(lock: Lock, path: Path, request: Request) -> Lock:
    return _with_logins_of(_inputs_today(lock, path, request), lock, request)


def _with_logins_of(inputs: Inputs | InputError | None, lock: Lock, request: Request) -> Lock:
    if not isinstance(inputs, Inputs):
        return lock
    return dataclasses.replace(lock, logins=logins_in(choose_indexes(request.index, inputs).settings, inputs))


def changed_inputs(lock: Lock, path: Path, request: Request) -> list[Finding]:
    """A warning if the lock's input files no longer say what it was made from."""
    return list(_staleness(lock, path, _inputs_today(lock, path, request)))


def missing_pins(lock: Lock, path: Path, request: Request, reporter: Reporter) -> list[Finding]:
    from envforge.checks.completeness import lock_gaps

    named = (text for text in lock.inputs if not text.startswith(("-e ", ".")))  # a path may not be on this machine
    asked = Inputs(requirements=[parse_recorded(text, path.parent) for text in named])
    add_recorded_options(asked, lock, path.parent)
    reporter.status(f"Checking that {path} is whole")
    settings = with_shipped_wheels(indexes_of(lock, request.index), lock.target)
    if request.index.no_index:  # a wheelhouse, whose install must not touch the network
        settings = dataclasses.replace(request.index, offline=True)
    try:
        with Index(settings, Reporter()) as index:
            gaps = list(dict.fromkeys(lock_gaps(lock, asked, index, Origin(str(path)))))
    except (NetworkError, InputError) as error:  # the installer may still have the files, or says what is wrong
        reporter.detail(f"Could not check that {path} is whole: {error.message}")
        return []
    return [dataclasses.replace(each, fix=f"a merge may have lost it: {_lock_again(path)}") for each in gaps]


def _inputs_today(lock: Lock, path: Path, request: Request) -> Inputs | InputError | None:
    """None if the lock names no files, or has travelled without them."""
    if recorded_files(lock, path) is None:
        return None
    try:
        given = read_command_inputs(dataclasses.replace(request, inputs=InputOptions((str(path),))), Reporter())
    except InputError as error:
        return error
    except NetworkError:
        return None
    return given.inputs_on(lock.target)


def _staleness(lock: Lock, path: Path, inputs: Inputs | InputError | None) -> Iterator[Finding]:
    if inputs is None:
        return
    if isinstance(inputs, InputError):
        problem = f"its inputs can no longer be read: {inputs}"
    elif differences := _differences(lock, inputs, path.parent):
        problem = f"its inputs have changed ({shortened(differences)})"
    else:
        return
    yield Finding(
        "lock-out-of-date", "warning", (), f"{path} is stale: {problem}", _lock_again(path), origin=Origin(str(path))
    )


def _differences(lock: Lock, inputs: Inputs, folder: Path) -> list[str]:
    in_force = effective(inputs.requirements, lock.target)
    written = [each for each in inputs.constraints if not each.bound]
    now = spelled([*in_force, *(each for each in inputs.requirements if each.marker)], folder)
    # What only an import asks for is recorded by its bare name, and is not among the requirements.
    before = [text for text in lock.inputs if not (inputs.programs and text in lock.versions) or text in now]
    now += spelled([*written, *inputs.overrides], folder)
    before += [text for text in (*lock.constraints, *lock.overrides) if recorded_bound(text) is None]
    return [*(f"+{text}" for text in now if text not in before), *(f"-{text}" for text in before if text not in now)]


def _lock_again(path: Path) -> str:
    return f"run {shlex.join(['envforge', 'lock', str(path)])}"

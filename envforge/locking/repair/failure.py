"""What a failed run says about the lock: known repairs, packages to suspect, or that the lock is not at fault."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from envforge.core.attempts import Attempt
from envforge.core.data import read_compat
from envforge.core.lock import Lock
from envforge.core.text import redacted
from envforge.core.validation import Repair
from envforge.locking.repair.error_text import public_part
from envforge.logs.ending import Ending
from envforge.logs.packages import traceback_packages
from envforge.logs.reading import pieces
from envforge.logs.scanner import LogMatch, scan
from envforge.logs.stack import USER
from envforge.matrix.adapters import Adapter

MAX_ERROR_LENGTH = 200
_EXCEPTION = re.compile(r"(?:\[rank\d+\]: *)?(?:\w+\.)*(([A-Z]\w*):.*)")
_PATH = re.compile(r"(?<![\w.:/])/[^\s'\"()]*/")
_LIBRARY_FRAME = re.compile(r'File "([^"\n]*/site-packages/[^"\n]*)"')
_UNSET = re.compile(r"""(?:os>|/os\.py)", line \d+, in __getitem__\s+(?:raise .*\s+)?KeyError: '(\w+)'""")
_NEEDS = {"data": "it needs {}", "system": "this machine lacks {}", "login": "it needs a login for {}"}
_KINDS = {"user-code": "your code or data", "hardware": "the hardware"}


class MissingName(NamedTuple):
    """An attribute, a keyword or an import that does not exist, and the module or the class that lacks it."""

    name: str
    module: str | None
    owner: str | None


@dataclass(frozen=True)
class Failure:
    error: str  # one line, without this machine's folders. It may quote a secret
    repairs: tuple[Repair, ...] = ()  # alternatives, the best first
    suspects: tuple[str, ...] = ()  # the likeliest first
    raised_by_user: bool = False  # in the user's own frame, or by a call of theirs that a library only passed on
    missing: MissingName | None = None
    beyond_repair: str = ""  # why no lock will help, if none will
    recorded: str = ""  # the part of `error` that a lock may hold
    mending: tuple[Adapter, ...] = ()  # alternatives that prevent this error, the likeliest first
    foreseen: tuple[Adapter, ...] = ()  # what the project's files in the traceback need besides
    unbuilt: str = ""  # the command never ran, since this package did not build

    def is_like(self, other: Failure) -> bool:
        """Whether the errors are the same, but for numbers such as versions, addresses and process ids."""
        return re.sub(r"0x\w+|\d+", "", self.error) == re.sub(r"0x\w+|\d+", "", other.error)


def read_failure(attempt: Attempt, lock: Lock) -> Failure:
    table, causes = read_compat("repair.toml"), [cause for cause in attempt.causes if not cause.incidental]
    evidence = scan(pieces(attempt.output))
    matches, chain = list(evidence.matches.values()), Ending.of(evidence).chain
    kind, error = _exception(chain[0]) if chain else ("", causes[0].message if causes else f"status {attempt.status}")
    error = "".join(filter(str.isprintable, _PATH.sub(".../", redacted(error))))[:MAX_ERROR_LENGTH]
    missing = _missing_name(matches, chain[0]) if chain else None
    for need in attempt.needs:
        # Only a release that carries the library can help, so there is no package to suspect.
        if causes[0].repairs:
            return Failure(error, causes[0].repairs)
        return Failure(error, beyond_repair=_NEEDS[need.kind].format(need.what))
    if (unset := _UNSET.search(attempt.output)) and error == f"KeyError: '{unset[1]}'":
        return Failure(error, beyond_repair=f"the environment variable {unset[1]} is not set")
    if causes and causes[0].kind != "environment":
        unless = missing if causes[0].id in table["guessed-causes"] else None
        reason = f"the cause is {_KINDS[causes[0].kind]}"
        return Failure(error, raised_by_user=True, missing=unless, beyond_repair=reason)
    if causes and causes[0].id in table["machine-causes"] and not causes[0].repairs:
        return Failure(error, beyond_repair="the cause is this machine, and not a package")
    if not causes and kind in table["users-errors"]:
        return Failure(error, beyond_repair="the cause is your code, data or network")
    passed = [name for match in chain for name in traceback_packages(match)]
    blamed = causes[0].packages if causes else ()
    return Failure(
        error,
        tuple(dict.fromkeys(repair for cause in causes for repair in cause.repairs)),
        tuple(name for name in dict.fromkeys([*blamed, *passed]) if name in lock.versions),
        raised_by_user=bool(chain) and (chain[0].frames[-1:] == (USER,) or _is_passed_on(error, attempt.output)),
        missing=missing,
    )


def without_training(attempt: Attempt, *, is_first: bool) -> Failure:
    """Describe a command that ended well under --steps and did not train. It names no package to suspect."""
    has_stepped = bool(attempt.steps and attempt.steps.taken)
    # Where another lock took steps that failed, the releases next to it may still train.
    reason = "" if has_stepped and not is_first else "the command ends with no error, but does not train"
    return Failure("no training", beyond_repair=reason, recorded="no training")


def without_build(package: str, lock: Lock) -> Failure:
    """Describe an install that failed in this package's build."""
    error = f"{package} {lock.versions[package]} does not build on Python {lock.target.python_minor}"
    return Failure(error, suspects=(package,), recorded=error, unbuilt=package)


def with_recorded_error(failure: Failure, attempt: Attempt, lock: Lock) -> Failure:
    """Fill in `recorded`. A missing name is public once a repair is known, since some release then has it."""
    names = [*lock.versions, *(word for adapter in failure.mending for word in re.findall(r"\w+", adapter.why))]
    if missing := failure.missing:
        names += [missing.owner or "", *((missing.module or "", missing.name) if failure.repairs else ())]
    return replace(failure, recorded=public_part(failure.error, attempt.output, names))


def _is_passed_on(error: str, output: str) -> bool:
    """Whether a decorator only handed on the unexpected keyword: no library in the traceback spells its name."""
    files = [Path(name) for name in set(_LIBRARY_FRAME.findall(output)) if os.path.isfile(name)]
    keyword = re.search(r"unexpected keyword argument '(\w+)'", error)
    if keyword is None or not files:
        return False
    word = re.compile(rb"\b%b\b" % keyword[1].encode())
    return not any(word.search(file.read_bytes()) for file in files)


def _exception(match: LogMatch) -> tuple[str, str]:
    """Return the exception's class and its line."""
    line = " ".join(match.line.split())
    found = _EXCEPTION.search(line)
    return (found[2], found[1]) if found else ("", line)


def _missing_name(matches: list[LogMatch], error: LogMatch) -> MissingName | None:
    for match in matches:
        words = match.captured
        if match.line == error.line and "name" in words and ("module" in words or "callable" in words):
            return MissingName(words["name"], words.get("module"), words.get("callable", "").partition(".")[0] or None)
    return None

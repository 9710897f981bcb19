"""Which date a lock is for, and what the user is told of it."""

from __future__ import annotations

import datetime
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envforge.core.dates import ProjectDate, parse_as_of
from envforge.core.errors import InputError
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.lock import Lock
from envforge.core.options import LockOptions, Request
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs
from envforge.core.target import AUTO, Target
from envforge.targets.pythons import release_day, usual_minor

if TYPE_CHECKING:
    from envforge.index.client import Index

_SOURCES = {
    "--as-of": "as you asked",
    "lock": "the date in the earlier lock",
    "notebook": "when the notebook last ran",
    "git": "the project's last commit",
}


def choose_date(
    inputs: Inputs, options: LockOptions, previous: Lock | None, index: Index, reporter: Reporter
) -> ProjectDate | None:
    """The date that the options, the earlier lock or the project gives."""
    if options.as_of is not None:
        return parse_as_of(options.as_of)
    if options.upgrade or (options.exclude_newer and not (previous and previous.exclude_newer)):
        return None
    from envforge.analysis.project_date import infer_date

    # A lock without a date stays without one, or a change of date alone would outdate it.
    return previous.as_of if previous else infer_date(inputs, index, reporter)


def date_note(as_of: ProjectDate, target: Target) -> str:
    scope = " where the image has none" if target.overlay and as_of.is_inferred else ""
    return f"Preferring the versions of {as_of.date}{scope} ({_SOURCES[as_of.source]}). For today's, add --as-of now"


def date_findings(lock: Lock, python: str | None, *, forward: bool) -> Iterator[Finding]:
    """Warn of what is newer than the project's date. `python` is the option. `--forward` expects that."""
    as_of, target = lock.as_of, lock.target
    if as_of is None or forward:
        return
    if target.overlay and as_of.is_inferred:
        message = f"the project is from {as_of.date}, and this lock keeps the image's packages, which may be much newer"
        options = f"--standalone --as-of {as_of.date} --python auto"
        remedy = Remedy(RemedyKind.OPTION, f"if it fails, lock with {options}, and build that in a venv of its own")
        yield Finding("image-newer-than-project", "warning", (), message).with_remedies([remedy])
    elif python != AUTO and (release_day(target.python_minor) or as_of.date) > as_of.date:
        usual = f"3.{usual_minor(as_of.date)}"
        message = f"Python {target.python_minor} is newer than the project, so not all versions of its time can be used"
        remedy = Remedy(RemedyKind.PYTHON, f"--python auto, which tries Python {usual} first")
        yield Finding("python-newer-than-project", "warning", (), message).with_remedies([remedy])


def lock_command(request: Request, as_of: ProjectDate, target: Target) -> str:
    """The command that locks the same inputs for their own time."""
    words = ["envforge", "lock", *request.inputs.named]
    words += [word for path in request.inputs.editables for word in ("-e", path)]
    words += ["-t", request.target.target] if request.target.target else []
    words += ["--standalone", "--as-of", str(as_of.date)] if target.platform.python_comes_with_image else []
    return shlex.join([*words, "--python", AUTO])


def parse_cutoff(text: str) -> str:
    """Read --exclude-newer: a date, which counts to the end of its day in UTC, or a time; as UTC to the second."""
    spelled = f"{text}T23:59:59" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else re.sub(r"[zZ]$", "+00:00", text)
    try:
        moment = datetime.datetime.fromisoformat(spelled)
        utc = datetime.timezone.utc
        return moment.replace(tzinfo=moment.tzinfo or utc).astimezone(utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError):
        raise InputError(
            "usage", f"--exclude-newer cannot be {text!r}", hint="write 2026-03-31 or 2026-03-31T12:00:00Z"
        ) from None

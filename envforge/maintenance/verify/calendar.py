"""The calendar: for each series of torch, train what a project of its time gets from `--as-of` and `--python auto`."""

from __future__ import annotations

import datetime
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from packaging.version import Version

from envforge.commands.pythons import with_python_at_hand
from envforge.core.data import read_compat
from envforge.core.dates import today
from envforge.core.distributions import IndexSettings
from envforge.core.errors import Origin, Refusal
from envforge.core.lock import Lock
from envforge.core.options import LockOptions, Request
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs
from envforge.core.target import AUTO, Target, TargetOptions
from envforge.formats.requirement import parse_requirement
from envforge.index.client import Index
from envforge.index.releases import release_date
from envforge.index.selection import indexes_of
from envforge.install.venv import update_venv
from envforge.locking.job import LockJob
from envforge.locking.store import ensure_lock
from envforge.maintenance.verify.ledger import Trial
from envforge.maintenance.verify.runner import TrialRunner
from envforge.matrix.model import Matrix


def calendar(matrix: Matrix) -> dict[str, Version]:
    """The first release of each series, by the id that `--rule` takes for its date."""
    firsts = (Version(release.versions[0]) for release in matrix.torch.releases)
    return {f"calendar-{first.major}.{first.minor}": first for first in firsts}


def date_of(torch: Version, index: Index) -> datetime.date:
    """Soon after this release, and before the next series."""
    days = {version: release_date(files) for version, files in index.releases("torch").items()}
    series = [day for version, day in days.items() if day and version.release[:2] == torch.release[:2]]
    later = [day for version, day in days.items() if day and version.release[:2] > torch.release[:2]]
    if not series:
        message = f"the index gives no date for torch {torch}"
        raise Refusal("no-dates", message, hint="use an index that has this torch and its upload times")
    soon = min(series) + datetime.timedelta(read_compat("verify.toml")["calendar"]["days-after"])
    return min([soon, today(), *(day - datetime.timedelta(1) for day in later)])


def try_date(day: datetime.date, runner: TrialRunner, settings: IndexSettings, reporter: Reporter) -> Iterator[Trial]:
    """The date's venv and uv's cache go when it ends, since the torches together would fill a disk."""
    table = read_compat("verify.toml")["calendar"]
    stack = [name for name, since in table["stack"].items() if since <= day]
    with (
        tempfile.TemporaryDirectory(dir=runner.folder) as folder,
        mock.patch.dict(os.environ, UV_CACHE_DIR=str(Path(folder, "uv"))),
    ):
        for names in table["alone"], [*table["alone"], *stack]:
            reporter.status(f"Trying {' '.join(names)} as of {day}")
            yield _try(Trial(tuple(names), {}, None, as_of=str(day)), Path(folder, "venv"), runner, settings)


def _try(trial: Trial, venv: Path, runner: TrialRunner, settings: IndexSettings) -> Trial:
    try:
        lock = _lock(trial, runner.target, settings)
    except Refusal as refusal:
        return runner.refused(trial, refusal, locked=True)

    def install() -> Path:
        update_venv(lock, venv, indexes_of(lock, settings), Reporter(), asked=lock)
        return venv / "bin/python"

    return runner.train(trial._replace(versions=lock.versions, python=lock.target.python_minor), install, locked=True)


def _lock(trial: Trial, target: Target, settings: IndexSettings) -> Lock:
    inputs = Inputs(requirements=[parse_requirement(text, Origin()) for text in trial.requirements])

    def lock(request: Request) -> Lock:
        pythons = request.pythons.minors if request.pythons else None
        job = LockJob(inputs, target, settings, LockOptions(as_of=trial.as_of), AUTO, pythons=pythons)
        return ensure_lock(job, Reporter()).lock

    request = Request(target=TargetOptions("cpu", AUTO), index=settings)
    return with_python_at_hand(lock, lambda found: found.target.python_minor, request, Reporter())

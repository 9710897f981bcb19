"""What works on Colab for a job that its image refuses. Each way that is offered has been locked."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Iterator, Sequence

from packaging.version import Version

from envforge.core.dates import YEAR, today
from envforge.core.errors import NetworkError, Refusal
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.lock import InputRecord, Lock
from envforge.core.target import AUTO
from envforge.core.versions import is_version
from envforge.locking.hints import FORWARD, with_offers
from envforge.locking.job import LockJob
from envforge.locking.locker import make_lock
from envforge.matrix.builds import GPU_ARCHITECTURE
from envforge.matrix.load import load_matrix
from envforge.solver.explanation import FEWER_GPUS, Explanation

_ABOUT_PYTHON = ("no-wheel", "wrong-python")
_LOCK_FORWARD = dataclasses.replace(FORWARD, text="lock with --forward, which moves the pins for you")


def refusal_on_colab(finding: Finding, why: Explanation, job: LockJob) -> Finding:
    """`lock`'s refusal, with the ways round Colab's Python and GPUs."""
    if not (why.depends_on_python or why.depends_on_gpu or any(line.bound for line in why.conflict.culprits)):
        return finding
    return _with_ways(finding, job, FORWARD, by_gpu=why.depends_on_gpu)


def errors_on_colab(findings: Sequence[Finding], job: LockJob, *, quick: bool) -> list[Finding]:
    """`check`'s findings, with those ways at the first error that the Python or a GPU causes."""
    errors = [one for one in findings if one.severity == "error" and one.rule in (*_ABOUT_PYTHON, GPU_ARCHITECTURE)]
    if not errors:
        return list(findings)
    options = dataclasses.replace(job.options, no_build=True, quick=quick)  # `check` runs no code of a package
    by_gpu = all(error.rule == GPU_ARCHITECTURE for error in errors)
    first = _with_ways(errors[0], dataclasses.replace(job, options=options), _LOCK_FORWARD, by_gpu=by_gpu)
    return [first if finding is errors[0] else finding for finding in findings]


def _with_ways(finding: Finding, job: LockJob, forward: Remedy, *, by_gpu: bool) -> Finding:
    keeping = list(_without_newest_gpu(job) if by_gpu else ()) or list(_venv(job))
    ways = [*[forward] * _helps_forward(job), *keeping]
    if not any(remedy.verified for remedy in (*finding.remedies, *ways)):
        return finding
    # With a way that locks, nobody need give up a package, or guess at the GPUs.
    own = (
        one for one in finding.remedies if one.kind is not RemedyKind.REMOVAL and not (keeping and one == FEWER_GPUS)
    )
    return with_offers(finding.with_remedies(own), ways)


def _helps_forward(job: LockJob) -> bool:
    """Whether `--forward` locks, without taking a pin back to a release from years before the image."""
    lock = (
        None
        if job.forward
        else _locked(dataclasses.replace(job, options=dataclasses.replace(job.options, forward=True)))
    )
    if lock is None:
        return False
    pins = (move for move in lock.moved if move.to and is_version(move.asked))
    lowered = {move.name for move in pins if Version(move.to) < Version(move.asked)}
    days = (file.uploaded for package in lock.packages if package.name in lowered for file in package.files)
    return not any(day and day < str((job.target.preinstalled_date or today()) - 3 * YEAR) for day in days)


def _locked(job: LockJob) -> Lock | None:
    with contextlib.suppress(Refusal, NetworkError):
        lock, findings = make_lock(job)
        return None if any(finding.severity == "error" for finding in findings) else lock
    return None


def _without_newest_gpu(job: LockJob) -> Iterator[Remedy]:
    older = job.target.gpus[:-1]
    if older and _locked(dataclasses.replace(job, target=dataclasses.replace(job.target, gpus=older))):
        option = shlex.join(word for gpu in older for word in ("--gpu", gpu.name))
        text = f"leave out the {job.target.gpus[-1].name} with {option}; that locks"
        yield Remedy(RemedyKind.OPTION, text, verified=True)


def _venv(job: LockJob) -> Iterator[Remedy]:
    """`run` locks for the one GPU that the runtime has, and an old torch is likeliest to serve the oldest."""
    image = job.target
    empty = dataclasses.replace(image.with_preinstalled({}), overlay=False, platform_pins=(), gpus=image.gpus[:1])
    lock = _locked(dataclasses.replace(job, target=empty, python=AUTO, previous=None))
    if lock is None or lock.target.python_minor == image.python_minor:
        return
    builds, torch = load_matrix().torch, Version(lock.versions["torch"])
    unserved = builds.unserved_gpus(torch, builds.build_of(torch, lock.target), image)
    where = f" (not on the {', '.join(gpu.name for gpu in unserved)})" if unserved else ""
    python = lock.target.python_minor
    text = f"keep the pins in a venv with Python {python}, which locks{where}: `!{_run_line(job, python)}`"
    yield Remedy(RemedyKind.PYTHON, text, verified=True)


def _run_line(job: LockJob, python: str) -> str:
    typed = InputRecord(arguments=tuple(line.text for line in job.inputs.requirements))
    record, options = job.record or typed, job.options
    files = [os.path.normpath(job.folder / file) for file in record.files]
    values = {
        "-c": [os.path.normpath(job.folder / file) for file in record.constraint_files],
        "--extra": record.extras,
        "--group": record.groups,
        "--as-of": [options.as_of],
        "--exclude-newer": [options.exclude_newer],
        "--python": [python],
    }
    words = [*files, *record.arguments, *["--forward"] * job.forward, *["--prebuilt"] * options.prebuilt]
    words += [word for option in values for value in values[option] if value for word in (option, value)]
    if not any(file.endswith(".ipynb") for file in files):  # a notebook is its own command
        words += ["--", "python", next((file for file in files if file.endswith(".py")), "train.py")]
    return shlex.join(["envforge", "run", *words])

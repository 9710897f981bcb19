"""What works on Colab for a job that its image refuses. Each way that is offered has been locked."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from packaging.version import Version

from envforge.core.dates import YEAR, today
from envforge.core.errors import NetworkError, Refusal
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.lock import InputRecord, Lock, Locked
from envforge.core.target import AUTO
from envforge.core.versions import is_version
from envforge.locking.hints import FORWARD, may_need_forward, with_offers
from envforge.locking.job import LockJob
from envforge.matrix.builds import GPU_ARCHITECTURE
from envforge.matrix.load import load_matrix
from envforge.solver.explanation import FEWER_GPUS
from envforge.solver.solver import Unsolvable

_ABOUT_PYTHON = ("no-wheel", "wrong-python")
_LOCK_FORWARD = dataclasses.replace(FORWARD, text="lock with --forward, which moves the pins for you")


class WaysOnColab:
    """Tries the ways round Colab's Python and GPUs for one job."""

    def __init__(self, job: LockJob, make_lock: Callable[[LockJob], Locked]) -> None:
        self._job, self._make_lock = job, make_lock

    def for_refusal(self, finding: Finding, failure: Unsolvable) -> Finding:
        """`lock`'s refusal, with the ways that lock."""
        why, is_by_code = failure.explanation, any(line.bound for line in failure.conflict.culprits)
        if not (why.depends_on_python or why.depends_on_gpu or is_by_code or may_need_forward(failure, finding)):
            return finding
        return self._added_to(finding, FORWARD, by_gpu=why.depends_on_gpu)

    def for_errors(self, findings: Sequence[Finding]) -> list[Finding]:
        """`check`'s findings, with those ways at the first error that the Python or a GPU causes."""
        rules = (*_ABOUT_PYTHON, GPU_ARCHITECTURE)
        errors = [finding for finding in findings if finding.severity == "error" and finding.rule in rules]
        if not errors:
            return list(findings)
        first = self._added_to(errors[0], _LOCK_FORWARD, by_gpu=all(one.rule == GPU_ARCHITECTURE for one in errors))
        return [first if finding is errors[0] else finding for finding in findings]

    def _added_to(self, finding: Finding, forward: Remedy, *, by_gpu: bool) -> Finding:
        keeping_pins = list(self._without_newest_gpu() if by_gpu else ()) or list(self._venv())
        ways = [forward, *keeping_pins] if self._forward_helps() else keeping_pins
        if not any(remedy.verified for remedy in (*finding.remedies, *ways)):
            return finding
        # With a way that locks, nobody need give up a package, or guess at the GPUs.
        own = [remedy for remedy in finding.remedies if remedy.kind is not RemedyKind.REMOVAL]
        own = [remedy for remedy in own if not (keeping_pins and remedy == FEWER_GPUS)]
        return with_offers(finding.with_remedies(own), ways)

    def _forward_helps(self) -> bool:
        """Whether `--forward` locks, without taking a pin back to a release from years before the image."""
        job = self._job
        lock = None if job.forward else self._locked(options=dataclasses.replace(job.options, forward=True))
        if lock is None:
            return False
        pins = (move for move in lock.moved if move.to and is_version(move.asked))
        lowered = {move.name for move in pins if Version(move.to) < Version(move.asked)}
        days = (file.uploaded for package in lock.packages if package.name in lowered for file in package.files)
        return not any(day and day < str((job.target.preinstalled_date or today()) - 3 * YEAR) for day in days)

    def _without_newest_gpu(self) -> Iterator[Remedy]:
        target = self._job.target
        older = target.gpus[:-1]
        if older and self._locked(target=dataclasses.replace(target, gpus=older)):
            option = shlex.join(word for gpu in older for word in ("--gpu", gpu.name))
            text = f"leave out the {target.gpus[-1].name} with {option}; that locks"
            yield Remedy(RemedyKind.OPTION, text, verified=True)

    def _venv(self) -> Iterator[Remedy]:
        """A venv with another Python. It is for the runtime's one GPU, and an old torch serves the oldest best."""
        image = self._job.target
        empty = dataclasses.replace(image.with_preinstalled({}), overlay=False, platform_pins=(), gpus=image.gpus[:1])
        lock = self._locked(target=empty, python=AUTO, previous=None)
        if lock is None or lock.target.python_minor == image.python_minor:
            return
        builds, torch = load_matrix().torch, Version(lock.versions["torch"])
        unserved = builds.unserved_gpus(torch, builds.build_of(torch, lock.target), image)
        where = f" (not on the {', '.join(gpu.name for gpu in unserved)})" if unserved else ""
        python = lock.target.python_minor
        text = f"keep the pins in a venv with Python {python}, which locks{where}: "
        text += f"with envforge and your files on Colab, run `!{_run_line(self._job, python)}`"
        yield Remedy(RemedyKind.PYTHON, text, verified=True)

    def _locked(self, **changes: Any) -> Lock | None:
        with contextlib.suppress(Refusal, NetworkError):
            lock, findings = self._make_lock(dataclasses.replace(self._job, **changes))
            return None if any(finding.severity == "error" for finding in findings) else lock
        return None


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

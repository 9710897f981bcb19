"""Which adapters a failed run asks for: by its error, and by the project's files in its traceback."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

from envforge.analysis.adapters import uses_in
from envforge.core.attempts import Attempt
from envforge.core.lock import LearnedBound, Lock
from envforge.core.requirements import Program
from envforge.core.versions import ANY
from envforge.formats.notebook import code_cells
from envforge.locking.repair.failure import Failure
from envforge.logs.ending import Ending
from envforge.logs.reading import pieces
from envforge.logs.scanner import scan
from envforge.matrix.adapters import applying_to

_FRAME = re.compile(r'File "([^"\n]*\.py)", line')
_OUTSIDE_THE_PROJECT = re.compile(r"/(?:site|dist)-packages/|/lib/python3")


def with_adapters_for(failure: Failure, attempt: Attempt, lock: Lock, *, forward: bool) -> Failure:
    """Fill in the adapters that the lock lacks, whoever raised the error and whoever seems to be at fault."""
    present = {adapter.id for adapter in lock.adapters}
    # The error itself shows that the code is older than a change, whatever the project's date.
    fitting = [adapter for adapter in applying_to(lock.versions, lock.target, date.min) if adapter.id not in present]
    fitting = [adapter for adapter in fitting if forward or not adapter.accelerators]  # no silent change of device
    chain = Ending.of(scan(pieces(attempt.output))).chain
    # A message may have several lines, and argparse's has no traceback.
    start = max(attempt.output.rfind(chain[0].line.strip()), 0) if chain else 0
    error = "\n".join([*(match.line for match in chain), attempt.output[start:]])
    mending = [adapter for adapter in fitting if adapter.mends(error)]
    is_read = mending or (forward and not attempt.needs)
    safe = [
        adapter
        for adapter in applying_to(lock.versions, lock.target, lock.as_of.date if lock.as_of else None)
        if adapter in fitting
    ]
    used = {adapter: None for adapter, _ in uses_in(_project_files(attempt), safe)} if is_read else {}
    mending.sort(key=lambda adapter: (adapter not in used, adapter.package not in failure.suspects))
    return replace(failure, mending=tuple(mending), foreseen=tuple(used))


def stand_in_bounds(attempt: Attempt, lock: Lock) -> tuple[LearnedBound, ...]:
    """The adapter that gives a real run the stand-in for CUDA which this trial had, if the target has one."""
    present = {adapter.id for adapter in lock.adapters}
    return tuple(
        LearnedBound(adapter.package, ANY, "the code asks for CUDA", adapter=adapter.id)
        for adapter in (applying_to(lock.versions, lock.target) if attempt.stand_in else ())
        if adapter.accelerators and adapter.id not in present
    )


def _project_files(attempt: Attempt) -> Iterator[Program]:
    """Yield the project's files in a traceback. A trial may have seen the project in another place."""
    if attempt.reached:
        notebook = Path(attempt.reached.file)
        yield Program(str(notebook), str(notebook.parent), tuple(code_cells(notebook)))
    for name in dict.fromkeys(_FRAME.findall(attempt.output)):
        parts = () if _OUTSIDE_THE_PROJECT.search(name) else Path(name).parts
        paths = (Path(*parts[start:]) for start in range(len(parts)))
        with contextlib.suppress(OSError):
            if path := next(filter(Path.is_file, paths), None):
                yield Program(str(path), str(path.parent), ((None, path.read_text("utf-8-sig", "replace")),))

"""When a project last worked, by its notebooks' own record or by its git history."""

from __future__ import annotations

import datetime
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from envforge.core.dates import ProjectDate, is_recent
from envforge.core.processes import run_process
from envforge.core.requirements import Inputs, NotebookRecord
from envforge.index.client import Index
from envforge.index.releases import release_date
from envforge.targets.pythons import last_usual

GIT_SECONDS = 10
RELEASES_LOOKED_UP = 20
_CODE = ("*.py", "*.ipynb")  # to git, in any folder below


def infer_date(inputs: Inputs, index: Index) -> ProjectDate | None:
    """None if nothing tells, or the project is recent."""
    found = next(_evidence(inputs, index), None)
    return None if found is None or is_recent(found.date) else found


def _evidence(inputs: Inputs, index: Index) -> Iterator[ProjectDate]:
    """The most telling first."""
    records = [program.record for program in inputs.programs if program.record]
    notebooks_only = all(source.endswith(".ipynb") for source in inputs.sources)
    # In a larger project, a demo that was run once says less than the history does.
    from_notebooks = _from_notebooks(records, inputs, index)
    if notebooks_only:
        yield from from_notebooks
    if date := _last_commit(inputs.files):
        yield ProjectDate(date, "git")
    yield from from_notebooks
    pythons = [last_usual(record.python) for record in records if record.python]
    if notebooks_only and pythons and all(pythons):
        yield ProjectDate(max(filter(None, pythons)), "notebook")


def _from_notebooks(records: Sequence[NotebookRecord], inputs: Inputs, index: Index) -> Iterator[ProjectDate]:
    if days := [record.last_run for record in records if record.last_run]:
        yield ProjectDate(max(days), "notebook")
    # What pip chose freely was the newest then. A pinned release may have been old already.
    pinned = {each.name for each in inputs.requirements if each.specifier or each.url}
    named = {each.name for each in inputs.requirements}
    free = [release for record in records for release in record.installed if release[0] not in pinned]
    likeliest = sorted(free, key=lambda release: release[0] not in named)[:RELEASES_LOOKED_UP]
    if any(name in named for name, _ in likeliest):
        uploads = (release_date(index.release(name, Version(version))) for name, version in likeliest)
        if days := list(filter(None, uploads)):
            yield ProjectDate(max(days), "notebook")


def _last_commit(files: Sequence[Path]) -> datetime.date | None:
    """Of the files and the code beside them. None if any of that is modified, or one of the files is not committed."""
    paths = [path.resolve() for path in files]
    if not paths:
        return None
    folders = sorted({path.parent for path in paths})
    named = [f":(literal){path}" for path in paths]
    watched = [*named, *(os.path.join(_glob_escaped(folder), pattern) for folder in folders for pattern in _CODE)]

    def git(*arguments: str) -> bytes | None:
        # A repository's own settings must not make these commands run a program or fetch.
        command = ["git", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false", *arguments]
        variables = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
        try:
            done = run_process(command, timeout=GIT_SECONDS, cwd=folders[0], env=variables)
        except (OSError, subprocess.TimeoutExpired):
            return None
        return done.stdout if done.returncode == 0 else None

    if not any((folder / ".git").exists() for folder in paths[0].parents):
        return None
    if git("ls-files", "--error-unmatch", "--", *named) is None:
        return None
    if git("status", "--porcelain", "--untracked-files=no", "--no-renames", "--", *watched) != b"":
        return None
    # A rebase or an import of old work gives a late committer's date; the author's is when it was written.
    times = (git("log", "-1", "--format=%at %ct", "--", *watched) or b"").split()
    return datetime.datetime.fromtimestamp(min(map(int, times)), datetime.timezone.utc).date() if times else None


def _glob_escaped(folder: Path) -> str:
    return "".join(f"[{character}]" if character in "*?[" else character for character in str(folder))

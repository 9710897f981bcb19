"""Explain a file, a pipe or a text."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from packaging.version import Version

from envforge.analysis.api.needs import Kind, Need
from envforge.core.errors import EnvforgeError
from envforge.core.reporting import Reporter
from envforge.core.text import read_bytes, redacted
from envforge.core.validation import Cause, MissingName, UsePython
from envforge.core.versions import as_requirement, is_version
from envforge.logs.causes import causes_of, with_releases
from envforge.logs.ending import Ending
from envforge.logs.packages import is_known
from envforge.logs.reading import decoded, outputs_or_text, pieces
from envforge.logs.repairs import offering_adapter
from envforge.logs.scanner import scan
from envforge.matrix.adapters import adapters, applying_to
from envforge.matrix.load import load_matrix
from envforge.matrix.modules import is_well_known

if TYPE_CHECKING:
    from envforge.analysis.api.wheels import Wheels

_MAX_PATH_LENGTH = 4096
_MAX_ERROR_LENGTH = 300
_SPECIAL_IN_QUOTES = re.compile(r'[$`"\\]|!(?!=)')  # to a POSIX shell


@dataclass(frozen=True)
class ExplainResult:
    causes: tuple[Cause, ...]  # likeliest first
    error: str = ""  # the last error that the job did not recover from
    traceback: tuple[str, ...] = ()  # the distributions in that error's traceback, innermost first
    env: str | None = None

    @property
    def ok(self) -> bool:
        """Was a cause recognised?"""
        return bool(self.causes)

    def command_for(self, cause: Cause) -> str | None:
        """The shell command that makes the cause's best repair."""
        repair = next(iter(cause.repairs), None)
        if repair is None or isinstance(repair, UsePython):
            return None
        pip = ["pip", "--python", self.env] if self.env else ["python", "-m", "pip"]  # a venv may have no pip
        return " ".join(map(_quoted, [*pip, "install", as_requirement(repair.package, repair.versions)]))

    def to_json(self) -> dict[str, Any]:
        causes = [{**cause.to_json(), "command": self.command_for(cause)} for cause in self.causes]
        return {"ok": self.ok, "causes": causes, "last_error": self.error}


def _quoted(word: str) -> str:
    """Quote a word with double quotes where it can be, since cmd.exe takes no others."""
    if shlex.quote(word) == word or (os.name != "nt" and _SPECIAL_IN_QUOTES.search(word)):
        return shlex.quote(word)
    return '"' + word.rstrip("\\") + '"'  # a folder's last backslash would escape the quote


def run_explain(
    log: str | os.PathLike[str], *, env: str | None = None, offline: bool = False, reporter: Reporter | None = None
) -> ExplainResult:
    """A str that is not a file's path is the log's text. `env` is an interpreter or a venv."""
    if isinstance(log, str) and (len(log) > _MAX_PATH_LENGTH or not os.path.exists(log)):
        return _explain(pieces(log), env, offline, reporter)
    try:
        stream = Path(log).open("rb")  # noqa: SIM115
    except OSError:
        read_bytes(Path(log))  # raises the error that every command gives for such a path
        raise
    with stream:
        return explain_stream(stream, os.fspath(log), env=env, offline=offline, reporter=reporter)


def explain_stream(
    stream: BinaryIO, name: str, *, env: str | None = None, offline: bool = False, reporter: Reporter | None = None
) -> ExplainResult:
    return _explain(decoded(stream, name), env, offline, reporter)


def _explain(texts: Iterator[str], env: str | None, offline: bool, reporter: Reporter | None) -> ExplainResult:
    target = None
    if env is not None:
        from envforge.targets.detect import detect_local

        target = detect_local(env)
    evidence = scan(outputs_or_text(texts))
    causes = causes_of(evidence, target.preinstalled if target else None, target)
    if causes:
        versions = target.preinstalled if target else {}
        causes = (_looked_up(causes[0], versions, offline, reporter or Reporter()), *causes[1:])
    ending = Ending.of(evidence)
    error = " ".join(ending.chain[-1].line.split()) if ending.chain else evidence.last_error
    fitting = applying_to(target.preinstalled, target) if target else adapters().values()
    causes = offering_adapter(causes, "\n".join([*(match.line for match in ending.chain), error]), fitting)
    return ExplainResult(causes, redacted(error)[:_MAX_ERROR_LENGTH], ending.packages, env)


def _looked_up(cause: Cause, versions: Mapping[str, str], offline: bool, reporter: Reporter) -> Cause:
    """For a missing name that the shipped history does not know, read the wheels to find the releases that have it."""
    missing = cause.missing
    if missing is None or cause.repairs:
        return cause
    installed = Version(versions[missing.package]) if is_version(versions.get(missing.package, "")) else None
    # Any other name in a log may be a private package's, which the index should not hear of.
    if not (installed or is_known(missing.package) or is_well_known(missing.package)):
        return cause
    from envforge.analysis.api.wheels import Wheels
    from envforge.analysis.releases import ReleaseStore
    from envforge.analysis.source.tracer import deep_recursion
    from envforge.core.distributions import IndexSettings, UnusableFile
    from envforge.index.client import Index

    try:
        with (
            Index(IndexSettings(offline=offline), reporter) as index,
            deep_recursion,
            contextlib.closing(Wheels(ReleaseStore(index, load_matrix()), reporter)) as wheels,
        ):
            releases = _releases_with(missing, installed, wheels)
    except (EnvforgeError, UnusableFile) as error:
        reporter.note(f"The releases of {missing.package} were not searched for that name: {error}")
        return cause
    name = f"{missing.keyword}=" if missing.keyword else missing.dotted
    return with_releases(cause, missing.package, name, releases) if releases else cause


def _releases_with(missing: MissingName, installed: Version | None, wheels: Wheels) -> str | None:
    """The releases that are seen to have the name, if the installed one, else the newest or an old one, lacks it."""
    from envforge.analysis.api.lookup import Presence
    from envforge.analysis.bisection import passing

    releases = list(wheels.releases(missing.package))
    kind: Kind = "keyword" if missing.keyword else "import" if missing.is_module else "from"
    need = Need(kind, missing.dotted, missing.keyword)
    answer = functools.partial(wheels.answer, missing.package, need=need)
    # A name that even the early releases have is missing for another reason than their age.
    suspects = [Version(installed.public)] if installed else [*releases[-1:], *releases[len(releases) // 4 :][:1]]
    lacking = next((version for version in suspects if version not in releases or answer(version).is_missing), None)
    if lacking is None:
        return None
    return passing(releases, lambda version: answer(version).presence is Presence.YES, lacking)

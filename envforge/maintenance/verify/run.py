"""Choose the sets, try them, and follow up the surprises."""

from __future__ import annotations

import dataclasses
import re
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from envforge.analysis.releases import ReleaseStore
from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError, Refusal, did_you_mean
from envforge.core.reporting import Reporter
from envforge.core.target import TargetOptions
from envforge.index.client import Index
from envforge.maintenance.verify.bisect import Bisection, Bisector
from envforge.maintenance.verify.ledger import Ledger, Trial
from envforge.maintenance.verify.rules import add_rule, ran_rule
from envforge.maintenance.verify.runner import TrialRunner
from envforge.maintenance.verify.sets import (
    Choices,
    ReleaseDates,
    boundary_sets,
    random_sets,
    sets_in,
    usable_torches,
    why_untestable,
)
from envforge.matrix.assess import judge
from envforge.matrix.derived import own_folder
from envforge.matrix.load import by_package, forget_matrix, load_matrix, parse_rule
from envforge.targets.load import load_target


@dataclasses.dataclass(frozen=True)
class VerifyOptions:
    rules: tuple[str, ...] = ()
    random: int | None = None
    seed: int = 0
    torches: tuple[str, ...] = ()
    source: Path | None = None
    locked: bool = False
    script: Path | None = None
    into: Path | None = None
    shard: tuple[int, int] = (1, 1)
    jobs: int = 1
    bisect: bool = True
    python: str | None = None


@dataclasses.dataclass
class Report:
    folder: Path
    trials: list[Trial] = dataclasses.field(default_factory=list)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # rule -> why
    bisections: list[Bisection] = dataclasses.field(default_factory=list)
    rules: list[dict[str, Any]] = dataclasses.field(default_factory=list)


def verify(options: VerifyOptions, settings: IndexSettings, reporter: Reporter) -> Report:
    matrix, target = load_matrix(), load_target(TargetOptions("cpu", options.python or sysconfig.get_python_version()))
    report = Report(options.into or own_folder())
    ledger = Ledger(report.folder / "trials.jsonl")
    with (
        Index(settings, reporter) as index,
        TrialRunner(matrix, target, settings, ledger, options.script, reporter) as bench,
    ):
        history = ReleaseDates(ReleaseStore(index, matrix))
        torches = [_torch(text, history) for text in options.torches]
        sets = _share(_sets(options, torches, bench, history, report), *options.shard)
        pool = ThreadPoolExecutor(options.jobs)
        try:
            for trial in pool.map(lambda choices: _try(choices, bench, options.locked), sets):
                report.trials.append(trial)
                reporter.note(f"[{len(report.trials)}/{len(sets)}] {described(trial)}")
        finally:
            pool.shutdown(cancel_futures=True)
        if options.bisect:
            _follow_up(report, bench, history, torches, reporter)
    return report


def described(trial: Trial) -> str:
    outcome = {True: "works", False: "fails", None: "not run"}[trial.works]
    expected = f", despite {', '.join(trial.predicted)}" if trial.works else ", unforeseen"
    line = f"{outcome}{expected if trial.is_surprise else ''}: {' '.join(trial.requirements)}"
    return "\n    ".join([line, *(" ".join(error.split()) for error in trial.errors[:1])])


def _torch(text: str, history: ReleaseDates) -> Version:
    try:
        if Version(text) in history.dates("torch"):
            return Version(text)
    except InvalidVersion:
        pass
    newest = ", ".join(map(str, history.releases("torch")[-3:])) or "none"
    raise InputError("usage", f"the index has no torch {text}", hint=f"name a release (the newest: {newest})")


def _sets(
    options: VerifyOptions, torches: list[Version], bench: TrialRunner, history: ReleaseDates, report: Report
) -> list[Choices]:
    matrix = bench.matrix
    sets = sets_in(options.source) if options.source else []
    if options.random:
        drawn_from = torches or usable_torches(history, matrix, bench.target)
        if not drawn_from:
            raise InputError("usage", "the index has no torch for this Python", hint="choose another with --python")
        sets += random_sets(options.random, options.seed, drawn_from, history, matrix)
    rules = [rule for rules in matrix.rules.values() for rule in rules]
    known = sorted({rule.id for rule in rules})
    for name in sorted(set(options.rules) - set(known)):
        hint = did_you_mean(name, known, "`envforge matrix show PACKAGE` lists the rules")
        raise InputError("unknown-rule", f"the matrix has no rule {name!r} between packages", hint=hint)
    chosen = options.rules or (() if options.source or options.random else known)
    sides: dict[tuple[str, ...], Choices] = {}
    for rule in (rule for rule in rules if rule.id in chosen):
        reason = why_untestable(rule, bench.target)
        found = [] if reason else boundary_sets(rule, torches, history, matrix)
        sides |= {choices[0].requirements: choices for choices in found}
        if not found:
            report.skipped[rule.id] = reason or f"the index has no {rule.package}{rule.versions}"
    return [*sets, *sides.values()]


def _share(sets: Sequence[Choices], number: int, shards: int) -> list[Choices]:
    """Sets with one torch stay together, since changing torch is the costly step."""
    ordered = sorted(sets, key=lambda each: [text for text in each[0].requirements if re.match(r"torch\b(?!-)", text)])
    return ordered[len(ordered) * (number - 1) // shards : len(ordered) * number // shards]


def _try(choices: Choices, bench: TrialRunner, locked: bool) -> Trial:
    for candidate in choices:
        try:
            if not locked or len(choices) > 1:
                versions = bench.resolve(candidate.requirements, limits=candidate.limits)
            break
        except Refusal as refusal:
            if candidate is choices[-1]:
                return bench.refused(candidate.requirements, refusal)
    if locked:
        try:
            versions = bench.lock(candidate.requirements)
        except Refusal as refusal:
            return bench.refused(candidate.requirements, refusal, locked=True)
    return bench.run(candidate.requirements, versions, locked=locked)


def _follow_up(
    report: Report, bench: TrialRunner, history: ReleaseDates, torches: list[Version], reporter: Reporter
) -> None:
    doubted: set[tuple[str, ...]] = set()
    for trial in (each for each in report.trials if each.is_surprise):
        new = by_package(rule for table in report.rules for rule in parse_rule(table))
        learnt = judge(trial.versions, bench.target, dataclasses.replace(bench.matrix, rules=new))
        if trial.predicted in doubted or (not trial.works and any(each.severity == "error" for each in learnt)):
            continue  # one cause is bisected once
        if trial.works:
            doubted.add(trial.predicted)
        reporter.note(f"Bisecting {' '.join(trial.requirements)}")
        found = Bisector(trial, bench, history, torches, reporter).bisect()
        report.bisections.append(found)
        setting = f"torch {trial.versions.get('torch', 'absent')}, Python {bench.target.python_minor}"
        if table := ran_rule(found, bench.matrix, f"{setting}, {bench.runner.rpartition(' ')[0]}"):
            add_rule(report.folder / "ran.toml", table)
            report.rules.append(table)
            forget_matrix()

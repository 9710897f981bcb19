"""Choose the sets, try them, and follow up the surprises."""

from __future__ import annotations

import dataclasses
import fnmatch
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
from envforge.maintenance.verify.adapters import Proof, prove
from envforge.maintenance.verify.bisect import Bisection, Bisector
from envforge.maintenance.verify.calendar import calendar, date_of, try_date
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
from envforge.matrix.adapters import adapters
from envforge.matrix.assess import assess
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
class VerifyResult:
    folder: Path
    trials: list[Trial] = dataclasses.field(default_factory=list)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # rule -> why
    bisections: list[Bisection] = dataclasses.field(default_factory=list)
    rules: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    proofs: list[Proof] = dataclasses.field(default_factory=list)  # of adapters

    @property
    def surprises(self) -> list[Trial]:
        """The trials that ended otherwise than the matrix predicts."""
        return [trial for trial in self.trials if trial.is_surprise]

    @property
    def dates_not_run(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.as_of and trial.works is None]

    @property
    def counts(self) -> dict[str, int]:
        outcomes = [trial.works for trial in self.trials]
        return {
            "worked": outcomes.count(True),
            "false_alarms": sum(bool(trial.works) for trial in self.surprises),
            "failed": outcomes.count(False),
            "missed": sum(not trial.works for trial in self.surprises),
            "not_run": outcomes.count(None),
        }

    @property
    def ok(self) -> bool:
        """Sets of which none could be run prove nothing. Nor does a date of the calendar that was not run."""
        none_ran = bool(self.trials) and all(trial.works is None for trial in self.trials)
        return not (self.surprises or none_ran or self.dates_not_run) and all(proof.holds for proof in self.proofs)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            **self.counts,
            "trials": [trial.to_json() | {"surprise": trial.is_surprise} for trial in self.trials],
            "skipped": self.skipped,
            "bisections": [bisection.to_json() for bisection in self.bisections],
            "rules": self.rules,
            "proofs": [proof._asdict() for proof in self.proofs],
        }


def verify(options: VerifyOptions, settings: IndexSettings, reporter: Reporter) -> VerifyResult:
    matrix, target = load_matrix(), load_target(TargetOptions("cpu", options.python or sysconfig.get_python_version()))
    result = VerifyResult(options.into or own_folder())
    is_default = not (options.rules or options.source or options.random)
    patterns = [pattern for pattern in options.rules if fnmatch.filter(adapters(), pattern)]
    if is_default and options.shard[0] == 1:
        patterns = ["*"]
    chosen = [
        adapter for adapter in adapters().values() if any(fnmatch.fnmatch(adapter.id, wanted) for wanted in patterns)
    ]
    result.proofs += prove(chosen, settings, reporter)
    series = calendar(matrix)
    dated = [name for name in series if any(fnmatch.fnmatch(name, wanted) for wanted in options.rules)]
    rules = tuple(rule for rule in options.rules if rule not in patterns and not fnmatch.filter(dated, rule))
    options = dataclasses.replace(options, rules=rules)
    has_sets = is_default or options.rules or options.source or options.random
    if not (has_sets or dated):
        return result
    ledger = Ledger(result.folder / "trials.jsonl")
    with (
        Index(settings, reporter) as index,
        TrialRunner(matrix, target, settings, ledger, options.script, reporter) as runner,
    ):
        dates = ReleaseDates(ReleaseStore(index, matrix))
        torches = [_torch(text, dates) for text in options.torches]
        sets = _shard(_sets(options, torches, runner, dates, result), *options.shard) if has_sets else []
        # By turns, since the later dates are the larger ones.
        days = {name: date_of(series[name], index) for name in dated[options.shard[0] - 1 :: options.shard[1]]}
        pool = ThreadPoolExecutor(options.jobs)
        try:
            for trial in pool.map(lambda choices: _try(choices, runner, options.locked), sets):
                result.trials.append(trial)
                reporter.note(f"[{len(result.trials)}/{len(sets)}] {describe_trial(trial)}")
        except BaseException:
            runner.training.stop()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        if options.bisect:
            _follow_up(result, runner, dates, torches, reporter)
        for name, day in days.items():
            for trial in try_date(day, runner, settings, reporter):
                result.trials.append(trial)
                reporter.note(f"[{name}] {describe_trial(trial)}")
    return result


def describe_trial(trial: Trial) -> str:
    outcome = {True: "works", False: "fails", None: "not run"}[trial.works]
    expected = f", despite {', '.join(trial.predicted)}" if trial.works else ", unforeseen"
    line = f"{outcome}{expected if trial.is_surprise else ''}: {' '.join(trial.requirements)}"
    line += f" as of {trial.as_of}" if trial.as_of else ""
    line += f" (torch {trial.versions['torch']}, Python {trial.python})" if trial.python else ""
    line += f"; skipped {', '.join(trial.skipped)}" if trial.as_of and trial.skipped else ""
    return "\n    ".join([line, *(" ".join(error.split()) for error in trial.errors[:1])])


def _torch(text: str, dates: ReleaseDates) -> Version:
    try:
        if Version(text) in dates.of("torch"):
            return Version(text)
    except InvalidVersion:
        pass
    newest = ", ".join(map(str, dates.releases("torch")[-3:])) or "none"
    raise InputError("usage", f"the index has no torch {text}", hint=f"name a release (the newest: {newest})")


def _sets(
    options: VerifyOptions, torches: list[Version], runner: TrialRunner, dates: ReleaseDates, result: VerifyResult
) -> list[Choices]:
    matrix = runner.matrix
    sets = sets_in(options.source) if options.source else []
    if options.random:
        drawn_from = torches or usable_torches(dates, matrix, runner.target)
        if not drawn_from:
            raise InputError("usage", "the index has no torch for this Python", hint="choose another with --python")
        sets += random_sets(options.random, options.seed, drawn_from, dates, matrix)
    rules = [rule for rules in matrix.rules.values() for rule in rules]
    known = sorted({rule.id for rule in rules})
    for name in sorted(set(options.rules) - set(known)):
        hint = did_you_mean(name, known, "`envforge matrix show PACKAGE` lists the rules")
        raise InputError("unknown-rule", f"the matrix has no rule {name!r} between packages", hint=hint)
    chosen = options.rules or (() if options.source or options.random else known)
    sides: dict[tuple[str, ...], Choices] = {}
    for rule in (rule for rule in rules if rule.id in chosen):
        reason = why_untestable(rule, runner.target)
        found = [] if reason else boundary_sets(rule, torches, dates, matrix)
        sides |= {choices[0].requirements: choices for choices in found}
        if not found:
            result.skipped[rule.id] = reason or f"the index has no {rule.package}{rule.versions}"
    return [*sets, *sides.values()]


def _shard(sets: Sequence[Choices], number: int, shards: int) -> list[Choices]:
    """Sets with one torch stay together, since changing torch is the costly step."""
    ordered = sorted(
        sets, key=lambda choices: [text for text in choices[0].requirements if re.match(r"torch\b(?!-)", text)]
    )
    return ordered[len(ordered) * (number - 1) // shards : len(ordered) * number // shards]


def _try(choices: Choices, runner: TrialRunner, locked: bool) -> Trial:
    for candidate in choices:
        try:
            if not locked or len(choices) > 1:
                versions = runner.resolve(candidate.requirements, limits=candidate.limits)
            break
        except Refusal as refusal:
            if candidate is choices[-1]:
                return runner.refused(Trial(candidate.requirements, {}, None), refusal)
    if locked:
        try:
            versions = runner.lock(candidate.requirements)
        except Refusal as refusal:
            return runner.refused(Trial(candidate.requirements, {}, None), refusal, locked=True)
    return runner.run(candidate.requirements, versions, locked=locked)


def _follow_up(
    result: VerifyResult, runner: TrialRunner, dates: ReleaseDates, torches: list[Version], reporter: Reporter
) -> None:
    false_alarms: set[tuple[str, ...]] = set()
    for trial in (trial for trial in result.trials if trial.is_surprise):
        new = by_package(rule for table in result.rules for rule in parse_rule(table))
        learnt = assess(trial.versions, runner.target, dataclasses.replace(runner.matrix, rules=new))
        if trial.predicted in false_alarms or (
            not trial.works and any(finding.severity == "error" for finding in learnt)
        ):
            continue  # one cause is bisected once
        if trial.works:
            false_alarms.add(trial.predicted)
        reporter.note(f"Bisecting {' '.join(trial.requirements)}")
        found = Bisector(trial, runner, dates, torches, reporter).bisect()
        result.bisections.append(found)
        setting = f"torch {trial.versions.get('torch', 'absent')}, Python {runner.target.python_minor}"
        if table := ran_rule(found, runner.matrix, f"{setting}, {runner.training.name.rpartition(' ')[0]}"):
            add_rule(result.folder / "ran.toml", table)
            result.rules.append(table)
            forget_matrix()

"""Prove each bound that the search found: the command must fail again without it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from envforge.core.lock import PYTHON, LearnedBound, Lock
from envforge.locking.repair.search import Bench, GaveUp, Proposal, Trial


def with_needed_bounds(bench: Bench, first: Trial, passed: Trial, settled: Collection[LearnedBound]) -> Trial:
    """Return a passing trial that has no bound it can do without. Its lock is `first`'s if that failed only once.

    The `settled` bounds are proved already.
    """
    assert first.failure
    # An error that an adapter prevents comes every time.
    if not (first.failure.mending and any(bound.error == first.failure.recorded for bound in settled)):
        control = bench.control(first.lock, "the first lock again")
        if control and control.failure is None:
            return control
        if not (control and control.failure and control.failure.recorded == first.failure.recorded):
            raise GaveUp("the first lock did not fail in the same way again, so no change is proved to help")
    for bound in (bound for bound in _new_bounds(passed.lock, first.lock) if bound not in settled):
        others = tuple(other for other in _new_bounds(passed.lock, first.lock) if other != bound)
        # Without the last one left it is the first lock, which has just failed.
        if others and (lock := bench.lock(_without(bound, passed.lock, first.lock), Proposal(others))):
            is_same = contents(lock) == contents(passed.lock)
            trial = replace(passed, lock=lock) if is_same else bench.control(lock, f"without {bound}")
            if trial and trial.failure is None:
                passed = trial
    return passed


def contents(lock: Lock) -> tuple[object, ...]:
    """All that a run under the lock depends on."""
    return lock.target.python_minor, *lock.versions.items(), *(adapter.id for adapter in lock.adapters)


def _new_bounds(lock: Lock, first: Lock) -> list[LearnedBound]:
    return [bound for bound in lock.learned if bound not in first.learned]


def _without(bound: LearnedBound, lock: Lock, first: Lock) -> Lock:
    """Return `lock` less the bound, with what it bounded as `first` had it. It is a start for locking again."""
    learned = tuple(other for other in lock.learned if other != bound)
    if bound.adapter:
        return replace(lock, learned=learned, adapters=tuple(one for one in lock.adapters if one.id != bound.adapter))
    moved = [move for move in lock.moved if move.name != bound.name]
    moved += [move for move in first.moved if move.name == bound.name]
    packages = [package for package in lock.packages if package.name != bound.name]
    packages += [package for package in first.packages if package.name == bound.name]
    return replace(
        lock,
        target=first.target if bound.name == PYTHON else lock.target,
        packages=tuple(sorted(packages, key=lambda package: package.name)),
        learned=learned,
        moved=tuple(moved),
    )

"""resolvelib first. At its first dead end, or if its result fails the check, the exhaustive search takes over.

resolvelib 1.2 backtracks by package name: it walks back through every torch because torch, too, requires fsspec. It can
also miss a solution or leave out a package (its issue 206).
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from packaging.version import Version
from resolvelib import BaseReporter, RequirementsConflicted
from resolvelib.resolvers import Resolution
from resolvelib.structs import State

from envforge.resolver.catalog import Catalog
from envforge.resolver.dependencies import DependencyReader
from envforge.resolver.model import Candidate, Dependency, Key, Solution, checked
from envforge.resolver.provider import Provider, brings_in

MAX_STEPS = 20_000
FIRST_PASS_STEPS = 1_000
STEPS_PER_ROOT = 10


class Search:
    def __init__(self, catalog: Catalog, reader: DependencyReader) -> None:
        self._catalog = catalog
        self._reader = reader
        self.max_steps = MAX_STEPS

    def solve(self, roots: Sequence[Dependency]) -> Solution:
        """A checked solution. Raises Conflict, or Refusal when the search is hopeless."""
        for dependency in roots:
            self._reader.prefetch(dependency)
        solution, moved = self._first_pass(roots, {})
        if solution and moved:
            # A replaced pin leaves its limits on other packages behind. Starting from the final pins sheds them.
            first = {name: pin.version for name, pin in solution.pins.items() if name in moved and pin.version}
            solution = self._first_pass(roots, first)[0] or solution
        return solution or self._exhaustively(roots)

    def _first_pass(
        self, roots: Sequence[Dependency], first: Mapping[str, Version]
    ) -> tuple[Solution | None, set[str]]:
        """Also the packages that were pinned more than once."""
        search = FirstPass(Provider(self._catalog, self._reader, roots, first))
        pins = search.run(roots, FIRST_PASS_STEPS + STEPS_PER_ROOT * len(roots))
        moved = {name for (name, _), times in search.pinned.items() if times > 1}
        return (None if pins is None else checked(roots, pins, self._reader.of)), moved

    def _exhaustively(self, roots: Sequence[Dependency]) -> Solution:
        from envforge.resolver.exhaustive import ExhaustiveSearch

        provider = Provider(self._catalog, self._reader, roots, {})
        limit = max(self.max_steps, STEPS_PER_ROOT * len(roots))
        solution = checked(roots, ExhaustiveSearch(self._catalog, provider, roots, limit).run(), self._reader.of)
        if solution is None:
            raise AssertionError("the resolver's result breaks a requirement")
        return solution


class _Watcher(BaseReporter[Dependency, Candidate, Key]):
    def __init__(self) -> None:
        self.touched: set[Key] = set()

    def adding_requirement(self, requirement: Dependency, parent: Candidate | None) -> None:
        self.touched.add(requirement.key)


class FirstPass(Resolution[Dependency, Candidate, Key]):
    def __init__(self, provider: Provider) -> None:
        self._provider, self._watcher = provider, _Watcher()
        super().__init__(provider, self._watcher)
        self._states = [State(OrderedDict(), {}, [])]
        self._waiting: dict[Key, Any] = {}  # the rank of each package that is required and has no fitting pin
        self._optional: set[Key] = set()  # without a fitting pin too, but nothing requires these, so they come last
        self.pinned: Counter[Key] = Counter()

    def run(self, roots: Iterable[Dependency], spare_rounds: int) -> dict[Key, Candidate] | None:
        """None at a dead end, or after replacing pins `spare_rounds` times."""
        criteria = self.state.criteria
        try:
            for dependency in roots:
                self._add_to_criteria(criteria, dependency, parent=None)
        except RequirementsConflicted:
            return None
        self._review(criteria)
        rounds = 0
        while (rounds := rounds + 1) <= spare_rounds + len(self.pinned):
            if self._waiting:
                key = min(self._waiting, key=self._waiting.__getitem__)
            elif self._optional:
                key = next(key for key in criteria if key in self._optional)
            else:
                return self.state.mapping
            if not self._pin(key):
                return None
        return None

    def _pin(self, key: Key) -> bool:
        touched = self._watcher.touched = {key}
        if self._attempt_to_pin_criterion(key):
            return False
        self.pinned[key] += 1
        criteria = self.state.criteria
        touched &= criteria.keys()  # a rejected candidate's needs were never stored
        settled = [each for each in touched if each in self.state.mapping and not self._is_open(each)]
        self._review(touched)
        if upset := set(filter(self._is_open, settled)):
            self._remove_information_from_criteria(criteria, upset)
            self._review(criteria)
        return True

    def _is_open(self, key: Key) -> bool:
        return key in self._waiting or key in self._optional

    def _review(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._waiting.pop(key, None)
            self._optional.discard(key)
            criterion = self.state.criteria[key]
            if self._is_current_pin_satisfying(key, criterion):
                continue
            dependencies = list(criterion.iter_requirement())
            if any(map(brings_in, dependencies)):
                self._waiting[key] = self._provider.rank(key, dependencies)
            else:
                self._optional.add(key)

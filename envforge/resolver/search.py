"""resolvelib first. At its first dead end, or if its result fails the check, the exhaustive search takes over.

resolvelib 1.2 backtracks by package name: it walks back through every torch because torch, too, requires fsspec. It can
also miss a solution or leave out a package (its issue 206).
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import resolvelib
from packaging.version import Version
from resolvelib.resolvers import Criterion
from resolvelib.structs import State

from envforge.resolver.catalog import Catalog
from envforge.resolver.dependencies import DependencyReader
from envforge.resolver.exhaustive import ExhaustiveSearch
from envforge.resolver.model import Candidate, Dependency, Key, Solution, checked
from envforge.resolver.provider import Information, Provider
from envforge.resolver.release_sets import ReleaseSets

MAX_STEPS = 20_000
FIRST_PASS_STEPS = 1_000
STEPS_PER_ROOT = 10
LONGEST_WALK = 20  # back through one package's releases; the other search can move what is in their way
# resolvelib looks at every package again after each choice, so its time grows with the square.
MANY_ROOTS = 40
MANY_PACKAGES = 120


class Search:
    def __init__(self, catalog: Catalog, reader: DependencyReader) -> None:
        self._catalog = catalog
        self._reader = reader
        self._sets: dict[str, ReleaseSets] = {}
        self.is_hard = False  # resolvelib met a dead end, and would meet it again

    def solve(self, roots: Sequence[Dependency], max_steps: int | None = None) -> Solution:
        """A checked solution. Raises Conflict, or Refusal when the search is hopeless."""
        for dependency in roots:
            self._reader.prefetch(dependency)
        if self.is_hard or len(roots) > MANY_ROOTS:
            return self._exhaustively(roots, max_steps)
        solution, moved = self._first_pass(roots, {})
        if solution and moved:
            # A replaced pin leaves its limits on other packages behind. Starting from the final pins sheds them.
            first = {name: pin.version for name, pin in solution.pins.items() if name in moved and pin.version}
            solution = self._first_pass(roots, first)[0] or solution
        self.is_hard = solution is None
        return solution or self._exhaustively(roots, max_steps)

    def _first_pass(
        self, roots: Sequence[Dependency], first: Mapping[str, Version]
    ) -> tuple[Solution | None, set[str]]:
        """Also the packages that were pinned more than once."""
        watcher = _FirstPass()
        resolver = resolvelib.Resolver(Provider(self._catalog, self._reader, roots, first), watcher)
        with contextlib.suppress(_Stop, resolvelib.ResolutionError):
            resolver.resolve(roots, FIRST_PASS_STEPS + STEPS_PER_ROOT * len(roots))
        moved = {name for (name, _), times in watcher.pinned.items() if times > 1}
        return (None if watcher.pins is None else checked(roots, watcher.pins, self._reader.of)), moved

    def _exhaustively(self, roots: Sequence[Dependency], max_steps: int | None) -> Solution:
        provider = Provider(self._catalog, self._reader, roots, {})
        limit = max(max_steps or MAX_STEPS, STEPS_PER_ROOT * len(roots))
        solution = checked(
            roots, ExhaustiveSearch(self._catalog, provider, roots, limit, self._sets).run(), self._reader.of
        )
        if solution is None:
            raise AssertionError("the resolver's result breaks a requirement")
        return solution


class _Stop(Exception):
    pass


class _FirstPass(resolvelib.BaseReporter[Dependency, Candidate, Key]):
    """Ends resolvelib's run at a dead end, a long walk or too many packages, or as soon as it has its pins."""

    def __init__(self) -> None:
        self.pins: dict[Key, Candidate] | None = None
        self.pinned: Counter[Key] = Counter()
        self._rejected: Counter[str] = Counter()

    def pinning(self, candidate: Candidate) -> None:
        self.pinned[candidate.key] += 1
        if len(self.pinned) > MANY_PACKAGES:
            raise _Stop

    def rejecting_candidate(self, criterion: Criterion[Dependency, Candidate], candidate: Candidate) -> None:
        self._rejected[candidate.name] += 1
        if self._rejected[candidate.name] > LONGEST_WALK:
            raise _Stop

    def resolving_conflicts(self, causes: Collection[Information]) -> None:
        raise _Stop

    def ending(self, state: State[Dependency, Candidate, Key]) -> None:
        # The graph that resolvelib would build next is not needed, and a cycle can send it into endless recursion.
        self.pins = state.mapping
        raise _Stop

"""A search that misses nothing, for when the first choices run into a dead end.

Each failure names the choices that caused it. The search returns straight to the latest of those, and remembers the
combination. A failure that no choice caused is the proof that there is no solution.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from envforge.core.errors import Refusal
from envforge.resolver.catalog import Catalog
from envforge.resolver.model import Candidate, Conflict, DeadEnd, Dependency, DependencyKind, Edge, Key
from envforge.resolver.provider import Provider, brings_in

FAILURES_KEPT = 16  # for each release; reading through more costs more than it saves


@dataclass
class _Failure:
    """`culprits` cannot all be chosen. The dictionaries are ordered sets."""

    culprits: set[Candidate] = field(default_factory=set)
    edges: dict[Edge, None] = field(default_factory=dict)
    dead_ends: dict[DeadEnd, None] = field(default_factory=dict)

    @classmethod
    def of(cls, edges: Sequence[Edge], *also: Candidate) -> _Failure:
        return cls({*also, *(edge.parent for edge in edges if edge.parent)}, dict.fromkeys(edges))

    def absorb(self, other: _Failure, without: Candidate | None = None) -> None:
        self.culprits.update(each for each in other.culprits if each != without)
        self.edges.update(other.edges)
        self.dead_ends.update(other.dead_ends)


@dataclass
class _Decision:
    key: Key
    untried: Iterator[Candidate]
    failure: _Failure = field(default_factory=_Failure)  # why the candidates tried so far do not work
    added: list[Edge] = field(default_factory=list)  # the needs of the chosen one


class _Reordered(Exception):
    """Start again: a package was decided before one that bounds it."""


class ExhaustiveSearch:
    def __init__(self, catalog: Catalog, provider: Provider, roots: Sequence[Dependency], limit: int) -> None:
        self._catalog, self._provider, self._roots, self._limit = catalog, provider, roots, limit
        self._steps = 0
        self._last_exhausted: Key | None = None
        self._learned: dict[Candidate, deque[_Failure]] = defaultdict(lambda: deque(maxlen=FAILURES_KEPT))
        self._failures: Counter[str] = Counter()
        self._overruled: set[tuple[str, str]] = set()
        self._postponed: dict[str, int] = {}
        self._chosen: dict[Key, Candidate] = {}
        self._edges: dict[Key, list[Edge]] = defaultdict(list)

    def run(self) -> dict[Key, Candidate]:
        """Raises Conflict, or Refusal at the limit."""
        while True:
            self._last_exhausted = None
            self._chosen.clear()
            self._edges.clear()
            try:
                return self._descend()
            except _Reordered:
                continue

    def _descend(self) -> dict[Key, Candidate]:
        if failure := self._require((Edge(dependency, None) for dependency in self._roots), []):
            raise self._conflict(failure)
        stack: list[_Decision] = []
        while key := self._next_key():
            stack.append(_Decision(key, self._candidates(key)))
            while not self._advance(stack[-1]):
                exhausted = stack.pop()
                self._last_exhausted = exhausted.key
                failure = self._dead_end(exhausted.key)
                failure.absorb(exhausted.failure)
                while stack and self._chosen[stack[-1].key] not in failure.culprits:
                    self._undo(stack.pop())
                if not stack:
                    raise self._conflict(failure)
                self._learn(self._chosen[stack[-1].key], failure)
                self._give_up(stack[-1], failure)
        return self._chosen

    def _conflict(self, failure: _Failure) -> Conflict:
        in_the_users_order = [edge for dependency in self._roots if (edge := Edge(dependency, None)) in failure.edges]
        return Conflict(list(dict.fromkeys([*in_the_users_order, *failure.edges])), list(failure.dead_ends))

    def _next_key(self) -> Key | None:
        waiting = [
            key for key in self._edges if key not in self._chosen and any(map(brings_in, self._dependencies(key)))
        ]
        if extras := [key for key in waiting if key[1] and (key[0], None) in self._chosen]:
            return extras[0]
        # Each older boto3 is tried against botocore at once, and not after all of torch's libraries again.
        if (last := self._last_exhausted) in waiting and last and not last[1] and last[0] not in self._postponed:
            return last
        return min(
            (key for key in waiting if not key[1]),
            key=lambda key: (self._postponed.get(key[0], 0), self._provider.rank(key, self._dependencies(key))),
            default=None,
        )

    def _dependencies(self, key: Key) -> list[Dependency]:
        return [edge.dependency for edge in self._edges[key]]

    def _candidates(self, key: Key) -> Iterator[Candidate]:
        name, extra = key
        if extra:
            return iter([dataclasses.replace(self._chosen[name, None], extra=extra)])
        return self._provider.matches(key, self._dependencies(key))

    def _advance(self, decision: _Decision) -> bool:
        """Choose the next candidate that nothing known so far rules out."""
        for candidate in decision.untried:
            self._chosen[decision.key] = candidate
            known = (each for each in self._learned.get(candidate, ()) if all(map(self._is_chosen, each.culprits)))
            if (failure := next(known, None)) is None:
                self._count_step()
                edges = (Edge(dependency, candidate) for dependency in self._provider.get_dependencies(candidate))
                if (failure := self._require(edges, decision.added)) is None:
                    return True
                self._learn(candidate, failure)
            self._give_up(decision, failure)
        return False

    def _learn(self, candidate: Candidate, failure: _Failure) -> None:
        self._failures[candidate.name] += 1
        self._learned[candidate].appendleft(failure)

    def _is_chosen(self, candidate: Candidate) -> bool:
        return self._chosen.get(candidate.key) == candidate

    def _give_up(self, decision: _Decision, failure: _Failure) -> None:
        decision.failure.absorb(failure, without=self._chosen[decision.key])
        self._undo(decision)

    def _undo(self, decision: _Decision) -> None:
        del self._chosen[decision.key]
        while decision.added:
            self._edges[decision.added.pop().dependency.key].pop()

    def _require(self, edges: Iterable[Edge], added: list[Edge]) -> _Failure | None:
        for edge in edges:
            dependency, key = edge.dependency, edge.dependency.key
            if dependency.kind is DependencyKind.UNUSABLE:
                return _Failure.of([edge])
            self._edges[key].append(edge)
            added.append(edge)
            chosen = self._chosen.get(key)
            if dependency.extra or (chosen and self._provider.is_satisfied_by(dependency, chosen)):
                continue
            if next(self._candidates(key), None) is None:
                return self._dead_end(key)
            if chosen:
                self._postpone(edge)
                return _Failure.of([edge], chosen)
        return None

    def _postpone(self, edge: Edge) -> None:
        """Rather than walk back through a package's releases, decide it after the one that objects. Once a pair."""
        assert edge.parent
        pair = edge.parent.name, edge.dependency.name
        if pair not in self._overruled and edge.parent.name != edge.dependency.name:
            self._overruled.add(pair)
            self._postponed[edge.dependency.name] = len(self._overruled)
            raise _Reordered

    def _dead_end(self, key: Key) -> _Failure:
        """Blame as few needs as will require the package and exclude the same releases; the earliest, by preference."""
        name, extra = key
        core = list(self._edges[key])
        if extra:
            return _Failure.of(core[:1], self._chosen[name, None])
        direct = [edge.dependency.source.metadata.version for edge in core if edge.dependency.source]
        allowed = {edge: self._allowed(edge.dependency, direct) for edge in core}
        left = set.intersection(*allowed.values())
        for edge in core[::-1]:
            rest = [each for each in core if each is not edge]
            if rest and not edge.dependency.source and set.intersection(*(allowed[each] for each in rest)) == left:
                core = rest
        failure = _Failure.of(core)
        newest_first = tuple(sorted(filter(None, left), reverse=True))
        failure.dead_ends[DeadEnd(name, tuple(edge.dependency for edge in core), newest_first)] = None
        return failure

    def _allowed(self, dependency: Dependency, direct: Sequence[Version]) -> set[Version | None]:
        """None stands for leaving the package out."""
        allowed: set[Version | None] = {None} if dependency.optional else set()
        return allowed.union(
            filter(dependency.accepts, direct or self._catalog.within_bounds(dependency.name, [dependency]))
        )

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > self._limit:
            busiest = ", ".join(name for name, _ in self._failures.most_common(3))
            raise Refusal(
                "search-too-long",
                f"gave up after trying {self._limit:,} choices of a release; there may still be a solution",
                hint=f"pin or bound the packages that keep conflicting: {busiest}" if busiest else "pin more packages",
            )

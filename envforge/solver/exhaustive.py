"""A search that misses nothing, for when the first choices run into a dead end.

It chooses releases in the usual order, and gives their constraints to the propagator as clauses. Releases that
declare the same bound share one clause, so what is learned from one of them holds for them all.
"""

from __future__ import annotations

import dataclasses
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from packaging.version import Version

from envforge.core.distributions import DirectSource
from envforge.core.errors import Refusal
from envforge.solver.catalog import Catalog
from envforge.solver.choices import Choices
from envforge.solver.clauses import ANYTHING, Clause, Propagator, Unsatisfiable
from envforge.solver.constraints import Candidate, Conflict, Constraint, DeadEnd, Edge, Key, Why

ABSENT = 1  # the lowest bit stands for leaving the package out
PRESENT = ~ABSENT

Release = tuple[Version, "DirectSource | None"]
FAILURES_BEFORE_REORDERING = 6


class ReleaseSets:
    """Gives each release of one package a bit, so that an int holds a set of them.

    At first only the preferred versions have a bit, so that the index page is read only if they will not do.
    """

    def __init__(self, name: str, catalog: Catalog) -> None:
        self._name, self._catalog = name, catalog
        self.is_complete = False
        self._releases: list[Release] = []
        self._bits: dict[Release, int] = {}
        self._direct: list[Release] = []
        self._accepted: dict[object, int] = {}
        for version in catalog.preferred(name):
            self._register((version, None))

    def complete(self) -> None:
        for version in self._catalog.versions(self._name):
            self._register((version, None))
        self.is_complete = True
        self._accepted.clear()

    def add_source(self, source: DirectSource) -> bool:
        """Give a URL's release a bit. True if it is new, and so missing from the sets that were made before."""
        release = source.metadata.version, source
        if release in self._bits:
            return False
        self._register(release)
        self._direct.append(release)
        self._accepted.clear()
        return True

    def bit_of(self, candidate: Candidate) -> int:
        return ABSENT if candidate.version is None else self._bits[candidate.version, candidate.source]

    def accepted_by(self, constraint: Constraint) -> int:
        """The releases that meet a constraint. Until the page is read, that includes all which are not yet known."""
        key = constraint.versions, constraint.source
        if key not in self._accepted:
            self._accepted[key] = self._accept(constraint)
        return self._accepted[key] | (ABSENT if constraint.optional else 0)

    def versions_in(self, values: int) -> Iterator[Version]:
        """The index's versions in a set, best first."""
        values = values >> 1 & (1 << len(self._releases)) - 1
        while values:
            lowest = values & -values
            values ^= lowest
            version, source = self._releases[lowest.bit_length() - 1]
            if source is None:
                yield version

    def listed(self, values: int) -> list[Version]:
        """The same as the index spells them, and without a preferred version that it lacks."""
        versions = list(self.versions_in(values))
        if not self.is_complete:
            return versions
        among = set(versions)
        return [version for version in self._catalog.versions(self._name) if version in among]

    def sources_in(self, values: int) -> list[DirectSource]:
        return [source for version, source in self._direct if source and self._bits[version, source] & values]

    def _register(self, release: Release) -> None:
        if release not in self._bits:
            self._releases.append(release)
            self._bits[release] = 1 << len(self._releases)

    def _accept(self, constraint: Constraint) -> int:
        if source := constraint.source:
            version = source.metadata.version
            return self._bits[version, source] if version in constraint.versions else 0
        releases, accepted = self._releases, -1 << len(self._releases) + 1
        if self.is_complete:
            likely = {*self._catalog.preferred(self._name), *self._catalog.within_bounds(self._name, [constraint])}
            releases, accepted = [*((version, None) for version in likely), *self._direct], 0
        for release in releases:
            if release[0] in constraint.versions:
                accepted |= self._bits.get(release, 0)
        return accepted


class _Unusable(NamedTuple):
    """The catalog rejected all of these releases."""

    name: str
    releases: int


class _Restart(Exception):
    """A release became possible that earlier conclusions had left out."""


class ExhaustiveSearch:
    def __init__(self, choices: Choices, limit: int, sets: dict[str, ReleaseSets]) -> None:
        """`limit` counts failed choices. `sets` may be shared by the searches on one catalog."""
        self._choices, self._catalog, self._limit, self._sets = choices, choices.catalog, limit, sets
        self._roots = roots = choices.roots
        self._bystanders = {root.key for root in roots if root.reason is Why.BYSTANDER}
        self._named = {root.name for root in roots if not root.optional}
        self._leading = self._catalog.policy.leading
        self._failures: Counter[str] = Counter()
        self._blames: Counter[tuple[str, str]] = Counter()
        self._overruled: set[tuple[str, str]] = set()
        self._postponed: dict[str, int] = {}
        self._seen: dict[Key, dict[Edge, int]] = defaultdict(dict)  # every edge so far, numbered in order
        self._edge_count = 0

    def run(self) -> dict[Key, Candidate]:
        """Raises Conflict, or Refusal at the limit."""
        while True:
            try:
                return self._search()
            except _Restart:
                continue
            except Unsatisfiable as proof:
                raise self._conflict(proof.facts) from None

    def _search(self) -> dict[Key, Candidate]:
        self._propagator = Propagator[Key]()
        self._clauses: dict[tuple[object, ...], Clause[Key]] = {}
        self._chosen: dict[Key, Candidate] = {}  # in the order of the propagator's levels
        self._edges_of: dict[Key, list[Edge]] = {}  # of each chosen candidate
        self._active: dict[Key, list[Constraint]] = defaultdict(list)  # on each package, from roots and choices
        self._extras: dict[str, set[Key]] = defaultdict(set)
        self._below_floor: dict[str, int] = {}  # releases that were given up, but that a bound may yet ask for
        self._queue: list[tuple[Any, Key]] = []
        self._last_failed: Key | None = None
        self._propagator.changed |= self._bystanders
        for root in self._roots:
            self._active[root.key].append(root)
            self._add(Edge(root, None))
            # Of several requirements that fail by themselves, the user's first is the one to report.
            while not (root.optional or root.extra) and self._best(root.name) is None:
                continue
        while key := self._next_key():
            conflicts = self._propagator.conflicts
            self._decide(key)
            self._drop_undone_choices()
            if self._propagator.conflicts > conflicts:
                self._count_failure(key)
                self._postpone_culprit(key[0])
        return self._chosen

    def _next_key(self) -> Key | None:
        while self._propagator.changed:
            key = self._propagator.changed.pop()
            for changed in (key, *self._extras.get(key[0], ())):
                if self._is_waiting(changed):
                    heapq.heappush(self._queue, (self._rank(changed), changed))
        # Each older boto3 is tried against botocore at once, and not after all of torch's libraries again.
        # But a leading package keeps its turn, or it would move further than it must.
        last = self._last_failed
        is_next = last and self._is_waiting(last) and last[0] not in self._postponed
        if is_next and not any(self._is_waiting((name, None)) for name in self._leading):
            return last
        while self._queue:
            rank, key = self._queue[0]
            if not self._is_waiting(key):
                heapq.heappop(self._queue)
            elif rank != (current := self._rank(key)):
                heapq.heapreplace(self._queue, (current, key))
            else:
                return key
        return None

    def _is_waiting(self, key: Key) -> bool:
        is_wanted = not self._propagator.domain(key) & ABSENT or key in self._bystanders
        return is_wanted and key not in self._chosen and (not key[1] or (key[0], None) in self._chosen)

    def _rank(self, key: Key) -> tuple[object, ...]:
        return -1 if key[1] else self._postponed.get(key[0], 0), self._choices.rank(key, self._active[key])

    def _decide(self, key: Key) -> None:
        name, extra = key
        if not self._propagator.refresh(key):
            return
        candidate = dataclasses.replace(self._chosen[name, None], extra=extra) if extra else self._best(name)
        if candidate is None:
            return
        self._chosen[key], self._edges_of[key] = candidate, []
        if not self._propagator.decide(key, PRESENT if extra else self._sets_of(name).bit_of(candidate)):
            return
        # Lazily: the matrix's rules come first, and a release that breaks one needs no metadata.
        for constraint in self._choices.constraints_on_others(candidate):
            edge = Edge(constraint, candidate)
            self._edges_of[key].append(edge)
            self._active[constraint.key].append(constraint)
            self._propagator.changed.add(constraint.key)  # its rank may have changed
            if self._postpone(edge) or not self._add(edge):
                return

    def _best(self, name: str) -> Candidate | None:
        """The best release that is still possible. If none is known so far, tell the propagator, and return None."""
        sets, domain = self._sets_of(name), self._propagator.domain((name, None))
        if candidate := next(self._candidates(name, domain), None):
            return candidate
        if domain < 0 and not sets.is_complete:
            sets.complete()
            for edge in list(self._seen[name, None]):
                self._add(edge, is_new=False)
        elif domain & ABSENT:
            return Candidate(name, None)
        else:
            self._below_floor[name] = self._below_floor.get(name, 0) | domain
            self._propagator.add(Clause({(name, None): domain}, _Unusable(name, domain)))
        return None

    def _candidates(self, name: str, domain: int) -> Iterator[Candidate]:
        sets = self._sets_of(name)
        yield from self._catalog.among(name, sets.versions_in(domain), self._active[name, None])
        for source in sets.sources_in(domain):
            yield from self._catalog.from_source(name, source)
        # A release below the matrix's floor needs a bound that asks for it. That package may not be chosen yet.
        if domain >= 0 and (coverage := self._catalog.policy.matrix.packages.get(name)) and coverage.floor:
            for constraint in {sets.accepted_by(seen): seen for seen, _ in self._seen[name, None]}.values():
                yield from self._asked_for(constraint, domain)

    def _asked_for(self, constraint: Constraint, releases: int) -> Iterator[Candidate]:
        sets = self._sets_of(constraint.name)
        if not constraint.is_from_matrix and constraint.has_ceiling:
            versions = sets.versions_in(releases & sets.accepted_by(constraint))
            yield from self._catalog.among(constraint.name, versions, [constraint])

    def _postpone(self, edge: Edge) -> bool:
        """Decide a package again, after the one that objects to it. That spares a walk back; it happens once a pair."""
        constraint, parent = edge
        assert parent
        chosen, pair = self._chosen.get(constraint.key), (parent.name, constraint.name)
        if chosen is None or constraint.extra or pair in self._overruled or parent.name == constraint.name:
            return False
        if constraint.is_met_by(chosen) or not any(self._choices.matches(chosen.key, self._active[chosen.key])):
            return False
        if self._follows(*pair):
            return False
        self._decide_later(*pair)
        return True

    def _postpone_culprit(self, name: str) -> None:
        """The same, when one earlier choice keeps ruling out `name`'s releases through a package that both need."""
        if not (level := self._propagator.blamed_level):
            return
        pair = name, culprit = name, list(self._chosen)[level - 1][0]
        self._blames[pair] += 1
        # What the user named is not sent back for the sake of a package that they did not name.
        may_move = culprit != name and (name in self._named or culprit not in self._named) and not self._follows(*pair)
        is_settled = pair in self._overruled or (culprit, name) in self._overruled
        if may_move and self._blames[pair] >= FAILURES_BEFORE_REORDERING and not is_settled:
            self._decide_later(*pair)
            self._drop_undone_choices()

    def _follows(self, objector: str, name: str) -> bool:
        """Whether `name` is a leading package, or a preferred torch that a new member of its family has to follow."""
        policy = self._catalog.policy
        if name in self._leading:
            return True
        is_new = objector not in policy.previous and objector not in policy.upgrade
        return name == "torch" and name in policy.previous and is_new and policy.matrix.is_torch_family(objector)

    def _decide_later(self, objector: str, name: str) -> None:
        self._overruled.add((objector, name))
        self._postponed[name] = len(self._overruled)
        self._last_failed = None
        self._propagator.back_to(list(self._chosen).index((name, None)))

    def _add(self, edge: Edge, *, is_new: bool = True) -> bool:
        """Give the propagator the clause for `edge`, unless it has it. False if that undid a decision."""
        constraint, parent = edge
        if is_new:
            self._notice(edge)
        terms: dict[Key, int] = {}
        base = (parent.name, None) if parent else None
        if parent and base:
            terms = {base: self._sets_of(parent.name).bit_of(parent)}
            terms |= {parent.key: PRESENT} if parent.extra else {}
        refused = self._refused_by(edge)
        if refused is not None and refused != ANYTHING:  # else the parent fails whatever its dependency is
            terms[constraint.key] = terms.get(constraint.key, refused) & refused
            if not terms[constraint.key]:
                return True
        # Clauses merge only if their reasons are alike, since a proof names the first one's alone.
        kind = constraint.reason if isinstance(constraint.reason, Why) else type(constraint.reason)
        identity = parent and parent.key, constraint.key, refused, kind, constraint.strength
        earlier = self._clauses.get(identity)
        if earlier and (base is None or earlier.terms[base] & terms[base]):
            return True
        if earlier and base:
            earlier.is_replaced = True
            terms[base] |= earlier.terms[base]
        clause = self._clauses[identity] = Clause(terms, edge, (earlier,) if earlier else ())
        return self._propagator.add(clause)

    def _refused_by(self, edge: Edge) -> int | None:
        """The values that `edge` forbids its package. None if it is the parent itself that cannot be."""
        constraint, parent = edge
        if parent and constraint.name == parent.name and not constraint.extra:
            return 0 if constraint.reason is not Why.UNUSABLE and constraint.is_met_by(parent) else None
        if constraint.reason is Why.UNUSABLE:
            return None
        if constraint.extra:  # the versions are in the dependency on the package itself
            return 0 if constraint.optional else ABSENT
        return ~self._sets_of(constraint.name).accepted_by(constraint)

    def _notice(self, edge: Edge) -> None:
        constraint, seen = edge.constraint, self._seen[edge.constraint.key]
        if constraint.extra:
            self._extras[constraint.name].add(constraint.key)
        if edge in seen:
            return
        is_first = not seen
        self._edge_count = seen[edge] = self._edge_count + 1
        if constraint.extra or constraint.reason is Why.UNUSABLE:
            return
        if constraint.source and self._sets_of(constraint.name).add_source(constraint.source) and not is_first:
            raise _Restart
        if constraint.name in self._below_floor and any(
            self._asked_for(constraint, self._below_floor[constraint.name])
        ):
            raise _Restart

    def _drop_undone_choices(self) -> None:
        while len(self._chosen) > self._propagator.level:
            key, _ = self._chosen.popitem()
            for constraint, _ in reversed(self._edges_of.pop(key)):
                self._active[constraint.key].pop()

    def _sets_of(self, name: str) -> ReleaseSets:
        if name not in self._sets:
            sets = self._sets[name] = ReleaseSets(name, self._catalog)
            if not (self._catalog.preferred(name) or any(constraint.source for constraint in self._active[name, None])):
                sets.complete()
        return self._sets[name]

    def _count_failure(self, key: Key) -> None:
        self._last_failed = key
        self._failures[key[0]] += 1
        if self._failures.total() > self._limit:
            busiest = ", ".join(name for name, _ in self._failures.most_common(3))
            raise Refusal(
                "search-too-long",
                f"gave up after trying {self._limit:,} choices of a release; there may still be a solution",
                hint=f"pin or bound the packages that keep conflicting: {busiest}",
            )

    def _conflict(self, facts: list[object]) -> Conflict:
        edges = sorted(
            {fact for fact in facts if isinstance(fact, Edge)}, key=lambda edge: self._seen[edge.constraint.key][edge]
        )
        ruled_out: dict[str, int] = defaultdict(int)
        incoming: dict[str, list[Edge]] = defaultdict(list)
        for fact in facts:
            if isinstance(fact, _Unusable):
                ruled_out[fact.name] |= fact.releases
        for edge in edges:
            if edge.parent:
                ruled_out[edge.parent.name] |= self._sets_of(edge.parent.name).bit_of(edge.parent)
            if not edge.constraint.extra and self._refused_by(edge) is not None:
                incoming[edge.constraint.name].append(edge)
        # The deepest first: those are the cause, and the rest follows from them.
        ends = (_dead_ends(self._sets_of(name), incoming[name], ruled_out[name]) for name in reversed(incoming))
        return Conflict(edges, [end for some in ends for end in some])


def _dead_ends(sets: ReleaseSets, edges: list[Edge], ruled_out: int) -> Iterator[DeadEnd]:
    """Why one package of a proof has no release left."""
    name, constraints = edges[0].constraint.name, [edge.constraint for edge in edges]
    unmet = [constraint for constraint in constraints if not sets.accepted_by(constraint)]
    yield from (DeadEnd(name, (constraint,), ()) for constraint in unmet)
    left = [*sets.listed(ruled_out), *(source.metadata.version for source in sets.sources_in(ruled_out))]
    if left or not unmet:
        yield DeadEnd(name, tuple(constraints), tuple(sorted(left, reverse=True)))

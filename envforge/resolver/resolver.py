"""Resolve on one channel: the job first, then the image's bystanders."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from packaging.version import Version

from envforge.core.errors import Refusal
from envforge.core.versions import NONE
from envforge.index.client import Index
from envforge.matrix.assess import is_broken
from envforge.resolver.catalog import Catalog
from envforge.resolver.dependencies import DependencyReader
from envforge.resolver.model import Candidate, Conflict, Dependency, DependencyKind, Solution, exactly
from envforge.resolver.policy import Policy
from envforge.resolver.rules import Family, Pair, family, first_avoidable_warning, first_broken, ways_to_obey
from envforge.resolver.search import Search

LARGE_DOWNLOAD_BYTES = 100_000_000
WARNING_SEARCH_STEPS = 3_000  # a lock is in hand by then, and a warning is not worth a long wait


@dataclass(frozen=True)
class Resolved:
    job: Solution  # what the inputs need
    whole: Solution  # the same, with the bystanders that stay or move
    remove: tuple[str, ...]  # bystanders that can do neither
    catalog: Catalog
    reader: DependencyReader
    roots: Sequence[Dependency]
    was_hard: bool = False

    @property
    def requested(self) -> dict[str, Version]:
        """What the inputs name or import."""
        pins = (self.job.pins[root.name] for root in self.roots if root.requirement and not root.optional)
        return {pin.name: pin.version for pin in pins if pin.version}

    def again(self, policy: Policy, limits: Sequence[Dependency] = (), max_steps: int | None = None) -> Resolved:
        """The same roots under another policy, or further limits. Raises Conflict, or Refusal at the step limit."""
        resolver = Resolver(self.catalog.index, policy, [*self.roots, *limits])
        resolver.search.is_hard = self.was_hard
        return resolver.resolve(max_steps)


class Resolver:
    """Resolves one set of roots on one channel."""

    def __init__(self, index: Index, policy: Policy, roots: Sequence[Dependency]) -> None:
        self.roots = list(roots)
        self.catalog = Catalog(index, policy, roots)
        self.reader = DependencyReader(self.catalog, roots)
        self.search = Search(self.catalog, self.reader)

    def for_roots(self, roots: Sequence[Dependency]) -> Resolver:
        """For a trial of other bounds, with all that this one has read. Its yanked pins stay allowed."""
        twin = copy.copy(self)
        twin.roots = list(roots)
        self.reader.unused, self.reader.heeded = set(), set()  # they were the last resolution's
        return twin

    def resolve(self, max_steps: int | None = None) -> Resolved:
        named = {dependency.name for dependency in self.roots if not dependency.optional}
        likely = {name: version for name in named if (version := self.catalog.image_version(name))}
        for dependency in self._bystanders(named, likely):
            self.reader.prefetch(dependency)
        job = self._without_avoidable_warnings(self.solve_job(self.roots, max_steps))
        bystanders = self._bystanders_of(job)
        if not bystanders:
            return Resolved(job, job, (), self.catalog, self.reader, self.roots, self.search.is_hard)
        self.reader.unused = {dependency.name for dependency in bystanders}
        barred = set(self._barred_by(job))
        bystanders = [
            dataclasses.replace(each, accepts=_nothing) if each.name in barred else each for each in bystanders
        ]
        whole = self._beside(job, bystanders)
        if spared := self._sparing_large_downloads(bystanders, job, whole):
            whole, job = spared, self._job_within(spared)
        for bystander in (each for each in bystanders if each.name not in barred):
            if bystander.name not in whole.pins and (rescued := self._rescue(bystander, bystanders, job, whole)):
                whole, job = rescued, self._job_within(rescued)
        lost = {each.name for each in bystanders} - whole.pins.keys()
        staying = self._bystanders_of(job, gone=lost)
        if len(staying) + len(lost) < len(bystanders):  # what only a lost one imported can stay as it is
            whole = self._beside(job, staying)
        # Now that the bystanders' own versions are known, some of the others turn out not to be imported.
        versions = {name: str(pin.version) for name, pin in whole.pins.items()}
        imported = self.catalog.policy.matrix.bystanders(versions, self.catalog.policy.target.preinstalled)
        remove = tuple(sorted({*lost, *(each.name for each in staying)}.intersection(imported)))
        return Resolved(job, whole, remove, self.catalog, self.reader, self.roots, self.search.is_hard)

    def _beside(self, job: Solution, bystanders: list[Dependency]) -> Solution:
        """The job's pins come first, so that a package nobody asked for never holds back one that they did."""
        settled = [exactly(pin, DependencyKind.SAME) for pin in job.pins.values()]
        return self._holding([*settled, *self.roots, *bystanders], self._holds(set(job.pins)))

    def _without_avoidable_warnings(self, job: Solution) -> Solution:
        """trl 0.9 imports beside transformers 5, but cannot train. torch and pins that others chose stay."""
        policy = self.catalog.policy
        costly = {"torch", *policy.target.platform_pins}
        kept = (pin for name, pin in job.pins.items() if name in costly or policy.previous.get(name) == pin.version)
        roots = [*self.roots, *(exactly(pin, DependencyKind.SAME, optional=True) for pin in kept)]
        tried: set[Pair] = set()
        while pair := first_avoidable_warning(job, policy, tried):
            tried.add(pair)
            self.reader.heeded.add(pair)
            try:
                job = self.solve_job(roots, WARNING_SEARCH_STEPS)
            except (Conflict, Refusal):
                self.reader.heeded.remove(pair)
        return job

    def _barred_by(self, job: Solution) -> Iterator[str]:
        """What a rule asks to remove from this image, which costs less than any other version of it."""
        policy, image = self.catalog.policy, self.catalog.image_version
        pins = {name: pin.version for name, pin in job.pins.items() if pin.version}
        for rule in (rule for name in pins for rule in policy.matrix.rules_for(name, pins[name], policy.target)):
            if rule.other and (rule.allowed, rule.severity) == (NONE, "error"):
                beside = {name: version for name in (rule.other, *dict(rule.when.beside)) if (version := image(name))}
                if is_broken(rule, beside | pins):
                    yield rule.other

    def _sparing_large_downloads(self, bystanders: list[Dependency], job: Solution, whole: Solution) -> Solution | None:
        """Keep a large bystander as the image has it, with other versions of what the job only depends on."""
        policy, image = self.catalog.policy, self.catalog.image_version
        moved = (pin for each in bystanders if (pin := whole.pins.get(each.name)) and not pin.preinstalled)
        large = [Candidate(pin.name, image(pin.name)) for pin in moved if _download_size([pin]) > LARGE_DOWNLOAD_BYTES]
        chosen = {"torch", *(root.name for root in self.roots), *policy.previous}
        held = [pin for name, pin in job.pins.items() if pin.preinstalled or name in chosen]
        if not large or len(held) == len(job.pins):
            return None
        limits = [exactly(pin, DependencyKind.SAME) for pin in (*held, *large)]
        try:
            kept = self._solve([*limits, *self.roots, *bystanders, *self._holds(set())], WARNING_SEARCH_STEPS)
        except (Conflict, Refusal):
            return None
        loses_none = all(each.name in kept.pins for each in bystanders if each.name in whole.pins)
        return kept if loses_none and _download_size(kept.pins.values()) < _download_size(whole.pins.values()) else None

    def _job_within(self, whole: Solution) -> Solution:
        return self.solve_job(
            [*self.roots, *(exactly(p, DependencyKind.SAME, optional=True) for p in whole.pins.values())]
        )

    def _rescue(
        self, lost: Dependency, bystanders: list[Dependency], job: Solution, whole: Solution
    ) -> Solution | None:
        """Keep a bystander after all, by upgrading others: a newer datasets is better than no torchvision."""
        staying = [
            dataclasses.replace(dependency, optional=False)
            for dependency in bystanders
            if dependency is lost or dependency.name in whole.pins
        ]
        floors = []
        for name, pin in whole.pins.items():
            chosen = name in self.catalog.policy.previous or (name in job.pins and not pin.preinstalled)
            assert pin.version
            floors.append(
                exactly(pin, DependencyKind.SAME, optional=True)
                if chosen or name == "torch"
                else Dependency(name, DependencyKind.SAME, pin.version.__le__, optional=True)
            )
        try:
            return self._solve([*self.roots, *floors, *staying, *self._holds(set())])
        except (Conflict, Refusal):
            return None

    def solve_job(self, roots: Sequence[Dependency], max_steps: int | None = None) -> Solution:
        return self._holding(roots, self._holds(set()), max_steps)

    def _holding(self, roots: Sequence[Dependency], holds: list[Dependency], max_steps: int | None = None) -> Solution:
        while True:
            try:
                return self._solve([*roots, *holds], max_steps)
            except Conflict as conflict:
                if not holds:
                    raise
                blamed = {edge.dependency for edge in conflict.edges}
                holds = [hold for hold in holds if hold not in blamed] if blamed.intersection(holds) else []

    def _solve(
        self, roots: Sequence[Dependency], max_steps: int | None = None, enforced: Mapping[Family, int] | None = None
    ) -> Solution:
        self.reader.enforced = enforced = enforced or {}
        solution = self.search.solve(roots, max_steps)
        rule = first_broken(solution, self.catalog.policy, self.reader.unused)
        if rule is None:
            return solution
        conflicts = []
        for way, _ in enumerate(ways_to_obey(rule)):
            try:
                return self._solve(roots, max_steps, {**enforced, family(rule): way})
            except Conflict as conflict:
                conflicts.append(conflict)
        raise conflicts[0]

    def _holds(self, settled: set[str]) -> list[Dependency]:
        """Replacing the image's torch costs gigabytes, and replacing what Colab pins can break the notebook."""
        policy = self.catalog.policy
        names = ("torch", *policy.target.platform_pins) if policy.obey_matrix else ()
        return [
            exactly(Candidate(name, image), DependencyKind.HOLD, optional=True)
            for name in names
            if name not in settled and (image := self.catalog.image_version(name))
            if self.catalog.preferred(name)[:1] == [image]
        ]

    def _bystanders_of(self, job: Solution, gone: Set[str] = frozenset()) -> list[Dependency]:
        versions = {name: pin.version for name, pin in job.pins.items() if pin.version}
        return self._bystanders(set(job.pins), versions, gone)

    def _bystanders(
        self, job: set[str], versions: Mapping[str, Version], gone: Set[str] = frozenset()
    ) -> list[Dependency]:
        policy = self.catalog.policy
        if not (policy.target.overlay and policy.obey_matrix):
            return []

        def accepts(name: str, version: Version) -> bool:
            """Removing it is safer than moving it to a version that the matrix even warns of."""
            rules = policy.matrix.rules_for(name, version, policy.target)
            broken = (rule for rule in rules if rule.other in versions and is_broken(rule, versions))
            return version == self.catalog.image_version(name) or not any(broken)

        # A bystander may yet move, so its version in the image says nothing of what it will import.
        known = {name: str(versions.get(name, "")) for name in job}
        names = policy.matrix.bystanders(known, dict.fromkeys(policy.target.preinstalled.keys() - gone, ""))
        return [
            Dependency(name, DependencyKind.BYSTANDER, functools.partial(accepts, name), optional=True)
            for name in names
        ]


def _nothing(_: Version) -> bool:
    return False


def _download_size(pins: Iterable[Candidate]) -> int:
    return sum(pin.files[0].size or 0 for pin in pins if pin.files and not pin.preinstalled)

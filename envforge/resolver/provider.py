"""Answers the questions of both searches: what to decide next, what to try, and what that needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from packaging.version import Version
from resolvelib import AbstractProvider
from resolvelib.structs import RequirementInformation

from envforge.resolver.catalog import Catalog
from envforge.resolver.dependencies import DependencyReader
from envforge.resolver.model import Candidate, Dependency, DependencyKind, Key

Information = RequirementInformation[Dependency, Candidate]


class Provider(AbstractProvider[Dependency, Candidate, Key]):
    def __init__(
        self, catalog: Catalog, reader: DependencyReader, roots: Sequence[Dependency], first: Mapping[str, Version]
    ) -> None:
        self._catalog = catalog
        self._reader = reader
        self._first = first  # versions to try before any other
        # The matrix's packages come first, so that the rest bends to them; then the user's, in their order.
        covered = catalog.policy.matrix.packages if catalog.policy.obey_matrix else ()
        names = dict.fromkeys([*covered, *(dependency.name for dependency in roots)])
        self._order = {name: position for position, name in enumerate(names)}
        self._met: dict[tuple[Dependency, int], tuple[bool, Candidate]] = {}

    def identify(self, requirement_or_candidate: Dependency | Candidate) -> Key:
        return requirement_or_candidate.key

    def narrow_requirement_selection(
        self,
        identifiers: Iterable[Key],
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[Information]],
        backtrack_causes: Sequence[Information],
    ) -> Iterable[Key]:
        """Packages that nothing requires wait until last."""
        keys = list(identifiers)
        present = [key for key in keys if any(brings_in(each.requirement) for each in information[key])]
        return present or keys[:1]

    def get_preference(
        self,
        identifier: Key,
        resolutions: Mapping[Key, Candidate],
        candidates: Mapping[Key, Iterator[Candidate]],
        information: Mapping[Key, Iterator[Information]],
        backtrack_causes: Sequence[Information],
    ) -> Any:
        return self.rank(identifier, [each.requirement for each in information[identifier]])

    def rank(self, key: Key, dependencies: Sequence[Dependency]) -> tuple[object, ...]:
        """The lowest is decided first."""
        name, extra = key
        direct = any(dependency.source for dependency in dependencies)
        exact = any(dependency.exact and dependency.kind is not DependencyKind.DECLARED for dependency in dependencies)
        position = self._order.get(name, len(self._order))
        if not self._catalog.policy.obey_matrix:
            # pip's order. In the user's, `datasets` before `transformers<4.48` takes the newest huggingface-hub, and
            # leaves only a transformers of 2021.
            pinned, capped = (
                any(dependency.exact for dependency in dependencies),
                any(dependency.has_ceiling for dependency in dependencies),
            )
            return not direct, not pinned, not capped, position, name, extra or ""
        return (
            not direct,
            not exact,
            position,
            not any(dependency.exact for dependency in dependencies),
            name,
            extra or "",
        )

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Dependency]],
        incompatibilities: Mapping[Key, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]]:
        name, extra = identifier
        dependencies = list(requirements[identifier])
        if extra and (name, None) in requirements:
            dependencies += [dependency for dependency in requirements[name, None] if dependency.source]
        excluded = set(incompatibilities[identifier])

        return lambda: (each for each in self.matches(identifier, dependencies) if each not in excluded)

    def matches(self, key: Key, dependencies: Sequence[Dependency]) -> Iterator[Candidate]:
        """The candidates that meet every need, best first."""
        name, extra = key
        if any(dependency.kind is DependencyKind.UNUSABLE for dependency in dependencies):
            return
        if any(map(brings_in, dependencies)):
            for base in self._catalog.candidates(name, dependencies, self._first.get(name)):
                if all(dependency.is_met_by(base) for dependency in dependencies):
                    yield dataclasses.replace(base, extra=extra) if extra else base
        if all(dependency.optional for dependency in dependencies):
            yield Candidate(name, None, extra)

    def is_satisfied_by(self, requirement: Dependency, candidate: Candidate) -> bool:
        """Asked of every pin in every round. The memo holds the candidate, so that its id stays its own."""
        key = requirement, id(candidate)
        if key not in self._met:
            self._met[key] = requirement.is_met_by(candidate), candidate
        return self._met[key][0]

    def get_dependencies(self, candidate: Candidate) -> Iterator[Dependency]:
        for dependency in self._reader.of(candidate):
            if dependency.key == candidate.key and dependency.kind is not DependencyKind.UNUSABLE:
                # resolvelib would replace a pin that fails its own requirement, for ever.
                if not dependency.is_met_by(candidate):
                    yield dataclasses.replace(dependency, kind=DependencyKind.UNUSABLE)
            else:
                yield dependency


def brings_in(dependency: Dependency) -> bool:
    return not dependency.optional or dependency.kind is DependencyKind.BYSTANDER

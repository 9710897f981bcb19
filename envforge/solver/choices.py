"""What both engines ask in one search: which package to decide next, which release to try, and what that needs."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from envforge.solver.constraints import Candidate, Constraint, Key, Why
from envforge.solver.dependencies import DependencyReader


class Choices:
    def __init__(self, reader: DependencyReader, constraints: Sequence[Constraint], unused: Container[str]) -> None:
        """`unused` names the packages that are only imported, which some rules spare."""
        self.catalog, self._reader, self._unused = reader.catalog, reader, unused
        self.roots = [constraint for constraint in constraints if constraint.when is None]
        self._conditional: dict[str, list[Constraint]] = defaultdict(list)
        for constraint in constraints:
            if constraint.when:
                self._conditional[constraint.when.package].append(constraint)
        # The matrix's packages come first, so that the rest bends to them; then the user's, in their order.
        policy = self.catalog.policy
        names = dict.fromkeys(
            [*(policy.matrix.packages if policy.obey_matrix else ()), *(root.name for root in self.roots)]
        )
        self._leading = policy.leading
        self._order = {name: position for position, name in enumerate(names)}

    def rank(self, key: Key, constraints: Sequence[Constraint]) -> tuple[object, ...]:
        """A package's turn to be decided: the lowest is next. An extra follows its package at once."""
        name, extra = key
        is_direct = any(constraint.source for constraint in constraints)
        pins = [constraint for constraint in constraints if constraint.versions.is_exact]
        position = self._order.get(name, len(self._order))
        if not self.catalog.policy.obey_matrix:
            # pip's order. In the user's, `datasets` before `transformers<4.48` takes the newest huggingface-hub, and
            # leaves only a transformers of 2021.
            is_capped = any(constraint.has_ceiling for constraint in constraints)
            return not extra, not is_direct, not pins, not is_capped, position, name, extra or ""
        is_pinned_at_root = any(pin.reason is not Why.DECLARED for pin in pins)
        leads = name in self._leading
        return not extra, not is_direct, not is_pinned_at_root, not leads, position, not pins, name, extra or ""

    def matches(self, key: Key, constraints: Sequence[Constraint]) -> Iterator[Candidate]:
        """The candidates that meet every constraint, best first."""
        name, extra = key
        if any(constraint.reason is Why.UNUSABLE for constraint in constraints):
            return
        if any(constraint.brings_in for constraint in constraints):
            for base in self.catalog.candidates(name, constraints):
                if all(constraint.is_met_by(base) for constraint in constraints):
                    yield dataclasses.replace(base, extra=extra) if extra else base
        if all(constraint.optional for constraint in constraints):
            yield Candidate(name, None, extra)

    def constraints_of(self, candidate: Candidate) -> Iterator[Constraint]:
        """What a candidate needs: first by the rules, which cost nothing to ask, then by its own metadata."""
        if candidate.version is None:
            return
        conditional = () if candidate.extra else self._conditional.get(candidate.name, ())
        applying = (known for known in conditional if known.when and candidate.version in known.when.versions)
        is_spared = candidate.preinstalled and candidate.name in self._unused
        for constraint in (*self._reader.ruled(candidate), *applying):
            if not (is_spared and constraint.rule and constraint.rule.when_used):
                yield constraint
        yield from self._reader.declared(candidate)

    def constraints_on_others(self, candidate: Candidate) -> Iterator[Constraint]:
        """The same, where a constraint on the candidate itself is left out if it holds, and else withdraws it."""
        for constraint in self.constraints_of(candidate):
            if constraint.key != candidate.key or constraint.reason is Why.UNUSABLE:
                yield constraint
            elif not constraint.is_met_by(candidate):
                yield dataclasses.replace(constraint, reason=Why.UNUSABLE)

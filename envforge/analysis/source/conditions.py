"""Conditions on what is installed, as a disjunction of conjunctions."""

from __future__ import annotations

from typing import NamedTuple

MAX_ALTERNATIVES = 12
_OPPOSITES = {"<": ">=", "<=": ">", "==": "!=", "installed": "absent", "has": "lacks"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


class Atom(NamedTuple):
    """`torch >= 2.1`, `peft installed`, or `torch has torch.amp.GradScaler`."""

    package: str
    relation: str
    operand: str = ""

    @property
    def opposite(self) -> Atom:
        return self._replace(relation=_OPPOSITES[self.relation])


PathCondition = frozenset[frozenset[Atom]]
ALWAYS: PathCondition = frozenset([frozenset()])
NEVER: PathCondition = frozenset()


def either(first: PathCondition, second: PathCondition) -> PathCondition:
    """Too many alternatives are cut down to the simplest, which can only lose a finding."""
    kept: list[frozenset[Atom]] = []
    for each in sorted(first | second, key=lambda atoms: (len(atoms), sorted(atoms))):
        if not any(simpler <= each for simpler in kept):
            kept.append(each)
    return frozenset(kept[:MAX_ALTERNATIVES])


def both(first: PathCondition, second: PathCondition) -> PathCondition:
    if first == ALWAYS or second == ALWAYS:
        return second if first == ALWAYS else first
    joined = (one | other for one in first for other in second)
    return either(frozenset(atoms for atoms in joined if not _is_contradiction(atoms)), NEVER)


def _is_contradiction(atoms: frozenset[Atom]) -> bool:
    """Any statement about a package's version implies that it is installed."""
    absent = {atom.package for atom in atoms if atom.relation == "absent"}
    return any(atom.opposite in atoms or (atom.package in absent and atom.relation != "absent") for atom in atoms)


def negation(condition: PathCondition) -> PathCondition:
    result = ALWAYS
    for atoms in condition:
        result = both(result, frozenset(frozenset([atom.opposite]) for atom in atoms))
    return result


class Truth(NamedTuple):
    """When a test is known to be true, and when false. In between, the source cannot tell."""

    true: PathCondition
    false: PathCondition

    @classmethod
    def of(cls, atom: Atom) -> Truth:
        return cls(frozenset([frozenset([atom])]), frozenset([frozenset([atom.opposite])]))

    def __invert__(self) -> Truth:
        return Truth(self.false, self.true)

    def __and__(self, other: Truth) -> Truth:
        return Truth(both(self.true, other.true), either(self.false, other.false))

    def __or__(self, other: Truth) -> Truth:
        return ~(~self & ~other)


YES, NO, UNDECIDED = Truth(ALWAYS, NEVER), Truth(NEVER, ALWAYS), Truth(NEVER, NEVER)

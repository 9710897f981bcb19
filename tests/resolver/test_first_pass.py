import random

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from resolvelib import BaseReporter, ResolutionImpossible, ResolutionTooDeep
from resolvelib.resolvers import Resolution

from envforge.core.distributions import DistFile, Metadata
from envforge.matrix.load import load_matrix
from envforge.resolver.catalog import Catalog
from envforge.resolver.dependencies import DependencyReader
from envforge.resolver.model import DependencyKind, specified
from envforge.resolver.policy import Policy
from envforge.resolver.provider import Provider
from envforge.resolver.search import FirstPass
from envforge.targets.builtin import builtin_target


class MemoryIndex:
    def __init__(self, requires):
        self._requires = requires

    def releases(self, name):
        return {Version(number): [DistFile(f"{name}-{number}-py3-none-any.whl", "file:")] for number in "321"}

    def release(self, name, version):
        return self.releases(name)[version]

    def metadata(self, name, version, file, **_):
        return Metadata(name, version, tuple(self._requires(name, version)))

    def prefetch(self, *_, **__):
        """Everything is at hand."""


class StopAtDeadEnd(BaseReporter):
    def resolving_conflicts(self, causes):
        raise ResolutionImpossible(causes)


def provider_for(requires, roots):
    catalog = Catalog(MemoryIndex(requires), Policy(builtin_target("cpu"), load_matrix(), obey_matrix=False), roots)
    return Provider(catalog, DependencyReader(catalog, roots), roots, {})


def root(name, specifier="", optional=False):
    return next(specified(name, SpecifierSet(specifier), frozenset(), DependencyKind.USER, optional=optional))


def test_it_pins_what_resolvelibs_own_loop_pins_in_the_same_order():
    replaced = dead_ends = 0
    for seed in range(200):

        def requires(name, version, seed=seed):
            chance = random.Random(f"{seed} {name} {version}")
            return [other + chance.choice(["", "", ">=2", "<3", "==1"]) for other in chance.sample("abcdefgh", 2)]

        roots = [root("a"), root("h", "<3", optional=True), root("unused", optional=True), root("g", optional=True)]
        try:
            stock = Resolution(provider_for(requires, roots), StopAtDeadEnd())
            expected = list(stock.resolve(roots, 100).mapping.items())
        except (ResolutionImpossible, ResolutionTooDeep):
            expected = None
        search = FirstPass(provider_for(requires, roots))
        pins = search.run(roots, 100)
        assert (pins and list(pins.items())) == expected, seed
        dead_ends += pins is None
        replaced += bool(pins) and max(search.pinned.values()) > 1
    assert min(dead_ends, replaced) > 10


@pytest.mark.parametrize("size", [30, 300])
def test_a_pin_is_not_tested_again_until_something_touches_it(size, monkeypatch):
    roots = [root("p0")]
    provider = provider_for(lambda name, _: [f"p{int(name[1:]) + 1}"] * (name != f"p{size - 1}"), roots)
    tests = []
    monkeypatch.setattr(provider, "is_satisfied_by", lambda requirement, candidate: not tests.append(candidate))
    assert len(FirstPass(provider).run(roots, 10)) == size
    assert len(tests) <= 2 * size

"""Arguments that the random module now refuses. A seed gives the numbers that it gave before."""

import functools
from collections.abc import Sequence, Set
from typing import Any

from ..trial.patching import Function


def _replace(module: Any, name: str, method: Function) -> None:
    """The module's own function is that method of a hidden instance."""
    setattr(module.Random, name, functools.wraps(getattr(module.Random, name))(method))
    setattr(module, name, getattr(module._inst, name))


def sample_sets(module: Any) -> None:
    original = module.Random.sample

    def sample(self: Any, population: Any, *arguments: Any, **given: Any) -> Any:
        is_set = isinstance(population, Set) and not isinstance(population, Sequence)
        return original(self, tuple(population) if is_set else population, *arguments, **given)

    _replace(module, "sample", sample)


def allow_whole_floats(module: Any) -> None:
    original = module.Random.randrange

    def whole(number: Any) -> Any:
        return int(number) if isinstance(number, float) and number.is_integer() else number

    def randrange(self: Any, start: Any, stop: Any = None, step: Any = 1) -> Any:
        return original(self, whole(start), whole(stop), whole(step))

    _replace(module, "randrange", randrange)


def shuffle_by_function(module: Any) -> None:
    original = module.Random.shuffle

    def shuffle(self: Any, x: Any, random: Any = None) -> None:
        if random is None:
            original(self, x)
            return
        for last in range(len(x) - 1, 0, -1):
            chosen = int(random() * (last + 1))
            x[last], x[chosen] = x[chosen], x[last]

    _replace(module, "shuffle", shuffle)

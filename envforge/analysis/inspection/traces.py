"""The steps of each wheel, traced when they are first needed and then kept in the cache."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping

from packaging.version import Version

from envforge.analysis.inspection.environment import Environment
from envforge.analysis.inspection.facts import Answers, Facts, answer
from envforge.analysis.inspection.model import Need, OutOfTime, Untraceable
from envforge.analysis.inspection.tracer import ImportTracer, Step
from envforge.analysis.inspection.wheels import Wheel
from envforge.analysis.source.outline import parse
from envforge.core.errors import EnvforgeError

VARIANTS_KEPT = 4  # a wheel's steps depend on the versions that it asks about
_KIND = "inspected-steps"


class Trace:
    """One wheel in one environment. With `pretend`, the cache is left alone."""

    def __init__(
        self,
        wheel: Wheel,
        environment: Environment,
        before_module: Callable[[], None],
        pretend: Mapping[str, Version] | None = None,
    ) -> None:
        self.wheel, self._before_module = wheel, before_module
        self._cache = None if pretend else wheel.release.store.cache
        self._variants = (self._cache and self._cache.read_json(_KIND, wheel.key)) or []
        fitting = (each for each in self._variants if _holds(each["asked"], environment))
        self._own = next(fitting, None) or {"asked": {}, "steps": {}}
        self._facts = Facts(wheel.name, wheel.version, environment, self._own["asked"], pretend or {})
        self._tracer: ImportTracer | None = None

    @property
    def versions_asked(self) -> list[str]:
        """The packages whose versions it has looked at."""
        return sorted(each.removeprefix("version ") for each in self._own["asked"] if each.startswith("version "))

    def step(self, name: str) -> Step:
        steps = self._own["steps"]
        if name not in steps:
            self._tracer = self._tracer or ImportTracer(self.wheel, self._facts, self._before_module)
            try:
                steps[name] = self._tracer.step(name)
            except (OutOfTime, EnvforgeError):
                raise
            except Exception as error:  # source that the tracer cannot follow must not fail a lock
                self.close()
                raise Untraceable(f"{name} of {self.wheel} could not be followed ({error!r})") from error
        modules, needs, patches = steps[name]
        return Step(modules, [Need(*each) for each in needs], patches)

    def close(self) -> None:
        """Save what is new, and free the syntax trees, which take thirty times the room of their source."""
        if self._tracer and self._cache:
            others = [each for each in self._variants if each is not self._own]
            self._cache.write_json(_KIND, self.wheel.key, [self._own, *others][:VARIANTS_KEPT])
            self._tracer.forget()
            self._tracer = None
            parse.cache_clear()
            gc.collect(0)


def _holds(asked: Answers, environment: Environment) -> bool:
    return all(answer(question, environment) == known for question, known in asked.items())

"""Invalid metadata: pip has refused a requirement such as `torch>=1.7.*` since 24.1, and uv since 0.14."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from envforge.core.distributions import Metadata
from envforge.core.findings import Finding
from envforge.critics.critic import Critic, Environment, Objection
from envforge.solver.constraints import Candidate, Constraint, Why
from envforge.solver.solver import Solution
from envforge.solver.versions import at_least

RELEASES_READ, RELEASES_TRIED = 80, 6


class InvalidMetadataCritic(Critic):
    """envforge's own installs take such a wheel. So it gives way only in a lock that other tools are to install."""

    def __init__(self, *, installs: bool) -> None:
        self._installs = installs

    def objections(self, solution: Solution) -> Iterator[Objection]:
        problem = solution.problem
        for pin, requirement in () if self._installs else _invalid_pins(solution):
            assert pin.version
            if problem.policy.previous.get(pin.name) == pin.version:
                continue
            floor = Constraint(pin.name, at_least(pin.version), Why.CHOSEN)
            later = sorted(solution.catalog.candidates(pin.name, [floor]), key=lambda release: release.version or 0)
            finals = (release for release in later if release.version and not release.version.is_prerelease)
            valid = (release for release in itertools.islice(finals, RELEASES_READ) if not _invalid(release, solution))
            way = problem.freeing(pin.name, _why(pin, requirement)) if problem.policy.forward else problem
            ways = (way.choosing(pin.name, release.version) for release in valid if release.version)
            yield Objection(pin, itertools.islice(ways, RELEASES_TRIED))

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        fix = "install this lock with `envforge build` or `uv pip install --no-deps -r`"
        own = (
            Finding("invalid-metadata", "info" if self._installs else "warning", (pin.name,), _why(pin, text), fix)
            for pin, text in (_invalid_pins(environment.solution) if environment.solution else ())
        )
        return [*earlier, *own]


def _invalid_pins(solution: Solution) -> list[tuple[Candidate, str]]:
    pins = (pin for pin in solution.job.pins.values() if not (pin.preinstalled or pin.source))
    return [(pin, requirement) for pin in pins if (requirement := _invalid(pin, solution))]


def _invalid(release: Candidate, solution: Solution) -> str:
    metadata = solution.reader.metadata(release) if release.files and release.files[0].is_wheel else None
    return metadata.invalid if isinstance(metadata, Metadata) else ""


def _why(pin: Candidate, requirement: str) -> str:
    return f"today's pip and uv refuse {pin}, which has the invalid requirement {requirement!r}"

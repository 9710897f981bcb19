"""Extensions: source that is compiled against torch builds only beside a torch of its own time."""

from __future__ import annotations

from collections.abc import Iterator

from envforge.core.dates import YEAR
from envforge.critics.critic import Critic, Objection
from envforge.solver.prebuilt import built_against_torch
from envforge.solver.solver import Solution

TIME_TO_CATCH_UP = YEAR / 4  # after a release of torch, until its extensions build with it


class ExtensionsCritic(Critic):
    """Under `--forward`, an extension that is much older than the locked torch moves to that torch's time."""

    def objections(self, solution: Solution) -> Iterator[Objection]:
        problem, catalog, versions = solution.problem, solution.catalog, solution.job.versions
        names = [name for name in built_against_torch() if name in versions and not solution.job.pins[name].source]
        day = catalog.release_date("torch", versions["torch"]) if names and problem.policy.forward else None
        if day is None or any(
            root.name == "torch" and root.versions.is_exact and root.is_asked_for for root in problem.roots
        ):
            return  # beside the project's own torch, they are as the project had them
        for name in names:
            days = {version: catalog.release_date(name, version) or day for version in catalog.versions(name)}
            fitting = [
                version for version in days if days[version] <= day + TIME_TO_CATCH_UP and not version.is_prerelease
            ]
            if days.get(versions[name], day) < day - YEAR / 2 and (newest := max(fitting)) > versions[name]:
                torch = versions["torch"].public
                why = f"{name} {versions[name]} is compiled against torch, and is much older than torch {torch}"
                yield Objection((name, day), [problem.freeing(name, why).choosing(name, newest)])

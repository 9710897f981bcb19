"""Shared folders: packages that install the same files, as OpenCV's wheels do, must have one version."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from packaging.version import Version

from envforge.core.errors import Origin
from envforge.core.findings import Finding, Severity
from envforge.core.requirements import exact_version
from envforge.core.versions import is_version
from envforge.critics.critic import Critic, Environment, Objection
from envforge.matrix.libraries import shared_folders
from envforge.solver.problem import Problem
from envforge.solver.solver import Solution

VERSIONS_TRIED = 8


class SharedFoldersCritic(Critic):
    vetoes = True

    def objections(self, solution: Solution) -> Iterator[Objection]:
        for folder, mixed in _mixed_folders(solution):
            # Another critic's way out may undo this one's, and then the same versions are a new objection.
            yield Objection((*mixed.items(), solution.problem.constraints), self._ways(folder, mixed, solution))

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        solution = environment.solution
        if solution is None:
            return [*earlier, *_predicted_clashes(environment)]
        return [*earlier, *(_locked_clash(folder, mixed, solution) for folder, mixed in _mixed_folders(solution))]

    def _ways(self, folder: str, mixed: dict[str, Version], solution: Solution) -> Iterator[Problem]:
        """Meet at a version that the user's lines allow. Failing that, move those that may move up to the newest."""
        problem = freed = solution.problem
        for name in mixed if problem.policy.forward else ():
            freed = freed.freeing(name, f"the packages that install the folder {folder} must have one version")
        earlier = filter(None, map(problem.policy.previous.get, mixed))
        # The older one is held back by something, so it is the likelier to be right.
        wanted = dict.fromkeys([*earlier, *sorted(mixed.values()), *solution.catalog.versions(next(iter(mixed)))])
        upwards = [version for version in wanted if version >= max(mixed.values())]
        for start, versions in ((problem, list(wanted)), (freed, upwards)):
            asked = [root for root in start.roots if root.is_asked_for and root.name in mixed]
            allowed = (version for version in versions if all(version in root.versions for root in asked))
            for version in itertools.islice(allowed, VERSIONS_TRIED):
                way = start
                for name in mixed:
                    # The image's copy stays in the folder unless the lock replaces it.
                    way = way.choosing(name, version, optional=start.policy.image_version(name) is None)
                yield way


def _mixed_folders(solution: Solution) -> Iterator[tuple[str, dict[str, Version]]]:
    """Yield each folder that would hold several versions. The image's own mix counts once the lock writes to it."""
    pins, policy = solution.whole.pins, solution.problem.policy
    for folder, names in shared_folders().items():
        locked = [pins[name] for name in names if name in solution.to_install and not pins[name].source]
        present = {pin.name: pin.version for pin in locked}
        if not all(pin.preinstalled for pin in locked):
            present |= {name: policy.image_version(name) for name in names if name not in pins}
        versions = {name: version for name, version in present.items() if version}
        if len(set(versions.values())) > 1:
            yield folder, versions


def _locked_clash(folder: str, mixed: dict[str, Version], solution: Solution) -> Finding:
    """Return an error, or a warning if only the image's copy differs, since the lock's files are written last."""
    locked = {version for name, version in mixed.items() if name in solution.to_install}
    lines = (root.requirement for root in solution.problem.roots if root.name in mixed and root.versions.text)
    origin = next((line.origin for line in lines if line), Origin())
    return _clash(folder, mixed, "error" if len(locked) > 1 else "warning", origin)


def _predicted_clashes(environment: Environment) -> Iterator[Finding]:
    """Yield an error where the user's own pins differ, which no lock could mend, and else a warning."""
    assert environment.prediction
    asked, present = environment.prediction.asked, environment.present
    for folder, names in shared_folders().items():
        mixed = {name: Version(present[name]) for name in names if is_version(present.get(name, ""))}
        is_written = any(
            name in environment.versions and present[name] != environment.image.get(name) for name in mixed
        )
        if is_written and len(set(mixed.values())) > 1:
            pinned = {mixed[name] for name in mixed if name in asked and exact_version(asked[name])}
            yield _clash(folder, mixed, "error" if len(pinned) > 1 else "warning", Origin())


def _clash(folder: str, mixed: dict[str, Version], severity: Severity, origin: Origin) -> Finding:
    releases = " and ".join(f"{name} {version}" for name, version in mixed.items())
    return Finding(
        "shared-folder",
        severity,
        tuple(mixed),
        f"{releases} install the same folder, {folder}, and would mix their files",
        "ask for only one of them, or give them the same version",
        evidence="ran: opencv-python 4.1.2.30 beside opencv-python-headless 4.6.0.66 does not import",
        origin=origin,
    )

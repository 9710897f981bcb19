"""Extensions: under `--forward`, what is compiled against torch follows it, as a prebuilt wheel where there is one."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from envforge.core.dates import YEAR
from envforge.core.errors import NetworkError
from envforge.core.findings import Finding
from envforge.critics.critic import Critic, Environment, Objection
from envforge.index.client import Index
from envforge.matrix.builds import cuda_of
from envforge.solver.catalog import Catalog
from envforge.solver.constraints import Constraint, Why
from envforge.solver.prebuilt import PrebuiltWheels, compiles_on_install, is_only_prebuilt, with_prebuilt
from envforge.solver.problem import Problem
from envforge.solver.solver import Solution
from envforge.solver.versions import specified

TIME_TO_CATCH_UP = YEAR / 4  # after a release of torch, until its extensions build with it


class ExtensionsCritic(Critic):
    def objections(self, solution: Solution) -> Iterator[Objection]:
        roots = solution.problem.roots
        if any(root.name == "torch" and root.versions.is_exact and root.is_asked_for for root in roots):
            return  # beside the project's own torch, they are as the project had them
        for name in _to_compile(solution):
            if solution.problem.policy.previous.get(name) != solution.job.versions[name]:  # an earlier pin stays
                yield from _for_a_prebuilt_wheel(name, solution)
            yield from _for_a_later_release(name, solution)

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        solution = environment.solution
        if not (solution and (names := _to_compile(solution))):
            return earlier
        policy, torch = solution.problem.policy, solution.job.versions["torch"]
        cuda = cuda_of(policy.matrix.torch.build_of(torch, policy.target) or "")
        tools = "a C++ compiler" + (", and for the GPU nvcc of CUDA {}.{}".format(*cuda) if cuda else "")
        message = (
            f"installing compiles {', '.join(names)} against torch {torch.public}, which is slow and needs {tools}"
        )
        return [*earlier, Finding("must-compile", "warning", tuple(names), message)]


def with_wheels_for_the_sourceless(problem: Problem, index: Index) -> Problem:
    """Take a needed extension from the extension index if no other has it: without it there is no solution."""
    policy = problem.policy
    needed = (root for root in problem.roots if not (root.optional or root.source or root.name in policy.dispensable))
    extensions = (root for root in needed if policy.forward and is_only_prebuilt(root.name))
    lacking = (root.name for root in extensions if not any(Catalog(index, policy).candidates(root.name, [root])))
    return dataclasses.replace(problem, policy=with_prebuilt(policy, lacking))


def _to_compile(solution: Solution) -> list[str]:
    """The extensions that a `--forward` solution takes from the index as source."""
    pins = solution.job.pins if solution.problem.policy.forward else {}
    sources = (
        pin for pin in pins.values() if pin.files and not (pin.files[0].is_wheel or pin.source or pin.preinstalled)
    )
    return sorted(pin.name for pin in sources if pin.version and compiles_on_install(pin.name, pin.version))


def _for_a_prebuilt_wheel(name: str, solution: Solution) -> Iterator[Objection]:
    """The wheel must be of the same major version, and for the torch that is chosen already."""
    problem, version, torch = solution.problem, solution.job.versions[name], solution.job.versions["torch"]
    way = dataclasses.replace(problem, policy=with_prebuilt(problem.policy, [name]))
    wheels = PrebuiltWheels(solution.catalog.index, way.policy)
    with contextlib.suppress(NetworkError):  # nobody asked for that index, so it must not cost the lock
        if not (wheels.serves(name) and wheels.releases(name)):
            return
        near = specified(SpecifierSet(f">={version.public},=={version.major}.*"))
        way = way.without(lambda known: known.name == name and known.reason is Why.CHOSEN).choosing("torch", torch)
        way = way.freeing(name, f"{name} {version} has no prebuilt wheel for torch {torch.public}")
        yield Objection((name, "prebuilt", torch), [way.adding([Constraint(name, near, Why.CHOSEN, optional=True)])])


def _for_a_later_release(name: str, solution: Solution) -> Iterator[Objection]:
    """Source builds only beside a torch of its own time."""
    catalog, version, torch = solution.catalog, solution.job.versions[name], solution.job.versions["torch"]
    if (day := catalog.release_date("torch", torch)) is None:
        return
    days = {other: catalog.release_date(name, other) or day for other in catalog.versions(name)}
    fitting = [other for other in days if days[other] <= day + TIME_TO_CATCH_UP and not other.is_prerelease]
    if days.get(version, day) < day - YEAR / 2 and (newest := max(fitting, default=version)) > version:
        why = f"{name} {version} is compiled against torch, and is much older than torch {torch.public}"
        yield Objection((name, day), [solution.problem.freeing(name, why).choosing(name, newest)])

"""`--forward`: move the user's pins where the target rules them out, say why, and keep them moved in later locks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from packaging.version import Version

from envforge.core.findings import Finding
from envforge.core.lock import Lock, Move
from envforge.core.requirements import Inputs, Requirement, exact_version
from envforge.locking.relax import moved_bounds, relax
from envforge.solver.constraints import Constraint
from envforge.solver.problem import Problem
from envforge.solver.solver import Solution, Solver, Unsolvable
from envforge.solver.versions import specified

PIN_MOVED = "pin-moved"


def solve_moving_pins(problem: Problem, solver: Solver) -> Solution:
    """Solve a problem as it is, or else with as few moves as will do, if its policy allows any. Raises Unsolvable."""
    try:
        return solver.solve(problem)
    except Unsolvable as failure:
        policy = problem.policy
        if not policy.forward:
            raise
        if problem.torch.demanded and not policy.target.torch_build:  # a label such as +cu111 is part of a pin
            unlabelled = dataclasses.replace(problem, torch=dataclasses.replace(problem.torch, demanded=None))
            return solve_moving_pins(unlabelled.on_any_channel(), solver)
        relaxed = relax(failure.problem, solver, set(_ruled_out(failure)))
        if relaxed and not relaxed.dropped:
            return solver.solve(dataclasses.replace(relaxed.solution.problem, torch=problem.torch))
        if policy.avoids_compiling:
            return solve_moving_pins(problem.with_policy(avoids_compiling=False), solver)
        raise


def _ruled_out(failure: Unsolvable) -> Iterator[str]:
    """The pinned packages that cannot be installed on the target, whatever else is."""
    for root in failure.problem.roots:
        is_pin = root.versions.is_exact and root.requirement and not (root.optional or root.source)
        if is_pin and not any(failure.catalog.candidates(root.name, [root])):
            yield root.name


def with_earlier_moves(problem: Problem, previous: Lock | None) -> Problem:
    """Free each line that the earlier lock moved, unless it has been edited since."""
    for move in previous.moved if previous else ():
        if move.asked in map(_asked, problem.written(move.name)):
            problem = problem.freeing(move.name, move.why)
    return problem


def moves_in(solution: Solution) -> tuple[Move, ...]:
    """A move for each package whose version is not what the user's lines ask for."""
    moves = {
        name: Move(name, _asked(line), version.public, solution.problem.policy.freed[name].why or _why(line, solution))
        for line, version in moved_bounds(solution)
        if (name := line.name)
    }
    return tuple(sorted(moves.values()))


def move_findings(moves: Sequence[Move], problem: Problem) -> Iterator[Finding]:
    for move in moves:
        line = next(line for line in problem.written(move.name) if _asked(line) == move.asked)
        message = f"your pin {line.text} was moved to {move.to}: {move.why}"
        yield Finding(PIN_MOVED, "warning", (move.name,), message, origin=line.origin)


def lifted_ceilings(solution: Solution, inputs: Inputs) -> Iterator[tuple[Requirement, Finding]]:
    """Each override that the user did not write, with a warning."""
    policy, written = solution.problem.policy, {line.name for line in inputs.overrides}
    for name in sorted(policy.overrides.keys() & solution.whole.versions.keys() - written):
        needing = sorted({parent.name for need, parent in solution.whole.edges if parent and need.name == name})
        message = (
            f"{name} is {solution.whole.versions[name].public}, above what {' or '.join(needing)} allows, "
            "because no allowed release can be installed on this target"
        )
        fix = "prove it with `envforge run --steps 2`; pip and uv need --no-deps to install this lock"
        yield policy.overrides[name][0], Finding("bound-lifted", "warning", (name, *needing), message, fix)


def _asked(line: Requirement) -> str:
    return str(exact_version(line) or line.specifier)


def _why(line: Requirement, solution: Solution) -> str:
    """What speaks against the best release that a line asks for."""
    name, catalog, versions = line.name, solution.catalog, solution.whole.versions
    assert name
    asked = [
        version for version in catalog.versions(name) if version in specified(solution.problem.policy.freed[name].asked)
    ]
    if not asked:
        return f"the index has no {name}{line.specifier}"
    candidate = next(catalog.among(name, asked, ()), None)
    needs = [*solution.reader.ruled(candidate), *solution.reader.declared(candidate)] if candidate else []
    version = candidate.version if candidate and candidate.version else asked[0]
    if rejection := catalog.rejections.get(name, {}).get(version):
        return f"{name} {version.public} {rejection.reason}"
    for need in needs:
        if need.name in versions and versions[need.name] not in need.versions:
            return _statement(name, version, need)
    for need, parent in solution.whole.edges:
        if need.name == name and parent and parent.version and version not in need.versions:
            return _statement(parent.name, parent.version, need)
    return f"{name} {version.public} does not work with the other packages on this target"


def _statement(name: str, version: Version, need: Constraint) -> str:
    if need.rule:
        return need.rule.statement(version.public)
    return f"{name} {version.public} requires {need.name}{need.text}"

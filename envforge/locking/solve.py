"""The whole algorithm: solve, hear the critics, and take each objection's first way out that has a solution."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from envforge.core.errors import Refusal
from envforge.core.findings import Finding, NoSolution
from envforge.critics.critic import Critic, Environment, Objection
from envforge.locking.forward import solve_moving_pins
from envforge.solver.constraints import Strength
from envforge.solver.problem import Problem
from envforge.solver.solver import Solution, Solver

# Both limits count work, so a busy machine gets the same lock.
MAX_ROUNDS = 40
STEPS_FOR_A_WAY_OUT = 5_000  # failed choices; a solution is already in hand


def solve(problem: Problem, critics: Sequence[Critic], solver: Solver) -> Solution:
    """The best solution that the critics can talk the solver into. What they still hold against it, `judge` says.

    Raises Unsolvable if the problem has no solution, or none without a fatal fault.
    """
    return improve(solve_moving_pins(problem, solver), critics, solver)


def improve(solution: Solution, critics: Sequence[Critic], solver: Solver) -> Solution:
    """The same from a solution that is already in hand."""
    tried: set[Hashable] = set()
    for _ in range(MAX_ROUNDS):
        for objection in (objection for critic in critics for objection in critic.objections(solution)):
            is_new = objection.key not in tried
            tried.add(objection.key)
            if is_new and (better := _way_out(objection, solver)):
                break
        else:
            return solution
        solution = better
    return solution


def _way_out(objection: Objection, solver: Solver) -> Solution | None:
    """Solve the first way that works. Failing that, the solution in hand stays, unless the objection is fatal."""
    way = None
    for way in objection.ways:
        try:
            solution = solver.solve(way, STEPS_FOR_A_WAY_OUT)
        except Refusal as failure:
            objection.failure = failure
            continue
        if objection.is_answered_by(solution):
            return solution
    return solve_moving_pins(way.yielding_below(Strength.USER), solver) if way and objection.is_fatal else None


def judge(environment: Environment, critics: Iterable[Critic], earlier: Iterable[Finding] = ()) -> list[Finding]:
    """What the critics hold against an environment, after the `earlier` findings.

    Raises NoSolution if the environment is a solution, and a critic with a veto still finds an error in it.
    """
    findings = list(earlier)
    for critic in critics:
        before, findings = findings, critic.findings(environment, findings)
        errors = (finding for finding in findings if finding.severity == "error" and finding not in before)
        if environment.solution and critic.vetoes and (error := next(errors, None)):
            raise NoSolution(error)
    return findings

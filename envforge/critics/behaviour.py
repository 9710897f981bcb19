"""Changed behaviour: calls in the user's code that a later release still accepts, but treats in another way."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from envforge.analysis.code.behaviour import AffectedCall, affected_calls, with_changes
from envforge.analysis.code.model import Code
from envforge.core.dates import ProjectDate
from envforge.core.findings import CAUTION, Finding
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.critics.critic import Critic, Environment, Objection
from envforge.solver.constraints import Strength
from envforge.solver.problem import Problem, code_constraint
from envforge.solver.solver import Solution


class BehaviourCritic(Critic):
    """Its bounds are only preferences, since the code can be changed instead."""

    def __init__(
        self,
        code: Code,
        inputs: Inputs,
        target: Target,
        as_of: ProjectDate | None = None,
        recorded: tuple[Requirement, ...] = (),
        accepted: Collection[str] = (),
    ) -> None:
        """`recorded` are the code's bounds in the earlier lock. No release is avoided for an `accepted` change."""
        self._accepted = accepted
        self._calls = affected_calls(inputs.programs, code)
        self._target, self._as_of = target, as_of
        self._recorded = {(use.name, use.bound.versions, use.bound.use) for use in recorded if use.bound}

    def objections(self, solution: Solution) -> Iterator[Objection]:
        for call in self._calls:
            is_avoided = call.counts_at(self._as_of) and call.change.id not in self._accepted
            if is_avoided and (ways := list(self._ways(call, solution))):
                yield Objection(call.change.id, ways)

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        # A lock has already avoided what it could, so what is left is a warning.
        calls = [call._replace(certain=False) for call in self._calls] if environment.solution else self._calls
        return [*with_changes(earlier, calls, environment.present), *self._cautions(environment)]

    def _cautions(self, environment: Environment) -> Iterator[Finding]:
        """Warn where a package was held back to keep a behaviour that has a risk."""
        lines = (root.requirement for root in environment.solution.problem.roots) if environment.solution else ()
        held = {line.bound.use: (line.name, line.bound.versions) for line in lines if line and line.name and line.bound}
        for change, origin, *_ in self._calls:
            if change.caution and change.id in held and not change.applies_to(environment.present):
                name, versions = held[change.id]
                message = f"with {name}{versions}, {change.caution}"
                yield Finding(CAUTION, "warning", (name,), message, origin=origin)

    def avoiding_errors(self, problem: Problem) -> Problem:
        return problem.adding(code_constraint(next(call.bounds())) for call in self._calls if call.certain)

    def _ways(self, call: AffectedCall, solution: Solution) -> Iterator[Problem]:
        problem = solution.problem
        applies = call.change.applies_to(Environment.of(solution).present)
        for use in call.bounds():
            assert use.name
            assert use.bound
            pin, moves_torch = solution.whole.pins.get(use.name), problem.policy.matrix.is_torch_family(use.name)
            # The earlier lock's pins already keep clear, and the new one must still say why.
            is_recorded = (use.name, use.bound.versions, use.bound.use) in self._recorded
            # Replacing an image's torch costs gigabytes, and one keyword in the code does as well.
            is_costly = moves_torch and self._target.overlay
            if (is_recorded or (applies and not is_costly)) and not (pin and pin.source):
                start = problem.reopened().on_any_channel() if moves_torch else problem
                yield start.adding([code_constraint(use, Strength.PREFERENCE)]).yielding_below(Strength.PREFERENCE)

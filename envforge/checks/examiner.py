"""`check`'s core: predict what pip would install, and hear the critics once. A fix asks again for each change."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from envforge.checks.advice import one_for_each_cause, placed
from envforge.checks.prediction import Predictor, label_findings, last_release_with, only_on_torch_index, with_labels
from envforge.core.errors import NetworkError, Origin
from envforge.core.findings import Finding, worst_first
from envforge.core.options import CheckOptions
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs, exact_version
from envforge.core.target import Target
from envforge.critics.binaries import BinariesCritic
from envforge.critics.critic import Critic, Environment, Prediction
from envforge.critics.imports import ImportsCritic
from envforge.critics.matrix import MatrixCritic
from envforge.critics.removed import RemovedNamesCritic
from envforge.critics.shared_folders import SharedFoldersCritic
from envforge.critics.system_libraries import SystemLibrariesCritic
from envforge.index.client import Index
from envforge.index.selection import Indexes
from envforge.locking.solve import judge
from envforge.matrix.load import load_matrix
from envforge.matrix.scope import uncovered
from envforge.solver.problem import Problem

if TYPE_CHECKING:
    from envforge.analysis.code.evidence import Resolved
    from envforge.analysis.code.model import Code
    from envforge.critics.code import CodeCritic


class Examination(NamedTuple):
    findings: tuple[Finding, ...]
    versions: dict[str, str]
    prediction: Prediction
    not_inspected: tuple[str, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


class Examiner:
    """Examines one project's inputs, and edited copies of them."""

    def __init__(
        self,
        inputs: Inputs,
        target: Target,
        index: Index,
        indexes: Indexes,
        options: CheckOptions,
        reporter: Reporter,
        outages: Sequence[Finding] = (),
        adapters: Collection[str] = (),
    ) -> None:
        """`outages` are about the sources that did not answer, and that `indexes` therefore lacks.

        `adapters` are the ids of those that will be installed.
        """
        self._adapters = adapters
        self.target, self.matrix = target, load_matrix()
        self._indexes, self._options, self._outages = indexes, options, outages
        self._build = target.torch_build or indexes.hinted_build
        self.predictor = Predictor(target, index, other_build=self._build is not None)
        self._index, self._reporter = index, reporter
        self._hear_critics_of(inputs)

    def examine(self, inputs: Inputs, requested: Collection[str] | None = None) -> Examination:
        """`requested` are the packages that the job uses; by default, all that the inputs name."""
        if inputs.programs != self._programs:
            self._hear_critics_of(inputs)
        environment = self._predict(inputs, requested)
        prediction, settings = environment.prediction, self._indexes.settings
        assert prediction
        has_index = bool(self._build or inputs.extra_index_urls or inputs.find_links or settings.extra_index_urls)
        labels = label_findings(prediction, environment.target, has_index=has_index, matrix=self.matrix)
        findings = judge(environment, self._critics, [*prediction.findings, *labels])
        not_inspected = uncovered({*environment.requested} - self._imports.inspected, self.matrix)
        return Examination(self._shown(findings, prediction), dict(environment.versions), prediction, not_inspected)

    def avoiding_errors(self, problem: Problem) -> Problem:
        """`problem`, with what the critics have learned in all the examinations so far."""
        for critic in self._critics:
            problem = critic.avoiding_errors(problem)
        return problem

    def _hear_critics_of(self, inputs: Inputs) -> None:
        self._programs, code = inputs.programs, None
        self._critics: list[Critic] = [MatrixCritic()]
        self._of_the_code: CodeCritic | None = None
        if inputs.programs:
            from envforge.analysis.code.read import read_code
            from envforge.critics.behaviour import BehaviourCritic
            from envforge.critics.code import CodeCritic

            code = read_code(inputs)
            self._of_the_code = CodeCritic(code, inputs, self.target)
            if resolved := self._resolve_imports(code, inputs):
                self._of_the_code = CodeCritic(code, inputs, self.target, resolved)
            self._critics += [BehaviourCritic(code, inputs, self.target), self._of_the_code]
        self._imports = ImportsCritic(
            self._index, self._reporter, code, self._options.ignored, adapting=bool(self._adapters)
        )
        if not self._options.quick:
            self._critics += [self._imports, BinariesCritic(self._index, self._reporter)]
        self._critics += [SystemLibrariesCritic(), SharedFoldersCritic(), RemovedNamesCritic(code, self._adapters)]

    def _resolve_imports(self, code: Code, inputs: Inputs) -> list[Resolved]:
        """The verdicts on the unknown imports, as `lock` would give them."""
        from envforge.analysis.code.imports import undecided_imports
        from envforge.critics.code import resolve_imports

        if not undecided_imports(code, self.target):
            return []
        environment = self._predict(inputs, None)
        assert environment.prediction
        if not environment.prediction.is_whole:  # what is not known may supply them
            return []
        try:
            return resolve_imports(code, environment, inputs, None, self._index, self._reporter)
        except NetworkError as error:
            if error.id != "offline":
                raise
            return []

    def _predict(self, inputs: Inputs, requested: Collection[str] | None) -> Environment:
        if self._build and (self.target.torch_build or only_on_torch_index(inputs)):
            last = last_release_with(self._build, self.target, self.matrix)
            inputs = dataclasses.replace(inputs, constraints=[*last, *inputs.constraints])
        target = self.predictor.policy(inputs).target  # less what the inputs uninstall
        prediction = self.predictor.predict(inputs, self._of_the_code.imports(target) if self._of_the_code else ())
        if requested is None:
            limits = set(inputs.constraints)
            requested = [name for name, line in prediction.asked.items() if line not in limits]
        versions = with_labels(prediction, target, self._build, self.matrix)
        image = target.preinstalled if target.overlay else {}
        return Environment(target, prediction.installed, versions, image, requested, prediction=prediction)

    def _shown(self, findings: Iterable[Finding], prediction: Prediction) -> tuple[Finding, ...]:
        """The findings as the user sees them: one for each cause, at the user's own line, worst first."""
        if self._options.fix:
            findings = (_as_error_if_pinned(finding, prediction) for finding in findings)
        if self._outages:
            findings = [*map(_despite_outage, findings), *self._outages]
        sources = prediction.inputs.sources
        heeded = one_for_each_cause([finding for finding in findings if finding.rule not in self._options.ignored])
        return worst_first(placed(finding, prediction, Origin(next(iter(sources), None))) for finding in heeded)


def _as_error_if_pinned(finding: Finding, prediction: Prediction) -> Finding:
    """Make a pin that pip would only try to compile an error, so that --fix moves it."""
    own = prediction.asked.get(finding.packages[0]) if finding.rule == "no-wheel" else None
    is_movable = own and exact_version(own) and any(prediction.pythons_served.get(finding.packages[0], ()))
    return dataclasses.replace(finding, severity="error") if is_movable else finding


def _despite_outage(finding: Finding) -> Finding:
    if finding.rule != "no-wheel" or finding.severity != "error":
        return finding
    message = f"{finding.message} (but a source that did not answer may have it)"
    return dataclasses.replace(finding, severity="warning", message=message)

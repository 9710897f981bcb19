"""Predict and judge one set of inputs. A fix asks again for each change that it tries."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from envforge.checks.advice import placed, with_both_ways_out, with_ways_to_a_gpu
from envforge.checks.environment import environment_findings, one_for_each_cause
from envforge.checks.prediction import Prediction, Predictor
from envforge.checks.torch_builds import label_findings, last_release_with, only_on_torch_index, with_labels
from envforge.core.errors import Origin
from envforge.core.findings import Finding, worst_first
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.index.client import Index
from envforge.index.selection import Indexes
from envforge.matrix.load import load_matrix

if TYPE_CHECKING:
    from envforge.checks.code import UserCode


class Examination(NamedTuple):
    findings: tuple[Finding, ...]
    versions: dict[str, str]
    prediction: Prediction

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


class Examiner:
    def __init__(
        self, target: Target, index: Index, indexes: Indexes, ignored: frozenset[str], outages: Sequence[Finding] = ()
    ) -> None:
        self.target = target
        self.matrix = load_matrix()
        self._indexes, self._ignored, self._outages = indexes, ignored, outages
        self._build = target.torch_build or indexes.hinted_build
        self.predictor = Predictor(target, index, other_build=self._build is not None)
        self._code: UserCode | None = None

    def code_bounds(self, inputs: Inputs) -> list[Requirement]:
        code = self._code_of(inputs)
        return [*code.bounds, *(next(each.bounds()) for each in code.meetings if each.certain)] if code else []

    def _code_of(self, inputs: Inputs) -> UserCode | None:
        if not inputs.programs:
            return None
        if self._code is None or self._code.programs != inputs.programs:
            from envforge.checks.code import UserCode

            self._code = UserCode(inputs, self.target)
        return self._code

    def examine(self, inputs: Inputs) -> Examination:
        matrix, build = self.matrix, self._build
        if build and (self.target.torch_build or only_on_torch_index(inputs)):
            inputs = dataclasses.replace(inputs, constraints=[*last_release_with(build, matrix), *inputs.constraints])
        target = self.predictor.policy(inputs).target  # less what the inputs uninstall
        code = self._code_of(inputs)
        prediction = self.predictor.predict(inputs, code.imports(target) if code else ())
        versions = with_labels(prediction, target, build, matrix)
        whole = {**target.preinstalled, **versions}
        settings = self._indexes.settings
        named_index = bool(build or inputs.extra_index_urls or inputs.find_links or settings.extra_index_urls)
        findings = [
            *prediction.findings,
            *label_findings(prediction, target, has_index=named_index, matrix=matrix),
            *(
                with_both_ways_out(
                    with_ways_to_a_gpu(finding, whole, target, matrix), whole, prediction, target, matrix
                )
                for finding in environment_findings(prediction, versions, target, matrix)
            ),
        ]
        if code:
            findings = list(code.findings(findings, inputs, prediction, versions, target))
        if self._outages:
            findings = [*map(_despite_outage, findings), *self._outages]
        fallback = Origin(inputs.sources[0]) if inputs.sources else Origin()
        heeded = one_for_each_cause([finding for finding in findings if finding.rule not in self._ignored])
        return Examination(worst_first(placed(each, prediction, fallback) for each in heeded), versions, prediction)


def _despite_outage(finding: Finding) -> Finding:
    if finding.rule != "no-wheel" or finding.severity != "error":
        return finding
    message = f"{finding.message} (but a source that did not answer may have it)"
    return dataclasses.replace(finding, severity="warning", message=message)

"""Predict and judge one set of inputs. A fix asks again for each change that it tries."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from envforge.checks.advice import placed, with_both_ways_out, with_ways_to_a_gpu
from envforge.checks.environment import environment_findings, one_for_each_cause
from envforge.checks.prediction import Prediction, Predictor
from envforge.checks.torch_builds import label_findings, last_release_with, only_on_torch_index, with_labels
from envforge.core.errors import Origin
from envforge.core.findings import Finding, worst_first
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs, Requirement, exact_version
from envforge.core.target import Target
from envforge.index.client import Index
from envforge.index.selection import Indexes
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Matrix
from envforge.matrix.scope import to_inspect, uncovered

if TYPE_CHECKING:
    from envforge.analysis.binary.inspector import BinaryInspector
    from envforge.checks.code import UserCode
    from envforge.checks.inspected import PredictionInspector


class Examination(NamedTuple):
    findings: tuple[Finding, ...]
    versions: dict[str, str]
    prediction: Prediction
    not_inspected: tuple[str, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


class Examiner:
    def __init__(
        self,
        target: Target,
        index: Index,
        indexes: Indexes,
        ignored: frozenset[str],
        outages: Sequence[Finding] = (),
        inspecting: Reporter | None = None,
    ) -> None:
        """With no `inspecting` to report its progress to, no wheel is inspected."""
        self.target = target
        self.matrix = load_matrix()
        self._indexes, self._ignored, self._outages = indexes, ignored, outages
        self._build = target.torch_build or indexes.hinted_build
        self.predictor = Predictor(target, index, other_build=self._build is not None)
        self._code: UserCode | None = None
        self.pins_need_wheels = False  # --fix moves a pin that pip would only try to compile
        self.requested: frozenset[str] | None = None  # by default, all that the inputs name
        self._index, self._inspecting = index, inspecting
        self._inspector: PredictionInspector | None = None
        self._binaries: BinaryInspector | None = None

    def code_bounds(self, inputs: Inputs) -> list[Requirement]:
        code = self._code_of(inputs)
        known = [*code.bounds, *(next(each.bounds()) for each in code.meetings if each.certain)] if code else []
        return [*known, *(self._inspector.code_bounds if self._inspector else ())]

    def matrix_for_fixes(self) -> Matrix:
        """With a rule for each error that inspection has found."""
        matrix = self._binaries.with_rules(self.matrix) if self._binaries else self.matrix
        return self._inspector.with_rules(matrix) if self._inspector else matrix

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
            last = last_release_with(build, self.target, matrix)
            inputs = dataclasses.replace(inputs, constraints=[*last, *inputs.constraints])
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
        found, not_inspected = self._inspect(inputs, prediction, code, target, findings)
        findings += [*found, *self._inspect_binaries(prediction, whole, target, [*findings, *found])]
        if self.pins_need_wheels:
            findings = [_as_error_if_pinned(finding, prediction) for finding in findings]
        if self._outages:
            findings = [*map(_despite_outage, findings), *self._outages]
        fallback = Origin(inputs.sources[0]) if inputs.sources else Origin()
        heeded = one_for_each_cause([finding for finding in findings if finding.rule not in self._ignored])
        ordered = worst_first(placed(each, prediction, fallback) for each in heeded)
        return Examination(ordered, versions, prediction, not_inspected)

    def _inspect_binaries(
        self, prediction: Prediction, versions: Mapping[str, str], target: Target, known: Sequence[Finding]
    ) -> list[Finding]:
        if self._inspecting is None or prediction.offline_miss or not uncovered(prediction.asked, self.matrix):
            return []
        from envforge.analysis.binary.inspector import BinaryInspector
        from envforge.resolver.binaries import wheels_of

        self._binaries = self._binaries or BinaryInspector(self._index, self._inspecting)
        wheels = {name: wheel for name, wheel in wheels_of(prediction.installed).items() if name in versions}
        reported = {frozenset(each.packages) for each in known if each.severity == "error"}
        found = self._binaries.inspect(wheels, prediction.asked, versions, target)
        return [each for each in found if frozenset(each.packages) not in reported]

    def _inspect(
        self, inputs: Inputs, prediction: Prediction, code: UserCode | None, target: Target, known: Sequence[Finding]
    ) -> tuple[list[Finding], tuple[str, ...]]:
        """What inspection adds to the `known` findings, and the requested packages that nothing judged."""
        named = self.requested
        if named is None:
            named = frozenset(name for name, each in prediction.asked.items() if each not in inputs.constraints)
        versions = {name: Version(each) for name, each in prediction.versions.items() if name in named}
        left = to_inspect(versions, self.matrix)
        if self._inspecting is None or prediction.offline_miss or not (left or code):
            return [], uncovered(named, self.matrix)
        from envforge.checks.inspected import PredictionInspector

        self._inspector = self._inspector or PredictionInspector(self._index, self._inspecting, self._ignored)
        findings, inspected = self._inspector.inspect(prediction, left, code.code if code else None, target, known)
        return findings, uncovered(named - inspected, self.matrix)


def _as_error_if_pinned(finding: Finding, prediction: Prediction) -> Finding:
    own = prediction.asked.get(finding.packages[0]) if finding.rule == "no-wheel" else None
    is_movable = own and exact_version(own) and any(prediction.pythons_served.get(finding.packages[0], ()))
    return dataclasses.replace(finding, severity="error") if is_movable else finding


def _despite_outage(finding: Finding) -> Finding:
    if finding.rule != "no-wheel" or finding.severity != "error":
        return finding
    message = f"{finding.message} (but a source that did not answer may have it)"
    return dataclasses.replace(finding, severity="warning", message=message)

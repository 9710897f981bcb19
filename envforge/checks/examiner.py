"""Predict and judge one set of inputs. A fix asks again for each change that it tries."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from envforge.checks.environment import environment_findings, one_for_each_cause
from envforge.checks.grouping import PREINSTALLED
from envforge.checks.prediction import Prediction, Predictor
from envforge.checks.torch_builds import label_findings, last_release_with, only_on_torch_index, with_labels
from envforge.core.errors import Origin
from envforge.core.findings import Finding, worst_first
from envforge.core.requirements import Inputs, Requirement, without_marker
from envforge.core.target import Target
from envforge.index.client import Index
from envforge.index.selection import Indexes
from envforge.matrix.bounds import bound_beside
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Matrix

if TYPE_CHECKING:
    from envforge.checks.code import CodeJudge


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
        self._code: CodeJudge | None = None

    def code_bounds(self, inputs: Inputs) -> list[Requirement]:
        code = self._code_of(inputs)
        return code.bounds if code else []

    def _code_of(self, inputs: Inputs) -> CodeJudge | None:
        if not inputs.programs:
            return None
        if self._code is None or self._code.programs != inputs.programs:
            from envforge.checks.code import CodeJudge

            self._code = CodeJudge(inputs, self.target)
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
                with_both_ways_out(with_ways_to_a_gpu(finding, target, matrix), whole, prediction, target, matrix)
                for finding in environment_findings(prediction, versions, target, matrix)
            ),
        ]
        if code:
            findings = list(code.findings(findings, inputs, prediction, versions, target))
        if self._outages:
            findings = [*map(in_doubt, findings), *self._outages]
        fallback = Origin(inputs.sources[0]) if inputs.sources else Origin()
        heeded = one_for_each_cause([finding for finding in findings if finding.rule not in self._ignored])
        return Examination(worst_first(placed(each, prediction, fallback) for each in heeded), versions, prediction)


def anchor_of(finding: Finding, prediction: Prediction) -> Requirement | None:
    """A bound on one of its packages, else a plain mention, else the requirement that brings one in."""
    named = [prediction.asked[name] for name in finding.packages if name in prediction.asked]
    bringing = [prediction.brought_by[name] for name in finding.packages if name in prediction.brought_by]
    ranked = [*(each for each in named if each.specifier or each.url), *named, *bringing]
    return next((each for each in ranked if each.origin.file), ranked[0] if ranked else None)


def placed(finding: Finding, prediction: Prediction, fallback: Origin) -> Finding:
    if finding.origin.file:
        return finding
    anchor = anchor_of(finding, prediction)
    if anchor and anchor.name not in finding.packages and finding.severity != "info":
        brought = next(name for name in finding.packages if prediction.brought_by.get(name) is anchor)
        remark = f"{brought} comes with {without_marker(anchor.text)}"
        has_remark = finding.message.endswith(f"{PREINSTALLED})")
        message = f"{finding.message[:-1]}; {remark})" if has_remark else f"{finding.message} ({remark})"
        finding = dataclasses.replace(finding, message=message)
    return dataclasses.replace(finding, origin=anchor.origin if anchor else fallback)


def with_ways_to_a_gpu(finding: Finding, target: Target, matrix: Matrix) -> Finding:
    """The torch that is there already costs no download, and the GPU that fails may be one the user never gets."""
    if finding.rule != "gpu-architecture":
        return finding
    ways = [finding.fix]
    if target.overlay and "torch" in target.preinstalled:
        image = Version(target.preinstalled["torch"])
        if not matrix.torch.misfit(image, matrix.torch.build_of(image, target), target):
            ways = [f"torch=={image.public}, which is there already"]
    if any(gpu.name not in finding.message for gpu in target.gpus):
        ways.append("name the GPUs that you use with --gpu")
    return dataclasses.replace(finding, fix=", or ".join(ways))


def with_both_ways_out(
    finding: Finding, versions: Mapping[str, str], prediction: Prediction, target: Target, matrix: Matrix
) -> Finding:
    """A rule's own fix moves the second package. Add the bound on the first, ahead of it if that spares a pin."""
    if len(finding.packages) != 2 or not all(name in versions for name in finding.packages):
        return finding
    package, other = finding.packages
    # The image's torch-xla goes with its torch, so moving it alone is no way out.
    is_tied = package not in prediction.asked and package in matrix.stacks.get(target.accelerator, ())
    if is_tied or not finding.fix.startswith(other):
        return finding
    bound = bound_beside(package, Version(versions[package]), other, Version(versions[other]), target, matrix)
    if bound is None:
        return finding

    def cost(name: str) -> tuple[bool, bool]:
        return name in prediction.asked and bool(prediction.asked[name].specifier), name == "torch"

    ways = [package + bound, finding.fix] if cost(package) < cost(other) else [finding.fix, package + bound]
    return dataclasses.replace(finding, fix=", or ".join(ways))


def in_doubt(finding: Finding) -> Finding:
    if finding.rule != "no-wheel" or finding.severity != "error":
        return finding
    message = f"{finding.message} (but a source that did not answer may have it)"
    return dataclasses.replace(finding, severity="warning", message=message)

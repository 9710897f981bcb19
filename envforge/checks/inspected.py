"""Inspect the wheels that pip would install."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from packaging.version import Version

from envforge.analysis.code.model import Code
from envforge.analysis.inspection.faults import Fault, with_rules
from envforge.analysis.inspection.inspector import Inspector
from envforge.analysis.inspection.model import Installed
from envforge.checks.prediction import Prediction
from envforge.core.findings import Finding
from envforge.core.reporting import Reporter
from envforge.core.requirements import Requirement
from envforge.core.target import Target
from envforge.core.versions import is_version
from envforge.index.client import Index
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Matrix
from envforge.resolver.steering import installed_from


class PredictionInspector:
    """It remembers each error that it finds, so that a fix can avoid them all."""

    def __init__(self, index: Index, reporter: Reporter, ignored: Collection[str]) -> None:
        self._inspector, self._ignored = Inspector(index, reporter), ignored
        self._errors: dict[Fault, None] = {}

    def inspect(
        self, prediction: Prediction, requested: set[str], code: Code | None, target: Target, known: Sequence[Finding]
    ) -> tuple[list[Finding], frozenset[str]]:
        """The findings that are not `known` already, and the packages that were inspected."""
        packages = installed_from(prediction.installed)
        packages |= {name: Installed(Version(each)) for name, each in prediction.assumed.items() if is_version(each)}
        is_whole = not (prediction.assumed or prediction.unknown or prediction.unbuilt or prediction.unreadable)
        is_whole &= not any(each.no_deps and not each.imported for each in prediction.asked.values())
        inspection = self._inspector.inspect(packages, requested, code, target, is_whole=is_whole)
        faults = [fault for fault in inspection.faults if not _is_guesswork(fault, prediction, target)]
        heeded = (fault for fault in faults if fault.finding().rule not in self._ignored)
        self._errors.update(dict.fromkeys(fault for fault in heeded if fault.severity == "error"))
        return [*_findings(faults, known), *inspection.findings], inspection.inspected

    @property
    def code_bounds(self) -> list[Requirement]:
        return list(dict.fromkeys(fault.bound for fault in self._errors if not fault.package))

    def with_rules(self, matrix: Matrix) -> Matrix:
        return with_rules(matrix, map(self._inspector.with_shared_versions, self._errors))


def _is_guesswork(fault: Fault, prediction: Prediction, target: Target) -> bool:
    if fault.found is None:
        # A missing torch has a finding of its own, and an image may hold more than its list.
        return fault.provider in load_matrix().stacks["always"] or (target.overlay and target.preinstalled_is_partial)
    # A pin that was set aside would have held its own dependencies back.
    is_floating = fault.provider not in prediction.asked and fault.provider not in prediction.assumed
    return fault.provider in prediction.unknown or (bool(prediction.assumed) and is_floating)


def _findings(faults: Sequence[Fault], known: Sequence[Finding]) -> Iterator[Finding]:
    """One for each use in the code, and one for each pair of packages that the matrix has no error about."""
    reported = {frozenset(each.packages) for each in known if each.severity == "error"}
    for fault in sorted(faults, key=lambda each: each.severity != "error"):
        finding = fault.finding()
        if not fault.package:
            yield finding
        elif frozenset(finding.packages) not in reported:
            reported.add(frozenset(finding.packages))
            yield finding

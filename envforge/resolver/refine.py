"""Improve a first solution where the newest release is known to be a poor choice."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envforge.core.dates import NOW, ProjectDate
from envforge.core.findings import Finding
from envforge.core.options import LockOptions
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs
from envforge.index.client import Index
from envforge.matrix.scope import to_inspect, uncovered
from envforge.resolver.antiques import without_antiques
from envforge.resolver.dating import dated_around_the_image, dated_by_old_pins
from envforge.resolver.resolver import Resolved

if TYPE_CHECKING:
    from envforge.analysis.inspection.inspector import Inspector


class Refiner:
    def __init__(self, options: LockOptions, reporter: Reporter) -> None:
        self._options, self._reporter = options, reporter
        self._inspectors: dict[Index, Inspector] = {}
        self.inspected: frozenset[str] = frozenset()  # in the latest attempt

    def refine(self, inputs: Inputs, as_of: ProjectDate | None, resolved: Resolved) -> tuple[Resolved, list[Finding]]:
        """The date comes first, so that what inspection finds outranks it."""
        if as_of and resolved.catalog.policy.date is None:
            resolved = dated_around_the_image(resolved, as_of.date)
        resolved, findings = without_antiques(resolved)
        if as_of is None and (self._options.as_of or "").lower() != NOW:
            resolved = dated_by_old_pins(resolved)
        fitted, binary = self._fitted(resolved)
        resolved, steered = self._steered(inputs, fitted)
        if resolved is not fitted:  # steering may have chosen other wheels
            resolved, later = self._fitted(resolved)
            binary = [*(each for each in binary if each.rule == "steered"), *later]
        return resolved, [*findings, *binary, *steered]

    def _fitted(self, resolved: Resolved) -> tuple[Resolved, list[Finding]]:
        """With the torch and the CUDA that its compiled wheels need."""
        index = resolved.catalog.index
        if self._options.quick or not uncovered(resolved.requested, resolved.catalog.policy.matrix):
            return resolved, []
        from envforge.analysis.binary.inspector import BinaryInspector
        from envforge.resolver.binaries import fit_binaries

        return fit_binaries(resolved, BinaryInspector(index, self._reporter))

    def _steered(self, inputs: Inputs, resolved: Resolved) -> tuple[Resolved, list[Finding]]:
        """Round the faults that inspecting its wheels finds."""
        index, matrix = resolved.catalog.index, resolved.catalog.policy.matrix
        if self._options.quick or not (inputs.programs or to_inspect(resolved.requested, matrix)):
            return resolved, []
        from envforge.analysis.code.read import read_code
        from envforge.analysis.inspection.inspector import Inspector
        from envforge.resolver.steering import steer

        if index not in self._inspectors:
            self._inspectors[index] = Inspector(index, self._reporter)
        inspector = self._inspectors[index]
        try:
            return steer(resolved, inspector, read_code(inputs) if inputs.programs else None)
        finally:
            self.inspected = inspector.latest.inspected

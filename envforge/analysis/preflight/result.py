"""What `preflight` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from envforge.core.errors import Refusal
from envforge.core.findings import Finding


@dataclass(frozen=True)
class DatasetCoverage:
    """How much of one dataset was read. A stream that did not end has no total."""

    name: str
    rows_read: int
    rows_total: int | None

    def __str__(self) -> str:
        total = "an unknown number of" if self.rows_total is None else f"{self.rows_total:,}"
        return f"{self.name}: read {self.rows_read:,} of {total} rows"


@dataclass(frozen=True, repr=False)
class PreflightResult:
    """True when no finding is an error."""

    findings: tuple[Finding, ...]
    datasets: tuple[DatasetCoverage, ...]

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def rows_read(self) -> int:
        return sum(dataset.rows_read for dataset in self.datasets)

    @property
    def rows_total(self) -> int | None:
        totals = [dataset.rows_total for dataset in self.datasets if dataset.rows_total is not None]
        return sum(totals) if len(totals) == len(self.datasets) else None

    def raise_for_errors(self) -> None:
        """Raise an EnvforgeError that holds the whole report, unless the result is ok."""
        if not self.ok:
            raise Refusal("preflight-failed", str(self))

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "findings": [finding.to_json() for finding in self.findings],
            "rows_read": self.rows_read,
            "rows_total": self.rows_total,
            "datasets": [asdict(dataset) for dataset in self.datasets],
        }

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "passed" if self.ok else "failed"
        is_partial = self.ok and self.rows_read != self.rows_total
        lines = [f"preflight {verdict}{', with part of the data unread' if is_partial else ''}"]
        for finding in self.findings:
            lines.append(f"{finding.severity} [{finding.rule}] {finding.message}")
            if finding.fix:
                lines.append(f"  fix: {finding.fix}")
        return "\n".join([*lines, *map(str, self.datasets or ["no data was given"])])

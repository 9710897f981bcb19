"""What envforge has to say about a set of packages on a target."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from envforge.core.errors import Origin

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Finding:
    """One cause. An error will break the job, a warning might, and info is worth knowing."""

    rule: str
    severity: Severity
    packages: tuple[str, ...]
    message: str
    fix: str = ""
    symptom: str = ""
    evidence: str = ""
    origin: Origin = field(default_factory=Origin)

    def to_json(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "severity": self.severity,
            "packages": list(self.packages),
            "message": self.message,
            "symptom": self.symptom,
            "fix": self.fix,
            "evidence": self.evidence,
            "file": self.origin.file,
            "line": self.origin.line,
            "cell": self.origin.cell,
        }


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Order by severity, without repeats."""
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: SEVERITIES.index(finding.severity)))

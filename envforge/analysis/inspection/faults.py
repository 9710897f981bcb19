"""A confirmed fault, as the rule or bound that steers round it and as the finding that reports it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

from packaging.version import Version

from envforge.analysis.api.needs import Need
from envforge.analysis.api.overrides import Misfit
from envforge.analysis.code.bounds import REMOVED, TOO_NEW
from envforge.core.errors import Origin
from envforge.core.findings import Finding, Remedy, RemedyKind, Severity
from envforge.core.requirements import Bound, CodeLine, Requirement
from envforge.core.versions import ANY, as_range, as_requirement, has_ceiling, in_words, lowest
from envforge.matrix.model import Rule
from envforge.matrix.modules import is_standard

_EDITS = {"positional": "pass the arguments by keyword", "override": "make the method take that call"}
_RULE_ENDINGS = {"keyword": "keyword", "call": "check", "raise": "check", "require": "check"}


@dataclass(frozen=True)
class Fault:
    """`package`, or the user's code if that is "", works only beside the `allowed` releases of `provider`."""

    package: str
    version: Version | None
    step: str
    need: Need
    provider: str  # "" for a module whose distribution is not known
    found: Version | None  # None if the provider is not installed
    allowed: str
    is_certain: bool  # every run that imports it fails
    is_used: bool  # False if there is code, and it does not lead to this import or call
    versions: str = ""  # the releases of `package` that share the fault, if they were looked for
    origin: Origin = field(default_factory=Origin)  # in the user's code
    misfit: Misfit | None = None  # the provider's call that an override refuses

    @property
    def severity(self) -> Severity:
        return "error" if self.is_certain and self.is_used and self.provider else "warning"

    @property
    def needs_older(self) -> bool:
        """Whether the provider has dropped what is needed."""
        return self.found is not None and lowest(self.allowed) <= self.found and has_ceiling(as_range(self.allowed))

    @property
    def rule(self) -> Rule:
        assert self.version
        # A rule takes a pre-release for its release.
        versions = (
            self.versions or f"=={self.version.base_version if self.version.is_prerelease else self.version.public}"
        )
        return Rule(
            self._id,
            self.package,
            versions,
            f"{self.package} {{version}} {self._claim}",
            self._evidence,
            self.provider,
            self.allowed,
            required=self.found is None,
            symptom=self.need.symptom,
            derived=True,
        )

    @property
    def bound(self) -> Requirement:
        """For the user's code: the constraint that it sets."""
        return Bound(self.allowed, self.need.spelled, CodeLine.of(self.origin)).on(self.provider, self.origin)

    @property
    def statement(self) -> str:
        if self.package:
            return self.rule.statement(self.version and self.version.public)
        return (
            f"{CodeLine.of(self.origin)} uses {self.need.spelled}, which needs {self.provider} {in_words(self.allowed)}"
        )

    def finding(self) -> Finding:
        """The finding for an environment that has the fault."""
        found = self.found.public if self.found else "missing"
        if self.package:
            message = self.statement + (f", but {self.provider} is {found}" if self.provider else "")
        elif self.misfit:
            message = (
                f"{self.provider} {found} calls {self.misfit.call}, which this override does not take: "
                f"it fits {in_words(self.allowed)}"
            )
        elif self.need.kind == "positional":
            message = (
                f"{self.need.name} in {self.provider} {found} does not take argument {self.need.detail} by position: "
                f"it does in {in_words(self.allowed)}"
            )
        else:
            message = f"{self.provider} {found} has no {self.need.spelled}: it is in {in_words(self.allowed)}"
        packages = tuple(filter(None, (self.package, self.provider)))
        symptom = self.misfit.error if self.misfit else self.need.symptom
        finding = Finding(self._id, self.severity, packages, message, "", symptom, self._evidence, self.origin)
        if self.misfit and not self.is_used:
            finding = finding.with_remark("the code that was read calls nothing that leads there")
        elif not self.is_certain:
            finding = finding.with_remark("only some runs may get there")
        elif not self.is_used:
            finding = finding.with_remark("the code that was read does not import it")
        missing = self.provider if self.provider and self.found is None else None
        return dataclasses.replace(finding, missing=missing).with_remedies(self._remedies)

    @property
    def _remedies(self) -> list[Remedy]:
        if not self.provider and is_standard(self.need.name):
            return [Remedy(RemedyKind.PYTHON, f"use another --python, or another {self.package}")]
        if not self.provider:
            return [Remedy(RemedyKind.OTHER, f"name the package that supplies it, or use another {self.package}")]
        bound = Remedy(RemedyKind.REQUIREMENT, as_requirement(self.provider, self.allowed), self.provider)
        edit = _EDITS.get(self.need.kind, f"do without {self.need.spelled}")
        if self.misfit and self.misfit.lacking:
            edit = f"add {self.misfit.lacking} to the method's parameters"
        return [bound] if self.package else [bound, Remedy(RemedyKind.CODE, edit)]

    @property
    def _id(self) -> str:
        if not self.package:
            return REMOVED if self.needs_older else TOO_NEW
        ending = "undeclared" if self.found is None else _RULE_ENDINGS.get(self.need.kind, "import")
        return "-".join(filter(None, (self.package, self.provider, ending)))

    @property
    def _claim(self) -> str:
        need, needs = self.need, f"{self.provider} {{allowed}}"
        if not self.provider and is_standard(need.name):
            return f"imports {need.name}, which the standard library of this Python lacks"
        if not self.provider:
            return f"imports {need.name}, which nothing is known to install"
        if self.found is None:
            return f"imports {need.name} without declaring {self.provider if self.allowed == ANY else needs}"
        if need.is_refusal:
            return f"refuses to run without {needs}"
        verb = {"import": "imports", "from": "imports", "keyword": "calls", "call": "calls"}.get(need.kind, "uses")
        return f"{verb} {need.spelled}, which needs {needs}"

    @property
    def _evidence(self) -> str:
        if self.package:
            return f"inspected: {self.need.path} line {self.need.line}, in {self.package} {self.version}"
        return f"inspected: the source of {self.provider}'s releases"

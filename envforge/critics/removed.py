"""What the adapters' data tells `check`: which names are gone, and which errors an adapter mends."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.lock import PYTHON
from envforge.core.requirements import Requirement
from envforge.core.versions import lowest
from envforge.critics.adapters import is_mended
from envforge.critics.critic import Critic, Environment
from envforge.matrix.adapters import Adapter, applying_to
from envforge.solver.problem import Problem, code_constraint

if TYPE_CHECKING:
    from envforge.analysis.code.model import Code, Use
    from envforge.analysis.code.removed import Removal

_EVIDENCE = "ran: the old and the new release, in the proof of its adapter"
_OFFER = Remedy(RemedyKind.OPTION, "lock with --forward, which adds an adapter")


class RemovedNamesCritic(Critic):
    """It is heard last, since it weighs the findings of all the others."""

    def __init__(self, code: Code | None, installed: Collection[str] = ()) -> None:
        """`installed` are the ids of the adapters that will be there."""
        self._code, self._installed = code, installed
        self._bounds: dict[Requirement, None] = {}

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        findings = list(earlier)
        for adapter, own in self._missing_names(self._code, environment) if self._code else ():
            # Inspection may have found it too, but does not know what to write.
            same = [found for found in earlier if found.origin == own.origin and is_mended(found, [adapter])]
            if own.severity == "error" or not same:
                findings = [*(found for found in findings if found not in same), own]
        if not (self._installed or any(finding.severity == "error" for finding in findings)):
            return findings
        fitting = applying_to(environment.present, environment.target)
        installed = [adapter for adapter in fitting if adapter.id in self._installed]
        return [
            finding.with_remedies([*finding.remedies, _OFFER])
            if finding.severity == "error" and is_mended(finding, fitting)
            else finding
            for finding in findings
            if not is_mended(finding, installed)
        ]

    def avoiding_errors(self, problem: Problem) -> Problem:
        return problem.adding(map(code_constraint, self._bounds))

    def _missing_names(self, code: Code, environment: Environment) -> Iterator[tuple[Adapter, Finding]]:
        from envforge.analysis.code.bounds import VersionedUse, missing_name
        from envforge.analysis.code.removed import removals_of
        from envforge.analysis.history import Availability, availability

        present, target = environment.present, environment.target
        unreleased = {name for name, pin in environment.pins.items() if pin.source and not pin.files}
        for use in (use for use in code.uses if use.kind != "field"):
            for removal in removals_of(use.dotted, use.keyword):
                adapter = removal.adapter
                is_known = availability(use.dotted, use.keyword) or (not use.keyword and removals_of(use.base))
                is_supplied = adapter.needs and present.keys() >= set(adapter.needs)
                if is_known or is_supplied or not adapter.applies_to(present, target):
                    continue
                first = str(lowest(adapter.versions))
                instead = (removal.new or adapter.instead).removeprefix("builtins.")
                needs = Availability(adapter.package, removal.name, f"<{first}", None, first, instead, use.keyword)
                place = use.place._replace(caveat=use.place.caveat or _doubt(use, removal, code))
                versioned = VersionedUse(use._replace(place=place), needs)
                finding = missing_name(versioned, {**present, PYTHON: target.python_minor}, unreleased)
                if finding.severity == "error" and adapter.package != PYTHON:
                    self._bounds[versioned.constraint] = None
                yield adapter, dataclasses.replace(finding, evidence=_EVIDENCE)


def _doubt(use: Use, removal: Removal, code: Code) -> str:
    """Why the use may not fail after all."""
    from envforge.analysis.code.read import Reach
    from envforge.analysis.history import records

    name, place = removal.name, use.place
    if use.keyword:
        return "the call may only ignore it"
    # Had a recorded name gone, the history would say so. Only the adapter's word of an error outweighs that.
    if records(name.rpartition(".")[0]) and not removal.adapter.errors:
        return "this release may still have it"
    is_called = any(call.dotted == name for call in code.calls)
    if not (removal.source or removal.is_module or is_called):  # such as torch.symeig, which stays to raise an error
        return "it may fail only when it is called"
    owner = re.escape(name.rpartition(".")[0] or name)
    if re.search(rf"setattr\(\s*{owner}\s*,|sys\.modules\b.*{re.escape(name)}", code.text):
        return "the code may supply it"
    # In a module, a use that only some branches lead to has a caveat already.
    is_reached = place.in_module or place.scope in Reach(code, [place.scope.file]).scopes(only_certain=True)
    is_sure = is_reached and not place.conditional and place.method in (None, "__init__")
    return "" if is_sure else "this line may not run"

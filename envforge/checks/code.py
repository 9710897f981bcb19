"""Judge notebooks and scripts against what their install lines leave."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping

from envforge.analysis.code.behaviour import meetings, with_changes
from envforge.analysis.code.bounds import constraints, missing_names
from envforge.analysis.code.imports import has_partial_list, imported, meets, optional_imports, unknown_imports
from envforge.analysis.code.model import Code
from envforge.analysis.code.pitfalls import with_pitfalls
from envforge.analysis.code.read import read_code
from envforge.checks.prediction import Prediction
from envforge.core.findings import Finding
from envforge.core.lock import Lock
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.matrix.load import load_matrix
from envforge.resolver.roots import effective

# After one of these, more may be installed than was read.
_UNREAD = ("command-not-read", "conda-packages", "input-not-found", "interpolated-argument", "not-judged")


class UserCode:
    """The inputs' notebooks and scripts: what they need, and what they will meet."""

    def __init__(self, inputs: Inputs, target: Target) -> None:
        self.programs = inputs.programs
        self._code = read_code(inputs)
        self._imports = imported(self._code, inputs, target)
        self.bounds = constraints(self._code)
        self.meetings = meetings(self.programs, self._code)

    @property
    def code(self) -> Code:
        return self._code

    def imports(self, target: Target) -> list[Requirement]:
        """Those to count as used. What Colab's list omits is probably there, at a version that nobody knows."""
        listed = {*target.preinstalled, *load_matrix().packages}  # it omits no package that the matrix covers
        return [each for each in self._imports if each.name in listed or not has_partial_list(target)]

    def added_to(self, inputs: Inputs, target: Target) -> Inputs:
        """`inputs` with the code's imports as requirements, and its bounds as constraints."""
        named = {each.name for each in effective(inputs.requirements, target)}
        imports = (each for each in self._imports if each.name not in named)
        return dataclasses.replace(
            inputs, requirements=[*inputs.requirements, *imports], constraints=[*inputs.constraints, *self.bounds]
        )

    def lock_findings(self, others: Iterable[Finding], lock: Lock) -> Iterable[Finding]:
        code, target = self._code, lock.target
        unreleased = {package.name for package in lock.packages if package.url}
        present = {*lock.versions, *(target.preinstalled if lock.overlay else ())}
        own = [*missing_names(code, lock.versions, unreleased), *unknown_imports(code, present, target), *code.findings]
        versions = {**(target.preinstalled if lock.overlay else {}), **lock.versions}
        others = with_changes(others, [each._replace(certain=False) for each in self.meetings], versions)
        return with_pitfalls([*others, *own, *self._optional(present)], code, target)

    def findings(
        self, others: Iterable[Finding], inputs: Inputs, prediction: Prediction, versions: Mapping[str, str], on: Target
    ) -> Iterator[Finding]:
        code = self._code
        present = {**(on.preinstalled if on.overlay else {}), **versions}
        known = {name: version for name, version in present.items() if name not in prediction.unknown}
        unreleased = {name for name, pin in prediction.installed.items() if pin.source and not pin.files}
        # A URL with no name that could not be followed may be any package that its text mentions.
        unreleased |= {
            name for name in known for requirement in prediction.unreadable if name in requirement.text.lower()
        }
        is_whole = _is_whole(inputs, prediction, on)
        others = with_changes(others, self.meetings, known)
        yield from with_pitfalls(self._weighed(others, is_whole=is_whole), code, on)
        yield from missing_names(code, known, unreleased)
        yield from self._not_installed(prediction, on, is_whole=is_whole)
        if not prediction.offline_miss:
            yield from unknown_imports(code, {*present, *on.preinstalled, *prediction.asked}, on)
            yield from self._optional({*present, *prediction.asked})
        yield from code.findings

    def _optional(self, present: Collection[str]) -> Iterator[Finding]:
        return optional_imports(self._code, {*present, *(each.text for each in self._imports)})

    def _weighed(self, findings: Iterable[Finding], *, is_whole: bool) -> Iterator[Finding]:
        """Where a rule is about only some scripts, the code says whether it is one of them."""
        for finding in findings:
            is_met = meets(finding.rule, self._code)
            if is_met is None or finding.severity == "info":
                yield finding
            elif is_met:
                is_certain = is_whole or not finding.missing
                yield dataclasses.replace(finding, severity="error") if is_certain else finding
            elif finding.severity == "error":
                message = f"the code that was read does not meet this: {finding.message}"
                yield dataclasses.replace(finding, severity="info", message=message)

    def _not_installed(self, prediction: Prediction, target: Target, *, is_whole: bool) -> Iterator[Finding]:
        if prediction.offline_miss or prediction.unknown or prediction.assumed or prediction.unreadable:
            return  # what those would bring is not known
        for requirement, use in self._imports.items():
            if requirement in prediction.not_installed and requirement.name not in target.preinstalled:
                yield Finding(
                    "import-not-installed",
                    "error" if is_whole and not use.place.conditional else "warning",
                    (requirement.text,),
                    f"{f'{use.implied_by} needs' if use.implied_by else 'this imports'} {requirement.name}, "
                    "which nothing installs",
                    f"add {requirement.name} to an install line",
                    f"ModuleNotFoundError: No module named '{use.module}'",
                    origin=requirement.origin,
                )


def _is_whole(inputs: Inputs, prediction: Prediction, target: Target) -> bool:
    """With no install line at all, the environment is described somewhere else. A VM's list is not whole."""
    unread = any(finding.rule in _UNREAD for finding in (*inputs.findings, *prediction.findings))
    return bool(inputs.requirements) and not unread and (target.overlay or not target.image)

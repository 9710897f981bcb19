"""Let notebooks and scripts constrain their lock, and find a way out when no release has all that they use."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from packaging.version import Version

from envforge.analysis.code import bounds
from envforge.analysis.code.bounds import EVIDENCE, missing_names
from envforge.analysis.code.imports import imported, unknown_imports
from envforge.analysis.code.model import Code
from envforge.analysis.code.pitfalls import with_pitfalls
from envforge.analysis.code.read import read_code
from envforge.core.errors import Refusal
from envforge.core.findings import Finding, worst_first
from envforge.core.lock import Locked
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.core.versions import alternatives
from envforge.remedies.targets import other_images, use_image
from envforge.resolver.conflict import NoSolution, code_use
from envforge.resolver.roots import effective

Attempt = Callable[[Inputs, Target], Locked]


def lock_with_code(attempt: Attempt, inputs: Inputs, target: Target, reporter: Reporter) -> Locked:
    """The bounds come from `inputs.programs`, and from the constraints that an earlier lock recorded."""
    code = read_code(inputs)
    named = {requirement.name for requirement in effective(inputs.requirements, target)}
    imports = [requirement for requirement in imported(code, inputs, target) if requirement.name not in named]
    plain = dataclasses.replace(
        inputs,
        requirements=[*inputs.requirements, *imports],
        constraints=[requirement for requirement in inputs.constraints if not requirement.bound],
    )
    demanded = [*(requirement for requirement in inputs.constraints if requirement.bound), *bounds.constraints(code)]
    try:
        lock, findings = attempt(_bounded(plain, bounds.worth_recording(demanded)), target)
    except NoSolution as failure:
        if not demanded:
            raise
        reporter.status("Looking for a way out")
        attempt(plain, target)  # if even this fails, the code is not the cause
        raise NoSolution(_explained(failure.findings[0], attempt, plain, demanded, target)) from None
    return Locked(lock, worst_first(with_pitfalls([*findings, *_remarks(code, Locked(lock, ()))], code, target)))


def _bounded(inputs: Inputs, demanded: Sequence[Requirement]) -> Inputs:
    return dataclasses.replace(inputs, constraints=[*inputs.constraints, *demanded])


def _remarks(code: Code, locked: Locked) -> Iterator[Finding]:
    lock = locked.lock
    unreleased = {package.name for package in lock.packages if package.url}
    yield from missing_names(code, lock.versions, unreleased)
    yield from unknown_imports(code, {*lock.versions, *(lock.target.preinstalled if lock.overlay else ())}, lock.target)
    yield from code.findings


def _explained(
    failure: Finding, attempt: Attempt, plain: Inputs, demanded: list[Requirement], target: Target
) -> Finding:
    """Every way out that this names has been locked."""

    def locks(some: Sequence[Requirement], on: Target = target) -> bool:
        try:
            attempt(_bounded(plain, some), on)
        except Refusal:
            return False
        return True

    kept: list[Requirement] = []
    # The loosest first, so that the uses to change are the oldest. A bound that the others imply needs no trial.
    for requirement in sorted(demanded, key=_looseness, reverse=True):
        trial = [*kept, requirement]
        if requirement not in bounds.worth_recording(trial) or (not bounds.contradiction(trial) and locks(trial)):
            kept = trial
    to_change = [requirement for requirement in demanded if requirement not in kept]
    ways = [f"change {', and '.join(map(_change, to_change))}; the rest then locks"] if to_change else []
    if clash := bounds.contradiction(demanded):
        heading = f"no release of {clash[0].name} has both of these, so the code contradicts itself:"
        message = "\n  ".join([heading, *map(code_use, clash)])
        failure = Finding("code-contradiction", "error", (clash[0].name or "",), message, evidence=EVIDENCE)
    else:
        ways += [way for way in failure.fix.split("; or ") if way.endswith(" locks") or "--python" in way]
        if image := next((each for each in other_images(target) if locks(demanded, each)), None):
            ways.append(use_image(image))
    origin = to_change[0].origin if to_change else failure.origin
    return dataclasses.replace(failure, fix="; or ".join(ways) or failure.fix, origin=origin)


def _looseness(requirement: Requirement) -> tuple[bool, Version]:
    assert requirement.bound
    clauses = (clause for specifier in alternatives(requirement.bound.versions) for clause in specifier)
    last = max((Version(clause.version.removesuffix(".*")) for clause in clauses), default=Version("0"))
    return bounds.is_open_ended(requirement.bound), last


def _change(requirement: Requirement) -> str:
    bound = requirement.bound
    assert bound
    return f"{bound.use} in {bound.where}" + (f" to {bound.instead}" if bound.instead else "")

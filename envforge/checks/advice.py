"""How `check` shows its findings: at the user's own line, and one for each cause."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from envforge.core.errors import Origin
from envforge.core.findings import Finding, Remedy, RemedyKind, worst_first
from envforge.core.requirements import Requirement, without_marker
from envforge.core.target import Target
from envforge.critics.critic import Prediction
from envforge.critics.matrix import barred_packages, keep_the_images_torch
from envforge.locking.remarks import needs_restart
from envforge.locking.wheels import other_python
from envforge.matrix.load import load_matrix

# Two pins with no wheel may each be a slip. More mean that the file was written for another Python.
MANY_WITHOUT_WHEELS = 3


def anchor_of(finding: Finding, prediction: Prediction) -> Requirement | None:
    """The line for a finding: a bound on one of its packages, else a plain mention, else what brings one in."""
    named = [prediction.asked[name] for name in finding.packages if name in prediction.asked]
    bringing = [prediction.brought_by[name] for name in finding.packages if name in prediction.brought_by]
    ranked = [*(requirement for requirement in named if requirement.specifier or requirement.url), *named, *bringing]
    return next((requirement for requirement in ranked if requirement.origin.file), ranked[0] if ranked else None)


def placed(finding: Finding, prediction: Prediction, fallback: Origin) -> Finding:
    if finding.origin.file:
        return finding
    anchor = anchor_of(finding, prediction)
    if anchor and anchor.name not in finding.packages and finding.severity != "info":
        brought = next(name for name in finding.packages if prediction.brought_by.get(name) is anchor)
        finding = finding.with_remark(f"{brought} comes with {without_marker(anchor.text)}")
    return dataclasses.replace(finding, origin=anchor.origin if anchor else fallback)


def one_for_each_cause(findings: list[Finding]) -> list[Finding]:
    """Drop the echoes: a package that must go needs no other finding, and a pair that pip refuses needs no rule."""
    errors = [finding for finding in findings if finding.severity == "error"]
    barred = barred_packages(errors)
    refused = [set(finding.packages) for finding in errors if finding.rule == "declared-conflict"]

    def is_echo(finding: Finding) -> bool:
        names = set(finding.packages)
        if finding.rule == "declared-conflict" and finding.severity == "error":
            return False
        if finding.rule == "declared-conflict":
            return any(names == set(finding.packages) for finding in errors)
        if (finding.rule, finding.severity) == ("pre-release", "info"):
            return any(other.rule == finding.rule and other.packages == finding.packages for other in errors)
        if finding.rule in ("not-judged", "import-not-installed"):
            return bool(names) and names <= barred
        return len(names) > 1 and (bool(names & barred) or any(names <= pair for pair in refused))

    removal = {finding.packages[0]: finding.fix for finding in errors if barred_packages([finding])}
    return [
        dataclasses.replace(finding, fix=removal[finding.packages[0]])
        if barred.intersection(finding.packages[:1])
        else finding
        for finding in findings
        if not is_echo(finding)
    ]


def condensed(findings: Sequence[Finding], prediction: Prediction, target: Target) -> list[Finding]:
    """Merge the findings that have one cause, for showing. A fix works from the separate ones."""
    torch_moves = "torch" in prediction.assumed or bool(prediction.install_order.get("torch"))

    def lacks_wheel(finding: Finding) -> bool:
        served = prediction.pythons_served.get(finding.packages[-1]) if finding.rule == "no-wheel" else None
        return served is not None and (bool(served) or finding.severity == "error")

    def is_stranded(finding: Finding) -> bool:
        others = [name for name in finding.packages if name != "torch"]
        is_pair = finding.severity == "error" and len(finding.packages) == 2 and len(others) == 1
        is_spare = is_pair and others[0] not in target.backend.packages
        return is_spare and finding.preinstalled == others[0] and torch_moves

    def is_uncertain_import(finding: Finding) -> bool:
        return (finding.rule, finding.severity) == ("import-not-installed", "warning")

    installs = not any(finding.severity == "error" for finding in findings)
    merged = [*findings, *needs_restart(prediction.versions if installs else {}, target)]
    merged = _merged(merged, lacks_wheel, lambda some: _other_python(some, prediction, target), MANY_WITHOUT_WHEELS)
    merged = _merged(merged, is_stranded, lambda some: _stranded(some, prediction, target))
    return _merged(merged, is_uncertain_import, _imports)


def _merged(
    findings: list[Finding],
    belongs: Callable[[Finding], bool],
    merge: Callable[[list[Finding]], Finding],
    fewest: int = 2,
) -> list[Finding]:
    group = list(filter(belongs, findings))
    if len(group) < fewest:
        return findings
    whole = merge(group)
    packages = tuple(dict.fromkeys(name for finding in (whole, *group) for name in finding.packages))
    whole = dataclasses.replace(whole, packages=packages)
    return [
        whole if finding is group[0] else finding for finding in findings if finding is group[0] or finding not in group
    ]


def _listed(heading: str, group: Sequence[Finding]) -> str:
    """A line for each, with its place where they differ in that."""
    apart = len({finding.origin for finding in group}) > 1
    lines = (f"{finding.origin}: " * (apart and bool(finding.origin.file)) + finding.message for finding in group)
    return "\n    ".join([heading, *(line.replace("\n", "\n  ") for line in lines)])


def _other_python(group: list[Finding], prediction: Prediction, target: Target) -> Finding:
    errors = [finding for finding in group if finding.severity == "error"]
    leading = next((finding for finding in errors if finding.packages == ("torch",)), worst_first(group)[0])
    heading = f"{len(group)} packages have no wheel for Python {target.python_minor} on this target:"
    message = _listed(heading, errors or group)
    if errors and (compiled := [finding.packages[-1] for finding in group if finding not in errors]):
        message += f"\n    and pip would try to compile {', '.join(compiled)}"
    served = [minors for finding in group if (minors := prediction.pythons_served[finding.packages[-1]])]
    move = Remedy(RemedyKind.REQUIREMENT, "move them to releases that have wheels" + ", as --fix does" * bool(errors))
    pythons = set.intersection(*served) if served else set()
    return dataclasses.replace(leading, message=message).with_remedies([move, *other_python(pythons, target)])


def _stranded(group: list[Finding], prediction: Prediction, target: Target) -> Finding:
    group = sorted(group, key=lambda package: not load_matrix().is_torch_family(package.preinstalled or ""))
    plain = [dataclasses.replace(finding, message=finding.statement) for finding in group]
    torch, damage = f"torch {prediction.versions.get('torch')}", f"breaks {len(group)} preinstalled packages:"
    heading = f"{torch} {damage}"
    if "torch" not in prediction.asked and (root := prediction.brought_by.get("torch")):
        heading = f"{without_marker(root.text)} brings {torch}, which {damage}"
    remedies = [*keep_the_images_torch(target), Remedy(RemedyKind.OTHER, _moves(group))]
    return dataclasses.replace(group[0], message=_listed(heading, plain), remarks=()).with_remedies(remedies, "; or ")


def _moves(group: list[Finding]) -> str:
    added, removed = [], []
    for finding in group:
        name = next(name for name in finding.packages if name != "torch")
        if bound := next((remedy.text for remedy in finding.remedies if remedy.package == name), None):
            added.append(bound)
        else:
            removed.append(name)
    return ", and ".join(
        f"{verb} {' '.join(words)}" for verb, words in (("add", added), ("uninstall", removed)) if words
    )


def _imports(group: list[Finding]) -> Finding:
    names = ", ".join(finding.packages[0] for finding in group)
    message = f"no input installs these, which the code imports, so their newest releases were judged: {names}"
    return dataclasses.replace(group[0], message=message, fix="name the requirements file too, or add an install line")

"""Judge the whole environment that a prediction leaves, bystanders included."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from envforge.checks.prediction import Prediction
from envforge.core.findings import Finding
from envforge.core.reporting import megabytes
from envforge.core.target import Target
from envforge.core.versions import ANY
from envforge.matrix.assess import assess
from envforge.matrix.builds import MIXED_CUDA, SharedLibraries
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Matrix


def environment_findings(
    prediction: Prediction, versions: Mapping[str, str], target: Target, matrix: Matrix
) -> Iterator[Finding]:
    """`versions` are the prediction's, with their labels."""
    image = {name: version for name, version in target.preinstalled.items() if name not in prediction.unknown}
    job = {name: version for name, version in versions.items() if name not in prediction.unknown}
    # transformers does not require torch, but uses the one that it finds.
    implied = {"torch": image["torch"]} if "torch" in image and "torch" not in job else {}
    bystanders = {name: image[name] for name in matrix.bystanders({**job, **implied}, image)}
    environment = {**job, **implied, **bystanders}
    shared = matrix.torch.shared_libraries
    if target.overlay:
        ruled = {*matrix.packages, *matrix.suppliers.values()}
        environment = {**{name: image[name] for name in image if name in ruled}, **environment}
        environment |= {name: image[name] for name in image.keys() - job.keys() if shared.major_of(name)}
    findings = assess(environment, target, matrix, job={*job, *implied})
    mixed = [
        each for each in findings if each.rule == MIXED_CUDA and not _is_guesswork(each, prediction, each.packages)
    ]
    yield from in_order_of_installation(mixed, prediction, environment, image, shared)
    for finding in (each for each in findings if each.rule != MIXED_CUDA):
        subject, present = finding.packages[0], [name for name in finding.packages if name in environment]
        if _is_guesswork(finding, prediction, present):
            continue
        if finding.severity != "error" and subject not in job:
            continue  # a warning about a package that nobody asked for
        outsiders = [name for name in present if name not in job]
        if outsiders and not target.overlay and len(finding.packages) > 1:
            # On a VM, a venv of its own would not see the image's packages.
            message = f"in the image's own Python, though not in a venv: {finding.message}"
            finding = dataclasses.replace(finding, severity="info", message=message)
        elif outsiders:
            finding = dataclasses.replace(
                finding.with_remark(f"{outsiders[0]} is preinstalled"), preinstalled=outsiders[0]
            )
        if finding.severity == "error" and _may_never_run(finding, prediction, matrix):
            finding = dataclasses.replace(finding, severity="warning")
        yield finding
    if target.overlay:
        yield from _replacements(prediction, job, target)
    if "torch" not in environment and not prediction.unknown and not prediction.offline_miss:
        yield Finding(
            "no-torch", "info", ("torch",), "these requirements install no torch, so none was judged", "add torch"
        )


def _may_never_run(finding: Finding, prediction: Prediction, matrix: Matrix) -> bool:
    """The fault needs a package to be used, and the user did not name it."""
    rule = next((rule for rule in matrix.rules.get(finding.packages[0], ()) if rule.id == finding.rule), None)
    if rule is None or not rule.some_scripts:
        return False
    return any(name not in prediction.asked and name not in prediction.imported for name in finding.packages)


def _is_guesswork(finding: Finding, prediction: Prediction, present: Sequence[str]) -> bool:
    """A package that was set aside brought none of its dependencies, so only what else is certain counts against it."""
    if any(name in prediction.unknown for name in finding.packages):
        return True
    if not any(name in prediction.assumed for name in finding.packages):
        return False
    if len(present) < len(finding.packages):
        return True
    floating = (name for name in present if name in prediction.installed and name not in prediction.assumed)
    return any(name not in prediction.asked and not prediction.installed[name].preinstalled for name in floating)


def _replacements(prediction: Prediction, job: Mapping[str, str], target: Target) -> Iterator[Finding]:
    def is_replaced(name: str) -> bool:
        if name not in job or name not in target.preinstalled:
            return False
        new, old = Version(job[name]), Version(target.preinstalled[name])
        return new != old and new != Version(old.public)

    if is_replaced("torch") and not target.platform.is_this_machine:
        new = (pin for pin in prediction.installed.values() if pin.files and not pin.preinstalled)
        size = sum(pin.files[0].size or 0 for pin in new) if "torch" not in prediction.assumed else 0
        message = f"torch {job['torch']} would replace the image's {target.preinstalled['torch']}"
        message += f": {megabytes(size)} to download in each new runtime" if size else ""
        fix = f"allow torch=={Version(target.preinstalled['torch']).public}, if you can"
        yield Finding("replaces-torch", "warning", ("torch",), message, fix, evidence="measured: the wheels' sizes")
    if moved := tuple(filter(is_replaced, target.platform_pins)):
        message = f"this replaces what google-colab pins, so Colab's own features may suffer: {', '.join(moved)}"
        fix = "allow " + ", ".join(f"{name}=={target.preinstalled[name]}" for name in moved)
        yield Finding("platform-pin", "warning", moved, message, fix)


def barred_packages(errors: list[Finding]) -> set[str]:
    """Those that no version of can be on this target, as torch-xla on a GPU."""
    rules = (rule for error in errors for name in error.packages[:1] for rule in load_matrix().rules.get(name, ()))
    broken = {error.rule for error in errors}
    return {rule.package for rule in rules if rule.id in broken and rule.other is None and rule.versions == ANY}


def one_for_each_cause(findings: list[Finding]) -> list[Finding]:
    """A package that must go needs no other finding, and a pair that pip refuses needs no rule against it."""
    errors = [each for each in findings if each.severity == "error"]
    barred = barred_packages(errors)
    refused = [set(each.packages) for each in errors if each.rule == "declared-conflict"]

    def is_echo(finding: Finding) -> bool:
        names = set(finding.packages)
        if finding.rule == "declared-conflict" and finding.severity == "error":
            return False
        if finding.rule == "declared-conflict":
            return any(names == set(each.packages) for each in errors)
        if (finding.rule, finding.severity) == ("pre-release", "info"):
            return any(each.rule == finding.rule and each.packages == finding.packages for each in errors)
        if finding.rule in ("not-judged", "import-not-installed"):
            return bool(names) and names <= barred
        return len(names) > 1 and (bool(names & barred) or any(names <= each for each in refused))

    removal = {each.packages[0]: each.fix for each in errors if barred_packages([each])}
    return [
        dataclasses.replace(each, fix=removal[each.packages[0]]) if barred.intersection(each.packages[:1]) else each
        for each in findings
        if not is_echo(each)
    ]


def in_order_of_installation(
    mixed: Sequence[Finding],
    prediction: Prediction,
    environment: Mapping[str, str],
    image: Mapping[str, str],
    shared: SharedLibraries,
) -> Iterator[Finding]:
    """Each of `mixed` names first a library that is for another major than torch."""
    turn, overwritten = prediction.turn, []
    for finding in mixed:
        stray = finding.packages[0]
        stem = stray.rpartition("-")[0]
        twins = [name for name in environment if name != stray and name.startswith(stem) and shared.major_of(name)]
        is_new = stray in prediction.assumed or turn.get(stray)
        if is_new and turn.get(stray, 0) >= max((turn.get(name, 0) for name in twins), default=0):
            yield finding
        elif any(turn.get(name) for name in twins) or (turn.get("torch") and not twins):
            if not image.keys() >= {stray, *twins} or not twins:  # else the image has lived with the mix
                overwritten.append(finding)
        elif turn.get("torch"):
            message = f"{finding.message}; both are preinstalled, so pip rewrites neither"
            fix = f"if torch fails to load, uninstall {stray} and reinstall {' '.join(twins)}"
            yield dataclasses.replace(finding, severity="warning", message=message, fix=fix)
    if overwritten:
        names = tuple(finding.packages[0] for finding in overwritten)
        message = (
            f"torch {environment['torch']} is for another CUDA, and its libraries overwrite the files of "
            f"{', '.join(names)}; that suits torch, but not other packages that load them"
        )
        fix = "keep to one CUDA major, if you also use JAX, TensorFlow or RAPIDS on the GPU"
        yield Finding(MIXED_CUDA, "warning", (*names, "torch"), message, fix, evidence=shared.evidence)

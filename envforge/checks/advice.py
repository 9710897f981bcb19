"""Tie a finding to the user's own line, and say which way out costs them least."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from packaging.version import Version

from envforge.checks.prediction import Prediction
from envforge.core.errors import Origin
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.requirements import Requirement, without_marker
from envforge.core.target import Target
from envforge.matrix.bounds import bound_beside
from envforge.matrix.builds import GPU_ARCHITECTURE
from envforge.matrix.model import Matrix


def anchor_of(finding: Finding, prediction: Prediction) -> Requirement | None:
    """A bound on one of its packages, else a plain mention, else the requirement that brings one in."""
    named = [prediction.asked[name] for name in finding.packages if name in prediction.asked]
    bringing = [prediction.brought_by[name] for name in finding.packages if name in prediction.brought_by]
    ranked = [*(each for each in named if each.specifier or each.url), *named, *bringing]
    return next((each for each in ranked if each.origin.file), ranked[0] if ranked else None)


def placed(finding: Finding, prediction: Prediction, fallback: Origin) -> Finding:
    if finding.origin.file:
        return finding
    anchor = anchor_of(finding, prediction)
    if anchor and anchor.name not in finding.packages and finding.severity != "info":
        brought = next(name for name in finding.packages if prediction.brought_by.get(name) is anchor)
        finding = finding.with_remark(f"{brought} comes with {without_marker(anchor.text)}")
    return dataclasses.replace(finding, origin=anchor.origin if anchor else fallback)


def keep_the_images_torch(target: Target) -> Iterator[Remedy]:
    if "torch" in target.preinstalled:
        text = f"torch=={Version(target.preinstalled['torch']).public}, which is there already"
        yield Remedy(RemedyKind.REQUIREMENT, text, "torch")


def with_ways_to_a_gpu(finding: Finding, versions: Mapping[str, str], target: Target, matrix: Matrix) -> Finding:
    """The torch that is there already costs no download, and the GPU that fails may be one the user never gets."""
    if finding.rule != GPU_ARCHITECTURE:
        return finding
    builds, remedies = matrix.torch, list(finding.remedies)
    if target.overlay and "torch" in target.preinstalled:
        image = Version(target.preinstalled["torch"])
        if not builds.misfit(image, builds.build_of(image, target), target):
            remedies = list(keep_the_images_torch(target))
    torch = Version(versions["torch"])
    if len(builds.unserved_gpus(torch, builds.build_of(torch, target), target)) < len(target.gpus):
        remedies.append(Remedy(RemedyKind.OPTION, "name the GPUs that you use with --gpu"))
    return finding.with_remedies(remedies)


def with_both_ways_out(
    finding: Finding, versions: Mapping[str, str], prediction: Prediction, target: Target, matrix: Matrix
) -> Finding:
    """A rule's own fix moves the second package. Add the bound on the first, ahead of it if that spares a pin."""
    if len(finding.packages) != 2 or not all(name in versions for name in finding.packages):
        return finding
    package, other = finding.packages
    # The image's torch-xla goes with its torch, so moving it alone is no way out.
    is_tied = package not in prediction.asked and package in target.backend.packages
    if is_tied or not (finding.remedies and finding.remedies[0].package == other):
        return finding
    bound = bound_beside(package, Version(versions[package]), other, Version(versions[other]), target, matrix)
    if bound is None:
        return finding

    def cost(name: str) -> tuple[bool, bool]:
        return name in prediction.asked and bool(prediction.asked[name].specifier), name == "torch"

    move = Remedy(RemedyKind.REQUIREMENT, package + bound, package)
    return finding.with_remedies(
        [move, *finding.remedies] if cost(package) < cost(other) else [*finding.remedies, move]
    )

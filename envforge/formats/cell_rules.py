"""The part of the matrix that a cell carries, as ranges of versions, since the cell has no envforge to ask."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from packaging.specifiers import InvalidSpecifier
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envforge.core.lock import Lock
from envforge.core.versions import alternatives, covers
from envforge.matrix.adapters import adapted_on_import
from envforge.matrix.assess import assess, misfit_bystanders
from envforge.matrix.builds import BUILD_MISMATCH, CPU
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Matrix
from envforge.targets.builtin import runtime_versions_of

#: [from, below] pairs. An empty `below` means no end.
Ranges = list[list[str]]

_BOUNDED = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[[^\]]*\])?\s*\(?([<>=!~][^;#)]*)")


def matrix_for_cell(lock: Lock) -> dict[str, Any]:
    matrix = load_matrix()
    torch = Version(lock.versions["torch"])
    bystanders = matrix.bystanders(lock.versions, dict.fromkeys(matrix.packages, ""))
    family = list(dict.fromkeys(["torch", *(companion.package for companion in matrix.torch.companions)]))
    return {
        "device": lock.backend.device,
        "default-build": matrix.torch.build_of(Version(torch.public), lock.target),
        "builds": dict(_builds(lock, torch, matrix)),
        "family": family,
        "runtime": list(matrix.torch.runtime_prefixes),
        "ruled-out": {name: ranges for name in bystanders if (ranges := ruled_out(name, lock, matrix))},
        "tied-to-torch": [name for name in (*family, *lock.backend.packages) if name in lock.versions],
        "ruled-out-if-moved": dict(_ruled_out_if_moved(lock, bystanders, matrix)) if lock.overlay else {},
        **({"adapted-on-import": late} if (late := adapted_on_import(lock.adapter_ids)) else {}),
        "way-out": _way_out(lock),
    }


def _way_out(lock: Lock) -> str:
    """Advice for a machine that the cell's lock does not fit."""
    target = lock.target
    again = (
        "run `envforge lock NOTEBOOK --embed{0}` on this notebook's file. If you pasted this cell, "
        "save it as cell.py, run `envforge lock cell.py{0}`, and paste that file here"
    )
    if target.image in runtime_versions_of(target.name):
        menu = f"Choose runtime version {target.image} under Runtime > Change runtime type"
        return f"{menu}, or {again.format(' --image latest')}."
    if target.platform.is_colab:
        return f"To lock for the current image, {again.format('')}."
    return f"To lock for this machine, {again.format(' --python X.Y --preinstalled PIP_FREEZE_OUTPUT')}."


def _builds(lock: Lock, torch: Version, matrix: Matrix) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each build of the locked torch: its kernels, its oldest driver, and the locked files that refuse it."""
    release = matrix.torch.release(torch, lock.target)
    for build, kernels in {CPU: [], **(release.builds if release else {})}.items():
        labelled = Version(f"{torch.public}+{build}")
        facts = {
            "sm": kernels,
            "driver": matrix.torch.driver_floor(build),
            "clashes": [
                name
                for name, pin in lock.versions.items()
                if matrix.torch.clash(name, Version(pin), labelled, lock.target)
            ],
        }
        yield build, {key: value for key, value in facts.items() if value}


def ruled_out(name: str, lock: Lock, matrix: Matrix) -> Ranges:
    """The versions of a bystander that break the lock."""

    def breaks(version: Version) -> bool:
        target = dataclasses.replace(lock.target, preinstalled={name: str(version)})
        reason = misfit_bystanders(set(lock.versions), lock.versions, target, matrix).get(name)
        # Which builds meet, and whether a third package is missing, depend on the machine.
        return bool(reason and reason.rule != BUILD_MISMATCH and set(reason.packages) <= {name, *lock.versions})

    return _ranges(breaks, _ruled_versions(name, matrix))


def _ruled_out_if_moved(lock: Lock, bystanders: list[str], matrix: Matrix) -> Iterator[tuple[str, Ranges]]:
    """On a newer image: the versions of its packages that the user's bounds, or the lock's own pins, rule out."""
    own = {package.name: package.version for package in lock.packages if not package.preinstalled}
    for name in [*(package.name for package in lock.packages if package.preinstalled), *bystanders]:
        if name == "torch" and any("+" in pin or matrix.is_torch_family(other) for other, pin in own.items()):
            yield name, [["0", ""]]  # they were built for the lock's torch
        elif ranges := _ruled_out_beside(own, name, lock, matrix):
            yield name, ranges


def _ruled_out_beside(own: dict[str, str], name: str, lock: Lock, matrix: Matrix) -> Ranges:
    bounds = list(_asked_bounds(name, lock))

    def breaks(version: Version) -> bool:
        if not all(covers(bound, version) for bound in bounds):
            return True
        findings = assess({**own, name: str(version)}, lock.target, matrix, job=lock.versions)
        errors = (
            set(finding.packages)
            for finding in findings
            if finding.severity == "error" and finding.rule != BUILD_MISMATCH
        )
        # The cell itself holds torch against the GPU.
        return any(name in names and names <= {name, *own} and names != {"torch"} for names in errors)

    ruled = list(_ruled_versions(name, matrix))
    return _ranges(breaks, [*bounds, *ruled]) if bounds or ruled else []


def _asked_bounds(name: str, lock: Lock) -> Iterator[str]:
    for text in (*lock.inputs, *lock.constraints):
        if (found := _BOUNDED.match(text)) and canonicalize_name(found[1]) == name:
            versions = re.sub(r"\+[\w.]+", "", found[2]).strip()
            with contextlib.suppress(InvalidSpecifier, InvalidVersion):
                if list(_edges(versions)):
                    yield versions


def _ruled_versions(name: str, matrix: Matrix) -> Iterator[str]:
    """Each range of `name` that some rule mentions."""
    for rule in (rule for rules in matrix.rules.values() for rule in rules):
        mentioned = ((rule.package, rule.versions), (rule.other, rule.allowed), *rule.when.beside)
        yield from (versions for package, versions in mentioned if package == name)


def _ranges(breaks: Callable[[Version], bool], mentioned: Iterable[str]) -> Ranges:
    """The ranges of versions for which `breaks` holds. It is asked only at the edges of the `mentioned` ranges."""
    ranges: Ranges = []
    for edge in sorted({Version("0"), *(edge for versions in mentioned for edge in _edges(versions))}):
        inside = bool(ranges) and not ranges[-1][1]
        if breaks(edge) != inside:
            if inside:
                ranges[-1][1] = str(edge)
            else:
                ranges.append([str(edge), ""])
    return ranges


def _edges(versions: str) -> Iterator[Version]:
    for clause in (clause for specifier in alternatives(versions) for clause in specifier):
        version = Version(clause.version.removesuffix(".*"))
        yield version
        if clause.version.endswith(".*") or clause.operator == "~=":
            *head, last = version.release[:-1] if clause.operator == "~=" else version.release
            yield Version(".".join(map(str, [*head, last + 1])))
        elif clause.operator == ">":  # which leaves out the post-releases
            yield Version(f"{version.base_version}.0.0.1")
        elif clause.operator not in ("<", ">="):
            yield Version(f"{version.base_version}.post{0 if version.post is None else version.post + 1}")

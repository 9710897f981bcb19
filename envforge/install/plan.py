"""What must change for a live interpreter to hold a lock. Nothing here changes anything."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from envforge.core.errors import Refusal
from envforge.core.findings import Finding, worst_first
from envforge.core.lock import Lock, Locked, LockedPackage
from envforge.core.target import Target, TargetOptions
from envforge.install.live import RELOCK_HINT, as_found, machine_remarks, require_same_kind
from envforge.matrix.assess import judge, misfit_bystanders
from envforge.matrix.load import load_matrix
from envforge.targets.interpreter import Interpreter

DIFFERENCES_SHOWN = 5


@dataclass(frozen=True)
class InstallPlan:
    lock: Lock  # as it applies here: with the runtime that torch lacks, or without the one that it does not use
    live: Target
    install: tuple[LockedPackage, ...]
    remove: Mapping[str, str]  # name -> why
    findings: tuple[Finding, ...]

    @property
    def displaced(self) -> list[str]:
        """The installed packages whose files go."""
        return [*self.remove, *(each.name for each in self.install if each.name in self.live.preinstalled)]

    def lines(self) -> Iterator[str]:
        installed = self.live.preinstalled
        yield from (f"remove   {name} {installed[name]}: {why}" for name, why in self.remove.items())
        for package in self.install:
            name, old = package.name, installed.get(package.name)
            yield f"replace  {name} {old} -> {package.version}" if old else f"install  {name} {package.version}"

    def to_json(self) -> dict[str, Any]:
        installed = self.live.preinstalled
        return {
            "install": [
                {"name": each.name, "version": each.version, "replaces": installed.get(each.name)}
                for each in self.install
            ],
            "remove": list(self.remove),
        }


def plan_changes(lock: Lock, live: Target, interpreter: Interpreter, complete: Callable[[Lock], Locked]) -> InstallPlan:
    """Keeps the installed torch if it meets the pin and fits. Raises Refusal if the lock does not fit the machine."""
    require_same_kind(lock.target, live)
    remarks = [*machine_remarks(lock.target, live), *_image_remarks(lock, live.preinstalled)]
    torch = next((package for package in lock.packages if package.name == "torch"), None)
    plan = None
    if torch is None or _meets(live.preinstalled.get("torch"), torch.version):
        plan = _plan(_around_installed_torch(lock, live), live, interpreter, any_build=True)
    if plan is None or _faults(plan):
        if torch and torch.preinstalled and lock.overlay:
            lock, completed = complete(lock)
            message = "the lock leans on a torch that this machine lacks, so torch is installed with its runtime"
            remarks += [*completed, Finding("replaces-torch", "warning", ("torch",), message)]
        plan = _plan(lock, live, interpreter, any_build=False)
    if faults := _faults(plan):
        raise Refusal(faults[0].rule, f"the lock does not fit this machine: {faults[0].message}", hint=RELOCK_HINT)
    return dataclasses.replace(plan, findings=worst_first([*remarks, *plan.findings]))


def _plan(lock: Lock, live: Target, interpreter: Interpreter, *, any_build: bool) -> InstallPlan:
    matrix, installed = load_matrix(), live.preinstalled
    target = as_found(lock.target, live, TargetOptions())

    def is_there(package: LockedPackage) -> bool:
        found = installed.get(package.name)
        if found is None or not _meets(found, package.version):
            return False
        if matrix.is_torch_family(package.name) and not any_build and Version(found) != Version(package.version):
            return False
        return not package.url or "+" in package.version or _came_from(package, interpreter)

    install = tuple(package for package in lock.packages if not is_there(package))
    remove = {name: "the lock rules it out" for name in lock.remove if name in installed}
    after = {name: version for name, version in installed.items() if name not in remove}
    after |= {package.name: package.version for package in install}
    job = set(lock.versions)
    bystanders = matrix.bystanders(lock.versions, after)
    others = {name: version for name, version in after.items() if name not in bystanders}
    misfits = misfit_bystanders(job, others, dataclasses.replace(target, preinstalled=after), matrix)
    remove |= {name: finding.message for name, finding in misfits.items()}
    verdicts = judge({name: version for name, version in after.items() if name not in remove}, target, matrix)
    findings = tuple(
        each if job.issuperset(each.packages) else dataclasses.replace(each, severity="warning")
        for each in verdicts
        if each.severity == "error" or (each.severity == "warning" and each.packages[0] in {*job, *bystanders})
    )
    return InstallPlan(
        dataclasses.replace(lock, remove=tuple(sorted({*lock.remove, *remove}))), live, install, remove, findings
    )


def _faults(plan: InstallPlan) -> list[Finding]:
    return [finding for finding in plan.findings if finding.severity == "error"]


def _meets(found: str | None, pin: str) -> bool:
    """As installers read a pin: 2.11.0+cu128 meets 2.11.0."""
    return found is not None and Version(pin) == Version(found if "+" in pin else found.partition("+")[0])


def _around_installed_torch(lock: Lock, live: Target) -> Lock:
    """Another build of the same release has a runtime of its own, which the lock's would damage."""
    builds = load_matrix().torch
    pin = lock.versions.get("torch")
    if pin is None or len({builds.build_of(Version(each), live) for each in (pin, live.preinstalled["torch"])}) == 1:
        return lock
    if any(package.name == "torch" and package.preinstalled for package in lock.packages):
        return lock  # whatever runtime it lists, something other than torch asked for
    return dataclasses.replace(lock, packages=tuple(each for each in lock.packages if not builds.is_runtime(each.name)))


def _came_from(package: LockedPackage, interpreter: Interpreter) -> bool:
    """Two commits or archives may carry one version number."""
    found = importlib.metadata.distributions(name=package.name, path=list(interpreter.search_path))
    try:
        source = json.loads(next(iter(found)).read_text("direct_url.json") or "")
        mark = source["vcs_info"]["commit_id"] if "vcs_info" in source else source["url"].partition("#")[0]
    except (StopIteration, ValueError, LookupError, TypeError):
        return False
    return (package.url or "").partition("#")[0].endswith(mark)


def _image_remarks(lock: Lock, installed: Mapping[str, str]) -> Iterator[Finding]:
    expected = {each.name: each.version if each.preinstalled else each.replaces for each in lock.packages}
    differences = {
        name: f"{name} is {installed.get(name, 'absent')}, not {version}"
        for name, version in expected.items()
        if version and not any(_meets(installed.get(name), each) for each in (version, lock.versions[name]))
    }
    if lock.overlay and differences:
        shown = [*differences.values()][:DIFFERENCES_SHOWN]
        more = f"; and {len(differences) - len(shown)} more" if len(differences) > len(shown) else ""
        message = f"this machine differs from the lock's image: {'; '.join(shown)}{more}"
        yield Finding("image-differs", "warning", tuple(differences), message, f"to change less, {RELOCK_HINT}")
    if absent := tuple(name for name in lock.left_out if name not in installed):
        yield Finding("left-out", "warning", absent, f"only the lock's image has {', '.join(absent)}, which it needs")

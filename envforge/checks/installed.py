"""An environment that is already installed: what is wrong with it, and the fewest changes that mend it."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envforge.core.errors import Origin, Refusal
from envforge.core.findings import Finding
from envforge.core.lock import ADAPTERS, Lock, Locked
from envforge.core.requirements import Inputs
from envforge.core.target import Target
from envforge.critics.matrix import barred_packages
from envforge.formats.requirement import parse_requirement
from envforge.matrix.adapters import applying_to
from envforge.matrix.assess import assess
from envforge.matrix.load import load_matrix
from envforge.matrix.modules import known_distributions
from envforge.targets.interpreter import Interpreter
from envforge.targets.tags import marker_environment

DECLARED_CONFLICT = "declared-conflict"
Declared = Mapping[str, list[Requirement]]  # what each installed package requires on this machine
MAX_TRIALS = 12


def installed_findings(interpreter: Interpreter, target: Target) -> list[Finding]:
    versions = dict(target.preinstalled)
    findings = list(assess(versions, target))
    pairs = [set(finding.packages) for finding in findings if finding.severity == "error"]
    findings += [
        conflict for conflict in declared_conflicts(interpreter, target) if set(conflict.packages) not in pairs
    ]
    if "torch" not in versions:
        findings.append(Finding("no-torch", "error", ("torch",), "torch is not installed", "install torch"))
    return findings


def declared_conflicts(interpreter: Interpreter, target: Target) -> list[Finding]:
    """What `uv pip check` lists. Each finding's packages are the one that requires, and the one that is required."""
    versions = interpreter.installed_versions()
    # Images ship with many such mismatches, in packages that a training job never imports.
    vital = {*load_matrix().packages, *(() if target.platform.python_comes_with_image else known_distributions())}
    return [
        Finding(
            DECLARED_CONFLICT,
            "error" if name in vital else "warning",
            (name, other),
            f"{name} {versions[name]} requires {other}{needed.specifier}, "
            f"but {other} is {versions.get(other, 'missing')}",
            f"{other}{needed.specifier}",
            evidence="measured: the installed package's own metadata",
        )
        for name, other, needed in unmet(declared_requirements(interpreter, target), versions)
    ]


def harmed_packages(interpreter: Interpreter, target: Target, after: Mapping[str, str]) -> Iterator[Finding]:
    """Warn of each installed package whose requirements are met now, and would not be with the versions `after`."""
    before, declared = interpreter.installed_versions(), declared_requirements(interpreter, target)
    already = {(name, other) for name, other, _ in unmet(declared, before)}
    for name, other, needed in unmet(declared, after):
        if (name, other) not in already and after[name] == before.get(name):
            result = f"makes it {after[other]}" if other in after else "removes it"
            message = f"{name} {before[name]} is installed and requires {other}{needed.specifier}, but this {result}"
            fix = f"if you use {name}, add it to the inputs; or build in a venv of its own"
            yield Finding(DECLARED_CONFLICT, "warning", (name, other), message, fix)


def unmet(declared: Declared, versions: Mapping[str, str]) -> Iterator[tuple[str, str, Requirement]]:
    """Each package of `versions`, with the name and the requirement of one that they do not supply."""
    for name in sorted(declared.keys() & versions.keys()):
        for requirement in declared[name]:
            other = canonicalize_name(requirement.name)
            if other not in versions or not requirement.specifier.contains(versions[other], prereleases=True):
                yield name, other, requirement


def declared_requirements(interpreter: Interpreter, target: Target) -> Declared:
    markers = {**marker_environment(target), "extra": ""}
    declared: dict[str, list[Requirement]] = {}
    for distribution in importlib.metadata.distributions(path=list(interpreter.search_path)):
        try:
            name, requires = canonicalize_name(distribution.name), distribution.requires
        except (OSError, KeyError, ValueError, TypeError, AttributeError):  # a half-removed package
            continue
        declared.setdefault(name, list(_applicable(requires or [], markers)))
    versions = interpreter.installed_versions()
    for adapter in applying_to(versions, target) if ADAPTERS in versions else ():
        if adapter.beside:
            needs = declared.get(adapter.package, ())
            declared[adapter.package] = [need for need in needs if canonicalize_name(need.name) not in adapter.beside]
    return declared


def _applicable(requires: list[str], markers: dict[str, str]) -> Iterator[Requirement]:
    for text in requires:
        try:
            requirement = Requirement(text)
            if requirement.marker is None or requirement.marker.evaluate(markers):
                yield requirement
        except (InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
            continue


class EnvironmentRepair:
    """Finds the lock with the fewest changes.

    `target` is an overlay on what is installed, so `lock` keeps each version that fits.
    """

    def __init__(self, target: Target, declared: Declared, lock: Callable[[Inputs, Target], Locked]) -> None:
        self._target, self._declared, self._lock = target, declared, lock
        self._installed = target.preinstalled
        self._broken = {(name, other) for name, other, _ in unmet(declared, self._installed)}

    def smallest(self, faults: Sequence[Finding]) -> Lock:
        """Raises Refusal if no versions mend them all."""
        barred = barred_packages(list(faults))
        names = [name for fault in faults for name in fault.packages if name in self._installed and name not in barred]
        best = self._holding_each(names, barred)
        # A package that is only imported when found may go, if keeping it would replace torch.
        needed = [name for name in names if not self._is_bystander(name, faults)]
        if "torch" in self._changed(best) and needed != names:
            best = min(best, self._holding_each(needed, barred), key=self._cost)
        return best

    def _is_bystander(self, name: str, faults: Sequence[Finding]) -> bool:
        own = [fault for fault in faults if name in fault.packages]
        others = {
            package: self._installed[package]
            for fault in own
            for package in fault.packages
            if package in self._installed
        }
        del others[name]
        is_declared = any(fault.rule == DECLARED_CONFLICT for fault in own)
        return not is_declared and name in load_matrix().bystanders(others, self._installed)

    def _holding_each(self, names: Sequence[str], barred: Collection[str]) -> Lock:
        """The cheapest lock. Either side of a conflict may move, so each package that moved is held in turn."""
        best = self._solved(names, barred, held=[])
        held: list[str] = []
        tried: set[str] = set()
        while len(tried) < MAX_TRIALS and (name := self._next_to_hold(best, tried)):
            tried.add(name)
            try:
                other = self._solved(names, barred, held=[*held, name])
            except Refusal:
                continue
            if self._cost(other) < self._cost(best):
                best, held = other, [*held, name]
        return best

    def _next_to_hold(self, lock: Lock, tried: Collection[str]) -> str | None:
        moved = sorted(self._changed(lock), key=lambda name: not load_matrix().is_torch_family(name))
        return next((name for name in moved if name in self._installed and name not in tried), None)

    def _solved(self, names: Sequence[str], barred: Collection[str], held: Sequence[str]) -> Lock:
        """Lock `names`. An installed package that a change would break joins them, to move too or forbid the change."""
        pins = [parse_requirement(f"{name}=={self._installed[name]}", Origin()) for name in held]
        while True:
            requirements = [parse_requirement(name, Origin()) for name in dict.fromkeys(names)]
            uninstalls = [parse_requirement(name, Origin()) for name in sorted(barred)]
            inputs = Inputs(requirements=requirements, constraints=pins, uninstalls=uninstalls)
            lock = self._lock(inputs, self._target).lock
            after = {name: version for name, version in self._installed.items() if name not in lock.remove}
            changed = self._changed(lock)
            harmed = [
                name
                for name, other, _ in unmet(self._declared, {**after, **lock.versions})
                if other in changed and name not in (*lock.versions, *names) and (name, other) not in self._broken
            ]
            if not harmed:
                return lock
            names = [*names, *harmed]

    def _changed(self, lock: Lock) -> list[str]:
        removed = [name for name in lock.remove if name in self._installed]
        return [*(package.name for package in lock.packages if not package.preinstalled), *removed]

    def _cost(self, lock: Lock) -> tuple[bool, int, int]:
        """How much a lock changes. Replacing torch costs gigabytes, so any number of other changes is better."""
        changed = self._changed(lock)
        return "torch" in changed, len(changed), lock.download_bytes

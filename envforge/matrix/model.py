"""The matrix in memory."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from envforge.core.findings import Remedy, RemedyKind, Severity
from envforge.core.target import Target
from envforge.core.versions import ANY, covers, in_words
from envforge.matrix.builds import TorchBuilds


class Condition(NamedTuple):
    """When a rule applies. Every part that is given must hold."""

    accelerator: str | None = None
    capability_below: str | None = None  # true of at least one of the target's GPUs
    capability_from: str | None = None  # likewise
    system: str | None = None  # as sys.platform
    glibc_below: str | None = None
    python: str = ANY
    beside: tuple[tuple[str, str], ...] = ()  # further packages that are installed, with their versions
    without: tuple[str, ...] = ()  # packages that mend the fault by being installed
    torch_lacks_cuda: str | None = None  # torch's build is for none of these CUDA majors: "13", or "11 or 12"

    @property
    def depends_on_python(self) -> bool:
        return self.python != ANY

    def holds_on(self, target: Target) -> bool:
        if self.accelerator not in (None, target.accelerator) or self.system not in (None, target.system):
            return False
        if self.capability_from and all(gpu.capability < Version(self.capability_from).release for gpu in target.gpus):
            return False
        if self.capability_below and not any(
            gpu.capability < Version(self.capability_below).release for gpu in target.gpus
        ):
            return False
        if self.glibc_below and not (target.glibc and Version(target.glibc) < Version(self.glibc_below)):
            return False
        return self.python == ANY or covers(self.python, Version(target.python_minor))


class Rule(NamedTuple):
    """While `package` is within `versions`, `other` must be within `allowed`. With no `other`, it must not be."""

    id: str
    package: str
    versions: str
    message: str
    evidence: str
    other: str | None = None
    allowed: str = ANY
    required: bool = False  # `other` must be installed too
    overrides_declared: bool = False  # `allowed` replaces what the package itself declares about `other`
    when_used: bool = False  # importing `package` is harmless, so the rule spares one that nobody asked for
    some_scripts: bool = False  # only some scripts meet it, so `check` warns unless both packages were asked for
    severity: Severity = "error"
    when: Condition = Condition()
    symptom: str = ""
    fix: str = ""
    derived: bool = False  # by `matrix refresh`

    def statement(self, version: object) -> str:
        return self.message.replace("{version}", str(version)).replace("{allowed}", in_words(self.allowed))


class BuildLimit(NamedTuple):
    """These `versions` of `package` fail under these `builds` of a torch within `torch`."""

    id: str
    package: str
    versions: str
    builds: list[str]
    message: str
    symptom: str
    fix: str
    evidence: str
    when: Condition
    torch: str = ANY
    severity: Severity = "error"

    def statement(self, version: object, build: object) -> str:
        return self.message.format(version=version, build=build)


class Coverage(NamedTuple):
    """One line of compat/packages.toml, which explains the fields."""

    newest: str = ""  # the newest release that a refresh has read
    floor: str | None = None
    torch_family: bool = False
    imports_if_found: tuple[str, ...] = ()
    imports_since: Mapping[str, str] = {}
    imports_below: Mapping[str, str] = {}
    requires: tuple[str, ...] | None = None
    modules: tuple[str, ...] = ()
    imports: tuple[str, ...] = ("",)
    runs: tuple[str, ...] = ()
    may_run: tuple[str, ...] = ()
    seldom_imported: bool = False
    inspect: bool = False
    binaries: bool = True

    def imported_by(self, version: str) -> Iterator[str]:
        """What this release imports if it finds it. One whose version is unknown may import them all."""
        for name in self.imports_if_found:
            with contextlib.suppress(InvalidVersion):
                if name in self.imports_since and not covers(f">={self.imports_since[name]}", Version(version)):
                    continue
                if name in self.imports_below and not covers(f"<{self.imports_below[name]}", Version(version)):
                    continue
            yield name


@dataclass(frozen=True, eq=False)  # comparing two would read every rule
class Matrix:
    date: str
    packages: Mapping[str, Coverage]
    torch: TorchBuilds
    stacks: Mapping[str, list[str]]
    rules: Mapping[str, list[Rule]] = field(default_factory=dict)  # by package
    build_limits: tuple[BuildLimit, ...] = ()
    suppliers: Mapping[str, str] = field(default_factory=dict)  # a module -> the one distribution that installs it

    def rules_for(self, name: str, version: Version, target: Target) -> Iterator[Rule]:
        """The rules that this release brings with it on `target`, apart from their `beside` condition."""
        for rule in self.rules.get(name, ()):
            if covers(rule.versions, version) and rule.when.holds_on(target):
                yield rule

    def cuda_rules(self, name: str, version: Version) -> list[Rule]:
        """The rules that say which CUDA this release links to."""
        rules = self.rules.get(name, ())
        return [rule for rule in rules if rule.when.torch_lacks_cuda and covers(rule.versions, version)]

    def is_torch_family(self, name: str) -> bool:
        return name in self.packages and self.packages[name].torch_family

    def is_newer(self, name: str, version: Version) -> bool:
        """Was this release of a covered package published after the matrix was made?"""
        newest = self.packages[name].newest if name in self.packages else ""
        return bool(newest) and not covers(f"<={newest}", version)

    def is_older(self, name: str, version: Version) -> bool:
        floor = self.packages[name].floor if name in self.packages else None
        return floor is not None and not covers(f">={floor}", version)

    def bystanders(self, installed: Mapping[str, str], available: Mapping[str, str]) -> list[str]:
        """The packages in `available` that `installed` would import unasked, directly or through one another."""
        reached, versions = set(installed), {**available, **installed}
        queue = [name for name in installed if name in self.packages]
        while queue:
            importer = queue.pop()
            found = [name for name in self.packages[importer].imported_by(versions[importer]) if name in available]
            queue += [name for name in found if name not in reached]
            reached.update(found)
        return [name for name in self.packages if name in reached and name not in installed]


def remedies_in(fix: str) -> list[Remedy]:
    """The alternatives in a rule's `fix` key, which compat/ separates with ", or "."""
    remedies = []
    for text in filter(None, fix.split(", or ")):
        requirement = re.match(r"([a-z0-9-]+)([<>=!~]|$)", text)
        kind = RemedyKind.REQUIREMENT if requirement else RemedyKind.OTHER
        remedies.append(Remedy(kind, text, requirement[1] if requirement else None))
    return remedies

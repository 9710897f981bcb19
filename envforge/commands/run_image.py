"""Make a notebook's venv a stand-in of its hosted image: the lock, and beside it what the notebook would find there."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from envforge.core.attempts import Attempt
from envforge.core.data import read_compat
from envforge.core.lock import Lock, LockedPackage
from envforge.core.target import Target
from envforge.core.validation import AddPackage
from envforge.matrix.load import load_matrix
from envforge.matrix.modules import distributions_of, popular_distribution

_ENDING = 2000  # characters of the output: an import that failed before those was an optional one
_MISSING = re.compile(r"No module named ['\"]?([\w.]+)|No package metadata was found for ([\w.-]+)")


@dataclass(frozen=True)
class Image:
    versions: Mapping[str, str]  # without a build's label
    imported: tuple[str, ...]  # the modules that the notebook imports

    @classmethod
    def of(cls, target: Target, imported: Iterable[str]) -> Image:
        own = read_compat("hosted.toml")["not-published"]
        versions = {name: version.partition("+")[0] for name, version in target.preinstalled.items() if name not in own}
        return cls(versions, tuple(imported))

    def beside(self, lock: Lock) -> list[str]:
        """The image's packages that the lock leaves alone, and that the notebook is likely to meet."""
        known = read_compat("hosted.toml")
        left = {name: version for name, version in self.versions.items() if name not in lock.remove}
        affordable = {name: version for name, version in left.items() if name not in known["too-large"]}
        used = {name: left[name] for name in map(self._supplier, self.imported) if name in left}
        found = load_matrix().bystanders(used | lock.versions, affordable)
        return sorted({*used, *found, *affordable.keys() & known["packages"]} - lock.versions.keys())

    def with_torch_family(self, lock: Lock) -> Lock:
        """The overlay with those of them that must be of one build with its torch, which only a solve can see to."""
        if not any(package.name == "torch" and package.preinstalled for package in lock.packages):
            return lock
        family = filter(load_matrix().is_torch_family, self.beside(lock))
        pins = (LockedPackage(name, self.versions[name], preinstalled=True) for name in family)
        return dataclasses.replace(lock, packages=(*lock.packages, *pins))

    def missed_by(self, attempt: Attempt, lock: Lock) -> set[str]:
        """The image's packages that a failed attempt asked for."""
        names = {self._supplier(module or name) for module, name in _MISSING.findall(attempt.output[-_ENDING:])}
        repairs = (repair for cause in attempt.causes for repair in cause.repairs)
        names |= {repair.package for repair in repairs if isinstance(repair, AddPackage)}
        return (names & self.versions.keys()) - {*lock.remove, *lock.versions}

    def _supplier(self, dotted: str) -> str:
        top = dotted.partition(".")[0]
        spelt = (canonicalize_name(name) for name in (dotted, top, f"python-{top}", f"py{top}"))
        names = (*distributions_of(dotted), popular_distribution(top), *spelt)
        return next((name for name in names if name and name in self.versions), "")

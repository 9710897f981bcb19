"""`--prebuilt`: CUDA extensions as wheels from the extension index, which has one folder for each build of torch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from packaging.version import Version

from envforge.core.data import read_compat
from envforge.core.distributions import DistFile
from envforge.core.errors import InputError
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.lock import Lock, LockedPackage
from envforge.core.mirrors import mirror
from envforge.core.rejection import Rejection, RejectionKind
from envforge.core.versions import ANY, covers
from envforge.index.client import Index
from envforge.matrix.builds import cuda_of, prebuilt_for
from envforge.matrix.modules import imports_table
from envforge.solver.policy import Policy

EXTENSION_INDEX = "https://wheels.astral.sh/simple"
NO_PREBUILT_WHEEL = Rejection(RejectionKind.OTHER_SOURCE, "has no prebuilt wheel for any torch that fits the target")


def extensions() -> Mapping[str, Mapping[str, Any]]:
    table: Mapping[str, Mapping[str, Any]] = read_compat("extensions.toml")["prebuilt"]
    return table


def built_against_torch() -> Mapping[str, list[str]]:
    """The packages whose source is compiled against the installed torch, each with what it requires."""
    table: Mapping[str, list[str]] = read_compat("extensions.toml")["built-against-torch"]
    return table


def compiles_on_install(name: str, version: Version) -> bool:
    """Whether installing this release's source compiles it against torch."""
    if name in extensions():
        return covers(extensions()[name].get("compiles", ANY), version)
    return name in built_against_torch()


def is_only_prebuilt(name: str) -> bool:
    """Whether the extension index has it, and the default index has not even its source."""
    return bool(extensions().get(name, {}).get("no-source"))


def extension_mirror() -> str | None:
    return mirror("ENVFORGE_EXTENSION_INDEX", EXTENSION_INDEX)


def with_chosen_wheels(policy: Policy, *, asked: bool, previous: Lock | None) -> Policy:
    """With every extension prebuilt if `--prebuilt` asks now, and else those that the earlier lock has so."""
    earlier = (package.name for package in (previous.packages if previous else ()) if is_prebuilt(package))
    return with_prebuilt(policy, extensions() if asked else earlier) if policy.extension_index else policy


def with_prebuilt(policy: Policy, names: Iterable[str]) -> Policy:
    """The `--forward` policy that takes these from the extension index too, as far as that is on and builds them."""
    wanted = frozenset(names).intersection(extensions())
    if not (wanted and policy.forward and policy.target.backend.uses_cuda and (url := extension_mirror())):
        return policy
    return dataclasses.replace(policy, extension_index=url, only_binary=policy.only_binary | wanted)


def is_prebuilt(package: LockedPackage) -> bool:
    return package.name in extensions() and prebuilt_for(Version(package.version)) is not None


def extension_index(*, asked: bool, previous: Lock | None) -> str | None:
    """The index, if `--prebuilt` asks for it now or asked for it when the earlier lock was made."""
    named = " ".join(previous.inputs) if previous else ""  # a wheel that the user named by URL asks for no index
    wheels = (package for package in (previous.packages if previous else ()) if is_prebuilt(package))
    used = any(wheel.url and wheel.url not in named for wheel in wheels)
    url = extension_mirror() if asked or used else None
    if asked and url is None:
        hint = "set ENVFORGE_EXTENSION_INDEX to its address or to a mirror's"
        raise InputError("usage", "--prebuilt needs the extension index, which is switched off", hint=hint)
    return url


class PrebuiltWheels:
    """What the extension index offers to one resolution."""

    def __init__(self, index: Index, policy: Policy) -> None:
        self._index, self._policy = index, policy
        self.releases = functools.cache(self._releases)

    def serves(self, name: str) -> bool:
        policy = self._policy
        # `--forward` takes some wheels unasked, which asks for no others.
        is_wanted = name in extensions() and (name in policy.only_binary or not policy.forward)
        return bool(policy.extension_index) and policy.target.backend.uses_cuda and is_wanted

    def files(self, name: str, version: Version) -> Sequence[DistFile] | Rejection:
        served = extensions()[name]["gpus"]
        capabilities = {gpu.name: "{}.{}".format(*gpu.capability) for gpu in self._policy.target.gpus}
        unserved = [f"{gpu} ({number})" for gpu, number in capabilities.items() if not covers(served, Version(number))]
        if unserved:
            needed = served.lstrip("=>") + (" or later" if served.startswith(">=") else "")
            reason = f"needs a GPU of capability {needed}, and so cannot run on the {', '.join(unserved)}"
            return Rejection(RejectionKind.WRONG_GPU, reason)
        return self.releases(name).get(version) or NO_PREBUILT_WHEEL

    def alternatives(self, names: Iterable[str]) -> list[Remedy]:
        served = filter(self.serves, dict.fromkeys(names))
        return [Remedy(RemedyKind.OTHER, extensions()[name]["instead"]) for name in served]

    def remarks(self, lock: Lock, newest_torch: Version) -> Iterator[Finding]:
        """`newest_torch` is the best that the user's own bounds and the target allow."""
        names = [package.name for package in lock.packages if self.serves(package.name) and is_prebuilt(package)]
        torch = next((package for package in lock.packages if package.name == "torch"), None)
        if not (names and torch):
            return
        series = Version(torch.version).release[:2]
        if torch.replaces:
            image = Version(torch.replaces).release[:2]
            if lacking := [name for name in names if image not in self._series(name)]:
                message = f"no prebuilt wheel of {', '.join(lacking)} fits the image's torch {torch.replaces}"
                finding = Finding("prebuilt-replaces-torch", "warning", (*lacking, "torch"), message)
                yield finding.with_remedies(self.alternatives(lacking), "; ")
        if (
            not self._policy.forward
            and series < newest_torch.release[:2]
            and series == max(set.intersection(*map(self._series, names)), default=())
        ):
            message = f"torch is held at {torch.version}, the newest release with prebuilt wheels of {', '.join(names)}"
            yield Finding("prebuilt-holds-torch", "info", ("torch", *names), message)

    def _series(self, name: str) -> set[tuple[int, ...]]:
        """The releases of torch that it has wheels for."""
        return {label.series for label in map(prebuilt_for, self.releases(name)) if label}

    def _releases(self, name: str) -> dict[Version, Sequence[DistFile]]:
        """The wheels for the very build that each release of torch would be; those for the newest torch first."""
        builds = dict(self._torch_builds())
        found: dict[Version, Sequence[DistFile]] = {}
        series: dict[Version, tuple[int, ...]] = {}
        for build in dict.fromkeys(builds.values()):
            for version, files in self._page(name, build).items():
                label = prebuilt_for(version)
                wheels = [file for file in files if file.is_wheel]
                if wheels and label and label.build == build == builds.get(label.series):
                    found[version], series[version] = wheels, label.series
        return dict(sorted(found.items(), key=lambda item: (series[item[0]], item[0]), reverse=True))

    def _torch_builds(self) -> Iterator[tuple[tuple[int, ...], str]]:
        target, channel, torch = self._policy.target, self._policy.channel, self._policy.matrix.torch
        image = Version(target.preinstalled.get("torch", "0") if target.overlay else "0")
        for release in torch.releases_on(target):
            version = image if image.release[:2] == release.series else Version(release.versions[-1])
            build = channel.build if channel.index_url else torch.build_of(version, target)
            if build and cuda_of(build) and covers(release.python, Version(target.python_minor)):
                yield release.series, build

    def _page(self, name: str, build: str) -> Mapping[Version, Sequence[DistFile]]:
        """A mirror may be named by its root or by its /simple folder."""
        root = str(self._policy.extension_index)
        folders = [root] if root.endswith("/simple") else [f"{root}/simple", root]
        pages = (self._index.releases(name, index_url=f"{folder}/{build}/") for folder in folders)
        return next(filter(None, pages), {})


def compile_remarks(lock: Lock) -> Iterator[Finding]:
    compiled = [
        package.name for package in lock.packages if package.from_source and not (package.url or package.preinstalled)
    ]
    names = [name for name in compiled if name in extensions()]
    if lock.target.backend.uses_cuda:
        if names:
            message = f"only source is on the index for {', '.join(names)}, and compiling it takes nvcc"
            yield Finding("prebuilt-available", "info", tuple(names), message, "lock with --prebuilt to take wheels")
    elif cuda_only := [name for name in names if name in imports_table()["only-for-cuda"]]:
        message = (
            f"only CUDA can compile and run {', '.join(cuda_only)}, which this target lacks, so installing will fail"
        )
        yield Finding("needs-cuda", "warning", tuple(cuda_only), message, "leave it out of this target's inputs")

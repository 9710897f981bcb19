"""Resolve inputs into a lock."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import datetime
import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.dates import ProjectDate
from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError, Origin
from envforge.core.findings import Finding, NoSolution
from envforge.core.lock import Lock, Locked, LockedPackage
from envforge.core.options import LockOptions
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.core.text import without_credentials
from envforge.formats.lock_inputs import add_recorded_options, spelled
from envforge.formats.requirement import parse_requirement
from envforge.index.client import Index
from envforge.index.selection import choose_indexes, indexes_of, logins_in, with_login, with_shipped_wheels
from envforge.matrix.assess import assess, misfit_bystanders
from envforge.matrix.load import load_matrix
from envforge.matrix.scope import uncovered
from envforge.resolver.channels import resolve
from envforge.resolver.findings import remarks
from envforge.resolver.own_torch import OWN_TORCH, own_torch_lost
from envforge.resolver.packages import image_versions, locked_packages
from envforge.resolver.policy import Policy
from envforge.resolver.prebuilt import extension_index, is_prebuilt
from envforge.resolver.refine import Refiner
from envforge.resolver.resolver import Resolved
from envforge.resolver.roots import effective, policy_for
from envforge.resolver.steering_notes import with_steering_notes

Refine = Callable[[Resolved], tuple[Resolved, list[Finding]]]


class Locker:
    """Its locks share their connections and what they have read, until it is closed."""

    def __init__(
        self, index: IndexSettings, reporter: Reporter, options: LockOptions | None = None, folder: Path = Path()
    ) -> None:
        self.reporter, self.options = reporter, options or LockOptions()
        is_upgrade = self.options.upgrade or bool(self.options.upgrade_packages)
        self.index = dataclasses.replace(index, refresh=index.refresh or is_upgrade)
        self.folder = folder  # where the lock will lie
        self.as_of: ProjectDate | None = None
        self._indexes: dict[IndexSettings, Index] = {}
        self._refiner = Refiner(self.options, reporter)
        self._open = contextlib.ExitStack()

    def __enter__(self) -> Locker:
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)

    def quiet(self) -> Locker:
        """The same without notes, for trials."""
        twin = copy.copy(self)
        twin.reporter, twin._refiner = Reporter(), copy.copy(self._refiner)
        return twin

    def keeps_pins_of(self, previous: Lock | None) -> bool:
        """Those of another date are the wrong ones."""
        return previous is not None and not self.options.upgrade and previous.as_of == self.as_of

    def lock(self, inputs: Inputs, target: Target, previous: Lock | None = None) -> Locked:
        """Keeps each pin of `previous` that still fits. Raises Unsolvable."""
        inputs, self._refiner.inspected = _without_implied_bounds(inputs), frozenset()
        options = self.options
        upgrades = [parse_requirement(text, Origin()) for text in options.upgrade_packages]
        if any(requirement.url for requirement in upgrades):
            raise InputError("usage", "-P takes a package's name", hint="name a URL or a path as an input")
        freed = frozenset(requirement.name for requirement in upgrades if requirement.name)
        pinned = previous if self.keeps_pins_of(previous) else None
        kept = pinned.versions if pinned else {}
        kept = {name: version for name, version in kept.items() if name not in freed} | inputs.preferred
        policy = policy_for(
            inputs,
            target,
            previous={name: Version(version) for name, version in kept.items()},
            from_image=frozenset(each.name for each in (previous.packages if previous else ()) if each.preinstalled),
            upgrade=freed,
            build_metadata=not options.no_build,
            exclude_newer=options.exclude_newer and parse_cutoff(options.exclude_newer),
            extension_index=extension_index(asked=options.prebuilt, previous=previous),
        )
        policy = self._with_date(policy)
        bounded = dataclasses.replace(
            inputs,
            requirements=[_at_locked_commit(requirement, previous, policy) for requirement in inputs.requirements],
            constraints=[*inputs.constraints, *upgrades],
        )
        refine = functools.partial(self._refiner.refine, bounded, self.as_of)
        lock, findings = self._resolve(bounded, policy, self.index, refine)
        in_force = set(map(id, effective(inputs.requirements, target)))
        lock = dataclasses.replace(
            lock,
            target=target,
            as_of=self.as_of,
            inputs=spelled([each for each in inputs.requirements if id(each) in in_force or each.marker], self.folder),
            constraints=spelled(inputs.constraints, self.folder),
            overrides=spelled(inputs.overrides, self.folder),
            prereleases=inputs.prereleases,
            only_binary=tuple(sorted(inputs.only_binary)),
            no_binary=tuple(sorted(inputs.no_binary)),
            not_inspected=self.not_inspected(inputs, target),
        )
        lock = with_steering_notes(lock, findings, pinned)
        if options.standalone and lock.overlay:
            lock, completed = self.complete(lock, None if previous and previous.overlay else policy.previous)
            about_the_image = ("platform-pin", "replaces-torch", OWN_TORCH)
            findings = (*completed, *(each for each in findings if each.rule not in about_the_image))
        return Locked(lock, findings)

    def _with_date(self, policy: Policy) -> Policy:
        """On an overlay the image outranks an inferred date, which the refiner then applies to the rest."""
        as_of, target = self.as_of, policy.target
        if as_of is None or (target.overlay and as_of.is_inferred):
            return policy
        if target.overlay and self.options.standalone:
            target = _without_image(target)
        return dataclasses.replace(policy, target=target, date=as_of.date, date_outranks_image=True)

    def not_inspected(self, inputs: Inputs, target: Target) -> tuple[str, ...]:
        """The requested packages that neither the matrix nor the latest attempt's inspection judged."""
        named = {each.name for each in effective(inputs.requirements, target) if each.name}
        return uncovered(named - self._refiner.inspected, load_matrix())

    def complete(self, overlay: Lock, previous: Mapping[str, Version] | None = None) -> Locked:
        """For an empty machine: the same pins, and the runtime of a build of torch that fits."""
        if not overlay.overlay:
            return Locked(overlay, ())
        is_runtime = load_matrix().torch.is_runtime
        reachable = [
            dataclasses.replace(each, url=each.url and with_login(each.url, overlay)) for each in overlay.packages
        ]
        # An empty machine may get another build of torch than the image has, and so other prebuilt wheels.
        if extensions := extension_index(asked=False, previous=overlay):
            reachable = [_any_build_of(each) if is_prebuilt(each) else each for each in reachable]
        inputs = Inputs(requirements=[pin_of(each) for each in reachable if not is_runtime(each.name)])
        add_recorded_options(inputs, overlay, self.folder)
        # The pin of the image's torch names no build, and must not pass for a choice of the default one.
        chosen = (each for each in overlay.packages if not (each.name == "torch" and each.preinstalled))
        pins = {**(previous or {}), **{each.name: Version(each.version) for each in chosen}}
        bare = _without_image(overlay.target)
        policy = policy_for(
            inputs, bare, previous=pins, build_metadata=not self.options.no_build, exclude_newer=overlay.exclude_newer
        )
        policy = dataclasses.replace(policy, extension_index=extensions)
        lock, findings = self._resolve(inputs, policy, indexes_of(overlay, self.index))
        via = {package.name: package.via for package in overlay.packages}
        packages = tuple(dataclasses.replace(each, via=via.get(each.name, each.via)) for each in lock.packages)
        findings = (*findings, *own_torch_lost(overlay, lock))
        return Locked(dataclasses.replace(overlay, packages=packages, overlay=False, left_out=()), findings)

    def _resolve(
        self, inputs: Inputs, policy: Policy, command_line: IndexSettings, refine: Refine | None = None
    ) -> Locked:
        target, matrix = policy.target, policy.matrix
        settings, hinted_build = choose_indexes(command_line, inputs)
        index = self._index(with_shipped_wheels(settings, target))
        resolved = resolve(inputs, policy, index, self.reporter, hinted_build=hinted_build)
        resolved, warnings = refine(resolved) if refine else (resolved, [])
        packages, left_out = locked_packages(resolved, [each for each in inputs.constraints if each.bound])
        versions = {name: str(pin.version) for name, pin in resolved.whole.pins.items()}
        unused = resolved.reader.unused - {package.name for package in packages}
        verdicts = assess(versions, target, matrix, job=versions.keys() - unused)
        if verdicts and verdicts[0].severity == "error":
            raise NoSolution(verdicts[0])
        misfits = misfit_bystanders(set(resolved.job.pins), versions, target, matrix)
        uninstalled = {requirement.name for requirement in inputs.uninstalls if requirement.name}
        lock = Lock(
            target,
            packages,
            matrix.date,
            remove=tuple(sorted({*resolved.remove, *misfits, *uninstalled} - versions.keys())),
            overlay=target.overlay,
            left_out=left_out,
            image_versions=image_versions(resolved, misfits),
            index_url=settings.index_url and without_credentials(settings.index_url),
            extra_index_urls=tuple(map(without_credentials, settings.extra_index_urls)),
            find_links=tuple(map(without_credentials, settings.find_links)),
            no_index=settings.no_index,
            index_order=settings.order,
            exclude_newer=policy.exclude_newer,
            logins=logins_in(settings, inputs),
        )
        # What only might go wrong with a package that nobody asked for, and that the lock leaves alone, is noise.
        relevant = [finding for finding in verdicts if finding.packages[0] in lock.versions]
        return Locked(lock, (*relevant, *warnings, *remarks(lock, resolved, misfits)))

    def index_for(self, inputs: Inputs, target: Target) -> Index:
        return self._index(with_shipped_wheels(choose_indexes(self.index, inputs).settings, target))

    def _index(self, settings: IndexSettings) -> Index:
        if settings not in self._indexes:
            self._indexes[settings] = self._open.enter_context(Index(settings, self.reporter))
        return self._indexes[settings]


def _without_image(target: Target) -> Target:
    return dataclasses.replace(target, overlay=False, preinstalled={}, platform_pins=())


def _without_implied_bounds(inputs: Inputs) -> Inputs:
    """Code sets hundreds of bounds, of which a few say it all."""
    code_bounds = [each for each in inputs.constraints if each.bound]
    if not code_bounds:
        return inputs
    from envforge.analysis.code.bounds import worth_recording

    written = (each for each in inputs.constraints if not each.bound)
    return dataclasses.replace(inputs, constraints=[*written, *worth_recording(code_bounds)])


def _any_build_of(package: LockedPackage) -> LockedPackage:
    return dataclasses.replace(package, version=Version(package.version).public, url=None)


def pin_of(package: LockedPackage) -> Requirement:
    text = f"{package.name}=={package.version}"
    from_torch_index = load_matrix().is_torch_family(package.name) and Version(package.version).local
    if package.url and not from_torch_index:
        hashes = tuple(f"sha256:{digest}" for digest in package.hashes)
        return Requirement(package.name, text, url=package.url, editable=package.editable, hashes=hashes)
    return Requirement(package.name, text, specifier=SpecifierSet(f"=={package.version}"))


def _at_locked_commit(requirement: Requirement, previous: Lock | None, policy: Policy) -> Requirement:
    """A branch moves on, but a pin stays until it is upgraded."""
    if not (
        previous and requirement.url and requirement.url.startswith("git+") and requirement.text in previous.inputs
    ):
        return requirement
    repository, fragment = _repository(requirement.url)
    for package in previous.packages:
        if package.url and package.name in policy.previous and requirement.name in (None, package.name):
            locked, within = _repository(package.url)
            if locked == without_credentials(repository) and within.partition("subdirectory")[2] in fragment:
                commit = package.url.partition("#")[0].rpartition("@")[2]
                return dataclasses.replace(requirement, url=f"{repository}@{commit}{fragment}")
    return requirement


def _repository(url: str) -> tuple[str, str]:
    """A git URL without its revision, and its fragment."""
    address, mark, fragment = url.partition("#")
    scheme, _, rest = address.partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host}{slash}{path.partition('@')[0]}", mark + fragment


def parse_cutoff(text: str) -> str:
    """A date, which counts to the end of its day in UTC, or a time; as UTC to the second."""
    spelled = f"{text}T23:59:59" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else re.sub(r"[zZ]$", "+00:00", text)
    try:
        moment = datetime.datetime.fromisoformat(spelled)
        utc = datetime.timezone.utc
        return moment.replace(tzinfo=moment.tzinfo or utc).astimezone(utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError):
        raise InputError(
            "usage", f"--exclude-newer cannot be {text!r}", hint="write 2026-03-31 or 2026-03-31T12:00:00Z"
        ) from None

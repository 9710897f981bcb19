"""Resolve inputs into a lock."""

from __future__ import annotations

import dataclasses
import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from urllib.parse import quote

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.distributions import DirectSource, IndexSettings
from envforge.core.errors import InputError, NetworkError, Origin, Refusal
from envforge.core.findings import Finding, worst_first
from envforge.core.lock import Lock, Locked, LockedPackage
from envforge.core.options import LockOptions
from envforge.core.reporting import Reporter
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.core.text import without_credentials
from envforge.core.versions import covers
from envforge.formats.locations import local_path, portable
from envforge.formats.requirement import parse_requirement
from envforge.index.client import Index
from envforge.index.selection import choose_indexes, indexes_of, logins_in, with_login, with_shipped_wheels
from envforge.matrix.assess import judge, misfit_bystanders
from envforge.matrix.load import load_matrix
from envforge.resolver.catalog import Catalog
from envforge.resolver.channels import resolve
from envforge.resolver.conflict import NoSolution
from envforge.resolver.findings import other_python_wanted, remarks
from envforge.resolver.model import Candidate, DependencyKind, Edge
from envforge.resolver.policy import Policy
from envforge.resolver.resolver import Resolved
from envforge.resolver.roots import effective, policy_for


@dataclass(frozen=True)
class Locker:
    index: IndexSettings  # as the command line gave them
    reporter: Reporter
    options: LockOptions = dataclasses.field(default_factory=LockOptions)
    folder: Path = Path()  # where the lock will lie
    finds_way_out: bool = True  # after a conflict, which takes many more resolutions

    def lock(self, inputs: Inputs, target: Target, previous: Lock | None = None) -> Locked:
        """Keeps each pin of `previous` that still fits. Raises NoSolution."""
        inputs = inputs.on(target)
        if not (inputs.programs or any(requirement.bound for requirement in inputs.constraints)):
            return self._lock_or_advise(inputs, target, previous)
        from envforge.remedies.code import lock_with_code

        lockers = iter([self])
        quiet = dataclasses.replace(self, reporter=Reporter())  # for the trials after a failure
        return lock_with_code(
            lambda some, on: next(lockers, quiet)._lock(some, on, previous), inputs, target, self.reporter
        )

    def _lock_or_advise(self, inputs: Inputs, target: Target, previous: Lock | None) -> Locked:
        def locks(other: Target) -> bool:
            self.reporter.status(f"Trying Python {other.python_minor}")
            try:
                dataclasses.replace(self, reporter=Reporter(), finds_way_out=False)._lock(inputs, other, None)
            except (Refusal, NetworkError):
                return False
            return True

        try:
            return self._lock(inputs, target, previous)
        except NoSolution as failure:
            from envforge.remedies.targets import with_other_python

            finding = with_other_python(failure.findings[0], target, locks)
            raise NoSolution(_with_fix_command(finding, inputs)) from None

    def _lock(self, inputs: Inputs, target: Target, previous: Lock | None) -> Locked:
        options = self.options
        upgrades = [parse_requirement(text, Origin()) for text in options.upgrade_packages]
        if any(requirement.url for requirement in upgrades):
            raise InputError("usage", "-P takes a package's name", hint="name a URL or a path as an input")
        freed = frozenset(requirement.name for requirement in upgrades if requirement.name)
        kept = {} if previous is None or options.upgrade else previous.versions
        policy = policy_for(
            inputs,
            target,
            previous={name: Version(version) for name, version in kept.items() if name not in freed},
            upgrade=freed,
            build_metadata=not options.no_build,
            exclude_newer=options.exclude_newer and parse_cutoff(options.exclude_newer),
        )
        bounded = dataclasses.replace(
            inputs,
            requirements=[_at_locked_commit(requirement, previous, policy) for requirement in inputs.requirements],
            constraints=[*inputs.constraints, *upgrades],
        )
        settings = dataclasses.replace(self.index, refresh=options.upgrade or bool(upgrades))
        lock, findings = self._resolve(bounded, policy, settings)
        in_force = set(map(id, effective(inputs.requirements, target)))
        lock = dataclasses.replace(
            lock,
            target=target,
            inputs=self._spelled([each for each in inputs.requirements if id(each) in in_force or each.marker]),
            constraints=self._spelled(inputs.constraints),
        )
        if options.standalone and lock.overlay:
            lock, completed = self.complete(lock, previous=policy.previous)
            findings = (*completed, *(each for each in findings if each.rule not in ("platform-pin", "replaces-torch")))
        return Locked(lock, worst_first([*inputs.findings, *other_python_wanted(inputs, target), *findings]))

    def complete(self, overlay: Lock, previous: Mapping[str, Version] | None = None) -> Locked:
        """For an empty machine: the same pins, and the runtime of a build of torch that fits."""
        if not overlay.overlay:
            return Locked(overlay, ())
        is_runtime = load_matrix().torch.is_runtime
        reachable = [
            dataclasses.replace(each, url=each.url and with_login(each.url, overlay)) for each in overlay.packages
        ]
        inputs = Inputs(requirements=[pin_of(each) for each in reachable if not is_runtime(each.name)])
        pins = {**(previous or {}), **{name: Version(version) for name, version in overlay.versions.items()}}
        bare = dataclasses.replace(overlay.target, overlay=False, preinstalled={}, platform_pins=())
        policy = policy_for(
            inputs, bare, previous=pins, build_metadata=not self.options.no_build, exclude_newer=overlay.exclude_newer
        )
        lock, findings = self._resolve(inputs, policy, indexes_of(overlay, self.index))
        via = {package.name: package.via for package in overlay.packages}
        packages = tuple(dataclasses.replace(each, via=via.get(each.name, each.via)) for each in lock.packages)
        return Locked(dataclasses.replace(overlay, packages=packages, overlay=False, left_out=()), findings)

    def _resolve(self, inputs: Inputs, policy: Policy, command_line: IndexSettings) -> Locked:
        target, matrix = policy.target, policy.matrix
        settings, hinted_build = choose_indexes(command_line, inputs)
        with Index(with_shipped_wheels(settings, target), self.reporter) as index:
            resolved = resolve(
                inputs, policy, index, self.reporter, hinted_build=hinted_build, finds_way_out=self.finds_way_out
            )
            packages, left_out = locked_packages(resolved, [each for each in inputs.constraints if each.bound])
        versions = {name: str(pin.version) for name, pin in resolved.whole.pins.items()}
        unused = resolved.reader.unused - {package.name for package in packages}
        verdicts = judge(versions, target, matrix, unused=unused)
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
            index_url=settings.index_url and without_credentials(settings.index_url),
            extra_index_urls=tuple(map(without_credentials, settings.extra_index_urls)),
            find_links=tuple(map(without_credentials, settings.find_links)),
            no_index=settings.no_index,
            exclude_newer=policy.exclude_newer,
            logins=logins_in(settings, inputs),
        )
        # What only might go wrong with a package that nobody asked for, and that the lock leaves alone, is noise.
        relevant = [finding for finding in verdicts if finding.packages[0] in lock.versions]
        return Locked(lock, (*relevant, *remarks(lock, resolved, misfits)))

    def _spelled(self, requirements: Sequence[Requirement]) -> tuple[str, ...]:
        """As written, but with a path relative to the lock."""

        def spell(requirement: Requirement) -> str:
            text = requirement.text
            if requirement.url and local_path(requirement.url):
                text = portable(requirement.url, self.folder)
                text += f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
                text += f" ; {requirement.marker}" if requirement.marker else ""
            return f"-e {text}" if requirement.editable else text

        return tuple(dict.fromkeys(map(spell, requirements)))


def _with_fix_command(failure: Finding, inputs: Inputs) -> Finding:
    """In an old pinned file no one change is enough, and a conflict shows only the first."""
    file = failure.origin.file
    pinned = [
        requirement for requirement in inputs.requirements if requirement.origin.file == file and requirement.specifier
    ]
    if not file or len(pinned) < 2 or "change " in failure.fix or "check the name" in failure.fix:
        return failure
    return dataclasses.replace(failure, fix=f"{failure.fix}; or let `envforge check --fix` move the pins in {file}")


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


def locked_packages(
    resolved: Resolved, bounds: Sequence[Requirement] = ()
) -> tuple[tuple[LockedPackage, ...], tuple[str, ...]]:
    """The packages, and the names of those that only the image can supply."""
    pins = resolved.whole.pins
    names = _to_install(resolved)
    incoming: dict[str, list[Edge]] = {name: [] for name in names}
    for edge in resolved.whole.edges:
        if edge.dependency.name in names and (edge.parent is None or edge.parent.name in names):
            incoming[edge.dependency.name].append(edge)
    left_out = tuple(name for name in sorted(names) if not (pins[name].files or pins[name].source))
    packages = tuple(
        _locked(pins[name], incoming[name], resolved, bounds) for name in sorted(names) if name not in left_out
    )
    return packages, left_out


def _to_install(resolved: Resolved) -> set[str]:
    """The job, what else must change in the image, and all that those need. A bystander that stays needs no line."""
    dependencies: dict[str, list[str]] = {}
    for dependency, parent in resolved.whole.edges:
        if parent:
            dependencies.setdefault(parent.name, []).append(dependency.name)
    queue = [name for name, pin in resolved.whole.pins.items() if name in resolved.job.pins or not pin.preinstalled]
    names = set(queue)
    while queue:
        found = set(dependencies.get(queue.pop(), ())) - names
        names |= found
        queue += found
    return names


def _locked(pin: Candidate, edges: list[Edge], resolved: Resolved, bounds: Sequence[Requirement]) -> LockedPackage:
    assert pin.version
    catalog = resolved.catalog
    # The variant's page is no index to an installer, so a lock points at the one file.
    files = pin.files[:1] if pin.from_torch_index else pin.files
    files = tuple(file._replace(sha256=catalog.index.sha256(file)) for file in files)
    image = catalog.image_version(pin.name)
    return LockedPackage(
        pin.name,
        # The public version lets the image change its build, as Colab did from cu128 to cu130.
        pin.version.public if pin.preinstalled else str(pin.version),
        files,
        url=_url(pin.source) if pin.source else files[0].url if pin.from_torch_index else None,
        editable=any(edge.dependency.requirement and edge.dependency.requirement.editable for edge in edges),
        via=tuple(sorted({*_reasons(pin, edges), *_deciding_bounds(pin, bounds, catalog)})) or ("the image",),
        preinstalled=pin.preinstalled,
        replaces=str(image) if image and not pin.preinstalled else None,
        from_source=not (files and files[0].is_wheel),
    )


def _url(source: DirectSource) -> str:
    url = f"{source.url}@{source.commit}" if source.commit else source.url
    return f"{url}#subdirectory={quote(source.subdirectory)}" if source.subdirectory else url


def _deciding_bounds(pin: Candidate, bounds: Sequence[Requirement], catalog: Catalog) -> Iterator[str]:
    """The code's bounds that rule out the newest release or the image's."""
    for requirement in bounds:
        if requirement.bound and requirement.name == pin.name and not pin.source:
            versions, use, where, _ = requirement.bound
            rivals = filter(None, (catalog.image_version(pin.name), *catalog.versions(pin.name)[:1]))
            if not all(covers(versions, rival) for rival in rivals):
                yield f"{where}: {use} needs {versions.replace(', ', ',')}"


def _reasons(pin: Candidate, edges: list[Edge]) -> Iterator[str]:
    declaring = {parent.name for dependency, parent in edges if parent and dependency.kind is DependencyKind.DECLARED}
    for dependency, parent in edges:
        if dependency.requirement and dependency.requirement.bound:
            continue
        if dependency.requirement:
            file = dependency.requirement.origin.file
            yield PurePath(file).name.replace(",", "") if file else "the command line"
        elif dependency.kind is DependencyKind.STACK:
            yield "the target"
        elif dependency.kind is DependencyKind.BYSTANDER and not pin.preinstalled:
            yield "the image (its version does not fit)"
        elif parent and parent.name != pin.name:
            undeclared = dependency.rule and parent.name not in declaring
            yield f"{parent.name} [{dependency.rule.id}]" if dependency.rule and undeclared else parent.name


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

"""The problem that the solver gets, and how the user's requirements become its constraints."""

from __future__ import annotations

import dataclasses
import datetime
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envforge.core.distributions import DirectSource, UnusableFile
from envforge.core.errors import InputError, Refusal
from envforge.core.lock import LearnedBound
from envforge.core.requirements import Inputs, Requirement
from envforge.core.versions import ANY, alternatives, is_version, without_label
from envforge.index.client import Index
from envforge.matrix.builds import label_of
from envforge.matrix.model import Matrix
from envforge.solver.constraints import Constraint, Strength, Why
from envforge.solver.files import FileSelector
from envforge.solver.policy import Channel, Dating, Freed, Overrides, Policy
from envforge.solver.versions import ALL_VERSIONS, VersionSet, only, ruled, specified
from envforge.targets.markers import effective


@dataclass(frozen=True)
class TorchBuild:
    """What the user said of torch's build, and how far the choice of it has come."""

    demanded: str | None = None  # by --torch-build or a pin
    hinted: str | None = None  # by the URL of an index; it is only preferred
    is_open: bool = False  # the solver is to choose the channel; else the policy's stands
    fallback: str = ""  # why the chosen channel is not the best one, if it is not


@dataclass(frozen=True)
class Problem:
    """All that decides a solution. A way out of an objection is another problem, made by the methods here."""

    policy: Policy
    constraints: tuple[Constraint, ...]
    torch: TorchBuild = TorchBuild()
    firm: Strength = Strength.CHOICE  # a weaker constraint gives way in a conflict

    @functools.cached_property
    def roots(self) -> list[Constraint]:
        """The constraints that hold whatever is chosen."""
        return [constraint for constraint in self.constraints if constraint.when is None]

    def allows(self, versions: Mapping[str, Version], name: str) -> bool:
        """Whether a package's version meets every constraint that links it to the code or to the other `versions`."""
        for constraint in self.constraints:
            when, use = constraint.when, constraint.requirement
            if when and name in (constraint.name, when.package):
                applies = when.package in versions and versions[when.package] in when.versions
            else:
                applies = bool(constraint.name == name and use and use.bound)
            if applies and constraint.name in versions and versions[constraint.name] not in constraint.versions:
                return False
        return True

    def adding(self, constraints: Iterable[Constraint]) -> Problem:
        return dataclasses.replace(self, constraints=(*self.constraints, *constraints))

    def without(self, is_dropped: Callable[[Constraint], bool]) -> Problem:
        kept = (constraint for constraint in self.constraints if not is_dropped(constraint))
        return dataclasses.replace(self, constraints=tuple(kept))

    def written(self, name: str) -> list[Requirement]:
        """The user's lines that bound a package's version. A URL is none, nor is a name in their code."""
        lines = (root.reason for root in self.roots if root.name == name and not root.extra)
        return [line for line in lines if isinstance(line, Requirement) and line.specifier and not line.url]

    def freeing(
        self, name: str, why: str = "", within: VersionSet = ALL_VERSIONS, line: Requirement | None = None
    ) -> Problem:
        """With the user's bounds on a package as a preference, and `within` in their place. `line` picks one."""
        lines = [line] if line else self.written(name)
        if not lines:
            return self
        asked = functools.reduce(SpecifierSet.__and__, (without_label(freed.specifier) for freed in lines))
        constraints = (
            dataclasses.replace(known, versions=within) if any(known.reason is freed for freed in lines) else known
            for known in self.constraints
        )
        hashes = {other: digests for other, digests in self.policy.hashes.items() if other != name}
        problem = self.with_policy(freed={**self.policy.freed, name: Freed(asked, why)}, hashes=hashes)
        return dataclasses.replace(problem, constraints=tuple(constraints))

    def leaving_out(self, name: str, why: str) -> Problem:
        """Without the user's request for a package. Another package may still need it."""
        constraints = (
            dataclasses.replace(known, versions=ALL_VERSIONS, optional=True, source=None)
            if known.name == name and isinstance(known.reason, Requirement)
            else known
            for known in self.constraints
        )
        problem = self.with_policy(freed={**self.policy.freed, name: Freed(SpecifierSet(), why, is_left_out=True)})
        return dataclasses.replace(problem, constraints=tuple(constraints))

    def choosing(self, name: str, version: Version, *, optional: bool = True) -> Problem:
        """With the package at this version, in place of what was chosen for it before."""
        rest = self.without(lambda constraint: constraint.name == name and constraint.reason is Why.CHOSEN)
        return rest.adding([Constraint(name, only(version), Why.CHOSEN, Strength.PREFERENCE, optional)])

    def reopened(self) -> Problem:
        """Without the holds on earlier choices."""
        return self.without(lambda constraint: constraint.strength is Strength.CHOICE)

    def on_any_channel(self) -> Problem:
        return dataclasses.replace(self, torch=dataclasses.replace(self.torch, is_open=True))

    def on_channel(self, channel: Channel, fallback: str) -> Problem:
        torch = dataclasses.replace(self.torch, is_open=False, fallback=fallback)
        return dataclasses.replace(self.with_policy(channel=channel), torch=torch)

    def yielding_below(self, firm: Strength) -> Problem:
        return dataclasses.replace(self, firm=firm)

    def with_policy(self, **changes: Any) -> Problem:
        return dataclasses.replace(self, policy=dataclasses.replace(self.policy, **changes))

    def dated(
        self,
        date: datetime.date,
        exceptions: Mapping[str, datetime.date | None] | None = None,
        *,
        outranks_image: bool = False,
        over_image: frozenset[str] = frozenset(),
    ) -> Problem:
        """With the releases of `date` tried first."""
        asked = [root for root in self.roots if root.is_asked_for]
        named = frozenset(root.name for root in asked if not root.optional)
        pinned = frozenset(root.name for root in asked if root.versions.is_exact)
        return self.with_policy(dating=Dating(date, exceptions or {}, outranks_image, named, over_image, pinned))

    def redated(self, dates: Mapping[str, datetime.date | None], over_image: frozenset[str] = frozenset()) -> Problem:
        """With other dates for some packages of a dated problem."""
        dating = self.policy.dating
        assert dating
        exceptions, over_image = {**dating.exceptions, **dates}, dating.over_image | over_image
        return self.with_policy(dating=dataclasses.replace(dating, exceptions=exceptions, over_image=over_image))


def problem_for(
    inputs: Inputs, policy: Policy, index: Index, hinted_build: str | None, learned: Sequence[LearnedBound] = ()
) -> Problem:
    """The problem of locking the inputs, with the build of torch still to be chosen."""
    constraints = constraints_for(inputs, policy, lambda line: direct_source(line, policy, index), learned)
    return Problem(policy, constraints, TorchBuild(demanded_build(inputs, policy), hinted_build, is_open=True))


def constraints_for(
    inputs: Inputs,
    policy: Policy,
    read_source: Callable[[Requirement], DirectSource],
    learned: Sequence[LearnedBound] = (),
) -> tuple[Constraint, ...]:
    """The constraints that the inputs, the learned bounds and the target set."""
    constraints: list[Constraint] = []
    for requirement in with_overrides(effective(inputs.requirements, policy.target), policy.overrides):
        constraints += _of_line(requirement, policy, read_source, optional=False)
    for requirement in effective([line for line in inputs.constraints if not line.bound], policy.target):
        constraints += _of_line(requirement, policy, read_source, optional=True)
    for bound in learned:
        constraints.append(
            Constraint(bound.name, specified(alternatives(bound.versions)[-1]), bound, optional=not bound.added)
        )
    constraints = [_met_by_own_build(constraint, policy) for constraint in constraints]
    # A URL leaves no version to choose, and its version says little about its names.
    located = {constraint.name for constraint in constraints if constraint.source}
    constraints += [code_constraint(use) for use in inputs.constraints if use.bound and use.name not in located]
    if policy.obey_matrix:
        named = {constraint.name for constraint in constraints if not constraint.optional}
        always = (*policy.matrix.stacks["always"], *policy.target.backend.packages)
        constraints += [Constraint(name, ALL_VERSIONS, Why.TARGET) for name in always if name not in named]
    # A URL must be known before a plain mention of the same name sends the solver to the index.
    return tuple(sorted(constraints, key=lambda constraint: constraint.source is None))


def code_constraint(use: Requirement, strength: Strength = Strength.USER) -> Constraint:
    """The constraint that a name in the user's code sets."""
    assert use.name
    assert use.bound
    return Constraint(use.name, ruled(use.bound.versions), use, strength, optional=True)


def with_overrides(requirements: Sequence[Requirement], overrides: Overrides) -> list[Requirement]:
    """The requirements, with each overridden one replaced."""

    def in_place_of(written: Requirement) -> Sequence[Requirement]:
        own = overrides.get(written.name or "")
        # A conflict names its culprits by identity, so an override stays the object that it is.
        return [written] if own is None or any(override is written for override in own) else own

    return [line for written in requirements for line in in_place_of(written)]


def _of_line(
    requirement: Requirement, policy: Policy, read_source: Callable[[Requirement], DirectSource], *, optional: bool
) -> Iterator[Constraint]:
    """A constraint on the package, then one on each of its extras."""
    source = read_source(requirement) if requirement.url else None
    name = source.metadata.name if source else requirement.name
    assert name
    if requirement.name not in (None, name):
        raise InputError(
            "wrong-name",
            f"this requirement says {requirement.name}, but what it points to is {name}",
            hint=f"write `{name} @ ...`",
            origin=requirement.origin,
        )
    versions = specified(requirement.specifier)
    if pinned_build(requirement, policy.matrix):
        # The build is the channel's business: the default index has the same wheel with no label.
        versions = specified(without_label(requirement.specifier))
    for extra in (None, *sorted(() if optional else requirement.extras)):  # a constraint file adds no extra
        yield Constraint(name, versions, requirement, Strength.USER, optional, extra, source)


def _met_by_own_build(constraint: Constraint, policy: Policy) -> Constraint:
    """Let `torch>=2.15` accept an image's own `2.15.0a0+...`, which sorts below 2.15.

    This is only for the user's bounds. An installer would hold a package's own bounds against the lock.
    """
    target, listed = policy.target, policy.target.preinstalled.get(constraint.name, "")
    if not (policy.obey_matrix and target.overlay and policy.matrix.is_torch_family(constraint.name)):
        return constraint
    own = Version(listed) if is_version(listed) else None
    if not (own and own.is_prerelease and own.local and Version(own.base_version) in constraint.versions):
        return constraint
    return dataclasses.replace(constraint, versions=constraint.versions.with_version(own))


def direct_source(requirement: Requirement, policy: Policy, index: Index) -> DirectSource:
    """Read what a requirement's URL or path holds."""
    assert requirement.url
    filename = unquote(urlsplit(requirement.url).path.rpartition("/")[2])
    if filename.endswith(".whl") and (misfit := FileSelector(policy).wheel_misfit(filename)):
        raise Refusal(
            "wrong-wheel",
            f"{filename} {misfit}",
            hint=instead_of_wheel(requirement, policy),
            origin=requirement.origin,
        )
    try:
        source = index.direct(requirement.url, build=policy.build_metadata, python=policy.target.python_minor)
    except UnusableFile as error:
        raise Refusal(
            "unusable-source",
            f"cannot read the metadata of {requirement.text}: {error}",
            hint="point to a wheel" + ("" if policy.build_metadata else ", or drop --no-build"),
            origin=requirement.origin,
        ) from error
    if source.file and requirement.hashes and f"sha256:{source.file.sha256}" not in requirement.hashes:
        raise Refusal(
            "wrong-hash",
            f"{requirement.text} has the hash sha256:{source.file.sha256}, which is not one of yours",
            hint="the file changed: check why before you accept the new hash",
            origin=requirement.origin,
        )
    return source


def instead_of_wheel(requirement: Requirement, policy: Policy) -> str:
    """The advice for a wheel that does not fit. Where no release may be on the target, asking by name is no use."""
    for rule in policy.matrix.rules.get(requirement.name or "", ()):
        is_bar = rule.other is None and rule.versions == ANY and rule.severity == "error" and not rule.when.beside
        if is_bar and rule.fix and rule.when.holds_on(policy.target):
            return rule.fix
    return f"use a wheel for the target, or ask for {requirement.name or 'the package'} by name"


def demanded_build(inputs: Inputs, policy: Policy) -> str | None:
    """The torch build that `--torch-build` or a pin such as `torch==2.6.0+cu126` demands."""
    build, said_by = policy.target.torch_build, "--torch-build"
    for requirement in effective([*inputs.constraints, *inputs.requirements], policy.target):
        pinned = pinned_build(requirement, policy.matrix)
        if pinned and build not in (None, pinned):
            raise Refusal(
                "mixed-builds",
                f"{requirement.text} is a {pinned} build, but {said_by} asks for {build}",
                hint="the torch family must be one build: drop the `+` labels and let envforge choose",
                origin=requirement.origin,
            )
        if pinned:
            build, said_by = pinned, requirement.text
    return build


def pinned_build(requirement: Requirement, matrix: Matrix) -> str | None:
    """The build of the torch family that a pin names, such as `cu126`."""
    if requirement.name is None or not matrix.is_torch_family(requirement.name):
        return None
    try:
        pins = [
            Version(clause.version)
            for clause in requirement.specifier
            if clause.operator == "==" and "+" in clause.version
        ]
    except InvalidVersion:
        return None
    return next(filter(None, map(label_of, pins)), None)

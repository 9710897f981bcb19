"""The user's requirements and the target's own, as needs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.version import InvalidVersion, Version

from envforge.core.distributions import DirectSource, UnusableFile
from envforge.core.errors import InputError, Refusal
from envforge.core.requirements import Inputs, Requirement
from envforge.core.target import Target
from envforge.core.versions import ANY, covers, without_label
from envforge.index.client import Index
from envforge.matrix.builds import label_of
from envforge.matrix.load import load_matrix
from envforge.matrix.model import Matrix
from envforge.resolver.files import FileSelector
from envforge.resolver.model import Dependency, DependencyKind, specified
from envforge.resolver.overrides import overridden_roots
from envforge.resolver.own_torch import met_by_own_build
from envforge.resolver.policy import Policy
from envforge.targets.tags import marker_environment


def policy_for(inputs: Inputs, target: Target, **choices: Any) -> Policy:
    """The policy that the inputs' own options spell. What they uninstall is no longer in the image."""
    gone = {requirement.name for requirement in inputs.uninstalls} - {
        requirement.name for requirement in inputs.requirements
    }
    preinstalled = {name: version for name, version in target.preinstalled.items() if name not in gone}
    hashes = {
        requirement.name: frozenset(digest.removeprefix("sha256:") for digest in requirement.hashes)
        for requirement in effective(inputs.requirements, target)
        if requirement.name
        and requirement.hashes
        and all(digest.startswith("sha256:") for digest in requirement.hashes)
    }
    overrides = applicable(inputs.overrides, target)
    overridden = {each.name for each in inputs.overrides if each.name}
    asked = {requirement.name or "" for requirement in effective(inputs.requirements, target)}
    return Policy(
        dataclasses.replace(target, preinstalled=preinstalled, plugin=None).with_backend_for(asked),
        load_matrix(),
        prereleases=inputs.prereleases,
        no_binary=frozenset(inputs.no_binary),
        only_binary=frozenset(inputs.only_binary),
        hashes=hashes,
        overrides={name: [each for each in overrides if each.name == name] for name in overridden},
        **choices,
    )


def effective(requirement: Sequence[Requirement], target: Target) -> list[Requirement]:
    """Those whose markers hold, less any that a later install command in a notebook pins anew."""
    holding = applicable(requirement, target)
    last_word = {each.name: each.step for each in holding if each.specifier or each.url or each.upgrade}
    return [each for each in holding if each.name is None or each.step >= last_word.get(each.name, 0)]


def applicable(requirement: Sequence[Requirement], target: Target) -> list[Requirement]:
    environment = {**marker_environment(target), "extra": ""}
    return [each for each in requirement if _holds(each, environment)]


def _holds(requirement: Requirement, environment: dict[str, str]) -> bool:
    try:
        return requirement.marker is None or requirement.marker.evaluate(environment)
    except (UndefinedComparison, UndefinedEnvironmentName) as error:
        raise InputError(
            "invalid-marker", f"this marker cannot be evaluated: {error}", hint="see PEP 508", origin=requirement.origin
        ) from error


def root_dependencies(inputs: Inputs, policy: Policy, pin: Callable[[Requirement], DirectSource]) -> list[Dependency]:
    """`pin` tells what a URL or path holds."""
    dependencies: list[Dependency] = []
    for requirement in overridden_roots(effective(inputs.requirements, policy.target), policy.overrides):
        dependencies += _dependencies(requirement, policy, pin, optional=False)
    for requirement in effective([each for each in inputs.constraints if not each.bound], policy.target):
        dependencies += _dependencies(requirement, policy, pin, optional=True)
    dependencies = [met_by_own_build(dependency, policy) for dependency in dependencies]
    # A URL leaves no version to choose, and its version says little about its names.
    located = {dependency.name for dependency in dependencies if dependency.source}
    for requirement in inputs.constraints:
        if requirement.bound and requirement.name and requirement.name not in located:
            versions = requirement.bound.versions
            accepts = functools.partial(covers, versions)
            dependencies.append(
                Dependency(
                    requirement.name, DependencyKind.USER, accepts, versions, optional=True, requirement=requirement
                )
            )
    if policy.obey_matrix:
        stacks = policy.matrix.stacks
        named = {dependency.name for dependency in dependencies if not dependency.optional}
        for name in (*stacks["always"], *policy.target.backend.packages):
            dependencies += [] if name in named else [Dependency(name, DependencyKind.STACK, lambda _: True)]
    # A URL must be known before a plain mention of the same name sends the resolver to the index.
    return sorted(dependencies, key=lambda dependency: dependency.source is None)


def _dependencies(
    requirement: Requirement, policy: Policy, pin: Callable[[Requirement], DirectSource], *, optional: bool
) -> Iterator[Dependency]:
    source = pin(requirement) if requirement.url else None
    name = source.metadata.name if source else requirement.name
    assert name
    if requirement.name not in (None, name):
        raise InputError(
            "wrong-name",
            f"this requirement says {requirement.name}, but what it points to is {name}",
            hint=f"write `{name} @ ...`",
            origin=requirement.origin,
        )
    specifier = requirement.specifier
    if policy.obey_matrix and pinned_build(requirement, policy.matrix):
        # The build is the channel's business: the default index has the same wheel with no label.
        specifier = without_label(specifier)
    return specified(
        name,
        specifier,
        frozenset() if optional else requirement.extras,  # a constraint adds no extra
        DependencyKind.USER,
        optional=optional,
        source=source,
        requirement=requirement,
    )


def direct_source(requirement: Requirement, policy: Policy, index: Index) -> DirectSource:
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

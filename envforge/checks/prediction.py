"""What pip would install: the newest allowed, the image's packages kept, one command after another, no matrix."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from envforge.checks.installability import conflict_finding, displaced_dependency, hazards, wheelless_release
from envforge.checks.urls import read_source, wheel_version
from envforge.checks.wheels import only_system, pythons_served
from envforge.core.distributions import DirectSource
from envforge.core.errors import NetworkError
from envforge.core.findings import Finding
from envforge.core.requirements import Inputs, Requirement, exact_version
from envforge.core.target import Target
from envforge.core.versions import without_label
from envforge.index.client import Index
from envforge.matrix.load import load_matrix
from envforge.resolver.catalog import Catalog
from envforge.resolver.findings import passed_over, surprises
from envforge.resolver.locker import parse_cutoff
from envforge.resolver.model import Candidate, Conflict, Edge, Solution
from envforge.resolver.overrides import overridden_roots
from envforge.resolver.policy import Policy
from envforge.resolver.resolver import Resolver
from envforge.resolver.roots import applicable, pinned_build, policy_for, root_dependencies

MAX_CONFLICTS = 40


@dataclass
class Prediction:
    installed: dict[str, Candidate] = field(default_factory=dict)  # all that the inputs need
    assumed: dict[str, str] = field(default_factory=dict)  # pins that could not be resolved, taken at their word
    unknown: set[str] = field(default_factory=set)  # asked for, but at a version that could not be worked out
    asked: dict[str, Requirement] = field(default_factory=dict)  # the user's own last word on a package
    brought_by: dict[str, Requirement] = field(default_factory=dict)  # the requirement that leads to each package
    edges: list[Edge] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unreadable: list[Requirement] = field(default_factory=list)  # URLs and paths that could not be followed
    unbuilt: list[Candidate] = field(default_factory=list)  # source releases whose dependencies are unknown
    offline_miss: NetworkError | None = None
    imported: set[str] = field(default_factory=set)  # what the code is sure to import
    not_installed: list[Requirement] = field(default_factory=list)  # imports that no install line and no image provides
    pythons_served: dict[str, set[int]] = field(default_factory=dict)  # for each release with no wheel for the target
    unobtainable: set[str] = field(default_factory=set)  # the index has nothing that meets the user's own bound
    foreign: dict[str, str] = field(default_factory=dict)  # the one other system that a package is for
    turn: dict[str, int] = field(default_factory=dict)  # higher for what a later command installed

    @property
    def versions(self) -> dict[str, str]:
        return {**{name: str(pin.version) for name, pin in self.installed.items()}, **self.assumed}


class Predictor:
    """`target.overlay` says whether the preinstalled packages are there to be kept."""

    def __init__(self, target: Target, index: Index, *, other_build: bool) -> None:
        self.target, self.index = target, index
        self._other_build = other_build
        self._sources: dict[tuple[str | None, tuple[str, ...]], DirectSource | Finding] = {}
        self._shared: list[Resolver] | None = None

    @contextlib.contextmanager
    def sharing_what_is_read(self) -> Iterator[None]:
        """For many trials of nearly the same inputs. A resolver's notes may then be about another trial's releases."""
        self._shared = []
        try:
            yield
        finally:
            self._shared = None

    def policy(self, inputs: Inputs) -> Policy:
        policy = policy_for(inputs, self.target, obey_matrix=False, build_metadata=False, skip_unbuilt=False)
        labelled = any(
            pinned_build(requirement, policy.matrix) for requirement in (*inputs.requirements, *inputs.constraints)
        )
        cutoff = inputs.exclude_newer and parse_cutoff(inputs.exclude_newer)
        return dataclasses.replace(policy, other_build=self._other_build or labelled, exclude_newer=cutoff)

    def resolver(self, requirements: list[Requirement], constraints: list[Requirement], policy: Policy) -> Resolver:
        """For requirements whose URLs have been read."""

        def known(requirement: Requirement) -> DirectSource:
            source = self._source(requirement, policy)
            assert isinstance(source, DirectSource)
            return source

        roots = root_dependencies(Inputs(requirements=requirements, constraints=constraints), policy, known)
        # The default index has torch's releases without a build's label.
        for position, dependency in enumerate(roots):
            if dependency.requirement and pinned_build(dependency.requirement, policy.matrix):
                accepts = without_label(dependency.requirement.specifier).contains
                roots[position] = dataclasses.replace(dependency, accepts=accepts)
        if earlier := next((each for each in self._shared or () if each.catalog.policy == policy), None):
            return earlier.for_roots(roots)
        resolver = Resolver(self.index, policy, roots)
        if self._shared is not None:
            self._shared.append(resolver)
        return resolver

    def predict(self, inputs: Inputs, imports: Sequence[Requirement] = ()) -> Prediction:
        prediction, policy = Prediction(), self.policy(inputs)
        requirements = applicable(inputs.requirements, self.target)
        constraints = self._readable(applicable(inputs.constraints, self.target), policy, Prediction())
        prediction.asked = {requirement.name: requirement for requirement in constraints if requirement.name}
        requirements = overridden_roots(requirements, policy.overrides)
        for _, step in itertools.groupby(sorted(requirements, key=lambda each: each.step), lambda each: each.step):
            self._install(list(step), constraints, policy, prediction)
        self._import(imports, constraints, policy, prediction)
        for edge in prediction.edges:
            found = prediction.installed.get(edge.dependency.name)
            current = edge.parent and prediction.installed.get(edge.parent.name) == edge.parent
            if current and found and found.version and not edge.dependency.accepts(found.version):
                prediction.findings.append(displaced_dependency(edge, str(found)))
        return prediction

    def _import(
        self, imports: Sequence[Requirement], constraints: list[Requirement], policy: Policy, prediction: Prediction
    ) -> None:
        """An import puts the image's package to use. What is missing is judged as if it were then installed."""
        image = policy.target.preinstalled if policy.target.overlay else {}
        prediction.imported = {requirement.text for requirement in imports}
        others = [each for each in imports if each.name not in {*prediction.versions, *prediction.unknown}]
        prediction.not_installed = [each for each in others if each.name not in image]
        if kept := [dataclasses.replace(each, no_deps=True) for each in others if each.name in image]:
            self._install(kept, [], policy, prediction)
        if prediction.not_installed:
            # In the same command as the rest, if there is one, so that they do not undo its bounds.
            named = [each for each in prediction.asked.values() if each.name in prediction.installed]
            named = [each for each in named if each not in constraints and not each.imported]
            beside = named if len({each.step for each in named}) == 1 else []
            beside = [each for each in beside if each.specifier]
            self._install([*beside, *prediction.not_installed], constraints, policy, prediction)

    def _install(
        self, step: list[Requirement], constraints: list[Requirement], policy: Policy, prediction: Prediction
    ) -> None:
        for requirement in (each for each in step if each.name):
            assert requirement.name
            earlier = prediction.asked.get(requirement.name)
            if earlier is None or requirement.specifier or requirement.url or (requirement.upgrade and earlier.step):
                prediction.asked[requirement.name] = requirement
                prediction.assumed.pop(requirement.name, None)
            prediction.brought_by.setdefault(requirement.name, requirement)
        image = policy.target.preinstalled if policy.target.overlay else {}
        present = {**image, **{name: str(pin.version) for name, pin in prediction.installed.items()}}
        policy = dataclasses.replace(
            policy,
            target=dataclasses.replace(policy.target, overlay=True, preinstalled=present),
            upgrade=frozenset(requirement.name for requirement in step if requirement.upgrade and requirement.name),
            no_deps=frozenset(requirement.name for requirement in step if requirement.no_deps and requirement.name),
        )
        remaining, constraints = self._readable(step, policy, prediction), list(constraints)
        suspects: list[Requirement] = []
        try:
            for _ in range(MAX_CONFLICTS):
                resolver = self.resolver(remaining, constraints, policy)
                try:
                    return _record(resolver.solve_job(resolver.roots), resolver, prediction)
                except Conflict as conflict:
                    _note_conflict(conflict, resolver, prediction)
                    # Set the likeliest culprit aside, to find what else is wrong.
                    culprit = _likeliest_culprit(conflict.culprits, suspects)
                    suspects += conflict.culprits
                    _assume_installed(culprit, prediction, {})
                    remaining = [each for each in remaining if each is not culprit]
                    constraints = [each for each in constraints if each is not culprit]
            message = f"stopped after {MAX_CONFLICTS} conflicts; of the rest, only exact pins were judged"
            prediction.findings.append(Finding("not-judged", "warning", (), message))
        except NetworkError as error:
            if error.id != "offline":
                raise
            prediction.offline_miss = error
        for requirement in remaining:
            _assume_installed(prediction.asked.get(requirement.name or "", requirement), prediction, present)
        return None

    def _readable(self, step: list[Requirement], policy: Policy, prediction: Prediction) -> list[Requirement]:
        readable = []
        for requirement in step:
            source = self._source(requirement, policy) if requirement.url else None
            if isinstance(source, Finding):
                prediction.findings.append(source)
                prediction.unreadable.append(requirement)
                _assume_installed(requirement, prediction, {})
            else:
                readable.append(requirement)
        return readable

    def _source(self, requirement: Requirement, policy: Policy) -> DirectSource | Finding:
        key = requirement.url, requirement.hashes
        if key not in self._sources:
            self._sources[key] = read_source(requirement, policy, self.index)
        return self._sources[key]


def _likeliest_culprit(among: list[Requirement], suspects: list[Requirement]) -> Requirement:
    """One that was in an earlier conflict too, as it may be in ten more. Without torch, little could be judged."""
    return max(among[::-1], key=lambda each: (bool(each.specifier), each.name != "torch", each in suspects))


def _note_conflict(conflict: Conflict, resolver: Resolver, prediction: Prediction) -> None:
    if any(parent and dependency.name in prediction.unobtainable for dependency, parent in conflict.edges):
        return  # it follows from a pin that was reported and set aside
    finding = conflict_finding(conflict, resolver.catalog)
    if finding.rule != "declared-conflict" and len(finding.packages) == 1:
        prediction.unobtainable.update(finding.packages)
    if finding.rule == "no-wheel" and (release := wheelless_release(conflict)):
        if system := only_system(*release, resolver.catalog):
            prediction.foreign[release[0]] = system
        else:
            prediction.pythons_served[release[0]] = pythons_served(*release, resolver.catalog)
    prediction.findings.append(finding)


def _blame(solution: Solution, catalog: Catalog) -> dict[str, Requirement]:
    """The requirement that leads to each package: by way of the bound that chose its version, if one did."""
    roots: dict[str, Requirement] = {}
    for dependency, parent in solution.edges:  # from the roots outwards
        if root := dependency.requirement or (parent and roots.get(parent.name)):
            roots.setdefault(dependency.name, root)
    named = {dependency.name for dependency, parent in solution.edges if parent is None}
    for dependency, parent in reversed(solution.edges):
        before = catalog.image_version(dependency.name)
        decides = not dependency.accepts(before) if before else dependency.has_ceiling
        if parent and parent.name in roots and dependency.name not in named and decides:
            roots[dependency.name] = roots[parent.name]
    return roots


def _record(solution: Solution, resolver: Resolver, prediction: Prediction) -> None:
    roots, turn = _blame(solution, resolver.catalog), len(prediction.edges) + 1
    for name, pin in solution.pins.items():
        if not (pin.preinstalled and name in prediction.installed):
            prediction.installed[name] = pin
            prediction.turn[name] = 0 if pin.preinstalled else turn
        if name in roots and not (pin.preinstalled and name in prediction.brought_by):
            prediction.brought_by[name] = roots[name]
        if pin.version and pin.files and resolver.catalog.needs_compiler(pin):
            prediction.pythons_served[name] = pythons_served(name, pin.version, resolver.catalog)
    for dependency, _ in solution.edges:
        if dependency.requirement:
            prediction.asked.setdefault(dependency.name, dependency.requirement)
    prediction.edges += solution.edges
    prediction.findings += hazards(solution, resolver)
    _note_unbuilt([pin for pin in solution.pins.values() if pin in resolver.reader.unreadable], prediction)
    prediction.findings += surprises(solution, resolver.reader)
    prediction.findings += passed_over(solution, resolver.reader)


def _note_unbuilt(pins: list[Candidate], prediction: Prediction) -> None:
    """One finding serves for all the install commands."""

    def finding() -> Finding:
        message = "only running their build code would tell what these depend on, so that was not judged: "
        names = tuple(pin.name for pin in prediction.unbuilt)
        return Finding("not-judged", "info", names, message + ", ".join(map(str, prediction.unbuilt)))

    if pins:
        earlier = finding()
        prediction.unbuilt += [pin for pin in pins if pin not in prediction.unbuilt]
        prediction.findings = [*(each for each in prediction.findings if each != earlier), finding()]


def _assume_installed(requirement: Requirement, prediction: Prediction, present: dict[str, str]) -> None:
    if requirement.name is None:
        return
    version = wheel_version(requirement) if requirement.url else exact_version(requirement)
    kept = present.get(requirement.name)
    if kept and not (requirement.url or requirement.upgrade) and requirement.specifier.contains(kept, prereleases=True):
        prediction.assumed[requirement.name] = kept
    elif version and not load_matrix().is_newer(requirement.name, version):
        prediction.assumed[requirement.name] = str(version)
    else:
        prediction.unknown.add(requirement.name)

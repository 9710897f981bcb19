"""Say in a few lines why there is no solution."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envforge.core.errors import Origin
from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.lock import LearnedBound
from envforge.core.rejection import ABSENT, Rejection, RejectionKind
from envforge.core.requirements import Requirement
from envforge.core.target import Target
from envforge.core.versions import ANY
from envforge.matrix.model import Rule
from envforge.matrix.modules import name_advice
from envforge.solver.catalog import Catalog
from envforge.solver.constraints import Conflict, Constraint, Edge, Why
from envforge.solver.prebuilt import NO_PREBUILT_WHEEL
from envforge.solver.rules import TorchBuildsFor
from envforge.targets.tags import python_version

MAX_FACTS = 8
MAX_REJECTIONS = 4
CHANGE_THE_TARGET = Remedy(RemedyKind.OTHER, "change the target")
FEWER_GPUS = Remedy(RemedyKind.OPTION, "name the GPUs that you use with --gpu")
# What the user can change to get at a rejected release.
_OPTIONS = {
    RejectionKind.AFTER_CUTOFF: "choose a later --exclude-newer",
    RejectionKind.NEEDS_BUILD: "drop --no-build",
    RejectionKind.ONLY_BINARY: "drop --only-binary",
    RejectionKind.NO_BINARY: "drop --no-binary",
    RejectionKind.WRONG_HASH: "correct the hashes",
    RejectionKind.BELOW_FLOOR: "pin the old release to take it anyway",
    RejectionKind.YANKED: "pin a yanked release with == to take it anyway",
}


class Shortage(NamedTuple):
    """Releases that would have ended the conflict, and why they cannot be had."""

    name: str
    rejection: Rejection
    line: str


class Explanation:
    """A conflict as what the user asked for, what the packages say of one another, and what the index lacks."""

    def __init__(self, conflict: Conflict, catalog: Catalog) -> None:
        self.conflict, self.catalog = conflict, catalog
        self._edges = [
            Edge(_with_clash_as_rule(constraint, conflict, catalog), parent)
            for constraint, parent in conflict.edges
            if constraint.reason not in (Why.CHOSEN, Why.BYSTANDER)
        ]
        self._rejected = _rejected(conflict, catalog)
        rejected = [
            Shortage(name, rejection, f"{name} {span(versions)} {rejection.reason}")
            for (name, rejection), versions in self._rejected.items()
        ]
        self.shortages = [*_missing(conflict, catalog), *rejected[:MAX_REJECTIONS]]
        self.rule = next(self._rules(), None)  # the one that says most about it

    @property
    def depends_on_python(self) -> bool:
        return any(shortage.rejection.depends_on_python for shortage in self.shortages) or self._has_rule_about_python

    @property
    def depends_on_gpu(self) -> bool:
        return any(shortage.rejection.depends_on_torch_build for shortage in self.shortages)

    @property
    def _has_rule_about_python(self) -> bool:
        return any(rule.when.depends_on_python for rule in self._rules())

    @property
    def python_rules_out_a_bound(self) -> bool:
        """Whether a rule is about the Python, or the Python bars releases of a package that the user has bounded."""
        bounded = {requirement.name for requirement in self.conflict.culprits if requirement.specifier}
        return self._has_rule_about_python or any(
            name in bounded and rejection.depends_on_python for name, rejection in self._rejected
        )

    def may_end_on(self, target: Target) -> bool:
        """Whether some release that needs another Python would accept this target's."""
        needs = [rejection.requires_python for _, rejection in self._rejected if rejection.depends_on_python]
        return self._has_rule_about_python or any(
            python is None or SpecifierSet(python).contains(python_version(target)) for python in needs
        )

    def lines(self, *, with_requests: bool = True) -> list[str]:
        """The facts, one to a line. `with_requests=False` leaves out the user's plain requirements."""
        edges = [edge for edge in self._edges if with_requests or not _is_request(edge)]
        facts = list(dict.fromkeys(_facts(edges)))
        if len(facts) > MAX_FACTS:
            facts = [*facts[: MAX_FACTS // 2], f"... and {len(facts) - MAX_FACTS} more", *facts[-MAX_FACTS // 2 :]]
        more = ["... and other releases are no use either"] if len(self._rejected) > MAX_REJECTIONS else []
        return [*dict.fromkeys(_asked(edges)), *facts, *(shortage.line for shortage in self.shortages), *more]

    def finding(self) -> Finding:
        """The conflict as a finding at the user's own line, with no remedies yet."""
        culprits, target, rule = self.conflict.culprits, self.catalog.policy.target, self.rule
        heading = f"these requirements cannot be met on {target.name} (Python {target.python_minor}):"
        named = (requirement.name for requirement in culprits if requirement.name)
        return Finding(
            rule.id if rule else "no-solution",
            "error",
            tuple(dict.fromkeys([*named, *(edge.constraint.name for edge in self.conflict.edges)])),
            "\n  ".join([heading, *self.lines()]),
            symptom=rule.symptom if rule else "",
            evidence=rule.evidence if rule else "",
            origin=culprits[0].origin if culprits else Origin(),
        )

    def _rules(self) -> Iterator[Rule]:
        constraints, policy = [edge.constraint for edge in self._edges], self.catalog.policy
        # A rule that only adds a package says less about the conflict than one that bounds or bars it.
        yield from (constraint.rule for constraint in constraints if constraint.rule and constraint.text)
        for (name, rejection), versions in self._rejected.items():
            rules = policy.matrix.rules_for(name, max(versions), policy.target)
            yield from (rule for rule in rules if rule.id == rejection.rule)
        yield from (constraint.rule for constraint in constraints if constraint.rule)


def _with_clash_as_rule(constraint: Constraint, conflict: Conflict, catalog: Catalog) -> Constraint:
    """Give a constraint on torch's build a rule to quote: its clash with the best torch that it refuses."""
    builds = constraint.versions
    if not isinstance(builds, TorchBuildsFor):
        return constraint
    others = [
        other for other, _ in conflict.edges if other.key == constraint.key and other.reason is not Why.TORCH_BUILD
    ]
    torches = (
        torch.version for limits in (others, []) for torch in catalog.candidates("torch", limits) if torch.version
    )
    clash = next(filter(None, map(builds.clash_with, torches)), None)
    if clash is None:
        return constraint
    rule = Rule(clash.rule, clash.packages[0], ANY, clash.message, clash.evidence, symptom=clash.symptom, fix=clash.fix)
    return dataclasses.replace(constraint, reason=rule)


def code_use(requirement: Requirement) -> str:
    bound = requirement.bound
    assert bound
    return f"{bound.where} uses {bound.use}, which needs {requirement.name}{bound.versions}"


def span(versions: Iterable[Version]) -> str:
    ordered = sorted(set(versions))
    return str(ordered[0]) if len(ordered) == 1 else f"{ordered[0]} to {ordered[-1]}"


def _is_request(edge: Edge) -> bool:
    requirement = edge.constraint.requirement
    return requirement is not None and not (requirement.bound or requirement.imported or edge.constraint.optional)


def _asked(edges: Sequence[Edge]) -> Iterator[str]:
    for constraint, _ in edges:
        requirement = constraint.requirement
        if requirement and requirement.bound:
            yield code_use(requirement)
        elif requirement:
            place = f" ({requirement.origin})" if requirement.origin.file else ""
            verb = "you import" if requirement.imported else "you asked for"
            yield f"{'your constraint is' if constraint.optional else verb} {requirement.text}{place}"
        elif isinstance(bound := constraint.reason, LearnedBound):
            yield f"`run --repair` learned that your command needs {bound}, or it fails with {bound.error}"
        elif constraint.reason is Why.TARGET:
            yield f"every lock for this target holds {constraint.name}"


def _facts(edges: Sequence[Edge]) -> Iterator[str]:
    """What each package's releases say about each other package, from the roots outwards."""
    said: dict[tuple[str, str], dict[Version, Edge]] = {}
    for edge in _from_the_roots(edges):
        constraint, parent = edge
        # An unusable release has its line among the reasons, unless its own requirement is what it fails.
        if parent and parent.version and (constraint.reason is not Why.UNUSABLE or constraint.text):
            by_version = said.setdefault((parent.name, constraint.name), {})
            if constraint.extra or parent.version not in by_version:
                by_version[parent.version] = edge
    for by_version in said.values():
        newest_first = sorted(by_version, reverse=True)
        gist = {version: _statement(edge, "") for version, edge in by_version.items()}
        runs = [list(run) for _, run in itertools.groupby(newest_first, gist.get)]
        lines = [_statement(by_version[run[0]], span(run)) for run in runs]
        if len(runs) > 2:
            yield f"{lines[0]}; its releases back to {newest_first[-1]} do no better"
        else:
            yield from lines


def _statement(edge: Edge, versions: str) -> str:
    constraint, parent = edge
    assert parent
    if constraint.rule:
        return f"{constraint.rule.statement(versions)} [{constraint.rule.id}]"
    asker, asked = (f"{side.name}[{side.extra}]" if side.extra else side.name for side in (parent, constraint))
    return f"{asker} {versions} requires {asked}{constraint.text}"


def _from_the_roots(edges: Sequence[Edge]) -> list[Edge]:
    depth: dict[str | None, int] = {None: 0}
    links = dict.fromkeys((edge.parent.name if edge.parent else None, edge.constraint.name) for edge in edges)
    while reached := {name: depth[parent] + 1 for parent, name in links if parent in depth and name not in depth}:
        depth.update(reached.items())
    return sorted(edges, key=lambda edge: depth.get(edge.parent.name if edge.parent else None, 0))


def _missing(conflict: Conflict, catalog: Catalog) -> Iterable[Shortage]:
    """A shortage for each package that lacks what a single constraint asks of it."""
    found: dict[str, Shortage] = {}
    for name, constraints, left in conflict.dead_ends:
        if left or name in found or any(constraint.source for constraint in constraints):
            continue
        versions = catalog.versions(name)
        if not versions and catalog.prebuilt.serves(name):
            found[name] = Shortage(name, NO_PREBUILT_WHEEL, f"{name} {NO_PREBUILT_WHEEL.reason}")
        elif not versions:
            found[name] = Shortage(name, ABSENT, f"{name} {ABSENT.reason}")
        elif unmet := next(
            (known for known in constraints if not any(map(known.versions.__contains__, versions))), None
        ):
            line = f"no release matches {name}{unmet.text}; the index has {span(versions)}"
            found[name] = Shortage(name, Rejection(RejectionKind.NO_MATCH, "has no such release"), line)
    return found.values()


def _rejected(conflict: Conflict, catalog: Catalog) -> dict[tuple[str, Rejection], set[Version]]:
    """The releases that would have met the dependencies, by package and by what speaks against them."""
    found: dict[tuple[str, Rejection], set[Version]] = {}
    for name, _, left in conflict.dead_ends:
        for version in left:
            if rejection := catalog.rejections.get(name, {}).get(version):
                found.setdefault((name, rejection), set()).add(version)
    return found


def untried_remedies(explanation: Explanation, *, has_other: bool = False) -> list[Remedy]:
    """What the conflict itself suggests. With `has_other`, a better remedy is at hand and guesses are left out."""
    rule = explanation.rule
    remedies = [Remedy(RemedyKind.OTHER, rule.fix)] if rule and rule.fix else []
    remedies += explanation.catalog.prebuilt.alternatives(edge.constraint.name for edge in explanation.conflict.edges)
    reasons = (edge.constraint.reason for edge in explanation.conflict.edges)
    for bound in dict.fromkeys(reason for reason in reasons if isinstance(reason, LearnedBound)):
        remedies.append(Remedy(RemedyKind.OTHER, f"delete {bound} from the `learned` line of the lock"))
    if not (remedies or has_other):
        remedies += _guesses(explanation)
    # Beside a rule, the rejected releases are background: getting at them would not satisfy it.
    return remedies if rule else [*remedies, *itertools.islice(_options_to_change(explanation), 1)]


def _guesses(explanation: Explanation) -> Iterator[Remedy]:
    policy = explanation.catalog.policy
    always = policy.matrix.stacks["always"] if policy.obey_matrix else ()
    culprits = (requirement for requirement in explanation.conflict.culprits if not requirement.bound)
    changeable = [
        requirement
        for requirement in culprits
        if requirement.specifier or requirement.url or requirement.name not in always
    ]
    if absent := next((shortage.name for shortage in explanation.shortages if shortage.rejection == ABSENT), None):
        advice = name_advice(absent) if any(line.name == absent for line in changeable) else None
        yield Remedy(RemedyKind.NAME, advice or "check the name's spelling, and that the index is the one you mean")
        return
    # What the code imports, or an image comes with, is no slip of the user's: the job needs it.
    needed = policy.target.preinstalled if policy.target.overlay else ()
    spare = [line for line in changeable if not (line.imported or line.name in needed)]
    bounded = [line for line in changeable if line.specifier]
    if any(line not in spare for line in bounded):
        yield Remedy(RemedyKind.REQUIREMENT, f"loosen {' or '.join(line.text for line in bounded[:4])}")
    elif spare:
        verb = "loosen or remove" if bounded else "remove"
        unless = ", if your code does not use it" * policy.target.platform.is_colab
        yield Remedy(RemedyKind.REMOVAL, f"{verb} {' or '.join(line.text for line in spare[:4])}{unless}")


def _options_to_change(explanation: Explanation) -> Iterator[Remedy]:
    target = explanation.catalog.policy.target
    for _, rejection, _ in explanation.shortages:
        if rejection.kind in _OPTIONS:
            yield Remedy(RemedyKind.OPTION, _OPTIONS[rejection.kind])
        elif rejection.depends_on_python and not target.overlay:
            yield Remedy(RemedyKind.PYTHON, "choose another --python")
        elif rejection.kind is RejectionKind.WRONG_GPU and len(target.gpus) > 1:
            yield FEWER_GPUS

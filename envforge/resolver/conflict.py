"""Say in a few lines why there is no solution."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from packaging.version import Version

from envforge.core.errors import Origin, Refusal
from envforge.core.findings import Finding
from envforge.core.requirements import Requirement
from envforge.core.target import Target
from envforge.matrix.model import Rule
from envforge.resolver.catalog import Catalog
from envforge.resolver.model import Conflict, DependencyKind, Edge
from envforge.resolver.rules import with_objection_as_rule

MAX_FACTS = 8
MAX_REASONS = 4
_ABSENT = "is not on the index"
OTHER_PYTHON = "choose another --python"
# What a line of the explanation mentions, and what the user can then change.
_REMEDIES = {
    "was uploaded after": "choose a later --exclude-newer",
    "build code is not to be run": "drop --no-build",
    "--only-binary": "drop --only-binary",
    "--no-binary": "drop --no-binary",
    "your hashes": "correct the hashes",
    "older than the matrix": "pin the old release to take it anyway",
    "was yanked": "pin a yanked release with == to take it anyway",
}


class NoSolution(Refusal):
    """`findings` holds the conflict as one finding, placed at the user's own line."""

    def __init__(self, finding: Finding) -> None:
        symptom = f"\n  you would see: {finding.symptom}" if finding.symptom else ""
        super().__init__("no-solution", finding.message + symptom, hint=finding.fix, origin=finding.origin)
        self.findings = (finding,)


def culprits(conflict: Conflict) -> list[Requirement]:
    """The user's own requirements and constraints behind a conflict."""
    return list(
        {
            id(edge.dependency.requirement): edge.dependency.requirement
            for edge in conflict.edges
            if edge.dependency.requirement
        }.values()
    )


def describe(conflict: Conflict, catalog: Catalog, way_out: str | None) -> Finding:
    requirement, target = culprits(conflict), catalog.policy.target
    edges = [
        Edge(with_objection_as_rule(dependency), parent)
        for dependency, parent in conflict.edges
        if dependency.kind not in (DependencyKind.SAME, DependencyKind.BYSTANDER)
    ]
    turned_down = _turned_down(conflict, catalog)
    shortages = [*_missing(conflict, catalog), *_reasons(turned_down)]
    facts = list(dict.fromkeys(_facts(edges)))
    if len(facts) > MAX_FACTS:
        facts = [*facts[: MAX_FACTS // 2], f"... and {len(facts) - MAX_FACTS} more", *facts[-MAX_FACTS // 2 :]]
    heading = f"these requirements cannot be met on {target.name} (Python {target.python_minor}):"
    rule = next(_rules(edges, turned_down, catalog), None)
    involved = [*(each.name for each in requirement if each.name), *(edge.dependency.name for edge in conflict.edges)]
    always = catalog.policy.matrix.stacks["always"] if catalog.policy.obey_matrix else ()
    changeable = [
        each for each in requirement if not each.bound and (each.specifier or each.url or each.name not in always)
    ]
    ways = [way for way in (way_out, rule and rule.fix) if way] or list(_advice(changeable, shortages))
    # Beside a rule, the releases that were turned down are background: getting at them would not satisfy it.
    ways += [] if rule else itertools.islice(_remedies(shortages, target), 1)
    return Finding(
        rule.id if rule else "no-solution",
        "error",
        tuple(dict.fromkeys(involved)),
        "\n  ".join([heading, *dict.fromkeys(_asked(edges)), *facts, *shortages]),
        fix="; or ".join(ways) or "change the target",
        symptom=rule.symptom if rule else "",
        evidence=rule.evidence if rule else "",
        origin=requirement[0].origin if requirement else Origin(),
    )


def _advice(requirement: Sequence[Requirement], shortages: Sequence[str]) -> Iterator[str]:
    if absent := next((line.split()[0] for line in shortages if line.endswith(_ABSENT)), None):
        from envforge.matrix.modules import name_advice

        typed = any(each.name == absent for each in requirement)
        yield (typed and name_advice(absent)) or "check the name's spelling, and that the index is the one you mean"
    elif requirement:
        verb = "loosen or remove" if any(each.specifier for each in requirement) else "remove"
        yield f"{verb} {' or '.join(each.text for each in requirement[:4])}"


def _remedies(shortages: Sequence[str], target: Target) -> Iterator[str]:
    remedies = dict(_REMEDIES)
    if not target.overlay:
        remedies["Python"] = OTHER_PYTHON
    if len(target.gpus) > 1:
        remedies["no kernels for"] = "name only the GPUs that you use with --gpu"
    return (remedy for line in shortages for sign, remedy in remedies.items() if sign in line)


def _rules(edges: Sequence[Edge], turned_down: dict[tuple[str, str], set[Version]], catalog: Catalog) -> Iterator[Rule]:
    # A rule that only adds a package says less about the conflict than one that bounds or bars it.
    yield from (edge.dependency.rule for edge in edges if edge.dependency.rule and edge.dependency.text)
    for (name, reason), versions in turned_down.items():
        rules = catalog.policy.matrix.rules_for(name, max(versions), catalog.policy.target)
        yield from (rule for rule in rules if reason.endswith(f"[{rule.id}]"))
    yield from (edge.dependency.rule for edge in edges if edge.dependency.rule)


def code_use(requirement: Requirement) -> str:
    bound = requirement.bound
    assert bound
    return f"{bound.where} uses {bound.use}, which needs {requirement.name}{bound.versions}"


def _asked(edges: Sequence[Edge]) -> Iterator[str]:
    for dependency, _ in edges:
        if dependency.requirement and dependency.requirement.bound:
            yield code_use(dependency.requirement)
        elif dependency.requirement:
            place = f" ({dependency.requirement.origin})" if dependency.requirement.origin.file else ""
            verb = (
                "your constraint is"
                if dependency.optional
                else "you import"
                if dependency.requirement.imported
                else "you asked for"
            )
            yield f"{verb} {dependency.requirement.text}{place}"
        elif dependency.kind is DependencyKind.STACK:
            yield f"every lock for this target holds {dependency.name}"


def _facts(edges: Sequence[Edge]) -> Iterator[str]:
    """What each package's releases say about each other package, from the roots outwards."""
    said: dict[tuple[str, str], dict[Version, Edge]] = {}
    for edge in _from_the_roots(edges):
        dependency, parent = edge
        # An unusable release has its line among the reasons, unless its own requirement is what it fails.
        if parent and parent.version and (dependency.kind is not DependencyKind.UNUSABLE or dependency.text):
            by_version = said.setdefault((parent.name, dependency.name), {})
            if dependency.extra or parent.version not in by_version:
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
    dependency, parent = edge
    assert parent
    if dependency.rule:
        return f"{dependency.rule.statement(versions)} [{dependency.rule.id}]"
    asker, asked = (f"{each.name}[{each.extra}]" if each.extra else each.name for each in (parent, dependency))
    return f"{asker} {versions} requires {asked}{dependency.text}"


def _from_the_roots(edges: Sequence[Edge]) -> list[Edge]:
    depth: dict[str | None, int] = {None: 0}
    links = dict.fromkeys((edge.parent.name if edge.parent else None, edge.dependency.name) for edge in edges)
    while reached := {name: depth[parent] + 1 for parent, name in links if parent in depth and name not in depth}:
        depth.update(reached.items())
    return sorted(edges, key=lambda edge: depth.get(edge.parent.name if edge.parent else None, 0))


def _missing(conflict: Conflict, catalog: Catalog) -> Iterable[str]:
    """One line for each package that lacks what a single need asks of it."""
    lines: dict[str, str] = {}
    for name, dependencies, left in conflict.dead_ends:
        if left or any(dependency.source for dependency in dependencies):
            continue
        versions = catalog.versions(name)
        if not versions:
            lines.setdefault(name, f"{name} {_ABSENT}")
        elif unmet := next(
            (dependency for dependency in dependencies if not any(map(dependency.accepts, versions))), None
        ):
            lines.setdefault(name, f"no release matches {name}{unmet.text}; the index has {span(versions)}")
    return lines.values()


def _turned_down(conflict: Conflict, catalog: Catalog) -> dict[tuple[str, str], set[Version]]:
    """The releases that would have met the needs, by package and by the reason against them."""
    found: dict[tuple[str, str], set[Version]] = {}
    for name, _, left in conflict.dead_ends:
        for version in left:
            if reason := catalog.rejections.get(name, {}).get(version):
                found.setdefault((name, reason), set()).add(version)
    return found


def _reasons(turned_down: dict[tuple[str, str], set[Version]]) -> list[str]:
    lines = [f"{name} {span(versions)} {reason}" for (name, reason), versions in turned_down.items()]
    return lines if len(lines) <= MAX_REASONS else [*lines[:MAX_REASONS], "... and other releases are no use either"]


def span(versions: Iterable[Version]) -> str:
    ordered = sorted(set(versions))
    return str(ordered[0]) if len(ordered) == 1 else f"{ordered[0]} to {ordered[-1]}"

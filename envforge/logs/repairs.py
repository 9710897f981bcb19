"""The changes to an environment that may mend a cause, as data that `run --repair` can act on."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.core.findings import Finding, Remedy, RemedyKind
from envforge.core.lock import PYTHON
from envforge.core.validation import AddPackage, Cause, Repair, UsePython, UseVersions
from envforge.core.versions import ANY, NONE, as_range, as_requirement, covers, has_ceiling, is_version, lowest
from envforge.logs.packages import (
    blamed_packages,
    certain_distribution,
    certain_package,
    named_package,
    traceback_packages,
)
from envforge.logs.ranges import nearest_listed, stated_range
from envforge.logs.scanner import LogMatch
from envforge.logs.signatures import Phrase, Signature, words_of
from envforge.matrix.adapters import Adapter
from envforge.matrix.model import Rule, remedies_in
from envforge.matrix.modules import imports_table

Versions = Mapping[str, str]
MISSING_MODULE = re.compile(r"No module named ['\"]?(\w+)")


def from_signature(signature: Signature, match: LogMatch, versions: Versions | None) -> Iterator[Repair]:
    """Those that the line itself states, and then those that the signature lists."""
    module, named = match.captured.get("module", ""), named_package(match)
    look_up = certain_distribution if MISSING_MODULE.search(match.line) else certain_package
    certain = look_up(module) if module else None
    stated = stated_range(match.line, module) if signature.states_range and module else None
    if stated and named and (versions is None or named in versions):
        yield UseVersions(named, stated)
    elif certain and (stated or signature.missing):
        yield AddPackage(certain, stated or ANY)
    if signature.lists_releases and named and (nearest := nearest_listed(match.line)):
        yield UseVersions(named, nearest)
    yield from _for_standard_module(match.line)
    for entry in signature.repairs:
        if "through" in entry and entry["through"] not in traceback_packages(match):
            continue
        captured = Phrase(entry["when"]).search(match.line, words_of(match.line)) if "when" in entry else {}
        if captured is not None and all(map(is_version, captured.values())):
            yield from _listed({key: text.format_map(captured) for key, text in entry.items()}, match, versions or {})


def _listed(entry: Mapping[str, str], match: LogMatch, versions: Versions) -> Iterator[Repair]:
    wanted = entry.get("versions", ANY)
    if "python" in entry:
        yield UsePython(entry["python"])
    elif "add" in entry:
        yield AddPackage(entry["add"], wanted)
    elif "package" in entry:
        yield from (UseVersions(name, wanted) for name in blamed_packages(match, (entry["package"],)))
    else:
        assert match.signature
        is_caller = entry["upgrade"] == "<caller>"
        # The caller is the first package in the traceback that the signature does not name itself.
        others = [name for name in match.signature.packages if is_caller and not name.startswith("<")]
        for name in blamed_packages(match, (entry["upgrade"], *others)):
            if name not in others and is_version(versions.get(name, "")):
                yield UseVersions(name, f">{Version(versions[name]).public}")


def _for_standard_module(line: str) -> Iterator[Repair]:
    """A module that only some Pythons have comes back with its backport, or with such a Python."""
    missing = MISSING_MODULE.search(line)
    table = imports_table()
    if missing and missing[1] in table["standard-library"]:
        if missing[1] in table["backports"]:
            yield AddPackage(table["backports"][missing[1]])
        yield UsePython(table["standard-library"][missing[1]])


def from_rules(cases: Sequence[Rule]) -> Iterator[Repair]:
    """For the cases of one rule. If they allow different ranges, which is the user's cannot be told."""
    rule = cases[0]
    yield from _from_remedies(remedies_in(rule.fix), rule.other if rule.required else None)
    if rule.other and rule.allowed != NONE and len({case.allowed for case in cases}) == 1:
        yield (AddPackage if rule.required else UseVersions)(rule.other, rule.allowed)


def from_finding(finding: Finding) -> Iterator[Repair]:
    return _from_remedies(finding.remedies, finding.missing)


def _from_remedies(remedies: Iterable[Remedy], missing: str | None) -> Iterator[Repair]:
    for remedy in (remedy for remedy in remedies if remedy.kind is RemedyKind.REQUIREMENT):
        try:
            requirement = Requirement(remedy.text)
        except InvalidRequirement:
            continue
        name = canonicalize_name(requirement.name)
        wanted = remedy.text[len(requirement.name) :].strip() or ANY
        yield AddPackage(name, wanted) if name == missing else UseVersions(name, wanted)


def still_needed(repairs: Iterable[Repair], versions: Versions | None, python: str | None) -> tuple[Repair, ...]:
    """Without repeats, and without those that would leave this environment as it is."""

    def changes_something(repair: Repair) -> bool:
        if isinstance(repair, UsePython):
            return python is None or not covers(repair.versions, Version(python))
        if versions is None:
            return True
        if repair.package not in versions:
            return isinstance(repair, AddPackage)
        found = versions[repair.package]
        return is_version(found) and not covers(repair.versions, Version(found))

    return tuple(filter(changes_something, dict.fromkeys(repairs)))


def offering_adapter(causes: tuple[Cause, ...], error: str, adapters: Iterable[Adapter]) -> tuple[Cause, ...]:
    """Add the earlier releases, `--forward` and the edit as fixes, if one of `adapters` prevents the error."""
    adapter = next((adapter for adapter in adapters if not adapter.accelerators and adapter.mends(error)), None)
    if adapter is None:
        return causes
    offer = f"lock with --forward, which adapts it, or in your own code write {adapter.instead}"
    if causes and causes[0].kind == "environment" and not causes[0].incidental:
        first, others = replace(causes[0], fix=f"{causes[0].fix}. Or {offer}"), causes[1:]
    else:
        first, others = Cause(adapter.id, "environment", (adapter.package,), adapter.why, offer), causes
    # An adapter that later releases do not need may stand for a fault of old ones, which going back would not mend.
    if not first.repairs and not has_ceiling(as_range(adapter.versions)):
        earlier = f"<{lowest(adapter.versions)}"
        repairs = (UsePython(earlier) if adapter.package == PYTHON else UseVersions(adapter.package, earlier),)
        first = replace(first, fix=with_first_repair(first.fix, repairs), repairs=repairs)
    return first, *others


def requirement_for(package: str, repairs: Iterable[Repair]) -> str | None:
    about = (repair for repair in repairs if not isinstance(repair, UsePython) and repair.package == package)
    return next((as_requirement(package, repair.versions) for repair in about), None)


def with_first_repair(fix: str, repairs: Sequence[Repair]) -> str:
    """`fix`, led by the best repair unless it spells that out already."""
    if not repairs:
        return fix
    first = repairs[0]
    if isinstance(first, UsePython):
        return f"use Python {first.versions}, or {fix}"
    requirement = as_requirement(first.package, first.versions)
    return fix if requirement in fix else f"install {requirement}, or {fix}"

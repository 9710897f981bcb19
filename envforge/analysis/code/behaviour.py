"""Find the calls in the user's code that meet a change of behaviour, as compat/behaviour.toml lists them."""

from __future__ import annotations

import ast
import datetime
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.version import Version

from envforge.analysis.code.calls import CallNode, CodeTree, Pickles
from envforge.analysis.code.model import Code
from envforge.core.data import read_compat
from envforge.core.dates import YEAR, ProjectDate
from envforge.core.errors import Origin
from envforge.core.findings import Finding, Remedy, RemedyKind, Severity
from envforge.core.requirements import Bound, CodeLine, Program, Requirement
from envforge.core.versions import as_requirement, covers, is_version

TIME_TO_ADAPT = YEAR / 2


@dataclass(frozen=True)
class Trigger:
    call: str = "(?!)"
    defines: str = "(?!)"  # a method of a subclass, after its base's name
    on: str | None = None  # what made the call's receiver, as in "gym.make(CartPole-v1)"
    unpacked: int | None = None  # into how many names the result goes
    keyword: str | None = None
    value: str | None = None
    without: str | None = None
    argument: str | None = None
    shows: str | None = None
    default: str | None = None  # a keyword with the value that was its default, as in "report_to=None"
    certain: bool = False

    def is_default(self, keyword: ast.keyword) -> bool:
        return isinstance(keyword.value, ast.Constant) and ast.unparse(keyword) == self.default


@dataclass(frozen=True)
class BehaviourChange:
    """An entry of compat/behaviour.toml, which says what the fields mean."""

    id: str
    spared_by: Mapping[str, str]  # any one of these ranges keeps the old behaviour
    triggers: Sequence[Trigger]
    message: str
    instead: str
    symptom: str
    evidence: str
    imports: str | None = None
    only_with: str | None = None
    unless_installed: str | None = None
    unless_text: Sequence[str] = ()
    released: datetime.date | None = None
    caution: str = ""  # the risk of keeping the old behaviour

    def applies_to(self, versions: Mapping[str, str]) -> bool:
        """Whether these versions have the new behaviour."""
        if self.unless_installed in versions or (self.only_with and self.only_with not in versions):
            return False
        return all(
            is_version(versions.get(name, "")) and not covers(sparing, Version(versions[name]))
            for name, sparing in self.spared_by.items()
        )


class AffectedCall(NamedTuple):
    """The call that best shows that the code meets a change."""

    change: BehaviourChange
    origin: Origin
    certain: bool
    is_remote: bool = False  # only some branches of the script reach it, in one of the project's modules

    def counts_at(self, as_of: ProjectDate | None) -> bool:
        """Whether the call counts. A remote one does only in a project too old to have met the change."""
        released = self.change.released
        return not self.is_remote or bool(as_of and released and as_of.date < released + TIME_TO_ADAPT)

    def bounds(self) -> Iterator[Requirement]:
        """The bounds of which any one keeps the old behaviour, the cheapest first."""
        origin = self.origin
        for name, versions in self.change.spared_by.items():
            yield Bound(versions, self.change.id, CodeLine.of(origin)).on(name, origin)

    def finding(self, versions: Mapping[str, str]) -> Finding:
        change = self.change
        message = change.message.format_map({name: Version(versions[name]).public for name in change.spared_by})
        severity: Severity = "error" if self.certain else "warning"
        pins = (
            Remedy(RemedyKind.REQUIREMENT, as_requirement(*spared), spared[0]) for spared in change.spared_by.items()
        )
        finding = Finding(change.id, severity, tuple(change.spared_by), message, "", change.symptom, change.evidence)
        remedies = [*pins, Remedy(RemedyKind.CODE, f"write {change.instead}")]
        return replace(finding, origin=self.origin).with_remedies(remedies)


@functools.cache
def changes() -> list[BehaviourChange]:
    tables = read_compat("behaviour.toml")["change"]
    return [
        BehaviourChange(**{**table, "triggers": [Trigger(**trigger) for trigger in table["triggers"]]})
        for table in tables
    ]


def affected_calls(programs: Sequence[Program], code: Code) -> list[AffectedCall]:
    """For each change that the code meets, the call that best shows it."""
    tree = CodeTree(dict.fromkeys([*programs, *_modules_with_triggers(code)]))
    pickles = Pickles(tree)
    places = [*(call.place for call in code.calls), *code.unpackings]
    runs = {place.origin for place in places if not (place.caveat or place.conditional)}
    unused = {place.origin for place in places if place.caveat and not place.is_remote}
    remote = {place.origin for place in places if place.is_remote}
    adapting = _unpacked_both_ways(tree, code)
    methods = [(use.dotted, use.place) for use in code.uses if use.kind == "override"]
    found = []
    for change in changes():
        if any(text in code.text for text in change.unless_text) or change.imports not in {None, *tree.imported}:
            continue
        met = [
            AffectedCall(change, call.origin, trigger.certain and call.origin in runs, call.origin in remote)
            for trigger in change.triggers
            for call in tree.calls
            if call.origin not in unused and _fits(trigger, call, tree, pickles, code.text)
            if not (trigger.unpacked and call.node in adapting)
        ]
        met += [
            AffectedCall(
                change, place.origin, trigger.certain and not (place.caveat or place.conditional), place.is_remote
            )
            for trigger in change.triggers
            for name, place in methods
            if re.fullmatch(trigger.defines, name) and (place.is_remote or not place.caveat)
        ]
        found += sorted(met, key=lambda call: (not call.certain, call.is_remote))[:1]
    return found


def _unpacked_both_ways(tree: CodeTree, code: Code) -> set[ast.Call]:
    """The calls under `try` or a version test whose result the code also takes apart in another way."""
    unguarded = {place.origin for place in code.unpackings}
    calls = [call for call in tree.calls if call.node in tree.unpacked]
    return {
        call.node
        for call in calls
        if call.origin not in unguarded
        and any(other.name == call.name and tree.unpacked[other.node] != tree.unpacked[call.node] for other in calls)
    }


def _modules_with_triggers(code: Code) -> Iterator[Program]:
    """The project's modules in which the scripts reach such a call. Parsing all the others again would be slow."""
    is_trigger = re.compile(
        "|".join(f"(?:{trigger.call})" for change in changes() for trigger in change.triggers)
    ).fullmatch
    reached = (call for call in code.calls if call.place.is_remote or not call.place.caveat)
    files = {call.place.origin.file for call in reached if is_trigger(call.dotted)}
    return (program for program in code.programs if program.file in files)


def with_changes(
    findings: Iterable[Finding], met: Sequence[AffectedCall], versions: Mapping[str, str]
) -> Iterator[Finding]:
    """`findings` and the code's own. The code shows whether it meets a change, so the matrix's warning of it goes."""
    judged_by_code = {change.id for change in changes()}
    yield from (finding for finding in findings if finding.rule not in judged_by_code)
    yield from (call.finding(versions) for call in met if call.change.applies_to(versions) and not call.is_remote)


def _fits(trigger: Trigger, call: CallNode, tree: CodeTree, pickles: Pickles, text: str) -> bool:
    if not re.fullmatch(trigger.call, call.name):
        return False
    node = call.node
    if trigger.unpacked and tree.unpacked.get(node) != trigger.unpacked:
        return False
    if trigger.on and not _is_made_by(trigger.on, node, tree):
        return False
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    if trigger.without and (trigger.without in keywords or None in keywords):  # `**options` may hold it
        return False
    if trigger.keyword and not _is_set(keywords.get(trigger.keyword)):
        return False
    if trigger.keyword and trigger.value and not _may_be(keywords[trigger.keyword], trigger.value, text):
        return False
    if trigger.default and not any(map(trigger.is_default, node.keywords)):
        return False
    if trigger.argument:
        first = node.args[0] if node.args else keywords.get("path")
        if not (first and re.fullmatch(trigger.argument, _ending(first))):
            return False
    return trigger.shows is None or pickles.signs[trigger.shows](node)


def _is_made_by(pattern: str, call: ast.Call, tree: CodeTree) -> bool:
    """Whether the call's receiver is a variable that only calls of that pattern set."""
    values = tree.assigned.get(ast.unparse(call.func.value), []) if isinstance(call.func, ast.Attribute) else []
    return bool(values) and all(
        isinstance(value, ast.Call)
        and re.fullmatch(pattern, f"{tree.name_of(value.func)}({''.join(map(_ending, value.args[:1]))})")
        for value in values
    )


def _may_be(argument: ast.expr, value: str, text: str) -> bool:
    """Whether the argument is that string, or a variable in code that has that string as a default."""
    if isinstance(argument, ast.Constant):
        return argument.value == value
    return re.search(rf"""(?<![=!])=\s*["']{re.escape(value)}["']""", text) is not None


def _is_set(value: ast.expr | None) -> bool:
    return value is not None and not (isinstance(value, ast.Constant) and not value.value)


def _ending(node: ast.expr) -> str:
    """The last string in an expression, which for `os.path.join(folder, "load.py")` is how the path ends."""
    strings = [part for part in ast.walk(node) if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    return str(max(strings, key=lambda string: (string.lineno, string.col_offset)).value) if strings else ""

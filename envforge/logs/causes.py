"""Turn the matches in a log into causes, likeliest first."""

from __future__ import annotations

import collections
import difflib
import platform
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from packaging.version import Version

from envforge.analysis import history
from envforge.core.findings import Finding
from envforge.core.target import Target
from envforge.core.validation import Cause, Need, Stage, UseVersions
from envforge.core.versions import NONE, as_requirement, covers, in_words, is_version
from envforge.logs import names, repairs
from envforge.logs.ending import Ending, is_warning
from envforge.logs.known import (
    MAX_CASES,
    change_behind,
    missing_name,
    outdated_override,
    releases_with,
    rules_with_symptom,
    statement,
)
from envforge.logs.needs import how_to_get, need_of
from envforge.logs.packages import (
    blamed_packages,
    concerns_a_library,
    distribution,
    for_this_cuda,
    is_known,
    named_package,
    traceback_packages,
)
from envforge.logs.ranges import stated_range
from envforge.logs.reading import pieces
from envforge.logs.scanner import Evidence, LogMatch, scan
from envforge.logs.signatures import Signature, Strength, signature_called, signatures, vocabulary
from envforge.logs.stack import USER
from envforge.matrix.assess import assess
from envforge.matrix.libraries import SystemLibrary, system_library
from envforge.matrix.model import Rule

MAX_CAUSES = 5
_MIN_SIMILARITY = 0.7  # Python also suggests names that are too different to be a typo
_SUGGESTION = re.compile(r"Did you mean:? '(\w+)'")
_TIERS = {strength: tier for tier, strength in enumerate(get_args(Strength))} | {"general": 1}


class _Installed(NamedTuple):
    versions: Mapping[str, str]
    findings: tuple[Finding, ...]
    python: str | None
    system: str | None


class _Candidate(NamedTuple):
    cause: Cause
    strength: Strength
    failure: int
    confirmed: bool = False


def explain_log(
    log: Iterable[str] | str, *, versions: Mapping[str, str] | None = None, target: Target | None = None
) -> tuple[Cause, ...]:
    """The causes in a log or its lines, likeliest first. The installed `versions` confirm or drop some."""
    return causes_of(scan(pieces(log)), versions, target)


def causes_of(evidence: Evidence, versions: Mapping[str, str] | None, target: Target | None) -> tuple[Cause, ...]:
    installed = None
    if versions is not None:
        findings = assess(versions, target or Target("unknown", "cpu", platform.python_version()))
        python, system = (target.python_minor, target.system) if target else (None, None)
        faults = tuple(finding for finding in findings if finding.severity != "info")
        installed = _Installed(versions, faults, python, system)
    ending = Ending.of(evidence)
    found = ((match, _candidate(match, evidence, installed)) for match in _relevant_matches(evidence))
    candidates = _in_order([(match, candidate) for match, candidate in found if candidate], ending)
    causes: dict[str, Cause] = {}
    for candidate in candidates:
        if not any(cause.need and cause.need == candidate.cause.need for cause in causes.values()):
            causes.setdefault(candidate.cause.id, candidate.cause)
    return tuple(causes.values())[:MAX_CAUSES]


def _in_order(found: Sequence[tuple[LogMatch, _Candidate]], ending: Ending) -> list[_Candidate]:
    """Return the causes of the error that ended the job, and then those of the other lines that may bear on it."""
    own = [candidate for match, candidate in found if ending.includes(match)]
    if any(candidate.strength != "fallback" for candidate in own):
        own = [candidate for candidate in own if candidate.strength != "fallback"]
    # The sort is stable, so within a chain the root comes first.
    own.sort(key=_rank)
    involved = {*ending.packages, *(package for candidate in own for package in candidate.cause.packages)}
    others = []
    for match, candidate in (pair for pair in found if not ending.includes(pair[0])):
        is_grave = (candidate.strength == "decisive" or candidate.cause.kind == "hardware") and not is_warning(match)
        is_related = not match.is_raised and not involved.isdisjoint(candidate.cause.packages[:1])
        if is_grave or is_related or not ending.failures or (match.signature and match.signature.lasting):
            others.append(candidate._replace(cause=replace(candidate.cause, incidental=True)))
    return [*own, *sorted(others, key=_rank)]


def _rank(candidate: _Candidate) -> tuple[int, int, bool]:
    return _TIERS[candidate.strength], -candidate.failure, not candidate.confirmed


def _relevant_matches(evidence: Evidence) -> Iterator[LogMatch]:
    """The matches that apply, less the general ones on a line that a particular signature explains."""
    fitting = [_with_stated_range(match) for match in evidence.matches.values() if _applies(match)]
    for match in fitting:
        if not any(_is_more_specific(other, match) for other in fitting) and not _is_unrelated_warning(match, evidence):
            yield match
    if evidence.stalled and not evidence.last_error:
        yield from (LogMatch(known, {}, "", (), -1) for known in signatures() if known.stall)


def _with_stated_range(match: LogMatch) -> LogMatch:
    """The match, with the signature for a wrong version if its error asks for a range of the package."""
    signature, module = match.signature, match.captured.get("module")
    if signature and signature.if_range and module and stated_range(match.line, module):
        return match._replace(signature=signature_called(signature.if_range))
    return match


def _is_unrelated_warning(match: LogMatch, evidence: Evidence) -> bool:
    """Whether the job went on after this warning, and then failed in code that the warning is not about."""
    if match.signature is None or match.signature.strength != "warning":
        return False
    errors = (error for error in evidence.matches.values() if error.signature is None and error.frames)
    later = [traceback_packages(error) for error in errors if error.failure > match.failure]
    warned = set(blamed_packages(match, match.signature.packages))
    return bool(later) and not any(warned.intersection(passed) if warned else passed for passed in later)


def _is_more_specific(one: LogMatch, other: LogMatch) -> bool:
    if one.signature is None or one.signature.strength == "fallback":
        return False
    if one.signature is other.signature and one.signature.requested and not named_package(other):
        return named_package(one) is not None
    if one.line.strip() not in other.line and other.line.strip() not in one.line:
        return False
    return other.signature is None or _breadth(one.signature) < _breadth(other.signature)


def _breadth(signature: Signature) -> int:
    return 2 if signature.catch_all else 1 if signature.strength == "general" else 0


def _applies(match: LogMatch) -> bool:
    signature = match.signature
    if signature and signature.known:
        return is_known(named_package(match))
    return signature is None or signature.strength != "general" or concerns_a_library(match)


def _misspelling(match: LogMatch) -> Cause | None:
    """The cause for a name in the script that no release is known to have had, and that is close to a real one."""
    name, meant = match.captured.get("name"), _SUGGESTION.search(match.line)
    if not (name and meant and match.frames[-1:] == (USER,) and named_package(match) in history.packages()):
        return None
    if "module" in match.captured and not history.records(match.captured["module"]):
        return None  # a release may well have had it
    if difflib.SequenceMatcher(None, name, meant[1]).ratio() < _MIN_SIMILARITY:
        return None
    signature = next(stalling for stalling in signatures() if stalling.misspelling)
    return Cause(signature.id, signature.kind, (), signature.message.format(name=name), signature.fix)


def _candidate(match: LogMatch, evidence: Evidence, installed: _Installed | None) -> _Candidate | None:
    signature, rules = match.signature, _matching_rules(match, installed)
    versions, platforms = installed.versions if installed else None, _platforms(match, installed)
    if signature is not None:
        present = versions or ()
        packages = tuple(
            for_this_cuda(package, match.line, present) for package in blamed_packages(match, signature.packages)
        )
        named = named_package(match) or next(iter(packages), "the package")
        offered = tuple(repairs.from_signature(signature, match, versions))
        wanted = repairs.requirement_for(named, offered) or f"the {named} that the error names"
        captured = collections.defaultdict(lambda: "?", match.captured, named=named, wanted=wanted)
        if need := need_of(match, (error for error in evidence.matches.values() if error.signature is None)):
            captured.update(what=need.what, install=how_to_get(need, platforms))
        fix = next((signature.fix_on[name] for name in platforms if name in signature.fix_on), signature.fix)
        message, fix = signature.message.format_map(captured), fix.format_map(captured)
        bare = Cause(signature.id, signature.kind, packages, message, fix, need=need)
        cause = _with_history(bare, match, rules)
        if cause is bare and signature.strength == "general":
            missing = missing_name(match.line, match.captured, named_package(match))
            cause = _misspelling(match) or names.with_name_clash(replace(cause, missing=missing), match)
        cause = replace(cause, repairs=(*offered, *cause.repairs))
        if other := names.own_module(match) or names.wrong_name(match) or names.for_another_platform(match, platforms):
            return _Candidate(_completed(other, match, installed), "likely", match.failure)
    elif rules:
        rule = rules[0]
        packages = tuple(filter(None, (rule.package, rule.other)))
        fix = _fix(rules) or "run `envforge check --env`"
        cause = Cause(rule.id, "environment", packages, statement(rules), fix, tuple(repairs.from_rules(rules)))
    else:
        return None
    candidate = _Candidate(cause, signature.strength if signature else "likely", match.failure)
    judged = _against_installed(candidate, signature, installed, platforms) if installed else candidate
    return judged and judged._replace(cause=_completed(judged.cause, match, installed))


def _platforms(match: LogMatch, installed: _Installed | None) -> list[str]:
    """The platforms of vocabulary.toml that the error, its last frame or the environment shows."""
    shown = [match.file, match.line]
    if installed:
        shown += [installed.system or "", installed.versions.get("torch", "")]
    return [name for name, sign in vocabulary()["platforms"].items() if any(re.search(sign, text) for text in shown)]


def _completed(cause: Cause, match: LogMatch, installed: _Installed | None) -> Cause:
    offered = cause.repairs if cause.kind == "environment" else ()
    needed = repairs.still_needed(offered, installed and installed.versions, installed and installed.python)
    fix = repairs.with_first_repair(cause.fix, needed)
    return replace(cause, fix=fix, repairs=needed, traceback=tuple(traceback_packages(match)))


def _matching_rules(match: LogMatch, installed: _Installed | None) -> list[Rule]:
    """The cases of the one rule that best fits the line, its traceback and the environment."""
    if match.signature and match.signature.kind != "environment":
        return []
    rules = rules_with_symptom(match.line)
    if installed:
        broken = {(finding.rule, finding.packages[0]) for finding in installed.findings}
        rules = [rule for rule in rules if (rule.id, rule.package) in broken and _is_its_case(rule, installed)]
    passed = traceback_packages(match)
    if match.signature and not _breadth(match.signature) and (passed or not installed):
        # Many packages can fail in such a way, so a rule counts only for one that the log or the signature names.
        shown = {*passed, *blamed_packages(match, match.signature.packages)}
        rules = [rule for rule in rules if rule.package in shown or rule.package in match.line]
    if passed and (match.signature is None or match.signature.strength == "general"):
        rules = [rule for rule in rules if rule.package in passed]
    elif not installed and not any(rule.package in passed for rule in rules):
        # Unless the traceback shows the importer, a symptom that many packages share points at none of them.
        is_own_code = bool(match.frames) and not passed
        own = [rule for rule in rules if rule.package == named_package(match)]
        rules = [] if is_own_code else own if len({rule.package for rule in rules}) > 1 else rules
    rules.sort(key=lambda rule: passed.index(rule.package) if rule.package in passed else len(passed))
    return [rule for rule in rules if (rule.id, rule.package) == (rules[0].id, rules[0].package)]


def _is_its_case(rule: Rule, installed: _Installed) -> bool:
    version = installed.versions[rule.package]
    return is_version(version) and covers(rule.versions, Version(version))


def _with_history(cause: Cause, match: LogMatch, rules: list[Rule]) -> Cause:
    """Name the release that changed, where that is known."""
    if rules and (not cause.packages or {rules[0].package, rules[0].other} & set(cause.packages)):
        pair = tuple(filter(None, (rules[0].package, rules[0].other)))
        wanted = match.signature.packages if match.signature else ()
        importer = pair[:1] if wanted[:1] == ("<caller>",) and not match.frames else ()
        packages = tuple(dict.fromkeys((*importer, *cause.packages, *pair)))
        cause = replace(cause, packages=packages, repairs=tuple(repairs.from_rules(rules)))
        if len(rules) > MAX_CASES:
            return cause
        fix = (_fix(rules) if match.signature and _breadth(match.signature) else "") or cause.fix
        return replace(cause, message=f"{cause.message}: {statement(rules)}", fix=fix)
    if match.signature and match.signature.known:
        return cause  # the error has said which release it wants
    caller = distribution(match.frames[-1]) if match.frames else None
    if caller and "keyword argument" in match.line and (change := outdated_override(match.captured, caller)):
        repair = UseVersions(caller, change.versions)
        return replace(cause, packages=(caller,), message=change.message, fix=change.fix, repairs=(repair,))
    if change := change_behind(match.line, match.captured, cause.packages):
        packages = tuple(dict.fromkeys((*cause.packages, change.package)))
        message, repair = f"{cause.message}: {change.message}", UseVersions(change.package, change.versions)
        return replace(cause, packages=packages, message=message, fix=change.fix, repairs=(repair,))
    package, name = named_package(match), match.captured.get("name") or match.captured.get("module")
    if package and name and (releases := releases_with(package, name)):
        return with_releases(cause, package, name, releases)
    return cause


def with_releases(cause: Cause, package: str, name: str, releases: str) -> Cause:
    """`cause`, now that the `releases` of `package` which have the missing `name` are known."""
    callers = [other for other in cause.packages if other != package]
    other_way = f"another release of {callers[0]}" if callers else f"do without {name}"
    return replace(
        cause,
        message=f"{cause.message}: {name} is in {package} {in_words(releases)}",
        fix=f"install {as_requirement(package, releases)}, or {other_way}",
        repairs=(UseVersions(package, releases), *cause.repairs),
    )


def _fix(rules: list[Rule]) -> str:
    rule = rules[0]
    if rule.fix or rule.other is None or rule.allowed == NONE or len({case.allowed for case in rules}) > 1:
        return rule.fix
    return f"install {as_requirement(rule.other, rule.allowed)}, or another release of {rule.package}"


def _against_installed(
    candidate: _Candidate, signature: Signature | None, installed: _Installed, platforms: list[str]
) -> _Candidate | None:
    cause, versions = candidate.cause, installed.versions
    if signature and signature.installed and signature.installed not in versions:
        return None
    if cause.kind != "environment" or not cause.packages:
        return candidate
    about = (finding for finding in installed.findings if finding.rule != "newer-than-matrix")
    finding = next((finding for finding in about if _is_about(finding, cause)), None)
    if finding:
        message = f"{cause.message}. In this environment, {finding.message}"
        offered = (*repairs.from_finding(finding), *cause.repairs)
        cause = replace(cause, message=message, fix=finding.fix or cause.fix, repairs=offered)
        return candidate._replace(cause=cause, confirmed=True)
    found = ", ".join(f"{name} {versions[name]}" for name in cause.packages if name in versions)
    if signature and signature.mismatch and all(name in versions for name in cause.packages):
        if signature.otherwise_needs and (library := system_library(signature.otherwise_needs)):
            return candidate._replace(cause=_for_library(cause, library, found, platforms))
        # The matrix does not know every build, so the cause stays, ranked after the others.
        message = f"{cause.message}. The matrix holds nothing against the installed {found}"
        return candidate._replace(cause=replace(cause, message=message), strength="warning")
    return (
        candidate._replace(cause=replace(cause, message=f"{cause.message} (installed: {found})"))
        if found
        else candidate
    )


def _for_library(cause: Cause, library: SystemLibrary, releases: str, platforms: list[str]) -> Cause:
    """Return the cause for an error that means either a misfit or a missing library, where the releases fit."""
    message = f"{cause.packages[0]} needs {library.name}, and found none that it can load (installed: {releases})"
    need = Need("system", library.name)
    fix = how_to_get(need, platforms)
    return replace(cause, id=f"{library.name.lower()}-missing", message=message, fix=fix, need=need)


def _is_about(finding: Finding, cause: Cause) -> bool:
    """Whether the finding explains the cause. Any about a lone package does, unless their repairs disagree."""
    agrees = not cause.repairs or not set(cause.repairs).isdisjoint(repairs.from_finding(finding))
    is_plausible = len(cause.packages) == 1 and agrees
    return cause.packages[0] in finding.packages and (is_plausible or set(finding.packages) <= set(cause.packages))


def find_causes(
    stages: Sequence[Stage], summary: Mapping[str, Any], versions: Mapping[str, str], target: Target
) -> tuple[Cause, ...]:
    """The causes of a failed probe, with those that it measured first. `summary` is its final record."""
    failed = [stage for stage in stages if stage.status == "failed"]
    measured = [Cause(**{**fields, "packages": tuple(fields["packages"])}) for fields in summary.get("causes", ())]
    text = " ".join(stage.detail + stage.log for stage in failed).replace("_", "-")
    errors = [finding for finding in assess(versions, target) if finding.severity == "error"]
    errors.sort(key=lambda finding: sum(name not in text for name in finding.packages))
    ruled = [Cause(error.rule, "environment", error.packages, error.message, error.fix) for error in errors]
    mentioned = [cause for cause in ruled if any(name in text for name in cause.packages)]
    explained = [
        cause
        for stage in failed  # the first failure is the likeliest root of the later ones
        for cause in explain_log(f"{stage.log}\n{stage.detail}", versions=versions or None, target=target)
        if cause.kind != "user-code"  # none of the user's code has run
    ]
    return _without_repeats([*measured, *mentioned], explained, ruled)


def _without_repeats(known: Sequence[Cause], explained: Iterable[Cause], others: Sequence[Cause]) -> tuple[Cause, ...]:
    """Each cause once. One from a log repeats a known one that blames the same packages or hardware."""
    blamed = {(cause.kind, frozenset(cause.packages)) for cause in known if cause.packages or cause.kind == "hardware"}
    new = [cause for cause in explained if (cause.kind, frozenset(cause.packages)) not in blamed]
    unique: dict[tuple[str, frozenset[str]], Cause] = {}
    for cause in [*known, *new, *others]:
        unique.setdefault((cause.id, frozenset(cause.packages)), cause)
    return tuple(unique.values())

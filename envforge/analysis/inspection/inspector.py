"""Find the faults of an environment: walk its imports for suspects, then confirm each against other releases."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.analysis import history
from envforge.analysis.api.needs import Need, settings
from envforge.analysis.api.wheels import Wheel, Wheels, is_within
from envforge.analysis.bisection import passing
from envforge.analysis.code.model import Code
from envforge.analysis.inspection.environment import Environment
from envforge.analysis.inspection.faults import Fault
from envforge.analysis.inspection.model import Installed, Suspect
from envforge.analysis.inspection.tracer import Trace
from envforge.analysis.inspection.walk import CodeNeeds, LimitReached, Walk, Walked, needs_of
from envforge.analysis.releases import ReleaseStore
from envforge.analysis.source.tracer import deep_recursion
from envforge.core.distributions import UnusableFile
from envforge.core.errors import DiskError, NetworkError, Origin
from envforge.core.findings import Finding
from envforge.core.reporting import Reporter
from envforge.core.target import Target
from envforge.core.versions import ANY, NONE, covers, spell_releases
from envforge.index.client import Index
from envforge.matrix.adapters import Adapter
from envforge.matrix.load import load_matrix
from envforge.matrix.modules import is_standard

# The limits of one inspection. Cached work counts as new work does, so every machine stops at the same place.
MAX_SOURCE_MB = 150
MAX_SEARCHES = 60
SEARCHES_FOR_A_PAIR = 4  # the next round finds any faults that steering round these leaves


class Interruption(NamedTuple):
    reason: str  # for the user to read
    is_passing: bool = False  # the network or the disk failed, so a later run may get further


class Inspection(NamedTuple):
    faults: tuple[Fault, ...]
    inspected: frozenset[str]  # the requested packages whose imports were followed to the end
    interruptions: tuple[Interruption, ...] = ()
    adapted: tuple[tuple[Adapter, str], ...] = ()  # each adapter that mends a suspect, with the package that has it

    @property
    def is_complete(self) -> bool:
        return not self.interruptions

    @property
    def should_retry(self) -> bool:
        """Whether a later run may get further."""
        return any(interruption.is_passing for interruption in self.interruptions)

    @property
    def findings(self) -> list[Finding]:
        reasons = [interruption.reason for interruption in self.interruptions[-1:]]
        return [Finding("not-inspected", "info", (), f"inspection did not finish: {reason}") for reason in reasons]


class Inspector:
    """Inspects environments from one index. A network fault or a limit only leaves packages not inspected."""

    def __init__(self, index: Index, reporter: Reporter) -> None:
        self.reporter = reporter
        self._wheels = Wheels(ReleaseStore(index, load_matrix()), reporter)
        self._interruptions: list[Interruption] = []
        self._confirmers: dict[Fault, _Confirmer] = {}

    @property
    def should_retry(self) -> bool:
        """Whether a passing cause cut any of its work short, so that a later run may give another result."""
        return any(interruption.is_passing for interruption in self._interruptions)

    def inspect(
        self,
        packages: Mapping[str, Installed],
        requested: Collection[str],
        code: Code | None,
        target: Target,
        *,
        is_whole: bool = True,
        adapters: Sequence[Adapter] = (),
    ) -> Inspection:
        """Follow the code, and import each requested package. `is_whole` says that no dependency is unknown.

        What one of `adapters` gives back is no fault.
        """
        environment = Environment(packages, target, self._wheels, is_whole=is_whole)
        needs, earlier = needs_of(code or Code()), len(self._interruptions)
        walked = self._walk(environment, sorted(requested), needs)
        mended = {suspect: adapter for suspect in walked.suspects for adapter in adapters if _mends(adapter, suspect)}
        confirmer = _Confirmer(environment, self.reporter)
        unsettled = [suspect for suspect in walked.suspects if suspect not in mended]
        faults: list[Fault] = []
        with self._working():
            for fault in confirmer.faults(unsettled, needs, code):
                self._confirmers[fault] = confirmer
                faults.append(fault)
        doubted = {suspect.root for suspect in unsettled}
        finished = frozenset(() if "" in doubted else walked.inspected) - doubted
        adapted = tuple((adapter, suspect.package) for suspect, adapter in mended.items())
        return Inspection(tuple(faults), finished, tuple(self._interruptions[earlier:]), adapted)

    def with_shared_versions(self, fault: Fault) -> Fault:
        """The fault with the other releases of its importer that have it, so that a search passes over them."""
        if fault.package and fault.provider and not fault.versions:
            with self._working():
                return dataclasses.replace(fault, versions=self._confirmers[fault].sharing(fault))
        return fault

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Record what cuts the block short, and go on after it."""
        try:
            with deep_recursion, contextlib.closing(self._wheels):
                yield
        except (LimitReached, UnusableFile) as error:
            self._interruptions.append(Interruption(str(error)))
        except (NetworkError, DiskError) as error:
            reason = "the cache lacks a wheel" if error.id == "offline" else error.message
            self._interruptions.append(Interruption(reason, is_passing=True))

    def _walk(self, environment: Environment, requested: Sequence[str], needs: CodeNeeds) -> Walked:
        """The cached walk, else a new one, as far as it gets."""
        store, walk = self._wheels.store, Walk(environment, self.reporter, MAX_SOURCE_MB)
        with self._working():
            question = environment.key, requested, list(needs.certain), list(needs.conditional), needs.calls
            key = repr((question, MAX_SOURCE_MB, store.matrix.packages, history.digest()))
            walked = Walked.from_json(store.remember("walks", key, lambda: walk.run(requested, needs)))
            if walked.is_cut_short:
                self._interruptions.append(Interruption(f"it reached its limit of {MAX_SOURCE_MB} MB of source"))
            return walked
        return walk.so_far()


class _Confirmer:
    """Turns a suspect into a fault by finding the releases that meet its need. If there are none, it was misread."""

    def __init__(self, environment: Environment, reporter: Reporter) -> None:
        self._environment, self._wheels, self._reporter = environment, environment.wheels, reporter

    def faults(self, suspects: list[Suspect], needs: CodeNeeds, code: Code | None) -> Iterator[Fault]:
        """The faults among the suspects. Each is taken off the list once it is settled."""
        packages, origins = self._environment.packages, {**needs.conditional, **needs.certain}
        searches: Counter[tuple[str, str]] = Counter()
        missing: set[tuple[str, str]] = set()
        while suspects:
            suspect = suspects[0]._replace(provider=self._provider(suspects[0]))
            package, step, need, provider, root, is_certain = suspect
            found = packages[provider].version if provider in packages else None
            name = need.name if found else need.name.partition(".")[0]
            is_echo = not need.is_refusal and is_within(name, (lost for by, lost in missing if by == package))
            # The history reports such a use in the user's code, with its new spelling.
            is_reported = not package and found and history.rules_out(need, provider, found)
            if not (is_echo or is_reported or (package and searches[package, provider] >= SEARCHES_FOR_A_PAIR)):
                if searches.total() >= MAX_SEARCHES:
                    raise LimitReached(f"it reached its limit of {MAX_SEARCHES} searches for missing names")
                searches[package, provider] += 1
                if allowed := self._allowed(suspect):
                    missing.update([(package, name)] if not need.is_of_a_signature else ())
                    version = packages[package].version if package else None
                    is_used = not (code and root)
                    origin = Origin() if package else origins[need._replace(name=step or need.name)]
                    wheel = self._environment.wheel(provider) if need.kind == "override" else None
                    misfit = wheel.misfit(need) if wheel else None
                    is_certain &= misfit is None or misfit.is_certain
                    is_used &= not (misfit and code and misfit.is_avoided_by(code.called))
                    yield Fault(
                        package, version, step, need, provider, found, allowed, is_certain, is_used, "", origin, misfit
                    )
            suspects.pop(0)

    def sharing(self, fault: Fault) -> str:
        """The releases of the importer that have the same need. Going back is no cure for a name that is gone."""
        assert fault.version
        releases, own = list(self._wheels.releases(fault.package)), Version(fault.version.public)
        later = [version for version in releases if version > own or not fault.needs_older]

        def is_free(version: Version) -> bool:
            self._reporter.status(f"Inspecting {fault.package} {version}")
            with contextlib.closing(self._wheels.release(fault.package, version)) as wheel:
                return not self._has(wheel, fault, {})

        def search() -> str:
            free, versions = passing(later, is_free, own) or NONE, sorted({*releases, own})
            return spell_releases({old for old in versions if old not in later or not covers(free, old)}, versions)

        files = self._wheels.files_key(fault.package)
        question = str(own), fault.step, fault.need, fault.needs_older, files, self._environment.key
        return self._wheels.store.remember("sharing", repr(question), search)

    def _provider(self, suspect: Suspect) -> str:
        """The suspect's provider. An unknown module's is known after all if one of the importer's extras names it."""
        wheel = self._environment.wheel(suspect.package)
        if suspect.provider or wheel is None or is_standard(suspect.need.name):
            return suspect.provider
        module = canonicalize_name(suspect.need.name.partition(".")[0])
        declared = {canonicalize_name(Requirement(text).name) for text in wheel.release.metadata.requires}
        return module if module in declared else ""

    def _allowed(self, suspect: Suspect) -> str | None:
        """The provider's releases that meet the need."""
        need, provider = suspect.need, suspect.provider
        if need.kind == "call":
            return need.detail
        if not provider or is_standard(need.name):
            return ANY
        releases = list(self._wheels.releases(provider))
        if not releases:
            return None
        installed, importer = self._environment.packages.get(provider), self._environment.wheel(suspect.package)
        found = Version(installed.version.public) if installed else releases[-1]
        if installed is None and not self._wheels.answer(provider, found, need).is_missing:
            return ANY
        # What a loader returns may have methods of its own, which no search would find in any release.
        reference = settings()["loaders"].get(need.name.rpartition(".")[0], {}).get("reference")
        known = next((version for version in releases if str(version) == reference), None)
        hint = self._of_its_day(importer, provider) if importer else known

        def search() -> str | None:
            if not need.is_refusal:
                return self._wheels.releases_meeting(provider, need, found, hint)
            assert importer
            self._reporter.status(f"Finding the releases of {provider} that {importer} accepts")
            return passing(releases, lambda version: not self._has(importer, suspect, {provider: version}), found, hint)

        files, context = self._wheels.files_key(provider), self._environment.key if need.is_refusal else ""
        question = importer and importer.release.key, suspect.step, need, str(found), str(hint), files, context
        return self._wheels.store.remember("allowed", repr(question), search)

    def _has(self, wheel: Wheel, suspect: Suspect | Fault, pretend: Mapping[str, Version]) -> bool:
        """Whether the same step of this release has the need."""
        if wheel.roots is None:
            return False
        with contextlib.closing(Trace(wheel, self._environment, pretend)) as trace:
            return any(_is_same(need, suspect.need) for need in trace.step(suspect.step).needs)

    def _of_its_day(self, importer: Wheel, provider: str) -> Version | None:
        """The provider's newest release on the importer's day. If that one fails too, the source was misread."""
        day, declared = importer.release.file.uploaded, importer.release.requirements_on(provider)
        files = self._wheels.releases(provider)
        fitting = [version for version in files if all(version in requirement.specifier for requirement in declared)]
        earlier = [version for version in fitting if day and (files[version].uploaded or "~") <= day]
        # Without a declared dependency, its authors may have had any release installed.
        return earlier[-1] if earlier and declared else None


def _mends(adapter: Adapter, suspect: Suspect) -> bool:
    need = suspect.need
    if need.is_refusal:
        return bool(adapter.beside) and adapter.package == suspect.package and adapter.mends(need.symptom)
    if need.kind in ("method", "positional") and adapter.package == suspect.provider and adapter.mends(need.symptom):
        return True
    return adapter.restores(need.name, need.keyword)


def _is_same(one: Need, other: Need) -> bool:
    """Whether two releases have the same need. An error's words may differ, and so may generated code's versions."""
    return (one.kind, one.name) == (other.kind, other.name) and (one.kind != "keyword" or one.detail == other.detail)

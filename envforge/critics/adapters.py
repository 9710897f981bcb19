"""Adapters: what the project or its dependencies miss under the locked releases, and can be given back."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from envforge.core.distributions import UnusableFile
from envforge.core.errors import Origin
from envforge.core.findings import CAUTION, Finding
from envforge.core.lock import PYTHON, LockedAdapter
from envforge.core.reporting import Reporter
from envforge.core.requirements import CodeLine, Requirement
from envforge.critics.critic import Critic, Environment, Objection
from envforge.index.client import Index
from envforge.index.releases import release_date
from envforge.matrix.adapters import Adapter, adapters, applying_to, lifting
from envforge.matrix.assess import assess
from envforge.matrix.load import load_matrix
from envforge.solver.constraints import Candidate, Constraint, Inspected, Strength, Why, hold
from envforge.solver.problem import code_constraint
from envforge.solver.solver import Solution
from envforge.solver.versions import ALL_VERSIONS

if TYPE_CHECKING:
    from envforge.analysis.code.behaviour import AffectedCall
    from envforge.analysis.code.model import Code
    from envforge.critics.imports import ImportsCritic

LARGEST_SEARCHED = 12_000_000  # bytes; a larger wheel is mostly compiled code


class AdapterUse(NamedTuple):
    adapter: Adapter
    user: str  # a file of the project, or a package with its version
    origin: Origin | None = None  # in the project's own code


class AdaptersCritic(Critic):
    """Chooses the adapters of a `--forward` lock, and takes back the findings about what they mend."""

    def __init__(
        self,
        index: Index,
        reporter: Reporter,
        code: Code | None,
        imports: ImportsCritic | None,
        avoidable: Sequence[Requirement] = (),
        *,
        wants_today: bool = False,
        date: datetime.date | None = None,
    ) -> None:
        """With no `imports` it reads no wheels. `avoidable` are the code's bounds to meet only where that is cheap."""
        self._index, self._reporter, self._code, self._imports = index, reporter, code, imports
        self._avoidable, self._wants_today, self._date = avoidable, wants_today, date
        self._latest: tuple[Mapping[str, str], list[AdapterUse]] | None = None

    def objections(self, solution: Solution) -> Iterator[Objection]:
        """Keep an old release where it still works, and add the packages that an adapter needs."""
        problem, versions = solution.problem, solution.whole.versions
        for use in () if self._wants_today else self._avoidable:
            # No lock records it, since the next one starts from this one's pins and meets no objection.
            bound = dataclasses.replace(code_constraint(use, Strength.PREFERENCE), reason=Inspected(use))
            is_costly = problem.policy.target.overlay and problem.policy.matrix.is_torch_family(bound.name)
            if bound.name in versions and versions[bound.name] not in bound.versions and not is_costly:
                torch = [hold(pin) for pin in solution.whole.pins.values() if pin.name == "torch" and pin.preinstalled]
                yield Objection(use.text, [problem.reopened().adding([bound, *torch])])
        for name in sorted({name for use in self.uses(Environment.of(solution)) for name in use.adapter.needs}):
            if name not in solution.job.pins:
                yield Objection(name, [problem.adding([Constraint(name, ALL_VERSIONS, Why.ADAPTER)])])

    def findings(self, environment: Environment, earlier: list[Finding]) -> list[Finding]:
        chosen = {use.adapter for use in self.uses(environment)}
        doubtful = {use.origin for use in self._avoidable}
        return [
            dataclasses.replace(finding, severity="warning")
            if _is_of_a_name(finding) and finding.origin in doubtful
            else finding
            for finding in earlier
            if not is_mended(finding, chosen)
        ]

    def uses(self, environment: Environment) -> list[AdapterUse]:
        """Every reason for an adapter in this environment: the project's own first."""
        if self._latest is None or self._latest[0] != environment.present:
            fitting = applying_to(environment.present, environment.target, self._date)
            found = (
                *self._in_code(fitting),
                *self._by_changes(fitting),
                *self._in_packages(environment, fitting),
                *_by_rules(environment, fitting),
            )
            self._latest = environment.present, list(dict.fromkeys(found))
        return self._latest[1]

    def _in_code(self, fitting: Sequence[Adapter]) -> Iterator[AdapterUse]:
        from envforge.analysis.adapters import uses_in

        for adapter, origin in uses_in(self._code.programs if self._code else (), fitting):
            yield AdapterUse(adapter, CodeLine.of(origin).file, origin)

    def _by_changes(self, fitting: Sequence[Adapter]) -> Iterator[AdapterUse]:
        for call in self._affected_calls:
            if adapter := lifting(call.change.id, call.change.symptom, fitting):
                yield AdapterUse(adapter, CodeLine.of(call.origin).file, call.origin)

    @functools.cached_property
    def _affected_calls(self) -> list[AffectedCall]:
        from envforge.analysis.code.behaviour import affected_calls

        return affected_calls(self._code.programs, self._code) if self._code else []

    def _in_packages(self, environment: Environment, fitting: Sequence[Adapter]) -> Iterator[AdapterUse]:
        if self._imports is None:
            return
        from envforge.analysis.adapters import used_by
        from envforge.analysis.api.wheels import Wheels
        from envforge.analysis.releases import ReleaseStore

        wheels = Wheels(ReleaseStore(self._index, load_matrix()), self._reporter)
        for name, pin in sorted(environment.pins.items()):
            is_used = name in environment.requested or (name in environment.versions and not pin.preinstalled)
            later = list(self._too_late_for(pin, fitting, environment)) if is_used else []
            if later and pin.version and (wheel := wheels.installed(name, pin.version, pin.files[0])):
                self._reporter.status(f"Looking for what {pin} misses")
                with contextlib.suppress(UnusableFile):
                    yield from (AdapterUse(adapter, str(pin)) for adapter in used_by(wheel.release, later))
        for adapter, package in self._imports.adapted(environment):
            if package:
                yield AdapterUse(adapter, str(environment.pins[package]))

    def _too_late_for(self, pin: Candidate, fitting: Iterable[Adapter], environment: Environment) -> Iterator[Adapter]:
        """The adapters for changes that came after a release, in packages that it may use."""
        if not (pin.files and pin.version) or pin.source or (pin.files[0].size or 0) > LARGEST_SEARCHED:
            return
        day = release_date(pin.files) or release_date(self._index.release(pin.name, pin.version))
        is_pure = not pin.files[0].is_wheel or pin.files[0].filename.endswith("-any.whl")
        graph = environment.solution.whole if environment.solution else environment.prediction
        needed = {need.name for need, parent in (graph.edges if graph else ()) if parent and parent.name == pin.name}
        for adapter in fitting:
            # Many packages leave torch undeclared, so one that the user asked for may use anything.
            is_open = adapter.package == PYTHON or pin.name in environment.requested
            may_use = adapter.package in needed or (is_pure and is_open and adapter.package != pin.name)
            if may_use and (day is None or day < adapter.released):
                yield adapter


def _by_rules(environment: Environment, fitting: Sequence[Adapter]) -> Iterator[AdapterUse]:
    for uncapping in (adapter for adapter in fitting if adapter.beside):  # it fits only above the package's bound
        yield AdapterUse(uncapping, f"{uncapping.package} {environment.present[uncapping.package]}")
    for finding in assess(environment.present, environment.target, job=environment.versions):
        if finding.severity == "error" and (adapter := lifting(finding.rule, finding.symptom, fitting)):
            yield AdapterUse(adapter, f"{finding.packages[0]} {environment.present[finding.packages[0]]}")


def _is_of_a_name(finding: Finding) -> bool:
    from envforge.analysis.code.bounds import REMOVED

    return finding.rule == REMOVED


def is_mended(finding: Finding, chosen: Iterable[Adapter]) -> bool:
    return any(
        adapter.lifts(finding.rule, finding.symptom) or (_is_of_a_name(finding) and adapter.mends(finding.symptom))
        for adapter in chosen
    )


def avoidable_bounds(code: Code) -> list[Requirement]:
    """The code's bounds that an adapter can stand in for, and those that only some runs of it need."""
    from envforge.analysis.code.bounds import is_open_ended, versioned_uses

    bounds: dict[tuple[str | None, str], list[tuple[Requirement, bool]]] = {}
    for versioned in versioned_uses(code):
        use, line = versioned.use, versioned.constraint
        if line.bound and not (use.place.caveat or is_open_ended(line.bound)):
            is_restored = any(adapter.restores(use.dotted, use.keyword) for adapter in adapters().values())
            may_not_run = use.place.conditional or use.place.method is not None
            bounds.setdefault((line.name, line.bound.use), []).append((line, is_restored or may_not_run))
    return [line for uses in bounds.values() if all(is_avoidable for _, is_avoidable in uses) for line, _ in uses]


def locked_adapters(uses: Iterable[AdapterUse]) -> tuple[LockedAdapter, ...]:
    """Each adapter once, with the first that uses it."""
    first: dict[str, LockedAdapter] = {}
    for adapter, user, _ in uses:
        first.setdefault(adapter.id, LockedAdapter(adapter.id, f"{adapter.why}, and {user} needs it"))
    return tuple(sorted(first.values()))


def adapter_cautions(chosen: Iterable[LockedAdapter]) -> Iterator[Finding]:
    """Warn of each risk that a lock's adapters bring back."""
    for locked in chosen:
        if (adapter := adapters().get(locked.id)) and adapter.caution:
            message = f"with the adapter {adapter.id}, {adapter.caution}"
            yield Finding(CAUTION, "warning", (adapter.package,), message)

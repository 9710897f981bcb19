"""Follow imports from package to package, and collect the needs that the environment seems not to meet."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.analysis import history
from envforge.analysis.api.lookup import NOTHING_KNOWN
from envforge.analysis.api.needs import Kind, Need, settings
from envforge.analysis.api.wheels import Wheel, is_within
from envforge.analysis.code.model import Code, UseKind
from envforge.analysis.inspection.environment import Environment
from envforge.analysis.inspection.model import Suspect
from envforge.analysis.inspection.tracer import Trace
from envforge.core.errors import Origin
from envforge.core.reporting import Reporter
from envforge.core.versions import covers
from envforge.matrix.modules import imports_table, is_standard

_KINDS: dict[UseKind, Kind] = {
    "module": "import",
    "import": "from",
    "attribute": "attribute",
    "method": "method",
    "field": "field",
    "keyword": "keyword",
    "positional": "positional",
    "override": "override",
}


class CodeNeeds(NamedTuple):
    """What the user's own code needs from packages."""

    certain: dict[Need, Origin]
    conditional: dict[Need, Origin]  # under an `if` that only running would decide
    calls: list[str]


def needs_of(code: Code) -> CodeNeeds:
    certain: dict[Need, Origin] = {}
    conditional: dict[Need, Origin] = {}
    for use in code.uses:
        if use.kind in _KINDS and not (use.place.caveat or is_standard(use.dotted)):
            need = Need(_KINDS[use.kind], use.dotted, use.keyword or use.detail)
            (conditional if use.place.conditional else certain).setdefault(need, use.place.origin)
    calls = (call.dotted for call in code.calls if not (call.place.caveat or is_standard(call.dotted)))
    only_conditional = {need: origin for need, origin in conditional.items() if need not in certain}
    return CodeNeeds(certain, only_conditional, list(dict.fromkeys(calls)))


class LimitReached(Exception):
    """An inspection has done as much work as it may. The message is for the user."""


class Walked(NamedTuple):
    suspects: list[Suspect]
    inspected: list[str]  # the requested packages whose imports were followed to the end
    is_cut_short: bool = False  # by the limit

    @classmethod
    def from_json(cls, stored: Any) -> Walked:
        suspects = [Suspect(package, step, Need(*need), *rest) for package, step, need, *rest in stored[0]]
        return cls(suspects, *stored[1:])


class Walk:
    """One walk through an environment, which follows at most `max_megabytes` of source."""

    def __init__(self, environment: Environment, reporter: Reporter, max_megabytes: float) -> None:
        self._environment, self._reporter, self._bytes_left = environment, reporter, max_megabytes * 1e6
        self._matrix = environment.wheels.store.matrix
        self._traces: dict[str, Trace] = {}
        self._waiting: dict[str, list[str]] = {}  # the steps to take, by package
        self._leading_to: dict[str, set[str]] = defaultdict(set)  # for each step that was met, those that lead to it
        self._unfinished: set[str] = set()  # the steps that could not be followed
        self._patches: set[str] = set()
        self._suspects: list[Suspect] = []
        self._entries: dict[str, list[str]] = {}  # the first steps of each package that was walked
        self._root, self._is_certain = "", True

    def run(self, requested: Sequence[str], needs: CodeNeeds) -> Walked:
        """Follow what the code surely uses, then import each requested package, then follow the rest of the code."""
        try:
            self._from_code(needs.certain, is_certain=True)
            for name in requested:
                self._from_package(name)
            self._from_code(needs.conditional, is_certain=False, calls=needs.calls)
        except LimitReached:
            return self.so_far()._replace(is_cut_short=True)
        return self.so_far()

    def so_far(self) -> Walked:
        """What has been found, also after an error."""
        unfinished, queue = set(self._unfinished), list(self._unfinished)
        while queue:
            queue += (earlier := self._leading_to[queue.pop()] - unfinished)
            unfinished |= earlier
        suspects = [suspect for suspect in self._suspects if not is_within(suspect.need.name, self._patches)]
        return Walked(suspects, [name for name, steps in self._entries.items() if unfinished.isdisjoint(steps)])

    def _from_code(self, needs: Iterable[Need], *, is_certain: bool, calls: Sequence[str] = ()) -> None:
        self._root, self._is_certain = "", is_certain
        for need in needs:
            # The matrix has traced only the usual ways into a package that it covers.
            is_deep = need.name.count(".") >= {"import": 1, "from": 2}.get(need.kind, len(need.name))
            self._meet("", "", need, even_if_covered=is_deep)
            for inherited in self._inherited(need.name) if need.kind == "override" else ():
                self._meet("", need.name, need._replace(name=inherited))
        for name in calls:
            if (owner := self._environment.owner(name)) and self._is_followed(owner):
                self._add(owner, f"{name}()")
        self._finish()

    def _inherited(self, method: str) -> list[str]:
        """The same method in each base that its class has in another package, which may be the one that calls it."""
        owner, _, name = method.rpartition(".")
        wheel = self._environment.wheel(package) if (package := self._environment.owner(owner)) else None
        bases = wheel.foreign_bases(owner) if wheel else ()
        return [f"{base}.{name}" for base in bases if not is_standard(base)]

    def _from_package(self, name: str) -> None:
        """Import it, as far as the source tells."""
        wheel = self._environment.wheel(name)
        if wheel is None or wheel.roots is None:
            return
        self._root, self._is_certain = name, True
        modules = (module for module in self._main_modules(wheel) if module not in settings()["computed"])
        readable = [
            module for module in modules if wheel.names.source_path(module) and not wheel.names.is_compiled(module)
        ]
        for module in readable:
            self._add(name, module)
        self._finish()
        if readable or (wheel.release.file.is_wheel and not wheel.roots):
            self._entries[name] = readable

    def _main_modules(self, wheel: Wheel) -> list[str]:
        """The module that it is named after or known for, else its public ones."""
        roots = wheel.roots or []
        named = [root for root in roots if wheel.name in self._environment.likely_owners(root)]
        exact = [root for root in named if canonicalize_name(root) == wheel.name]
        public = [root for root in roots if not root.startswith("_") and not is_within(root, settings()["stray"])]
        packages = [root for root in public if wheel.names.is_package(root)]
        # A folder with no __init__.py is imported without any of the modules in it.
        return exact or [root for root in named if "." not in root] or _if_single(packages) or _if_single(public)

    def _is_followed(self, package: str, *, even_if_covered: bool = False) -> bool:
        coverage = self._matrix.packages.get(package)
        if coverage and coverage.imports and not coverage.inspect:
            if self._matrix.is_older(package, self._environment.packages[package].version):
                return True
            if not even_if_covered:
                return False
        return package not in settings()["not-followed"]

    def _add(self, package: str, step: str, after: str = "") -> None:
        if step not in self._leading_to and not is_within(step, settings()["computed"]):
            self._waiting.setdefault(package, []).append(step)
        self._leading_to[step].add(after)

    def _finish(self) -> None:
        """Take the waiting steps, one package at a time, so that only its syntax trees are in memory."""
        while self._waiting:
            package = next(iter(self._waiting))
            met: list[tuple[str, Need]] = []
            with contextlib.closing(self._trace(package)) as trace:
                self._reporter.status(f"Inspecting {trace.wheel}")
                for name in self._waiting[package]:  # which grows
                    step = trace.step(name)
                    self._bytes_left -= step.size
                    if self._bytes_left < 0:
                        raise LimitReached
                    if step.failure:
                        self._give_up(name, f"of {trace.wheel} {step.failure}")
                    self._patches.update(step.patches)
                    met += [(name, need) for need in step.needs]
                    for module in step.modules:
                        self._add(package, module, name)
            del self._waiting[package]
            for name, need in met:
                self._meet(package, name, need)
            trace.wheel.close()

    def _trace(self, package: str) -> Trace:
        if package not in self._traces:
            wheel = self._environment.wheel(package)
            assert wheel
            self._traces[package] = Trace(wheel, self._environment)
        return self._traces[package]

    def _meet(self, package: str, step: str, need: Need, *, even_if_covered: bool = False) -> None:
        for provider in self._failing(package, step, need, even_if_covered):
            self._suspects.append(Suspect(package, step, need, provider, self._root, self._is_certain))

    def _failing(self, package: str, step: str, need: Need, even_if_covered: bool) -> Iterator[str]:
        """The packages that may be to blame. A need that is met is followed into the package that meets it."""
        environment = self._environment
        if need.is_refusal:
            yield from self._checked_packages(package, need)
            return
        if is_standard(need.name):
            yield from self._failing_python(need) if package else ()
            return
        owner = environment.owner(need.name)
        wheel = environment.wheel(owner) if owner else None
        if wheel is None:
            yield from self._without_owner(package, need)
        elif need.kind == "call":
            yield from () if covers(need.detail, wheel.version) else [wheel.name]
        else:
            answer = NOTHING_KNOWN if history.vouches_for(need, wheel.name, wheel.version) else wheel.answer(need)
            if answer.gave_up and package:
                self._give_up(step, f"of {package} imports {need.name}, which only running {wheel} can show")
            if answer.is_missing:
                missing = ".".join(need.name.split(".")[: answer.found + 1])
                yield from () if environment.is_shared(missing, wheel.name) else [wheel.name]
            elif self._is_followed(wheel.name, even_if_covered=even_if_covered):
                self._add(wheel.name, need.name, step)

    def _give_up(self, step: str, reason: str) -> None:
        self._reporter.detail(f"Not inspected: {step} {reason}")
        self._unfinished.add(step)

    def _checked_packages(self, package: str, need: Need) -> Iterator[str]:
        """The packages whose versions may have led to an error: they were looked at, and its file names them."""
        trace = self._traces[package]
        source = trace.wheel.release.read(need.path).lower()
        for name in trace.versions_asked if b"version" in source else ():
            wheel = self._environment.wheel(name)
            spellings = (name, name.replace("-", "_"), *((wheel and wheel.roots) or ()))
            if need.kind == "require" or any(spelling.lower().encode() in source for spelling in spellings):
                yield name

    def _without_owner(self, package: str, need: Need) -> Iterator[str]:
        environment = self._environment
        is_import = need.kind == "import" or (need.kind == "from" and not package)
        if not is_import or (is_within(need.name, settings()["computed"]) and environment.likely_owners(need.name)):
            return
        if likely := environment.likely_owners(need.name):  # as setuptools is of pkg_resources
            wheel = environment.wheel(likely[0])
            yield from [likely[0]] if wheel and wheel.roots and wheel.answer(need).is_missing else ()
        elif package and environment.is_absent(need.name) and not self._is_vendored(package, need):
            yield from environment.suppliers(need.name)[:1] or ([] if environment.may_have_other_modules else [""])

    def _is_vendored(self, package: str, need: Need) -> bool:
        """Whether the importer may have put one of its own folders on sys.path."""
        wheel, top = self._traces[package].wheel, need.name.partition(".")[0]
        paths = wheel.names.paths
        has_one = any(module.endswith(f".{top}") for module in paths)
        return has_one and any(
            b"sys.path" in wheel.release.read(path)
            for path in {need.path, *filter(None, map(wheel.names.source_path, wheel.roots or ()))}
        )

    def _failing_python(self, need: Need) -> Iterator[str]:
        module, table, environment = need.name.partition(".")[0], imports_table(), self._environment
        backport = table["backports"].get(module, "")
        is_there = covers(table["standard-library"][module], Version(environment.target.python_minor))
        if not is_there and backport not in environment.packages and environment.is_absent(module):
            yield backport


def _if_single(modules: list[str]) -> list[str]:
    return modules if len(modules) == 1 else []

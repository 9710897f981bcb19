"""What a candidate needs: first by the matrix, which costs nothing to ask, then by its own metadata."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envforge.core.distributions import BuildNeeded, DirectSource, DistFile, Metadata, UnusableFile
from envforge.core.errors import Refusal
from envforge.core.rejection import Rejection, RejectionKind
from envforge.core.versions import ANY, NONE, covers
from envforge.index.releases import date_among
from envforge.matrix.assess import minds_the_build
from envforge.matrix.model import Rule
from envforge.resolver.catalog import Catalog, Releases
from envforge.resolver.model import Candidate, Dependency, DependencyKind, Key, exactly, specified
from envforge.resolver.overrides import overridden
from envforge.resolver.prebuilt import extensions
from envforge.resolver.rules import BuildFit, Family, Pair, family, is_avoidable, ways_to_obey
from envforge.resolver.timeline import timeline
from envforge.targets.tags import marker_environment

# Reading three ever older releases of a package usually starts a long walk, as for boto3 beside an old urllib3.
READS_BEFORE_BATCHING = 3
LARGEST_BATCH = 50
_NEEDS_BUILD = Rejection(
    RejectionKind.NEEDS_BUILD, "has no wheel and no static metadata, and its build code is not to be run"
)

_parse = functools.cache(Requirement)
_EXTRA = re.compile(r"""extra == ["']([\w.-]+)["']""")


@functools.cache
def _is_for_another_extra(marker: str, extra: str | None) -> bool:
    """False when in doubt."""
    named = _EXTRA.search(marker)
    return named is not None and canonicalize_name(named[1]) != extra and not re.search(r"\bor\b", marker)


class DependencyReader:
    def __init__(self, catalog: Catalog, roots: Sequence[Dependency]) -> None:
        self._catalog = catalog
        self._policy = catalog.policy
        self._roots = roots
        self._markers = marker_environment(catalog.policy.target)
        self._holding: dict[tuple[str, str | None], bool] = {}  # by a marker's text and the extra
        self._prefetched: set[Key] = set()
        self._reads: Counter[str] = Counter()
        self._last_read: dict[str, Version] = {}
        self._ruled = functools.cache(self._from_rules)
        self._declared = functools.cache(self._from_metadata)
        self.metadata = functools.cache(self._read_metadata)
        self.unreadable: dict[Candidate, str] = {}
        self.unused: set[str] = set()  # bystanders
        self.enforced: Mapping[Family, int] = {}  # which of its ways each family of three-package rules is obeyed in
        self.heeded: set[Pair] = set()  # the packages between which avoidable warnings bind
        self._ways = functools.cache(lambda rule: list(ways_to_obey(rule)))

    def of(self, candidate: Candidate) -> Iterator[Dependency]:
        if candidate.version is not None:
            spared = candidate.preinstalled and candidate.name in self.unused
            yield from (each for each in self._ruled(candidate) if not (spared and each.rule and each.rule.when_used))
            for rule in self._rules(candidate) if (self.enforced or self.heeded) and not candidate.extra else ():
                if spared and rule.when_used:
                    continue
                if family(rule) in self.enforced and rule.severity == "error":
                    yield self._ways(rule)[self.enforced[family(rule)]]
                elif (rule.package, rule.other) in self.heeded and is_avoidable(rule):
                    yield self._ways(rule)[0]
            yield from () if candidate.name in self._policy.no_deps else self._declared(candidate)

    def _from_rules(self, candidate: Candidate) -> list[Dependency]:
        if candidate.extra:
            return [exactly(candidate, DependencyKind.SAME)]
        dependencies = [dependency for rule in self._rules(candidate) if (dependency := self._from_rule(rule))]
        name, version, policy = candidate.name, candidate.version, self._policy
        if policy.obey_matrix and version and minds_the_build(name, version, policy.matrix):
            suits = BuildFit(name, version, policy)
            dependencies.insert(
                0, Dependency("torch", DependencyKind.RULE, suits, " built for the same CUDA and ABI", optional=True)
            )
        return dependencies

    def _rules(self, candidate: Candidate) -> Iterable[Rule]:
        if not self._policy.obey_matrix or candidate.version is None:
            return ()
        return self._policy.matrix.rules_for(candidate.name, candidate.version, self._policy.target)

    def _from_rule(self, rule: Rule) -> Dependency | None:
        """Errors bind. A lesser rule only adds the package that it misses, if there is one to add."""
        if rule.other is None or rule.when.beside:
            return None
        binding = rule.severity == "error"
        if not binding and not (rule.required and any(self._catalog.candidates(rule.other, ()))):
            return None
        allowed = rule.allowed if binding else ANY
        text = "" if allowed == ANY else allowed
        optional = not (rule.required or self._must_move(rule.other, allowed))
        dependency = Dependency(
            rule.other, DependencyKind.RULE, functools.partial(covers, allowed), text, optional=optional, rule=rule
        )
        self.prefetch(dependency)
        return dependency

    def _must_move(self, name: str, allowed: str) -> bool:
        """Leaving one of the image's packages out of a solution leaves it installed. Only a bystander is removed."""
        image = self._catalog.image_version(name)
        if image is None or allowed == NONE or covers(allowed, image):
            return False
        return not any(name in each.imports_if_found for each in self._policy.matrix.packages.values())

    def _from_metadata(self, candidate: Candidate) -> list[Dependency]:
        metadata = self.metadata(dataclasses.replace(candidate, extra=None))
        if isinstance(metadata, Rejection):
            return self._withdraw(candidate, metadata)
        dependencies: list[Dependency] = []
        for declared in self._applicable(metadata, candidate.extra):
            try:
                dependencies += self._from_declared(declared, candidate)
            except UnusableFile as error:
                reason = f"requires {declared.name} from a URL that is no use: {error}"
                return self._withdraw(candidate, Rejection(RejectionKind.UNUSABLE, reason))
        for dependency in dependencies:
            self.prefetch(dependency)
        return dependencies

    def _withdraw(self, candidate: Candidate, rejection: Rejection) -> list[Dependency]:
        assert candidate.version
        self._catalog.reject(candidate.name, candidate.version, rejection)
        return [Dependency(candidate.name, DependencyKind.UNUSABLE, lambda _: False)]

    def _direct(self, name: str, url: str) -> DirectSource:
        filename = unquote(urlsplit(url).path.rpartition("/")[2])
        if filename.endswith(".whl") and (misfit := self._catalog.selector.wheel_misfit(filename)):
            raise UnusableFile(f"{filename} {misfit}")
        source = self._catalog.index.direct(
            url, build=self._policy.build_metadata, python=self._policy.target.python_minor
        )
        if source.metadata.name != name:
            raise UnusableFile(f"it points to {source.metadata.name}")
        return source

    def _applicable(self, metadata: Metadata, extra: str | None) -> Iterator[Requirement]:
        for text in metadata.requires:
            marker = text.partition(";")[2]
            # transformers declares hundreds of lines for extras; parsing them all would double a warm lock's time.
            if (extra and "extra" not in marker) or _is_for_another_extra(marker, extra):
                continue
            declared = _parse(text)
            if (marker, extra) not in self._holding:
                self._holding[marker, extra] = self._holds(declared.marker, extra)
            if self._holding[marker, extra]:
                yield from overridden(declared, self._policy.overrides)

    def _holds(self, marker: Marker | None, extra: str | None) -> bool:
        try:
            return marker is None or marker.evaluate({**self._markers, "extra": extra or ""})
        except (UndefinedComparison, UndefinedEnvironmentName):
            return False

    def _from_declared(self, declared: Requirement, parent: Candidate) -> Iterable[Dependency]:
        name = canonicalize_name(declared.name)
        specifier = declared.specifier
        if any(rule.overrides_declared and rule.other == name for rule in self._rules(parent)):
            specifier = type(specifier)()
        builds = self._policy.matrix.torch
        other_build = parent.preinstalled or (self._policy.other_build and name != builds.compiler)
        if other_build and parent.name == "torch" and builds.is_runtime(name):
            # The index describes its own build of this torch. The image's build brought other libraries.
            image = self._catalog.image_version(name)
            hold = exactly(Candidate(name, image), DependencyKind.HOLD, optional=True)
            return [hold] if image and name == builds.compiler else []
        source = self._direct(name, declared.url) if declared.url else None
        extras = frozenset(map(canonicalize_name, declared.extras))
        return specified(name, specifier, extras, DependencyKind.DECLARED, source=source)

    def _read_metadata(self, candidate: Candidate) -> Metadata | Rejection:
        """The metadata, or the reason why the candidate is no use after all."""
        metadata = candidate.source.metadata if candidate.source else self._indexed_metadata(candidate)
        if isinstance(metadata, Rejection):
            return metadata
        return self._catalog.selector.python_misfit(metadata.requires_python) or metadata

    def _indexed_metadata(self, candidate: Candidate) -> Metadata | Rejection:
        name, version = candidate.name, candidate.version
        assert version
        coverage = self._policy.matrix.packages.get(name)
        if not candidate.files:
            return Metadata(name, version)
        file = candidate.files[0]
        if coverage and coverage.requires is not None and not file.is_wheel:
            return Metadata(name, version, tuple(coverage.requires))
        self._batch_prefetch(name, version)
        listed_as = Version(version.public) if candidate.preinstalled else version
        try:
            return self._catalog.index.metadata(
                name, listed_as, file, build=self._policy.build_metadata, python=self._policy.target.python_minor
            )
        except UnusableFile as error:
            if candidate.preinstalled:
                return Metadata(name, version)
            # Old source often no longer builds, and then the date gives way.
            if not (file.is_wheel or isinstance(error, BuildNeeded) or self._has_later_wheel(name, version)):
                raise Refusal(
                    "cannot-build",
                    f"{candidate} has no wheel for the target, and its metadata could not be built: {error}",
                    hint=("lock with --prebuilt, or " if name in extensions() else "")
                    + f"pin a release of {name} that has a wheel, or choose another --python",
                ) from error
            self.unreadable[candidate] = str(error)
            if isinstance(error, BuildNeeded) and not self._policy.skip_unbuilt:
                return Metadata(name, version)
            if isinstance(error, BuildNeeded):
                return _NEEDS_BUILD
            return Rejection(RejectionKind.UNUSABLE, f"has unusable metadata ({error})")

    def _has_later_wheel(self, name: str, version: Version) -> bool:
        if self._policy.date_for(name) is None or any(root.exact for root in self._roots if root.name == name):
            return False
        releases = self._catalog.index.releases(name)
        return any(self._wheels(name, releases, (each for each in releases if each > version)))

    def prefetch(self, dependency: Dependency) -> None:
        """Guess the candidate, and fetch its metadata and then its dependencies' before the resolver asks."""
        on_variant = self._policy.channel.index_url and self._policy.matrix.is_torch_family(dependency.name)
        if (
            dependency.key in self._prefetched
            or dependency.source
            or on_variant
            or (dependency.optional and dependency.kind is not DependencyKind.BYSTANDER)
        ):
            return
        self._prefetched.add(dependency.key)
        dependencies = [dependency, *(root for root in self._roots if root.name == dependency.name)]
        preferred = next(
            (v for v in self._catalog.preferred(dependency.name) if all(n.accepts(v) for n in dependencies)), None
        )
        preinstalled = preferred is not None and preferred == self._catalog.image_version(dependency.name)
        listed_as = preferred and Version(preferred.public)

        def choose(releases: Releases) -> Iterable[tuple[Version, DistFile]]:
            date = None if listed_as or dependency.exact else self._policy.date_for(dependency.name)
            dated = date and timeline(releases, date, functools.partial(date_among, releases))
            stable = (
                v
                for v in (dated.order() if dated else releases)
                if not v.is_prerelease and all(n.accepts(v) for n in dependencies)
            )
            return itertools.islice(self._wheels(dependency.name, releases, [listed_as] if listed_as else stable), 1)

        def follow(metadata: Metadata) -> None:
            parent = Candidate(dependency.name, metadata.version, preinstalled=preinstalled)
            for declared in self._applicable(metadata, dependency.extra):
                for further in () if declared.url else self._from_declared(declared, parent):
                    self.prefetch(further)

        self._catalog.index.prefetch(dependency.name, choose, follow, version=listed_as)

    def _batch_prefetch(self, name: str, version: Version) -> None:
        is_further_back = version < self._last_read.get(name, version)  # and not a jump, as in a bisection
        self._reads[name] = self._reads[name] + 1 if is_further_back else 1
        self._last_read[name] = version
        reads = self._reads[name]
        if reads < READS_BEFORE_BATCHING or (reads > 8 and reads % 8):
            return

        def choose(releases: Releases) -> Iterable[tuple[Version, DistFile]]:
            older = (each for each in releases if each < version and not each.is_prerelease)
            return itertools.islice(self._wheels(name, releases, older), min(2 * reads, LARGEST_BATCH))

        self._catalog.index.prefetch(name, choose)

    def _wheels(self, name: str, releases: Releases, versions: Iterable[Version]) -> Iterator[tuple[Version, DistFile]]:
        for version in versions:
            if version in releases and not self._catalog.objection(name, version):
                files = self._catalog.selector.select(name, releases[version], allow_yanked=False)
                if not isinstance(files, Rejection) and files[0].is_wheel:
                    yield version, files[0]

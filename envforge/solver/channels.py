"""Choose where torch may come from. Local labels sort as text, so the matrix picks the build, never the search."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from envforge.core.errors import NetworkError
from envforge.core.findings import Remedy, RemedyKind
from envforge.core.versions import covers
from envforge.index.client import Index
from envforge.index.settings import torch_index_url
from envforge.matrix.builds import CPU, label_of
from envforge.solver.constraints import Constraint
from envforge.solver.explanation import Explanation
from envforge.solver.policy import Channel, Policy
from envforge.solver.problem import Problem
from envforge.solver.versions import is_nightly


class ChannelChoice:
    """Offers the channels that can be reached, and remembers which better ones could not."""

    def __init__(self, index: Index) -> None:
        self._index, self._torch_index = index, torch_index_url()
        self._outage: NetworkError | None = None
        self._skipped: list[Channel] = []  # in the latest choice

    def reachable(self, problem: Problem) -> Iterator[Channel]:
        """The channels to try, best first."""
        self._skipped = []
        build, hinted = problem.torch.demanded, problem.torch.hinted
        ranked = channels(problem.policy, problem.roots, build=build, hinted=hinted, index=self._torch_index or "")
        first = [Channel(build)] if self._wants_a_nightly(problem) else []
        for channel in dict.fromkeys([*first, *ranked]):
            if channel.index_url is None or self._lists_torch(channel):
                yield channel
            else:
                self._skipped.append(channel)

    def give_up(self, channel: Channel, error: NetworkError) -> None:
        """Skip a channel whose pages answered, but whose files did not. Raises `error` if it is another server's."""
        if channel.index_url is None or not self._serves(channel, error):
            raise error
        self._outage = error
        self._skipped.append(channel)

    @property
    def fallback(self) -> str:
        """Why torch does not come from the best channel, or "" if it does."""
        if not self._skipped:
            return ""
        state = "does not answer" if self._outage else "lists nothing suitable" if self._torch_index else "is off"
        build = self._skipped[0].build
        lost = "the smaller CPU build" if build == CPU else f"a {build} build"
        return f"PyTorch's index {state}, so torch comes from the default index and not as {lost}"

    def most_telling(self, failures: Mapping[Channel, Explanation], problem: Problem) -> Channel:
        """Choose the failure to report: prefer a channel that had a usable torch."""
        build = problem.torch.demanded

        def rank(channel: Channel) -> tuple[bool, bool, bool]:
            lacks_torch = any(shortage.name == "torch" for shortage in failures[channel].shortages)
            is_the_demanded_page = build is not None and channel.index_url is not None and channel.build == build
            return lacks_torch, not is_the_demanded_page, channel != Channel(build)

        return min(failures, key=rank)

    def remedies(self, failure: Explanation) -> list[Remedy]:
        """How to reach a skipped channel that might end a conflict. Raises NetworkError if its index is down."""
        rejections = failure.catalog.rejections.get("torch", {}).values()
        is_about_torch = any(edge.constraint.name == "torch" for edge in failure.conflict.edges)
        if not (self._skipped and is_about_torch and any(rejection.depends_on_torch_build for rejection in rejections)):
            return []
        if self._outage:
            message = (
                f"only a build of torch from PyTorch's index can fit, and it does not answer: {self._outage.message}"
            )
            raise NetworkError("torch-index", message, hint="try again, or set ENVFORGE_TORCH_INDEX to a mirror")
        action = "point ENVFORGE_TORCH_INDEX at" if self._torch_index else "unset ENVFORGE_TORCH_INDEX for"
        return [Remedy(RemedyKind.OPTION, f"{action} the {self._skipped[0].build} build")]

    def _wants_a_nightly(self, problem: Problem) -> bool:
        """Whether the user allows pre-releases, and named an index with a nightly torch that meets the bounds."""
        bounds = [root.versions for root in problem.roots if root.name == "torch"]
        releases = self._index.releases("torch") if problem.policy.prereleases else ()
        return any(is_nightly(version) and all(version in bound for bound in bounds) for version in releases)

    def _lists_torch(self, channel: Channel) -> bool:
        if not self._torch_index or self._outage:
            return False
        try:
            # That index says 403 for "not there", and so does a firewall.
            return bool(self._index.releases("torch", index_url=channel.index_url))
        except NetworkError as error:
            self._outage = error
            return False

    def _serves(self, channel: Channel, error: NetworkError) -> bool:
        """Whether the URL that failed is a page of the channel, or lies beside its files."""
        releases = self._index.releases("torch", index_url=channel.index_url)
        files = (file.url for version in releases if version.local for file in releases[version])
        folders = (str(channel.index_url), *{url.rpartition("/")[0] for url in files})
        return (error.url or "").startswith(folders)


def channels(
    policy: Policy, roots: Sequence[Constraint], *, build: str | None, hinted: str | None, index: str
) -> list[Channel]:
    """The channels to try, in order. `build` is demanded; `hinted` is only preferred. `index` is PyTorch's."""

    def variant(name: str, *, fills_gaps: bool = False) -> Channel:
        return Channel(name, f"{index.rstrip('/')}/{name}/", fills_gaps)

    target = policy.target
    if target.system == "darwin":
        return [Channel()]
    if build:
        options = [Channel(build), variant(build)]
    elif not target.backend.uses_cuda:
        # The CPU build saves 3 GB. An overlay keeps the image's, and other systems' default build is that already.
        options = [Channel()] if target.overlay or target.system != "linux" else [variant(CPU), Channel()]
    else:
        builds = dict.fromkeys(name for release in policy.matrix.torch.releases_on(target) for name in release.builds)
        newest_cuda_first = sorted(builds, key=lambda name: int(name[2:]), reverse=True)
        options = [Channel(), *(variant(name, fills_gaps=True) for name in newest_cuda_first)]
    previous = policy.previous.get("torch")
    if previous and not build and (label := label_of(previous)):
        options = [variant(label), *options]
    if hinted and not build:
        options = [Channel(hinted), variant(hinted), *options]

    reach = {channel: _newest_on(channel, policy, roots) for channel in options}

    def rank(channel: Channel) -> tuple[bool, bool, bool, Version]:
        label = channel.build if channel.index_url else None
        keeps_pin = previous is not None and label == label_of(previous)
        keeps_image = target.overlay and channel.index_url is None
        asked_for = hinted is not None and channel.build == hinted and not channel.fills_gaps
        return asked_for, keeps_pin, keeps_image, reach[channel] or Version("0")

    last_resort = Channel(build)  # always tried: it may hold releases that the matrix lacks, and it explains a failure
    useful = [channel for channel in reach if reach[channel] or channel == last_resort or (build and channel.index_url)]
    return sorted(useful, key=rank, reverse=True)


def _newest_on(channel: Channel, policy: Policy, roots: Sequence[Constraint]) -> Version | None:
    """The newest torch that the matrix expects this channel to offer."""
    builds, target = policy.matrix.torch, policy.target
    constraints = [constraint for constraint in roots if constraint.name == "torch"]
    for release in reversed(builds.releases_on(target)):
        exists = channel.index_url is None or channel.build in (CPU, *release.builds)
        if not (exists and covers(release.python, Version(target.python_minor))):
            continue
        for version in map(Version, reversed(release.versions)):
            default = builds.build_of(version, target)
            default_fits = not builds.misfit(version, default, target)
            if channel.index_url is None:
                offered = default_fits and channel.build in (None, default)
            else:
                fits = not builds.misfit(version, channel.build, target)
                offered = fits and not (channel.fills_gaps and default_fits)
            if offered and all(version in constraint.versions for constraint in constraints):
                return version
    return None

"""Which of a release's files the target can install, or why it can install none."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from envforge.core.distributions import DistFile
from envforge.core.rejection import Rejection, RejectionKind
from envforge.solver.policy import Policy
from envforge.targets.tags import python_version, wheel_rank, wheel_tags

_ONLY_BINARY = Rejection(RejectionKind.ONLY_BINARY, "has no wheel, and --only-binary is set")
_NO_BINARY = Rejection(RejectionKind.NO_BINARY, "has no source archive, and --no-binary is set")
_WRONG_HASH = Rejection(RejectionKind.WRONG_HASH, "has no file with your hashes")


def after_cutoff(cutoff: str) -> Rejection:
    return Rejection(RejectionKind.AFTER_CUTOFF, f"was uploaded after {cutoff}")


class FileSelector:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._python = python_version(policy.target)
        self._rank_of_ending = functools.cache(functools.partial(wheel_rank, ranks=wheel_tags(policy.target)))

    def select(self, name: str, files: Sequence[DistFile], *, allow_yanked: bool) -> tuple[DistFile, ...] | Rejection:
        """Every wheel that fits, best first; else the source archive; else why there is neither."""
        remaining = list(files)
        for keep, rejection in self._filters(name, files, allow_yanked):
            remaining = [file for file in remaining if keep(file)]
            if not remaining:
                return rejection
        wheels = (file for file in remaining if file.is_wheel)
        ranked = [(rank, file) for file in wheels if (rank := self._rank(file.filename)) is not None]
        if ranked:
            return tuple(file for _, file in sorted(ranked, key=lambda pair: (pair[0], -_build_number(pair[1]))))
        archives = sorted((file for file in remaining if not file.is_wheel), key=lambda file: file.filename)
        if archives and not self._would_compile_the_stack(name, remaining):
            return (archives[0],)
        return Rejection(RejectionKind.NO_WHEEL, f"has no wheel for {self._platform()}")

    def python_misfit(self, requires_python: str | None) -> Rejection | None:
        if requires_python is None or _admits(requires_python, self._python):
            return None
        reason = f"needs Python {requires_python}, and the target has {self._policy.target.python}"
        return Rejection(RejectionKind.WRONG_PYTHON, reason, requires_python=requires_python)

    def wheel_misfit(self, filename: str) -> str | None:
        if self._rank(filename) is not None:
            return None
        return f"is not a wheel for {self._platform()}"

    def _filters(
        self, name: str, files: Sequence[DistFile], allow_yanked: bool
    ) -> Iterator[tuple[Callable[[DistFile], bool], Rejection]]:
        policy = self._policy
        if cutoff := policy.exclude_newer:
            yield (lambda file: (file.uploaded or "")[:19] <= cutoff[:19]), after_cutoff(cutoff)
        if not allow_yanked:
            why = " ".join((files[0].yanked or "").split())[:120]
            yanked = Rejection(RejectionKind.YANKED, "was yanked" + (f" ({why})" if why else ""))
            yield (lambda file: file.yanked is None), yanked
        misfit = next(filter(None, (self.python_misfit(file.requires_python) for file in files)), None)
        if misfit:
            yield (lambda file: not self.python_misfit(file.requires_python)), misfit
        if policy.obey_matrix:
            unread = Rejection(RejectionKind.UNUSABLE, "has a Requires-Python that uv cannot read")
            yield (lambda file: not file.is_hidden_from_uv), unread
        if _names(policy.only_binary, name) and name not in policy.no_binary:
            yield (lambda file: file.is_wheel), _ONLY_BINARY
        elif _names(policy.no_binary, name):
            yield (lambda file: not file.is_wheel), _NO_BINARY
        if accepted := policy.hashes.get(name):
            yield (lambda file: file.sha256 is None or file.sha256 in accepted), _WRONG_HASH

    def _rank(self, filename: str) -> int | None:
        return self._rank_of_ending(filename.split("-", 2)[-1])

    def _would_compile_the_stack(self, name: str, files: Sequence[DistFile]) -> bool:
        """NumPy 1.26 on Python 3.13 has a source archive, but a lock that compiles it promises nothing."""
        return (
            self._policy.obey_matrix and name in self._policy.matrix.packages and any(file.is_wheel for file in files)
        )

    def _platform(self) -> str:
        target = self._policy.target
        libc = f" with glibc {target.glibc}" if target.glibc else ""
        return f"Python {target.python_minor} on {target.system} {target.machine}{libc}"


def _names(option: frozenset[str], name: str) -> bool:
    return name in option or ":all:" in option


def _build_number(wheel: DistFile) -> int:
    parts = wheel.filename.split("-")
    digits = "".join(filter(str.isdecimal, parts[2])) if len(parts) == 6 else ""
    return int(digits or 0)


@functools.cache
def _admits(requires_python: str, python: Version) -> bool:
    try:
        return SpecifierSet(requires_python).contains(python, prereleases=True)
    except InvalidSpecifier:
        return True  # pip ignores one that it cannot read

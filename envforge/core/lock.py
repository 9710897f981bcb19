"""A lock, apart from any file format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from envforge.core.dates import ProjectDate
from envforge.core.distributions import DistFile, IndexOrder
from envforge.core.errors import Refusal
from envforge.core.findings import Finding
from envforge.core.frozen import FrozenDict
from envforge.core.reporting import megabytes
from envforge.core.target import Backend, Target
from envforge.core.versions import NONE

FORMAT_VERSION = 1
MISSING_PIN = "missing-pin"  # the rule for a file with hashes that lacks a package
ADAPTERS = "envforge-adapters"  # the package that holds a lock's adapters, and its folder beside the lock
PYTHON = "python"  # the name in a bound on the interpreter


class LearnedBound(NamedTuple):
    """What `run --repair` found that the command needs."""

    name: str
    versions: str  # one specifier set, or "*", or "none" if the package is left out
    error: str  # what the command raised without it
    added: bool = False  # nothing else asks for the package
    adapter: str = ""  # with one, the command needs this adapter for the package, and no bound

    def __str__(self) -> str:
        if self.adapter:
            return f"the adapter {self.adapter}"
        return f"no {self.name}" if self.versions == NONE else self.name + self.versions.removeprefix("*")

    def to_table(self) -> dict[str, str | bool]:
        return {key: value for key, value in self._asdict().items() if key != "adapter" or value}


class Move(NamedTuple):
    """A bound of the user's that `--forward` moved."""

    name: str
    asked: str  # the pinned version, or else the specifier
    to: str  # "" if the package is left out
    why: str

    def __str__(self) -> str:
        return f"move of {self.name} from {self.asked} to {self.to}" if self.to else f"removal of {self.name}"

    def to_table(self) -> dict[str, str]:
        return {"name": self.name, "from": self.asked, "to": self.to, "why": self.why}

    def to_json(self) -> dict[str, str | None]:
        return {**self.to_table(), "to": self.to or None}


class LockedAdapter(NamedTuple):
    id: str
    why: str

    def __str__(self) -> str:
        return f"adapter {self.id}"


class AdapterWheel(NamedTuple):
    """The one file that installs a lock's adapters."""

    ids: tuple[str, ...]  # of its adapters
    version: str
    sha256: str
    content: bytes = b""  # empty if the file is lost

    @property
    def filename(self) -> str:
        return f"envforge_adapters-{self.version}-py3-none-any.whl"


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: str
    files: tuple[DistFile, ...] = ()  # best first; read back from a requirements file, only `sha256` is known
    url: str | None = None  # installed from here, not from the index: an archive, `git+...@commit` or `file://`
    editable: bool = False
    via: tuple[str, ...] = ()
    preinstalled: bool = False  # the target's image has this version already
    replaces: str | None = None  # the image's other version
    from_source: bool = False  # no wheel fits, so installing builds it

    @property
    def in_image(self) -> str | None:
        """The version that the image had, as far as the pin tells."""
        return self.version if self.preinstalled else self.replaces

    @property
    def hashes(self) -> tuple[str, ...]:
        return tuple(sorted({file.sha256 for file in self.files if file.sha256}))


class InputRecord(NamedTuple):
    """How to read a lock's inputs again. Paths are relative to the lock."""

    files: tuple[str, ...] = ()
    constraint_files: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()  # the requirements that are in no file
    replaced: tuple[str, ...] = ()  # packages whose lines in the files give way to those


@dataclass(frozen=True)
class Lock:
    target: Target
    packages: tuple[LockedPackage, ...]  # by name
    matrix_date: str
    inputs: tuple[str, ...] = ()  # the user's requirements, as text
    constraints: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()  # must not be installed beside these packages
    overlay: bool = False  # leans on the image, and must be completed for an empty machine
    left_out: tuple[str, ...] = ()  # needed, but only the image supplies them
    # Of an image that cannot be looked up later: its version of each package that the resolution met.
    image_versions: Mapping[str, str] = field(default_factory=FrozenDict)
    index_url: str | None = None  # only indexes that the user named, without credentials
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    index_order: IndexOrder = field(default_factory=IndexOrder)
    record: InputRecord | None = None  # None if no file was read
    overrides: tuple[str, ...] = ()
    prereleases: bool = False
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()
    exclude_newer: str | None = None
    as_of: ProjectDate | None = None
    learned: tuple[LearnedBound, ...] = ()
    forward: bool = False  # it could not have been made without `--forward`, so later locks have that too
    moved: tuple[Move, ...] = ()
    adapters: tuple[LockedAdapter, ...] = ()
    adapter_wheel: AdapterWheel | None = field(default=None, repr=False, compare=False)  # only if read from a file
    not_inspected: tuple[str, ...] = field(default=(), compare=False)  # requested, and not judged. No format holds it
    fallback: str = field(default="", compare=False)  # why torch is not its best build, if so. No format holds it
    # The URLs with credentials that it was made from, for installing it in the same run. No format holds them.
    logins: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def backend(self) -> Backend:
        """Known by the plug-in that it pins."""
        return self.target.with_backend_for(self.versions).backend

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages}

    @property
    def adapter_ids(self) -> tuple[str, ...]:
        return tuple(sorted(adapter.id for adapter in self.adapters))

    @property
    def pinned_wheel(self) -> AdapterWheel | None:
        """The wheel that the lock's file pins, unless the adapters have changed since it was read."""
        return self.adapter_wheel if self.adapter_wheel and self.adapter_wheel.ids == self.adapter_ids else None

    @property
    def download_bytes(self) -> int:
        """What the target must fetch, as far as the index gives sizes."""
        return sum(
            package.files[0].size or 0 for package in self.packages if package.files and not package.preinstalled
        )

    @property
    def unsized(self) -> tuple[str, ...]:
        """The downloads that `download_bytes` leaves out. PyTorch's index gives no sizes."""
        return tuple(
            package.name
            for package in self.packages
            if package.files and not (package.preinstalled or package.files[0].size)
        )

    def forward_json(self) -> dict[str, object]:
        """What `--forward` did, as each command's JSON has it."""
        moved = [move.to_json() for move in self.moved]
        return {"moved": moved, "adapters": [adapter._asdict() for adapter in self.adapters]}

    def describe_download(self) -> str:
        if not self.download_bytes:
            return "the index does not say how much to download"
        names = ", ".join(self.unsized[:3]) + (f" and {len(self.unsized) - 3} more" if self.unsized[3:] else "")
        rest = f", not counting {names} (the index gives no size)" if names else ""
        return f"{megabytes(self.download_bytes)} to download{rest}"


class Locked(NamedTuple):
    lock: Lock
    findings: tuple[Finding, ...]


class BrokenLock(Refusal):
    """A lock that must not be installed or replaced as it is."""

    def __init__(self, findings: list[Finding]) -> None:
        first = findings[0]
        more = f" (and {len(findings) - 1} more)" if findings[1:] else ""
        super().__init__(first.rule, first.message + more, hint=first.fix, origin=first.origin)
        self.findings = tuple(findings)

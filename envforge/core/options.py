"""What a command was asked to work on."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Literal

from envforge.core.dates import NOW
from envforge.core.distributions import IndexSettings
from envforge.core.target import TargetOptions

Format = Literal["requirements", "pylock", "cell"]
STDOUT = "-"
Device = Literal["auto", "cpu", "cuda", "mps", "xla"]


@dataclass(frozen=True)
class InputOptions:
    arguments: tuple[str, ...] = ()  # files and requirements
    requirement_files: tuple[str, ...] = ()
    constraint_files: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    editables: tuple[str, ...] = ()  # projects to install in place, beside the inputs that are named or found

    @property
    def named(self) -> tuple[str, ...]:
        return (*self.arguments, *self.requirement_files)


@dataclass(frozen=True)
class LockOptions:
    standalone: bool = False
    upgrade: bool = False
    upgrade_packages: tuple[str, ...] = ()
    exclude_newer: str | None = None
    no_build: bool = False
    as_of: str | None = None  # a date, or "now"
    quick: bool = False  # inspect no wheels
    prebuilt: bool = False  # take CUDA extensions from the extension index
    forward: bool = False  # move a pin of the user's where it cannot work on the machine
    installs: bool = False  # envforge installs this lock itself, so a new pin need not suit pip

    @property
    def asks_for_other_pins(self) -> bool:
        return self.upgrade or bool(self.upgrade_packages) or self.as_of is not None or self.prebuilt

    @property
    def wants_today(self) -> bool:
        return (self.as_of or "").lower() == NOW


@dataclass(frozen=True)
class PythonsAtHand:
    """The only Pythons that `--python auto` may choose from, when no other can be fetched."""

    minors: tuple[str, ...]  # such as "3.11"
    reason: str

    def __str__(self) -> str:
        return f"Choosing among the installed Pythons ({', '.join(self.minors)}), as {self.reason}"


@dataclass(frozen=True)
class Request:
    inputs: InputOptions = field(default_factory=InputOptions)
    target: TargetOptions = field(default_factory=TargetOptions)
    index: IndexSettings = field(default_factory=IndexSettings)
    lock: LockOptions = field(default_factory=LockOptions)
    pythons: PythonsAtHand | None = None


@dataclass(frozen=True)
class SaveOptions:
    output: str | None = None  # None is the default name; "-" writes no file
    format: Format | None = None  # None goes by the file's name
    locked: bool = False  # only compare
    force: bool = False  # replace a file that envforge did not write
    embed: bool = False  # the lock goes into the notebook that is its input


@dataclass(frozen=True)
class ImageOptions:
    base_image: str | None = None
    copy: tuple[str, ...] = ()  # files and folders of the project
    apt: tuple[str, ...] = ()
    cmd: str | None = None


@dataclass(frozen=True)
class CheckOptions:
    env: str | None = None  # an interpreter or venv whose packages are there already
    fix: bool = False
    strict: bool = False
    ignore: tuple[str, ...] = ()
    quick: bool = False  # inspect no wheels
    fix_code: bool = False

    @functools.cached_property
    def ignored(self) -> frozenset[str]:
        """The ids of the rules to leave out. One option may list several."""
        return frozenset(rule for listed in self.ignore for rule in listed.replace(",", " ").split())


@dataclass(frozen=True)
class ValidationOptions:
    device: Device = "auto"
    timeout: float = 300.0  # seconds, for each stage
    require_accelerator: bool = False
    nproc: int | None = None  # the ranks of the distributed step; None leaves it out
    imports: tuple[str, ...] = ()  # of the user's code, each `module` or `module:name`

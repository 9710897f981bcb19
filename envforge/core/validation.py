"""What a validation answers."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Stage:
    name: str
    status: Literal["passed", "failed", "skipped"]
    seconds: float
    detail: str
    log: str = ""  # a failed stage's output, with its traceback or the stack it was stuck in


@dataclass(frozen=True)
class UseVersions:
    """Move an installed package into a range, which is spelt as `covers` takes it."""

    package: str
    versions: str


@dataclass(frozen=True)
class AddPackage:
    """Install a distribution whose name is known for certain."""

    package: str
    versions: str = "*"


@dataclass(frozen=True)
class UsePython:
    versions: str


Repair = UseVersions | AddPackage | UsePython


@dataclass(frozen=True)
class MissingName:
    package: str
    dotted: str
    keyword: str = ""  # the name is there, and takes no such keyword
    is_module: bool = False  # a function of the same name will not do


NeedKind = Literal["data", "system", "login"]


@dataclass(frozen=True)
class Need:
    """Something that is missing, and that no lock can supply."""

    kind: NeedKind
    what: str  # a path, an address or a name as the error gives it; a system library; a service or a gated model


@dataclass(frozen=True)
class Cause:
    id: str
    kind: Literal["environment", "hardware", "user-code"]
    packages: tuple[str, ...]
    message: str
    fix: str
    repairs: tuple[Repair, ...] = ()  # alternatives, the best first
    traceback: tuple[str, ...] = ()  # the distributions that its traceback passes through, innermost first
    missing: MissingName | None = None  # what the error says that a library lacks
    need: Need | None = None
    incidental: bool = False  # from a warning, or from an error that the job got past

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "class": self.kind,
            "packages": list(self.packages),
            "message": self.message,
            "fix": self.fix,
        }


@dataclass(frozen=True)
class ValidationResult:
    ok: bool
    device: str | None  # where training really ran, such as "cuda:0"; None if it never did
    stages: tuple[Stage, ...]
    causes: tuple[Cause, ...] = ()  # likeliest first

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "device": self.device,
            "stages": [asdict(stage) for stage in self.stages],
            "causes": [cause.to_json() for cause in self.causes],
        }


NOTHING_RAN = ValidationResult(True, None, ())

"""The machine that a job will run on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Accelerator = Literal["gpu", "tpu", "cpu"]


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]

    @property
    def has_bf16(self) -> bool:
        return self.capability >= (8, 0)


@dataclass(frozen=True)
class Target:
    """Facts only: what they rule out is the matrix's business."""

    name: str
    accelerator: Accelerator
    python: str  # "3.12" or "3.12.13"
    system: str = "linux"  # as sys.platform
    machine: str = "x86_64"
    glibc: str | None = None
    os: str | None = None
    gpus: tuple[Gpu, ...] = ()  # a lock must fit every one
    driver: str | None = None
    torch_build: str | None = None  # "cu126" or "cpu", when the user chose one
    image: str | None = None
    overlay: bool = False  # a lock keeps the preinstalled versions that fit
    preinstalled: Mapping[str, str] = field(default_factory=dict)  # normalised name -> version, local label included
    preinstalled_note: str = ""  # one line: where that list came from, and how old it is
    platform_pins: tuple[str, ...] = ()  # preinstalled packages that the platform itself pins, as google-colab does

    @property
    def python_minor(self) -> str:
        return ".".join(self.python.split(".")[:2])


@dataclass(frozen=True)
class TargetOptions:
    """The target as the user described it. No `target` means the lock's, else `local`."""

    target: str | None = None
    python: str | None = None
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    image: str | None = None
    preinstalled: str | None = None  # the path of a freeze file
    torch_build: str | None = None

"""What a worker is to do, and its view of the environment under test."""

from __future__ import annotations

import importlib.util
import json
import os
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from envforge.runtime.probe.verdicts import Skipped


@dataclass
class ProbeSettings:
    """What the supervisor tells a worker."""

    accelerator: str  # the target's: gpu, tpu or cpu
    backend: str  # cuda, xla or cpu; cuda falls back to the CPU
    present: bool  # this machine has the accelerator
    required: bool
    pins: dict[str, str] | None  # None without a lock
    remove: list[str]
    stages: list[str] = field(default_factory=list)
    timeout: float = 0.0
    nproc: int | None = None
    launch: dict[str, str] = field(default_factory=dict)  # the variables of the user's own torchrun
    broken: list[str] = field(default_factory=list)  # packages that failed to import
    libpython: str = ""  # its folder, when the loader does not find it unaided
    channel: int = -1

    def tell(self, **event: object) -> None:
        os.write(self.channel, json.dumps(event).encode() + b"\n")

    def absence(self, package: str) -> str | None:
        """Why `package` is not under test, if it is not."""
        if not self.installed(package):
            return f"{package} is not installed"
        if self.pins is not None and package not in self.pins and package not in self.essentials():
            return f"{package} is not in the lock"
        return f"{package} does not import" if package in self.broken else None

    def installed(self, package: str) -> bool:
        spec = importlib.util.find_spec(package.replace("-", "_"))
        return spec is not None and spec.origin is not None

    def essentials(self) -> list[str]:
        return ["torch", "torch-xla"] if self.backend == "xla" else ["torch"]

    def load(self, package: str) -> Any:
        """Import `package`, or skip the stage."""
        for needed in [*self.essentials(), package]:
            if reason := self.absence(needed):
                raise Skipped(reason)
        return import_module(package.replace("-", "_"))

    def device(self) -> Any:
        torch = self.load("torch")
        if self.backend == "xla":
            xla = self.load("torch-xla")
            return xla.device() if hasattr(xla, "device") else import_module("torch_xla.core.xla_model").xla_device()
        return torch.device("cuda:0" if self.backend == "cuda" and torch.cuda.is_available() else "cpu")

    def gpu_count(self) -> int:
        """How many GPUs torch can use. Without one, the stage is skipped."""
        if self.device().type != "cuda":
            raise Skipped("torch has no GPU to use")
        return int(self.load("torch").cuda.device_count())

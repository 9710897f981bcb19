"""What the stages share: the probe's settings, their exceptions, and helpers for a supervised process."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shutil
import signal
import sys
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from ..training import NotLearning, Run, mps_device, xla_device

LOG_LIMIT = 20_000
PROBE_FILE = str(Path(__file__).absolute().parents[2])  # the zip file that holds this module


class Skipped(Exception):
    """The stage cannot run here."""


class Failed(Exception):
    """The stage found a fault that needs no traceback."""


class Diagnosed(Failed):
    """The stage found a fault, and knows its cause and its fix."""

    def __init__(self, name: str, message: str, fix: str, *packages: str, kind: str = "environment") -> None:
        super().__init__(message)
        self.cause = {"id": name, "kind": kind, "packages": packages, "message": message, "fix": fix}


EXPECTED_FAILURES = (Failed, NotLearning)  # their messages need no traceback


def describe_error(error: BaseException) -> str:
    """One line on the root of `error`, since lazy importers wrap it in a message of their own."""
    seen = [error]
    while seen[-1].__cause__ and seen[-1].__cause__ not in seen:
        seen.append(seen[-1].__cause__)
    text = f"{type(seen[-1]).__name__}: {' '.join(str(seen[-1]).split())[:400]}"
    if re.search(r"libpython\S*: cannot open", text):
        text += " (install this Python's shared library: Debian's libpython3.X, or a build with --enable-shared)"
    return text


def read_log(descriptor: int) -> str:
    start = max(0, os.fstat(descriptor).st_size - LOG_LIMIT)
    return os.pread(descriptor, LOG_LIMIT, start).decode(errors="replace").strip()


def innermost_frame(log: str) -> str:
    """The main thread's innermost frame in a dump of stacks, as words to append to a message."""
    frames = re.findall(r"most recent call first\):\n +File (.*)", log)
    return f", at {frames[-1]}" if frames else ""


def describe_exit(status: int) -> str:
    return f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


@dataclass
class Probe:
    """What the supervisor asks of a worker, and the stages' view of the environment under test."""

    accelerator: str  # the target's: gpu, tpu, mps or cpu
    backend: str  # cuda, xla, mps or cpu; cuda and mps fall back to the CPU
    present: bool  # this machine has the accelerator
    required: bool
    pins: dict[str, str] | None  # None without a lock
    remove: list[str]
    requested: list[str] = field(default_factory=list)  # the packages that the user asked for
    imports: list[str] = field(default_factory=list)  # of the user's code, each `module` or `module:name`
    stages: list[str] = field(default_factory=list)
    timeout: float = 0.0
    nproc: int | None = None
    launch: dict[str, str] = field(default_factory=dict)  # the variables of the user's own torchrun
    broken: list[str] = field(default_factory=list)  # packages that failed to import
    libpython: str = ""  # its folder, when the loader does not find it unaided
    channel: int = -1  # the pipe to the supervisor

    def report(self, **event: object) -> None:
        os.write(self.channel, json.dumps(event).encode() + b"\n")

    def record(self, run: Run) -> Run:
        """Report where training really ran."""
        self.report(device=run.device)
        return run

    def why_unavailable(self, package: str) -> str | None:
        """Why `package` is not under test, if it is not."""
        if not self.installed(package):
            return f"{package} is not installed"
        if self.pins is not None and package not in self.pins and package not in self.essentials():
            return f"{package} is not in the lock"
        return f"{package} does not import" if package in self.broken else None

    def installed(self, package: str) -> bool:
        module = package.replace("-", "_")
        if sys.modules.get(module):  # find_spec raises for one that replaced itself there, as old transformers does
            return bool(getattr(sys.modules[module], "__file__", None))
        spec = importlib.util.find_spec(module)
        return spec is not None and spec.origin is not None

    def essentials(self) -> list[str]:
        if self.backend == "tpu" and self.present:
            return ["torch", "torch-tpu"]
        return ["torch", "torch-xla"] if self.backend == "xla" else ["torch"]

    def load(self, package: str) -> Any:
        """Import `package`, or skip the stage."""
        for needed in [*self.essentials(), package]:
            if reason := self.why_unavailable(needed):
                raise Skipped(reason)
        return import_module(package.replace("-", "_"))

    def device(self) -> Any:
        torch = self.load("torch")
        if self.backend == "xla":
            return xla_device()
        if self.backend == "mps":
            return mps_device()
        if self.backend == "tpu":  # TorchTPU, which registers no device without a chip
            return torch.device("tpu" if self.present else "cpu")
        return torch.device("cuda:0" if self.backend == "cuda" and torch.cuda.is_available() else "cpu")

    def gpu_count(self) -> int:
        """How many GPUs torch can use. Without one, the stage is skipped."""
        if self.device().type != "cuda":
            raise Skipped("torch has no GPU to use")
        return int(self.load("torch").cuda.device_count())


def die_with_stdin(*, close: int | None = None, remove: str | None = None) -> None:
    """End this process group once stdin closes. Only the starter holds it open, and it closes however that ends.

    A separate process watches, as a hung one may never free the GIL.
    """
    if os.getpgrp() != os.getpid():
        os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun sends it to the group, and a stuck rank may ignore it
        if close is not None:
            os.close(close)
        sys.stdin.read()
        if remove:
            shutil.rmtree(remove, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

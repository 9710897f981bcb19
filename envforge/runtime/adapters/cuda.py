"""Let the CPU, or a Mac's MPS, stand in for CUDA: in a trial, or as the adapter of a lock for such a machine."""

import functools
import glob
import importlib.util
import os
import sys
from typing import Any

from ..trial.patching import AfterImport, Function, replace
from .cuda_libraries import REQUESTS

_SHARED = "_envforge_stand_in"  # in `sys`, since a trial and a lock each bring a copy of this module
_ANNOUNCED = "ENVFORGE_STAND_IN"  # set for child processes, so that a job says it once
_DEVICE_FILES = ("/dev/nvidia[0-9]*", "/proc/driver/nvidia/gpus/*", "/dev/nvhost-gpu", "/usr/lib/wsl/lib/libcuda.so*")


def has_nvidia_device() -> bool:
    """Whether a driver shows a GPU. Asking torch would start CUDA before the script has chosen its cards."""
    return any(map(glob.glob, _DEVICE_FILES))


class StandIn:
    """It changes only calls that ask for CUDA, and is at work from the first of them."""

    def __init__(self, announce: Function) -> None:
        self.announce = announce  # called once, with the device
        self.device: str | None = None  # until torch is imported, and for good if it has an accelerator of its own
        self.may_use_mps = self.is_at_work = False
        self.first_answer: bool | None = None  # to the project, on whether there is a GPU
        self.at_start: list[Function] = []

    def install(self, imports: AfterImport) -> None:
        setattr(sys, _SHARED, self)
        imports.add("torch", self._change_torch)
        for place, rewrite in REQUESTS.items():
            module, _, name = place.partition(":")
            imports.add(module, functools.partial(replace, name, functools.partial(self._rewriting, rewrite)))

    def start(self) -> None:
        """Note that the code has asked for CUDA."""
        if not self.is_at_work:
            self.is_at_work = True
            for change in self.at_start:
                change()
            self.announce(self.device)

    def place(self, device: Any) -> Any:
        """The device to use for one that is given as text, as a number or as a `torch.device`."""
        if type(device) is int:
            is_cuda = device >= 0
        elif isinstance(device, str):
            is_cuda = device.partition(":")[0] == "cuda"
        else:
            is_cuda = type(device).__name__ == "device" and getattr(device, "type", None) == "cuda"
        if not is_cuda:
            return device
        self.start()
        return self.device

    def _change_torch(self, torch: Any) -> None:
        if not hasattr(torch, "_C"):  # a folder of that name
            return
        has_gpu = torch.version.cuda and has_nvidia_device()
        has_amd_gpu = getattr(torch.version, "hip", None) and os.path.exists("/dev/kfd")
        if self.device or has_gpu or has_amd_gpu or importlib.util.find_spec("torch_xla"):
            return
        from .cuda_runtime import change_runtime
        from .cuda_tensors import change_tensors

        has_mps = self.may_use_mps and hasattr(torch.backends, "mps") and torch.backends.mps.is_available()
        self.device = "mps" if has_mps else "cpu"
        change_tensors(torch, self)
        change_runtime(torch, self)

    def _rewriting(self, rewrite: Function, function: Function) -> Function:
        """Return `function`, with the arguments that `rewrite` gives in place of those that need a GPU."""

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            import inspect

            names = list(inspect.signature(function).parameters)[: len(arguments)]
            given = dict(zip(names, arguments), **keywords)  # noqa: B905 (Python 3.8 has no `strict`)
            values = list(arguments)
            for name, value in (rewrite(self, given) if self.device else {}).items():
                if name in names:
                    values[names.index(name)] = value
                elif name in keywords:
                    keywords[name] = value
            return function(*values, **keywords)

        return call


def as_adapter(_: Any) -> None:
    """Called as Python starts. A trial may have installed its own already."""
    if not hasattr(sys, _SHARED):
        imports = AfterImport()
        sys.meta_path.insert(0, imports)
        StandIn(_say).install(imports)
    getattr(sys, _SHARED).may_use_mps = True


def _say(device: str) -> None:
    if _ANNOUNCED not in os.environ and os.environ.get("LOCAL_RANK", "0") == "0":
        os.environ[_ANNOUNCED] = device
        print(f"envforge: this code asks for CUDA, and runs on the {device.upper()} device instead.", file=sys.stderr)

"""Stand in for `torch.cuda`'s devices, streams and counters, and for the layers that need a GPU."""

import collections
import contextlib
import functools
import os
import sys
import time
import types
from typing import Any

from ..trial.patching import Function, replace
from .cuda_callers import INSISTS, UNCLEAR, attitude, is_project

_WITHOUT_EFFECT = """
    init ipc_collect reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached
    reset_peak_memory_stats set_device set_per_process_memory_fraction set_stream
"""
_ZERO = """
    current_device max_memory_allocated max_memory_cached max_memory_reserved memory_allocated memory_cached
    memory_reserved memory_usage utilization
"""
_CAPABILITY = (7, 5)  # a T4's: code that sees a later one turns to flash-attn


class _Queue(contextlib.ContextDecorator):
    """A stream or an event. Work is done in order, so there is nothing to wait for."""

    cuda_stream = 0

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end_event: "_Queue") -> float:
        return (end_event.time - self.time) * 1000

    def record_event(self, event: Any = None) -> Any:
        event = event or _Queue()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def wait(self, *arguments: Any, **keywords: Any) -> None:
        pass

    synchronize = wait_event = wait_stream = __enter__ = __exit__ = wait


def change_runtime(torch: Any, stand_in: Any) -> None:
    cuda = torch.cuda
    for name in ("is_available", "device_count"):
        replace(name, functools.partial(_counting, stand_in, name), cuda)
    for name, substitute in _substitutes(torch, stand_in.device).items():
        replace(name, functools.partial(_or_else, stand_in, substitute), cuda)
    for name in ("range_push", "range_pop", "mark"):
        replace(name, functools.partial(_or_else, stand_in, _giving(None)), cuda.nvtx)
    for kind in (cuda.Stream, cuda.Event):
        kind.__new__ = staticmethod(_or_else(stand_in, _Queue, kind.__new__))
    replace("device.__init__", functools.partial(_selecting_none, stand_in), cuda)
    stand_in.at_start.append(functools.partial(_change_layers, torch, stand_in.device))


def _counting(stand_in: Any, name: str, original: Function) -> Function:
    """Return `is_available` or `device_count`, with the project's answers.

    The first answer stands wherever the code does not insist, since one branch may rely on what an earlier one did.
    """

    @functools.wraps(original)
    def count() -> Any:
        caller = sys._getframe(1)
        if not is_project(caller):
            return original()
        # With MPS there is something to gain, so all code is told of a GPU.
        found = attitude(caller, name) if stand_in.device == "cpu" else INSISTS
        if found == INSISTS:
            stand_in.start()
        elif found == UNCLEAR and name == "device_count":  # such as how many processes to start
            return 1
        if stand_in.first_answer is None:
            stand_in.first_answer = stand_in.is_at_work
        has_gpu = found == INSISTS or stand_in.first_answer
        return int(has_gpu) if name == "device_count" else has_gpu

    return count


def _or_else(stand_in: Any, substitute: Function, original: Function) -> Function:
    """Return `original`, with `substitute` for when it fails the project. From then on libraries get that too."""

    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not stand_in.is_at_work:
            try:
                return original(*arguments, **keywords)
            except Exception:  # its class depends on torch's release and build
                if not is_project(sys._getframe(1)):
                    raise
            stand_in.start()
        return substitute(*arguments, **keywords)

    return call


def _giving(result: Any) -> Function:
    return lambda *arguments, **keywords: result


def _substitutes(torch: Any, device: str) -> "dict[str, Function]":
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 34
    name, (major, minor) = f"{device.upper()} in place of CUDA", _CAPABILITY
    card = types.SimpleNamespace(
        name=name, major=major, minor=minor, total_memory=memory, multi_processor_count=os.cpu_count()
    )
    return {
        **dict.fromkeys(_WITHOUT_EFFECT.split(), _giving(None)),
        **dict.fromkeys(_ZERO.split(), _giving(0)),
        **dict.fromkeys(("current_stream", "default_stream", "stream"), _Queue),
        "synchronize": lambda *arguments, **keywords: torch.mps.synchronize() if device == "mps" else None,
        "get_device_name": _giving(name),
        "get_device_capability": _giving(_CAPABILITY),
        "get_device_properties": _giving(card),
        "is_bf16_supported": _giving(True),
        "mem_get_info": _giving((memory, memory)),
        "memory_stats": lambda *arguments, **keywords: collections.defaultdict(int),
        "memory_summary": _giving(""),
        "get_rng_state": lambda *arguments, **keywords: torch.get_rng_state(),
        "initial_seed": torch.initial_seed,
    }


def _selecting_none(stand_in: Any, initialise: Function) -> Function:
    """`torch.cuda.device(-1)` is torch's own way to select nothing."""

    @functools.wraps(initialise)
    def select(context: Any, device: Any) -> None:
        if is_project(sys._getframe(1)):
            stand_in.place(device)
        initialise(context, -1 if stand_in.is_at_work else device)

    return select


def _change_layers(torch: Any, device: str) -> None:
    nn = torch.nn
    # Each process keeps its own statistics, which is exact for one process.
    nn.SyncBatchNorm.forward = nn.modules.batchnorm._BatchNorm.forward
    replace("DistributedDataParallel._passing_sync_batchnorm_handle", lambda original: _giving(None), nn.parallel)

    def moved(value: Any) -> Any:
        if type(value) is dict:
            return {key: moved(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(moved, value))
        return value.to(device) if torch.is_tensor(value) else value

    def data_parallel(
        module: Any,
        inputs: Any,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        module_kwargs: Any = None,
    ) -> Any:
        return module(*moved(inputs if isinstance(inputs, tuple) else (inputs,)), **moved(module_kwargs or {}))

    nn.parallel.data_parallel = data_parallel
    if device != "cpu":  # torch's own already passes the inputs on, but without moving them
        nn.DataParallel.forward = lambda self, *inputs, **named: data_parallel(self.module, inputs, module_kwargs=named)

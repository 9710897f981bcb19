"""Whether torch's build suits the driver and the cards, and computes on the accelerator."""

from __future__ import annotations

import contextlib
import ctypes
import re
from importlib import import_module

from envforge.runtime.probe.machine import STALE_DRIVER, nvidia_smi
from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.verdicts import Diagnosed, Failed, Skipped


def check_driver(plan: ProbeSettings) -> str:
    if not plan.present:
        raise Skipped("no NVIDIA GPU is visible on this machine")
    banner = nvidia_smi()
    if STALE_DRIVER in banner:
        message = "the NVIDIA driver's libraries and its loaded kernel module are of different versions"
        raise Diagnosed("driver-library-mismatch", message, "reboot, so that the installed driver is loaded")
    torch, offered = plan.load("torch"), cuda_of_driver(banner)
    if torch.version.cuda is None:
        raise Skipped("this torch is built without CUDA")
    if offered is None:
        raise Skipped("the driver does not say which CUDA it supports")
    comparison = f"torch is built for CUDA {torch.version.cuda}, and the driver supports CUDA {offered}"
    if int(offered.split(".")[0]) < int(torch.version.cuda.split(".")[0]):  # an older minor version will do
        raise Diagnosed("driver-too-old", comparison, "update the driver, or lock again on this machine", "torch")
    return comparison


def cuda_of_driver(banner: str) -> str | None:
    """The library that torch loads has the last word: a forward-compatibility package can be newer than the driver."""
    number = ctypes.c_int(0)
    with contextlib.suppress(OSError, AttributeError):
        if ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number)) == 0 and number.value:
            return f"{number.value // 1000}.{number.value % 1000 // 10}"
    stated = re.search(r"CUDA Version *: *(\d+\.\d+)", banner)
    return stated[1] if stated else None


def check_architecture(plan: ProbeSettings) -> str:
    count, cuda = plan.gpu_count(), plan.load("torch").cuda
    built = [name for name in cuda.get_arch_list() if name.startswith(("sm_", "compute_"))]
    if not built:
        raise Skipped("this torch does not list its CUDA architectures")
    cards = {}
    for index in range(count):
        major, minor = cuda.get_device_capability(index)
        cards[f"{cuda.get_device_name(index)} (sm_{major}{minor})"] = any(runs_on(each, major, minor) for each in built)
    if unserved := [card for card, served in cards.items() if not served]:
        message = f"this torch has no kernels for the {', '.join(unserved)}: it is built for {', '.join(built)}"
        raise Diagnosed("gpu-architecture", message, "lock again on this machine, or name the card with --gpu", "torch")
    return f"torch has kernels for the {', '.join(cards)}"


def runs_on(architecture: str, major: int, minor: int) -> bool:
    """Machine code serves later cards of its major version, and PTX every later card. A suffix narrows either."""
    kind, _, number = architecture.partition("_")
    built = divmod(int(re.sub(r"\D", "", number)), 10)
    if number.endswith("a"):
        return built == (major, minor)
    return built <= (major, minor) and (built[0] == major or (kind == "compute" and number.isdigit()))


def check_accelerator(plan: ProbeSettings) -> str:
    unavailable = Failed if plan.required else Skipped
    if plan.backend == "cpu":
        raise unavailable("the target has no GPU or TPU" if plan.accelerator == "cpu" else "--device cpu was given")
    if plan.backend == "xla":
        if not plan.present:
            raise unavailable("this machine has no TPU, so XLA's CPU device stands in")
        device = plan.device()
        name = import_module("torch_xla.core.xla_model").xla_device_hw(device)
        if name != "TPU":
            raise Failed(f"this machine has a TPU, but torch_xla runs on the {name}")
    else:
        if not plan.present and (plan.absence("torch") or plan.device().type != "cuda"):
            raise unavailable("no NVIDIA GPU is visible on this machine, so the CPU stands in")
        torch, device = plan.load("torch"), plan.device()
        if device.type != "cuda":
            if torch.version.cuda is None:
                raise Failed(f"this machine has a GPU, but torch {torch.__version__} is built without CUDA")
            torch.cuda.init()  # raises with the reason, such as an old driver
            raise Failed("this machine has a GPU, but torch cannot use it")
        name = torch.cuda.get_device_name(device)
    ones = plan.load("torch").ones(8, 8, device=device)
    if (ones @ ones).sum().item() != 8**3:
        raise Failed(f"a matrix product on the {name} gave a wrong result")
    return f"{name} computes as {device}"

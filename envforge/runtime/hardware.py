"""This machine's accelerator, found from local files, variables and nvidia-smi. torch is not needed."""

from __future__ import annotations

import contextlib
import itertools
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

PCI_DEVICES = Path("/sys/bus/pci/devices")
TPU_VENDOR = "0x1ae0"  # Google's, which its disks and network cards share
# As pytorch/xla detects them, and 0x0062.
TPU_DEVICES = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}  # v2 and v3, v4, v5p, v5e, v6e, 7x
WITHOUT_TORCH_TPU = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}  # or `import torch` loads it, and Trainer takes the chip
NVIDIA_VENDOR = "0x10de"
SMI_TIMEOUT = 60  # without persistence mode, a healthy machine can take over 25 s
LOST_GPU = r"Unable to determine the device handle for .*"


class DriverError(Exception):
    """This machine has a GPU, and nvidia-smi cannot describe it."""

    def __init__(self, name: str, message: str, fix: str) -> None:
        super().__init__(message)
        self.name, self.fix = name, fix


class Card(NamedTuple):
    number: str
    uuid: str
    name: str
    driver: str
    capability: tuple[int, int] | None  # an old driver does not report it


def nvidia_smi(*arguments: str) -> str:
    """Run nvidia-smi and return all that it prints, which is nothing if it is absent.

    Its exit status is ignored, since one bad card makes it fail.
    """
    try:
        done = subprocess.run(
            ["nvidia-smi", *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=SMI_TIMEOUT
        )
    except OSError:
        return ""
    return (done.stdout + b"\n" + done.stderr).decode(errors="replace").strip()


def visible_devices() -> list[str] | None:
    """The entries of CUDA_VISIBLE_DEVICES, which end at the first invalid one. None when it is not set."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return None
    entries = (entry.strip() for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    return list(itertools.takewhile(lambda entry: entry.isdigit() or entry.startswith(("GPU-", "MIG-")), entries))


def may_mean_any_card(entries: list[str], models: list[str]) -> bool:
    """Whether nvidia-smi's list of `models` cannot tell which cards these entries of CUDA_VISIBLE_DEVICES name."""
    if any(entry.startswith("MIG-") for entry in entries):  # a slice does not name its card
        return True
    # By default CUDA numbers the fastest card first, while nvidia-smi goes by the bus.
    is_reordered = len(set(models)) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    return is_reordered and any(entry.isdigit() and int(entry) < len(models) for entry in entries)


def visible_gpus(ask: Callable[..., str] = nvidia_smi) -> list[Card]:
    """The cards that answer and that CUDA may use. `ask` runs nvidia-smi. Raises DriverError."""
    entries = visible_devices()
    cards = [] if entries == [] else _list_gpus(ask)
    if entries is None or may_mean_any_card(entries, [card.name for card in cards]):
        return cards
    visible = []
    for entry in entries:
        named = [card for card in cards if entry == card.number or card.uuid.startswith(entry)]
        if len(named) != 1:  # CUDA reads no further
            break
        visible += named
    return visible


def _list_gpus(ask: Callable[..., str]) -> list[Card]:
    row = r"(?m)^(\d+), *([^,\n]*), *([^,\n]*), *([^,\n]*)(?:, *(\d+)\.(\d))?"
    cards: list[Card] = []
    # One unknown field spoils a query. Driver 610 renames driver_version, and an old driver lacks compute_cap.
    for fields in ("driver_version,compute_cap", "kmd_version,compute_cap", "driver_version"):
        try:
            output = ask(f"--query-gpu=index,uuid,name,{fields}", "--format=csv,noheader")
        except subprocess.TimeoutExpired:
            raise no_answer() from None
        listed = [
            Card(number, uuid, name, driver.strip(), (int(major), int(minor)) if major else None)
            for number, uuid, name, driver, major, minor in re.findall(row, output)
        ]
        if listed and listed[0].driver[:1].isdigit():
            return listed
        cards = cards or listed
        if not cards and (lost := re.search(LOST_GPU, output)):
            raise DriverError("gpu-faulty", f"a GPU is lost ({lost[0].strip()})", "reset the card, or reboot")
        if not cards and (error := driver_error(output)):
            raise error
    return cards


def no_answer() -> DriverError:
    message = f"nvidia-smi did not answer in {SMI_TIMEOUT} s, so a GPU or its driver is stuck"
    return DriverError("gpu-stuck", message, "reboot the machine")


def driver_error(output: str) -> DriverError | None:
    """What nvidia-smi's output says is wrong with the driver. Images ship it to machines with no GPU, too."""
    if stale := re.search("Driver/library version mismatch", output):
        message = f"the NVIDIA driver's libraries and its loaded kernel module are of different versions ({stale[0]})"
        return DriverError("driver-library-mismatch", message, "reboot, so that the installed driver is loaded")
    failure = re.search(r"(Failed to initialize NVML|NVIDIA-SMI has failed|NVIDIA-SMI couldn't)[^.\n]*", output)
    if not (failure and _has_nvidia_card()):
        return None
    message = f"this machine has an NVIDIA GPU, but its driver does not answer ({failure[0]})"
    return DriverError("driver-unreachable", message, "install or load the driver; in a container, restart that")


def _has_nvidia_card() -> bool:
    return any(vendor == NVIDIA_VENDOR and kind.startswith("0x03") for vendor, kind in _pci_devices("class"))


def has_any_gpu() -> bool:
    """Whether this machine has an NVIDIA GPU, even one that is hidden or broken."""
    try:
        return _has_nvidia_card() or bool(_list_gpus(nvidia_smi))
    except DriverError:
        return True


def _pci_devices(fact: str) -> Iterator[tuple[str, str]]:
    """Each device's vendor, with one more fact about it."""
    for card in PCI_DEVICES.glob("*"):
        with contextlib.suppress(OSError):
            yield (card / "vendor").read_text().strip(), (card / fact).read_text().strip()


def has_tpu() -> bool:
    return any(vendor == TPU_VENDOR and device in TPU_DEVICES for vendor, device in _pci_devices("device"))


def find_accelerator(has_gpu: bool, system: str = "", machine: str = "") -> Literal["gpu", "tpu", "mps", "cpu"]:
    """The kind of accelerator here. `system` and `machine` are an interpreter's, by default this one's.

    An interpreter under Rosetta counts as Intel's.
    """
    if (system or sys.platform, machine or platform.machine()) == ("darwin", "arm64"):
        return "mps"
    return "gpu" if has_gpu else "tpu" if has_tpu() else "cpu"


def runs_on(architecture: str, capability: tuple[int, int]) -> bool:
    """Whether code that is built for `architecture` runs on a card.

    Machine code (sm_80) serves later cards of its major version, and PTX (compute_80) every later card.
    """
    kind, _, number = architecture.partition("_")
    built = divmod(int(re.sub(r"\D", "", number)), 10)
    if number.endswith("a"):  # for one card only
        return built == capability
    return built <= capability and (built[0] == capability[0] or (kind == "compute" and number.isdigit()))


def has_bf16(capability: tuple[int, int]) -> bool:
    return capability >= (8, 0)  # Ampere


def xla_variables(on_tpu: bool) -> dict[str, str]:
    """The variables that choose XLA's device. Off a TPU they also keep it from asking a metadata server for one."""
    return {"PJRT_DEVICE": "TPU"} if on_tpu else {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"}


def xla_is_switched_off() -> bool:
    """Whether USE_TORCH_XLA turns XLA off, as transformers and accelerate read it."""
    return os.environ.get("USE_TORCH_XLA", "1").upper() not in ("1", "ON", "YES", "TRUE")

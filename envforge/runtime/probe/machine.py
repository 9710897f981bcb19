"""Which accelerator this machine has, found without torch."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import subprocess
from pathlib import Path

TPU_VENDOR = "0x1ae0"  # Google's, which its network cards share
TPU_DEVICES = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
LOST_GPU = r"Unable to determine the device handle for .*"
STALE_DRIVER = "Driver/library version mismatch"
SMI_TIMEOUT = 20


def nvidia_smi(*arguments: str) -> str:
    """All that it prints, which is nothing if it is absent. Its status is no guide: one bad card makes it fail."""
    try:
        done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, timeout=SMI_TIMEOUT)
    except OSError:
        return ""
    return (done.stdout + b"\n" + done.stderr).decode(errors="replace").strip()


def visible_devices() -> list[str] | None:
    """The entries of CUDA_VISIBLE_DEVICES, which end at the first invalid one. None when it is not set."""
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return None
    entries = (entry.strip() for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    return list(itertools.takewhile(lambda entry: entry.isdigit() or entry.startswith(("GPU-", "MIG-")), entries))


def has_gpu() -> bool:
    if visible_devices() == []:
        return False
    if any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    try:
        return bool(re.search(rf"GPU \d+:|{LOST_GPU}|{STALE_DRIVER}", nvidia_smi("-L")))
    except subprocess.TimeoutExpired:  # a driver that hangs is still a driver
        return True


def has_tpu(bus: Path = Path("/sys/bus/pci/devices")) -> bool:
    with contextlib.suppress(OSError):
        cards = (vendor.parent for vendor in bus.glob("*/vendor") if vendor.read_text().strip() == TPU_VENDOR)
        return any((card / "device").read_text().strip() in TPU_DEVICES for card in cards)
    return False

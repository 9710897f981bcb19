"""The CUDA libraries that were really loaded, against the wheels' own."""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import sys
from pathlib import Path

from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.verdicts import Diagnosed, Skipped

WHEEL_FOLDERS = ("nvidia/*/lib", "cusparselt/lib", "torch/lib")
SONAME = re.compile(r"lib(?:cu|nv|nccl)\w*\.so\.\d+")  # another major version is another library


def check_libraries(plan: ProbeSettings) -> str:
    shipped = wheel_libraries()
    if not shipped:
        raise Skipped("no wheel here ships CUDA libraries")
    if "torch" in plan.broken:  # a failed import unloads them again, so the loader's search path must tell
        folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        found = [path for folder in folders for name in shipped if os.path.isfile(path := os.path.join(folder, name))]
        expect_own(found, shipped, "finds")
    torch, device = plan.load("torch"), plan.device()
    try:
        if device.type == "cuda":  # cuDNN loads most of itself at the first convolution
            torch.nn.Conv2d(2, 2, 3).to(device)(torch.ones(1, 2, 8, 8, device=device)).sum().item()
    finally:
        loaded = [path for path in loaded_files() if soname(path) in shipped]
        expect_own(loaded, shipped, "loaded")
    if not loaded:
        raise Skipped("none of the wheels' CUDA libraries is loaded")
    return f"the {len(loaded)} CUDA libraries that are loaded are the wheels' own"


def soname(path: str) -> str:
    found = SONAME.match(os.path.basename(path))
    return found[0] if found else ""


def wheel_libraries() -> dict[str, list[Path]]:
    shipped: dict[str, list[Path]] = {}
    for site in filter(os.path.isdir, sys.path):
        for folder in WHEEL_FOLDERS:
            for path in Path(site).glob(f"{folder}/lib*.so.*"):
                if name := soname(path.name):
                    shipped.setdefault(name, []).append(path)
    return shipped


def loaded_files() -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(set(re.findall(r"(?m) (/.*)$", os.fsdecode(Path("/proc/self/maps").read_bytes()))))
    return []


def expect_own(paths: list[str], shipped: dict[str, list[Path]], verb: str) -> None:
    """A copy with the same bytes is as good as the wheel's."""
    foreign = [
        path
        for path in filter(os.path.isfile, paths)
        if not any(own.is_file() and filecmp.cmp(path, own) for own in shipped[soname(path)])
    ]
    if foreign:
        folders = ", ".join(dict.fromkeys(map(os.path.dirname, foreign)))
        names = ", ".join(map(os.path.basename, foreign))
        message = f"torch {verb} {names} in {folders}, in place of the wheels' own"
        fix = f"take {folders} out of LD_LIBRARY_PATH and LD_PRELOAD: the wheels bring their own CUDA"
        raise Diagnosed("cuda-library-shadowed", message, fix, "torch")

"""Describe this machine from local files, variables and nvidia-smi. No metadata server is ever asked."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path
from typing import NamedTuple

from envforge.core.data import read_compat
from envforge.core.target import Accelerator, Gpu, Target
from envforge.targets.hardware import find_gpu, in_order
from envforge.targets.interpreter import describe_interpreter

SYSFS_ROOT = Path("/sys")
NVIDIA_SMI_TIMEOUT_SECONDS = 10.0


class _Card(NamedTuple):
    position: str
    uuid: str
    name: str
    driver: str
    capability: str = ""


def detect_local(python: str | Path | None = None) -> Target:
    """The hardware here, with `python` or this interpreter. Only Colab's own interpreter makes an overlay."""
    interpreter = describe_interpreter(python)
    installed = interpreter.installed_versions()
    cards = _visible(_nvidia_cards())
    accelerator: Accelerator = "gpu" if cards else "tpu" if _has_tpu() else "cpu"
    on_colab = _in_colab_runtime() and "google-colab" in installed
    driver = re.match(r"\d{3,4}(\.\d{1,3}){0,2}", cards[0].driver) if cards else None
    return Target(
        name="local",
        accelerator=accelerator,
        python=interpreter.version,
        system=interpreter.system,
        machine=interpreter.machine,
        glibc=interpreter.glibc,
        os=_os_name(),
        gpus=in_order(filter(None, map(_identify, cards))),
        driver=driver[0] if driver else None,
        overlay=on_colab,
        preinstalled=installed,
        preinstalled_note=f"read just now from {'this Colab runtime' if on_colab else 'the interpreter'}",
        platform_pins=tuple(read_compat("targets/colab.toml")["platform-pins"]["names"]) if on_colab else (),
    )


def detect_colab() -> Target | None:
    """The Colab runtime that this process is in, even when envforge has an environment of its own there."""
    if not _in_colab_runtime():
        return None
    on_path = (os.path.join(folder, "python3") for folder in os.get_exec_path())
    for python in (None, *filter(os.path.isfile, on_path)):
        if "google-colab" in describe_interpreter(python).installed_versions():
            return detect_local(python)
    return None


def _in_colab_runtime() -> bool:
    return bool(os.environ.get("COLAB_RELEASE_TAG"))


def _os_name() -> str | None:
    if macos := platform.mac_ver()[0]:
        return f"macOS {macos}"
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return None
    return f"{release['NAME'].removesuffix(' GNU/Linux')} {release.get('VERSION_ID', '')}".strip() or None


def _has_tpu() -> bool:
    """The vendor alone is not enough: Google's virtual disks and network cards have it too."""
    tpus = read_compat("hardware.toml")["tpus"]
    for device in SYSFS_ROOT.glob("bus/pci/devices/*"):
        try:
            vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
        except OSError:
            continue
        if vendor == tpus["pci-vendor"] and model in tpus["pci-devices"]:
            return True
    return False


def _nvidia_cards() -> list[_Card]:
    import shutil

    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    import subprocess

    # Older drivers refuse the whole query if it asks for compute_cap.
    for fields in ("index,uuid,name,driver_version,compute_cap", "index,uuid,name,driver_version"):
        try:
            done = subprocess.run(
                [program, f"--query-gpu={fields}", "--format=csv,noheader"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=NVIDIA_SMI_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            break
        rows = [[cell.strip() for cell in line.split(",")] for line in done.stdout.splitlines()]
        if cards := [_Card(*row) for row in rows if len(row) in (4, 5) and row[0].isdigit()]:
            return cards
    return []


def _visible(cards: list[_Card]) -> list[_Card]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: indexes or UUID prefixes, up to the first that names no card."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or chosen.startswith("MIG-"):  # a MIG slice does not name its card
        return cards
    visible = []
    for word in map(str.strip, chosen.split(",")):
        named = [card for card in cards if word == card.position or (word[:4] == "GPU-" and card.uuid.startswith(word))]
        if len(named) != 1:
            break
        visible += named
    return visible


def _identify(card: _Card) -> Gpu | None:
    known = find_gpu(card.name)
    reported = re.fullmatch(r"(\d+)\.(\d)", card.capability)
    if reported is None:
        return known
    capability = (int(reported[1]), int(reported[2]))
    return known if known and known.capability == capability else Gpu(card.name, capability)

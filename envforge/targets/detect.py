"""Describe this machine from local files, variables and nvidia-smi. No metadata server is ever asked."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from envforge.core.data import read_compat
from envforge.core.processes import run_process
from envforge.core.target import Gpu, Target
from envforge.runtime import hardware
from envforge.targets.hardware import find_gpu, in_order
from envforge.targets.interpreter import describe_interpreter


def detect_local(python: str | Path | None = None) -> Target:
    """The hardware here, with `python` or this interpreter. Only Colab's own interpreter makes an overlay."""
    interpreter = describe_interpreter(python)
    installed = interpreter.installed_versions()
    cards = hardware.visible_gpus(_nvidia_smi)
    on_colab = _in_colab_runtime() and "google-colab" in installed
    driver = re.match(r"\d{3,4}(\.\d{1,3}){0,2}", cards[0].driver) if cards else None
    return Target(
        name="local",
        accelerator=hardware.find_accelerator(bool(cards)),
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


def _nvidia_smi(*arguments: str) -> str:
    """`hardware.nvidia_smi`, as a child that ends with envforge."""
    try:
        return run_process(["nvidia-smi", *arguments], timeout=hardware.SMI_TIMEOUT).stdout.decode(errors="replace")
    except OSError:
        return ""


def _identify(card: hardware.Card) -> Gpu | None:
    known = find_gpu(card.name)
    if card.capability is None or (known and known.capability == card.capability):
        return known
    return Gpu(card.name, card.capability)

"""Colab's images: those recorded in compat/, the list that `targets update` cached, and the live runtime."""

from __future__ import annotations

import datetime
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from envforge.core.data import COMPAT_DIR, cache_dir, read_compat
from envforge.core.errors import InputError, did_you_mean
from envforge.core.target import Accelerator, Target
from envforge.targets.hardware import glibc_of, parse_gpus

COLAB_TARGETS: dict[str, Accelerator] = {"colab-gpu": "gpu", "colab-tpu": "tpu"}
# Neither name holds a date, because an image's name goes into locks.
LATEST = "latest"
LIVE = "live"


def colab_settings() -> dict[str, Any]:
    return read_compat("targets/colab.toml")


def recorded_images(name: str) -> list[str]:
    """The images in compat/, newest first."""
    return sorted((path.stem for path in (COMPAT_DIR / "targets" / name).glob("*.toml")), reverse=True)


def colab_images(name: str) -> list[str]:
    """Every image that can be chosen, the default first."""
    return ([LATEST] if _downloaded(name) else []) + recorded_images(name)


def download_path(name: str) -> Path:
    return cache_dir() / "targets" / f"{name}.json"


def colab_target(name: str, image: str | None = None) -> Target:
    """No image, or `latest`, is the downloaded list if there is one, else the newest recorded image."""
    if image in (None, LATEST) and (downloaded := _downloaded(name)):
        note = f"Google's whole published list, fetched on {downloaded['date']}"
        return listed_target(name, LATEST, downloaded, downloaded["date"], note)
    images = recorded_images(name)
    image = images[0] if image is None or image == LATEST else image.replace("-", ".")
    if image not in images:
        hint = did_you_mean(image, images, f"choose one of {', '.join(images)} or {LATEST}")
        raise InputError("unknown-image", f"{name} has no image {image!r}", hint=hint)
    date = colab_settings()["dates"].get(image, image.replace(".", "-"))
    note = f"the training packages of Colab image {image}, as of {date}"
    target = listed_target(name, image, read_compat(f"targets/{name}/{image}.toml"), date, note)
    return replace(target, preinstalled_is_partial=True)


def live_colab_target(name: str) -> Target | None:
    """The runtime that this process is in, if it is of that kind. The next session may get any of Colab's GPUs."""
    from envforge.targets.detect import detect_colab

    live = detect_colab()
    if live is None or live.accelerator != COLAB_TARGETS[name]:
        return None
    return replace(live, name=name, image=LIVE, gpus=colab_target(name).gpus)


def listed_target(name: str, image: str, listing: dict[str, Any], date: str, note: str) -> Target:
    settings = colab_settings()
    has_gpu = COLAB_TARGETS[name] == "gpu"
    drivers = settings["drivers"]
    driver = next((entry for entry in reversed(drivers) if entry["since"] <= date), drivers[0])
    return Target(
        name=name,
        accelerator=COLAB_TARGETS[name],
        python=listing["python"],
        # A distribution that envforge does not know yet is newer than the last one it recorded.
        glibc=glibc_of(listing["os"]) or colab_target(name, recorded_images(name)[0]).glibc,
        os=listing["os"],
        gpus=parse_gpus(settings["gpus"]["names"]) if has_gpu else (),
        driver=driver["version"] if has_gpu else None,
        image=image,
        overlay=True,
        preinstalled=dict(listing["packages"]),
        preinstalled_note=note,
        preinstalled_date=_first_day(date),
        platform_pins=tuple(pin for pin in settings["platform-pins"]["names"] if pin in listing["packages"]),
    )


def _first_day(date: str) -> datetime.date | None:
    """A month counts from its first day."""
    try:
        return datetime.date.fromisoformat(date if date.count("-") == 2 else f"{date}-01")
    except ValueError:
        return None


def _downloaded(name: str) -> dict[str, Any] | None:
    """None if there is no download, it is damaged, or this envforge has recorded a newer image since."""
    try:
        listing = json.loads(download_path(name).read_bytes())
        texts = [*(listing[key] for key in ("date", "os", "python")), *listing["packages"].values()]
        usable = all(isinstance(text, str) for text in texts) and listing["supersedes"] >= recorded_images(name)[0]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    return listing if usable else None

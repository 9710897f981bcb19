"""The targets that have a name."""

from __future__ import annotations

from dataclasses import replace

from envforge.core.data import read_compat
from envforge.core.errors import InputError, Origin, did_you_mean
from envforge.core.target import Target, platforms
from envforge.targets.colab import COLAB_TARGETS, colab_images, colab_target, recorded_images
from envforge.targets.facts import target_from_facts
from envforge.targets.gcp import GCP_VM, gcp_images, gcp_target

LOCAL = "local"
TARGET_NAMES = tuple(name for platform in platforms().values() for name in platform.targets)


def builtin_target(name: str, image: str | None = None) -> Target:
    if name in COLAB_TARGETS:
        return colab_target(name, image)
    if name == GCP_VM:
        return gcp_target(image)
    if name not in TARGET_NAMES:
        otherwise = f"choose one of {', '.join(TARGET_NAMES)}, or give a target file's path"
        raise InputError("unknown-target", f"unknown target {name!r}", hint=did_you_mean(name, TARGET_NAMES, otherwise))
    if image is not None:
        raise no_images(name)
    if name == LOCAL:
        from envforge.targets.detect import detect_local

        return detect_local()
    return target_from_facts(read_compat("targets/cpu.toml"), Origin("compat/targets/cpu.toml"))


def images_of(name: str) -> list[str]:
    """What `--image` takes for that target, newest first."""
    return colab_images(name) if name in COLAB_TARGETS else list(gcp_images()) if name == GCP_VM else []


def on_other_images(target: Target) -> list[Target]:
    """The target, with its own GPUs, on each other image that the user could switch to. Newest first."""
    images = recorded_images(target.name) if target.platform.is_colab else []
    return [replace(colab_target(target.name, image), gpus=target.gpus) for image in images if image != target.image]


def no_images(name: str) -> InputError:
    hint = f"--image is for {', '.join(COLAB_TARGETS)} and {GCP_VM}, and for target files based on them"
    return InputError("unknown-image", f"the target {name} has no images", hint=hint)

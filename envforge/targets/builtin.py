"""The targets that have a name."""

from __future__ import annotations

from envforge.core.data import read_compat
from envforge.core.errors import InputError, Origin, did_you_mean
from envforge.core.target import Target
from envforge.targets.colab import COLAB_TARGETS, colab_images, colab_target
from envforge.targets.facts import target_from_facts
from envforge.targets.gcp import GCP_VM, gcp_images, gcp_target

LOCAL = "local"
TARGET_NAMES = (*COLAB_TARGETS, GCP_VM, "cpu", LOCAL)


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


def no_images(name: str) -> InputError:
    hint = f"--image is for {', '.join(COLAB_TARGETS)} and {GCP_VM}, and for target files based on them"
    return InputError("unknown-image", f"the target {name} has no images", hint=hint)

"""Which images a Dockerfile starts from, and the commands that build and run it."""

from __future__ import annotations

import re
import shlex
from typing import Any, NamedTuple

from packaging.version import Version

from envforge.core.data import read_compat
from envforge.core.errors import InputError, Refusal
from envforge.core.lock import Lock
from envforge.core.target import Target
from envforge.core.versions import covers
from envforge.matrix.load import load_matrix
from envforge.targets.hardware import glibc_of

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = rf"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::\d+)?/)?{_PART}(?:/{_PART})*(?::\w[\w.-]{{0,127}})?"
_ARCHITECTURES = {"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64"}


class Cuda(NamedTuple):
    image: str
    version: str
    architectures: str


class Commands(NamedTuple):
    build: str
    validate: str
    run: str


def image_data() -> dict[str, Any]:
    return read_compat("docker.toml")


def checked_reference(text: str, *, digest: bool) -> str:
    """A well-formed reference holds nothing that a shell or a Dockerfile would read as more than text."""
    if not re.fullmatch(_NAME + (r"(?:@sha(?:256|512):[0-9a-f]{64,128})?" if digest else ""), text, re.ASCII):
        form = "[HOST/]NAME[:TAG]" + ("[@sha256:DIGEST]" if digest else "")
        raise InputError("invalid-image", f"{text!r} cannot name an image", hint=f"use {form}, with NAME in lower case")
    return text


def platform_of(target: Target) -> str:
    if target.system != "linux":
        message = f"an image runs Linux, and the lock is for {target.system}"
        raise Refusal("wrong-platform", message, hint="lock for a Linux target, such as `-t cpu` or `-t gcp-vm`")
    return f"linux/{_ARCHITECTURES.get(target.machine.lower(), target.machine)}"


def default_base(target: Target) -> str:
    """The oldest slim Python image whose glibc is no older than the lock's."""
    for base in image_data()["base"]:
        new_enough = Version(glibc_of(base["os"]) or "0") >= Version(target.glibc or "0")
        if new_enough and covers(base["python"], Version(target.python_minor)):
            return str(base["image"].format(python=target.python_minor))
    raise Refusal(
        "no-base-image",
        f"no slim Python image has Python {target.python_minor} and glibc {target.glibc or 'of any version'}",
        hint="name one with --base-image",
    )


def cuda_toolkit(lock: Lock, needed_by: str) -> Cuda:
    """The devel image whose nvcc matches the lock's build of torch."""
    cuda, builds = image_data()["cuda"], load_matrix().torch
    torch = Version(lock.versions.get("torch", "0"))
    build, release = builds.build_of(torch, lock.target), builds.release(torch)
    if build not in cuda["releases"] or release is None:
        raise Refusal(
            "no-cuda-image",
            f"{needed_by} compiles with CUDA, and no CUDA image is known for torch {torch} ({build or 'unknown'})",
            hint="name a prebuilt wheel by its URL, or choose a CUDA build with --torch-build",
        )
    capabilities = [gpu.capability for gpu in lock.target.gpus] or [
        divmod(kernel, 10) for kernel in release.builds.get(build or "", ())
    ]
    number = cuda["releases"][build]
    architectures = ";".join("{}.{}".format(*each) for each in sorted(set(capabilities)))
    return Cuda(cuda["image"].format(release=number), number.rpartition(".")[0], architectures)


def docker_commands(target: Target, folder: str = ".", tag: str | None = None) -> Commands:
    tag = tag or "-".join(["envforge", *re.findall(r"[a-z0-9]+", target.name.lower())])
    run = f"docker run --rm {target.backend.docker_flags}"
    probe = "python /opt/envforge/probe.py --lock /opt/envforge/requirements.txt"
    folder = f"./{folder}" if folder.startswith("-") else folder
    return Commands(
        f"docker build --platform {platform_of(target)} -t {tag} {shlex.quote(folder)}",
        f"{run} {tag} {probe}" + (" --require-accelerator" if target.backend.is_accelerated else ""),
        f'{run} -v "$PWD":/workspace {tag} python train.py',
    )

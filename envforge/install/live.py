"""The interpreter that `build --system` changes, and whether a lock is for its machine."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from envforge.core.errors import InputError, Refusal
from envforge.core.findings import Finding
from envforge.core.target import Target, TargetOptions
from envforge.targets.interpreter import Interpreter, describe_interpreter

RELOCK_HINT = "give `build --system` the requirements in place of the lock, and it locks for this machine"
_KINDS = {"gpu": "a GPU", "tpu": "a TPU", "cpu": "the CPU alone"}
_KERNEL = re.compile(rb"(^|[\0/])(ipykernel(_launcher)?|colab_kernel_launcher|ipython3?)(\.py)?\0")


class Chosen(NamedTuple):
    interpreter: Interpreter
    reason: str


def choose_interpreter(env: str | None) -> Chosen:
    if env is not None:
        return Chosen(describe_interpreter(env), "named by --env")
    if active := os.environ.get("VIRTUAL_ENV"):
        return Chosen(describe_interpreter(active), "the active virtual environment")
    if not _is_tool_environment(Path(sys.prefix)):
        return Chosen(describe_interpreter(sys.executable), "the Python that runs envforge")
    for folder in os.get_exec_path():  # uvx puts its own environment first
        python = Path(folder, "python3")
        if python.is_file() and not _is_tool_environment(python.parent.parent):
            return Chosen(
                describe_interpreter(python), "the python3 on PATH, as envforge has an environment of its own"
            )
    raise InputError("no-interpreter", "there is no python3 on PATH to install into", hint="name one with --env")


def _is_tool_environment(prefix: Path) -> bool:
    """pipx and `uv tool` leave a receipt. uvx keeps its environments in a bucket of uv's cache."""
    receipts = (prefix / "pipx_metadata.json", prefix / "uv-receipt.toml")
    return any(map(Path.exists, receipts)) or prefix.resolve().parent.name.startswith("archive-v")


def as_found(target: Target, live: Target, options: TargetOptions) -> Target:
    """`target` as this machine turns out to be, for a lock that is made here. What the user said still holds."""
    own_hardware = live.accelerator == target.accelerator == "gpu"
    return dataclasses.replace(
        target,
        python=target.python if options.python else live.python,
        system=live.system,
        machine=live.machine,
        glibc=live.glibc,
        gpus=live.gpus if own_hardware and not options.gpus else target.gpus,
        driver=live.driver if own_hardware and not options.driver else target.driver,
        overlay=True,
        preinstalled=live.preinstalled,
        preinstalled_note=live.preinstalled_note,
        platform_pins=target.platform_pins or live.platform_pins,
    )


def require_same_kind(target: Target, live: Target) -> None:
    if (target.system, target.machine) != (live.system, live.machine):
        problem = f"{target.system} on {target.machine}, and this is {live.system} on {live.machine}"
        raise Refusal("wrong-platform", f"the lock is for {problem}", hint=RELOCK_HINT)
    if target.python_minor != live.python_minor:
        problem = f"Python {target.python_minor}, and this is Python {live.python_minor}"
        raise Refusal("wrong-python", f"the lock is for {problem}", hint=f"add --python {live.python_minor}")
    if target.glibc and not live.glibc:
        raise Refusal("wrong-glibc", "the lock is for glibc, and this machine has another C library", hint=RELOCK_HINT)
    if live.accelerator not in ("cpu", target.accelerator):
        problem = f"{_KINDS[target.accelerator]}, and this machine has {_KINDS[live.accelerator]}"
        raise Refusal("wrong-accelerator", f"the lock is for {problem}", hint="change the runtime, or add `-t local`")


def has_older_glibc(target: Target, live: Target) -> bool:
    """Not yet a misfit: most wheels ask for far less than the target had, and the installer knows which do not."""
    return bool(target.glibc and live.glibc and Version(live.glibc) < Version(target.glibc))


def machine_remarks(target: Target, live: Target) -> Iterator[Finding]:
    if live.accelerator != target.accelerator:
        message = f"the lock is for {_KINDS[target.accelerator]}, and this machine has none, so its CPU stands in"
        yield Finding("no-accelerator", "info", (), message)
    if has_older_glibc(target, live):
        message = f"the lock is for glibc {target.glibc}, and this is {live.glibc}: every wheel must fit that too"
        yield Finding("older-glibc", "warning", (), message)


class Restart(NamedTuple):
    in_kernel: bool
    imported: list[str]  # certainly
    unknown: list[str]  # Python code leaves no trace in a process's memory map

    def advice(self) -> str:
        unknown = ", ".join(self.unknown)
        if self.imported:
            return f"Restart the kernel: it has the old {', '.join(self.imported)} loaded."
        if self.in_kernel and unknown:
            return (
                f"Restart the kernel if it has imported any of: {unknown}. "
                "It has loaded no compiled code of theirs, and imports of plain Python cannot be seen from here."
            )
        return f"Restart any running Python that has imported any of: {unknown}." if unknown else ""


def restart_for(names: Sequence[str], interpreter: Interpreter) -> Restart:
    """Ask before the packages change, while their lists of files still exist."""
    kernel = _kernel_above()
    mapped = _mapped_files(kernel) if kernel else set()
    imported = [name for name in names if mapped and not mapped.isdisjoint(_libraries(name, interpreter))]
    return Restart(kernel is not None, imported, [name for name in names if name not in imported])


def _kernel_above() -> Path | None:
    process = Path("/proc", str(os.getppid()))
    with contextlib.suppress(OSError):  # the first process's parent, 0, has no folder
        while not _KERNEL.search((process / "cmdline").read_bytes()):
            process = process.with_name((process / "stat").read_bytes().rpartition(b")")[2].split()[1].decode())
        return process
    return None


def _mapped_files(process: Path) -> set[str]:
    try:
        return set(re.findall(r"(?m) (/.*?)(?: \(deleted\))?$", os.fsdecode((process / "maps").read_bytes())))
    except OSError:
        return set()


def _libraries(name: str, interpreter: Interpreter) -> set[str]:
    return {
        os.path.realpath(str(file.locate()))
        for distribution in importlib.metadata.distributions(name=name, path=list(interpreter.search_path))
        for file in distribution.files or ()
        if ".so" in file.suffixes
    }

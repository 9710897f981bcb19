"""Whether a notebook's kernel must restart after `build --system` has changed its packages."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from envforge.targets.interpreter import Interpreter

_KERNEL = re.compile(rb"(^|[\0/])(ipykernel(_launcher)?|colab_kernel_launcher|ipython3?)(\.py)?\0")


class Restart(NamedTuple):
    in_kernel: bool
    imported: tuple[str, ...]  # certainly
    unknown: tuple[str, ...]  # Python code leaves no trace in a process's memory map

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
    """Find out which of these packages a kernel has loaded. Call it while their files still exist."""
    kernel = _parent_kernel()
    mapped = _mapped_files(kernel) if kernel else set()
    imported = tuple(name for name in names if mapped and not mapped.isdisjoint(_libraries(name, interpreter)))
    return Restart(kernel is not None, imported, tuple(name for name in names if name not in imported))


def kernel_holds_tpu() -> bool:
    """Whether a kernel started this process, and has loaded the TPU's runtime, which serves one process only."""
    kernel = _parent_kernel()
    return kernel is not None and any(os.path.basename(file) == "libtpu.so" for file in _mapped_files(kernel))


def _parent_kernel() -> Path | None:
    """The /proc folder of the notebook kernel that started this process, if one did."""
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

"""The process that runs the stages. Each returns its detail, or raises."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import json
import os
import signal
import sys
import sysconfig
import traceback
from collections.abc import Callable

from envforge.runtime.probe.accelerator import check_accelerator, check_architecture, check_driver
from envforge.runtime.probe.distributed import check_distributed
from envforge.runtime.probe.fine_tuning import check_checkpoint, check_datasets, check_lora
from envforge.runtime.probe.gpus import check_gpus
from envforge.runtime.probe.health import check_health
from envforge.runtime.probe.imports import check_imports
from envforge.runtime.probe.libraries import check_libraries
from envforge.runtime.probe.lifeline import die_with_stdin
from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.trainer import check_device, check_trainer
from envforge.runtime.probe.training import check_bf16, check_fp16, check_train
from envforge.runtime.probe.verdicts import Diagnosed, Failed, Skipped, describe, read_log
from envforge.runtime.probe.versions import check_versions

STAGES: dict[str, Callable[[ProbeSettings], str]] = {
    "versions": check_versions,
    "health": check_health,
    "imports": check_imports,
    "driver": check_driver,
    "architecture": check_architecture,
    "libraries": check_libraries,
    "accelerator": check_accelerator,
    "device": check_device,
    "train": check_train,
    "gpus": check_gpus,
    "bf16": check_bf16,
    "fp16": check_fp16,
    "trainer": check_trainer,
    "lora": check_lora,
    "checkpoint": check_checkpoint,
    "datasets": check_datasets,
    "distributed": check_distributed,
}
GPU_STAGES = ("health", "driver", "architecture", "libraries", "gpus")


def work() -> int:
    plan = ProbeSettings(**json.loads(sys.stdin.readline()))
    die_with_stdin(close=plan.channel, remove=os.getcwd())
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, chain=True)  # print the stacks, then die
    if plan.backend == "xla":
        plan.libpython = preload_libpython()
    for name in plan.stages:
        os.ftruncate(2, 0)  # each stage has the log to itself
        try:
            status, detail = "passed", STAGES[name](plan)
        except (Skipped, Failed) as verdict:
            status, detail = "skipped" if isinstance(verdict, Skipped) else "failed", str(verdict)
            if isinstance(verdict, Diagnosed):
                plan.tell(cause=verdict.cause)
        except BaseException as error:
            traceback.print_exc()
            status, detail = "failed", describe(error)
        plan.tell(status=status, detail=detail, log=read_log(2) if status == "failed" else "")
    return 0


def preload_libpython() -> str:
    """torch_xla links to libpython, which a relocated or statically linked Python keeps off the loader's path."""
    for folder in "", os.path.join(sys.base_prefix, "lib"), sysconfig.get_config_var("LIBDIR") or "":
        with contextlib.suppress(OSError):
            ctypes.CDLL(os.path.join(folder, f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"))
            return folder
    return ""

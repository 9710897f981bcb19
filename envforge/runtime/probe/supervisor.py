"""Run the workers, and turn a crash or a hang into a result. It imports nothing from the environment under test."""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.verdicts import ending, innermost_frame, read_log

LAUNCH_VARIABLES = re.compile(r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_\w+")


def worker_environment(plan: ProbeSettings, scratch: str) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not LAUNCH_VARIABLES.fullmatch(name)}
    variables.update(TOKENIZERS_PARALLELISM="false", PYTHONUNBUFFERED="1", TQDM_DISABLE="1")
    variables.update(dict.fromkeys(["HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE"], "1"))
    variables.update(dict.fromkeys(["TMPDIR", "HF_HOME", "HF_DATASETS_CACHE", "TRITON_CACHE_DIR"], scratch))
    if plan.backend == "xla" and plan.present:
        variables.update(PJRT_DEVICE="TPU")
    else:
        variables.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")
    if plan.backend != "cuda":
        variables.update(CUDA_VISIBLE_DEVICES="")
    if plan.backend == "cpu" and plan.accelerator == "tpu":  # torch_xla belongs here, but the user asked for the CPU
        variables.update(USE_TORCH_XLA="0")
    return variables


class Worker:
    """A process in a session of its own, which `cleanup` ends along with all that it started."""

    def __init__(self, plan: ProbeSettings, cleanup: contextlib.ExitStack) -> None:
        scratch = tempfile.mkdtemp(prefix="envforge-probe-")
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        self.log = os.open(os.path.join(scratch, "log"), os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self.channel, plan.channel = os.pipe()
        self.unread = b""
        cleanup.callback(os.close, self.log)
        cleanup.callback(os.close, self.channel)
        self.process = subprocess.Popen(
            [sys.executable, os.path.abspath(__file__), "--worker"],
            stdin=subprocess.PIPE,
            stdout=self.log,
            stderr=self.log,
            pass_fds=[plan.channel],
            cwd=scratch,
            env=worker_environment(plan, scratch),
            start_new_session=True,
        )
        cleanup.callback(self.stop, signal.SIGKILL, os.killpg)
        os.close(plan.channel)
        assert self.process.stdin
        self.process.stdin.write(json.dumps(asdict(plan)).encode() + b"\n")
        self.process.stdin.flush()

    def stop(self, how: int, send: Callable[[int, int], None]) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            send(self.process.pid, how)
            self.process.wait(5)

    def next_event(self, deadline: float) -> dict[str, Any] | None:
        """None once the worker has died or the deadline has passed."""
        watched = select.poll()
        watched.register(self.channel, select.POLLIN)
        if Path("/dev/stdout").is_fifo():
            watched.register(sys.stdout, 0)  # reports only that our reader has gone
        while b"\n" not in self.unread:
            dead = self.process.poll() is not None
            ready = dict(watched.poll(100))
            if sys.stdout.fileno() in ready:
                raise BrokenPipeError
            received = os.read(self.channel, 65536) if self.channel in ready else b""
            self.unread += received
            if not received and (dead or time.monotonic() > deadline):
                return None
        line, self.unread = self.unread.split(b"\n", 1)
        return dict(json.loads(line))

    def post_mortem(self, timeout: float, doing: str | None) -> dict[str, Any]:
        code = self.process.poll()
        if code is None:
            self.stop(signal.SIGUSR1, os.kill)
            what = f"timed out after {timeout:g} s"
        else:
            what = ending(code)
        log = read_log(self.log)
        detail = what + (f" while {doing}" if doing else "") + innermost_frame(log)
        return {"status": "failed", "detail": detail, "log": log}


def supervise(plan: ProbeSettings) -> Generator[dict[str, Any], None, None]:
    """Yield the events that --json prints. One worker runs every stage, unless it crashes, hangs or is spoilt."""
    summary: dict[str, Any] = {"ok": True, "device": None, "accelerator": plan.accelerator, "causes": []}
    while plan.stages:
        with contextlib.ExitStack() as cleanup:
            worker, usable = Worker(plan, cleanup), True
            while usable and plan.stages:
                name, started = plan.stages.pop(0), time.monotonic()
                yield {"running": name}
                result, usable = follow_stage(worker, plan, summary)
                if result["status"] == "failed":
                    summary["ok"] = False
                    # A CUDA error repeats in every later call, and a broken process group stays.
                    usable = usable and name != "distributed" and "CUDA error" not in result["detail"] + result["log"]
                yield {"stage": {"name": name, "seconds": round(time.monotonic() - started, 2), **result}}
    yield summary


def follow_stage(worker: Worker, plan: ProbeSettings, summary: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The stage's result, and whether the worker lives."""
    deadline, importing, doing = time.monotonic() + plan.timeout, None, None
    while (event := worker.next_event(deadline)) and "status" not in event:
        importing = event.get("importing")
        doing = f"importing {importing}" if importing else event.get("doing")
        summary["device"] = summary["device"] or event.get("device")
        plan.broken += [event["broken"]] if "broken" in event else []
        if "cause" in event and event["cause"]["id"] not in [cause["id"] for cause in summary["causes"]]:
            summary["causes"].append(event["cause"])
    if event:
        return event, True
    plan.broken += [importing] if importing else []
    return worker.post_mortem(plan.timeout, doing), False

"""The probe's command line."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import signal
from pathlib import Path
from typing import Any

from ..hardware import find_accelerator, has_tpu
from ..pins import installed_versions, normalised
from .distributed import run_rank
from .health import has_gpu
from .stage import Probe
from .supervisor import LAUNCH_VARIABLES, supervise
from .worker import GPU_STAGES, STAGES, work

DEFAULT_TIMEOUT = 300.0
DESCRIPTION = "Does this interpreter's PyTorch stack train? Exits 0 if no stage fails, else 1."


def make_probe(options: argparse.Namespace) -> Probe:
    lock = Path(options.lock).read_text(encoding="utf-8-sig") if options.lock else ""
    # A package that is pinned by URL or path has its version in a comment, "# is name==version".
    pins = {normalised(name): pin for name, pin in re.findall(r"(?m)^(?: +# is )?(\w[\w.-]*)==([^\s;\\]+)", lock)}
    if options.lock and not pins:
        raise ValueError(f"{options.lock} pins no packages")
    header = dict(re.findall(r"(?m)^# (remove|accelerator) = (\[[^]]*\]|.*)", lock))
    accelerator = (
        {"cuda": "gpu", "xla": "tpu", "mps": "mps"}.get(options.device)
        or options.accelerator
        or header.get("accelerator", "").strip('" ')
        or find_accelerator(has_gpu())
    )
    backend = "cpu" if options.device == "cpu" else {"gpu": "cuda", "tpu": "xla", "mps": "mps"}.get(accelerator, "cpu")
    present = has_gpu() if backend == "cuda" else backend == "xla" and not options.xla_on_cpu and has_tpu()
    if backend == "xla" and options.device != "xla" and uses_torch_tpu(pins):
        backend = "tpu"
    required = options.require_accelerator or options.device in ("cuda", "mps")
    remove = re.findall(r'"([^"]+)"', header.get("remove", ""))
    probe = Probe(
        accelerator, backend, present, required, pins or None, remove, timeout=options.timeout, nproc=options.nproc
    )
    probe.requested, probe.imports = requested_in(lock, pins), options.imports
    if not all(part.isidentifier() for name in probe.imports for part in re.split("[.:]", name)):
        raise ValueError("--import takes MODULE or MODULE:NAME")
    if probe.nproc is None and {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
        probe.launch = {name: value for name, value in os.environ.items() if LAUNCH_VARIABLES.fullmatch(name)}
    probe.stages = [name for name in stages_for(probe) if not options.only or name in options.only]
    if not probe.stages and not probe.launch:
        raise ValueError("--only names no stage that applies here")
    return probe


def requested_in(lock: str, pins: dict[str, str]) -> list[str]:
    """The pinned packages that the user asked for, by the lock's header.

    A path or a bare URL has no name there, but its pin has.
    """
    inputs = "".join(re.findall(r"(?m)^# inputs = .*", lock))
    names = re.findall(r'(?:\[|, )"(\w[\w.-]*)', inputs) + re.findall(r"(?m)^ +# is (\w[\w.-]*)==", lock)
    return [name for name in pins if name in map(normalised, names)]


def uses_torch_tpu(pins: dict[str, str]) -> bool:
    packages = pins or installed_versions()
    return "torch-tpu" in packages and "torch-xla" not in packages


def stages_for(probe: Probe) -> list[str]:
    local = [name for name in STAGES if name != "distributed" and (probe.backend == "cuda" or name not in GPU_STAGES)]
    if probe.launch:  # the ranks meet first, so that none waits for another's stages; one per node goes on
        return ["distributed", *(local if probe.launch["LOCAL_RANK"] == "0" else [])]
    return [*local, "distributed"] if probe.nproc else local


def render_event(event: dict[str, Any]) -> str:
    if "stage" in event:
        line = "{name:<12} {status:<8} {seconds:6.1f} s  {detail}".format(**event["stage"])
        return "\n    ".join([line, *event["stage"]["log"].splitlines()])
    if event["ok"]:
        return f"It trains on {event['device']}." if event["device"] else "No stage failed, but none trained."
    causes = ["likely cause  {message}\n    fix       {fix}".format(**cause) for cause in event["causes"]]
    return "\n".join([*causes, "Validation failed."])


def main() -> int:
    parser = argparse.ArgumentParser(description=DESCRIPTION)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda", "mps", "xla"], default="auto")
    parser.add_argument(
        "--accelerator", choices=["gpu", "tpu", "mps", "cpu"], help="default: the lock's, else this machine's"
    )
    parser.add_argument("--require-accelerator", action="store_true", help="fail if the accelerator is absent")
    parser.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="S", help="the limit for each stage")
    parser.add_argument("--lock", metavar="FILE", help="a lock in the requirements format")
    parser.add_argument("--import", dest="imports", action="append", default=[], metavar="MODULE[:NAME]")
    parser.add_argument("--nproc", type=int, metavar="N", help="also train on N ranks, through torchrun")
    parser.add_argument("--xla-on-cpu", action="store_true", help="leave this machine's TPU alone")
    parser.add_argument("--only", action="append", choices=list(STAGES), metavar="STAGE", help="may be repeated")
    parser.add_argument("--json", action="store_true", help="print JSON lines")
    options = parser.parse_args()
    if not options.timeout > 0:
        parser.error("--timeout must be above 0")
    if options.nproc is not None and options.nproc < 1:
        parser.error("--nproc must be at least 1")
    try:
        probe = make_probe(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(supervise(probe)) as events:
        for event in events:
            if options.json or "running" not in event:
                show(event, probe.launch.get("RANK"), as_json=options.json)
    return 0 if event["ok"] else 1


def show(event: dict[str, Any], rank: str | None, *, as_json: bool) -> None:
    if as_json:
        text = json.dumps({**event, "rank": int(rank)} if rank else event)
    else:
        text = re.sub(r"(?m)^", f"[rank {rank}] " if rank else "", render_event(event))
    print(text + "\n", end="", flush=True)  # in one write, as ranks share a terminal


def start(arguments: list[str]) -> int:
    """Run as the supervisor, the worker or a rank, as the arguments say."""
    try:
        if arguments[:1] == ["--as-rank"]:
            return run_rank(*arguments[1:])
        return work() if arguments == ["--worker"] else main()
    except (KeyboardInterrupt, BrokenPipeError):
        return 130

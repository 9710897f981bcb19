"""Start the ranks through torchrun, and name the one that fails or holds up the others."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.rank import train_as_rank
from envforge.runtime.probe.verdicts import LOG_LIMIT, Failed, ending, innermost_frame

PEER_GONE = re.compile(r"(?i)connection (reset|closed)|broken pipe|remote process exited")


@dataclass
class Rank:
    number: int
    log: str = ""
    pid: int = 0
    progress: int = 0
    phase: str = "starting"
    error: str = ""
    outcome: str = ""


def check_distributed(plan: ProbeSettings) -> str:
    deadline = time.monotonic() + plan.timeout - min(5.0, plan.timeout / 4)  # the rest is for collecting stacks
    plan.load("torch")
    on_gpu = plan.backend == "cuda" and plan.device().type == "cuda"
    if not import_module("torch.distributed").is_available():
        raise Failed("this torch is built without torch.distributed")
    if plan.nproc is None:
        return join_launch(plan, on_gpu)
    if on_gpu and plan.nproc > plan.gpu_count():
        raise Failed(f"{plan.nproc} ranks need a GPU each, and torch sees {plan.gpu_count()}; --device cpu uses gloo")
    folder = tempfile.mkdtemp(prefix="ranks-")
    status, ranks, said = run_torchrun(plan.nproc, folder, on_gpu, deadline)
    if status == 0 and all(rank.outcome for rank in ranks):
        return ranks[0].outcome
    culprit, message = blame_stuck(ranks) if status is None else blame_ended(ranks, said)
    if culprit is None or not culprit.pid:
        print(said[-LOG_LIMIT // 2 :])
    for rank in sorted(ranks, key=lambda rank: rank is culprit):  # the end of a log is what is kept and shown
        print(f"--- rank {rank.number}, {rank.phase}\n{rank.log[-LOG_LIMIT // 4 :]}")
    raise Failed(message)


def join_launch(plan: ProbeSettings, on_gpu: bool) -> str:
    """Be one rank of the user's torchrun. The other stages must not see its variables, or Trainer would join too."""
    os.environ.update(plan.launch)
    try:
        outcome = train_as_rank(on_gpu, "env://", lambda phase: plan.tell(doing=phase))
    finally:
        for name in plan.launch:
            del os.environ[name]
    plan.tell(device=outcome.rpartition(" ")[2])
    return outcome


def run_torchrun(count: int, folder: str, on_gpu: bool, deadline: float) -> tuple[int | None, list[Rank], str]:
    """Its status, which is None if time ran out, the ranks' last states, and what it printed."""
    # torch's TCP store listens on every interface, whatever address it is given. So the ranks meet in files.
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", f"--nproc_per_node={count}"]
    command += ["--rdzv_backend=c10d", "--rdzv_conf=store_type=file", f"--rdzv_endpoint={folder}/agent"]
    command += ["--rdzv_id=probe", "--max_restarts=0", "--monitor_interval=1"]
    if "--local_addr" in import_module("torch.distributed.run").get_args_parser().format_help():
        command.append("--local_addr=127.0.0.1")
    command += [os.path.abspath(__file__), "--as-rank", folder, "cuda" if on_gpu else "cpu"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = dict(os.environ, GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    variables.update(TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    output = Path(folder, "torchrun.log")
    with output.open("wb") as log:  # each rank has a session of its own, but inherits this stdin and ends with it
        torchrun = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=variables)
    with torchrun:
        try:
            status: int | None = torchrun.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            status = None
            dump_stacks(read_ranks(folder, count))
        finally:
            torchrun.kill()
        return status, read_ranks(folder, count), output.read_text(errors="replace")


def read_ranks(folder: str, count: int) -> list[Rank]:
    ranks = [Rank(number) for number in range(count)]
    for number in range(count):
        with contextlib.suppress(OSError):
            state = json.loads(Path(folder, f"{number}.json").read_text())
            ranks[number] = Rank(number, Path(folder, f"{number}.log").read_text(errors="replace").strip(), **state)
    return ranks


def dump_stacks(ranks: list[Rank]) -> None:
    for rank in ranks:
        if rank.pid and not rank.outcome and not rank.error:
            with contextlib.suppress(OSError):
                os.kill(rank.pid, signal.SIGUSR1)
    time.sleep(0.5)


def blame_stuck(ranks: list[Rank]) -> tuple[Rank | None, str]:
    unfinished = [rank for rank in ranks if not rank.outcome]
    if not unfinished or not any(rank.pid for rank in ranks):
        return None, "timed out: torchrun " + ("started no rank" if unfinished else "did not end")
    last = min(unfinished, key=lambda rank: rank.progress)
    level = [str(rank.number) for rank in unfinished if rank.progress == last.progress]
    who = f"ranks {', '.join(level)} are" if level[1:] else f"rank {last.number} is"
    return last, f"timed out: {who} stuck while {last.phase}{innermost_frame(last.log)}"


def blame_ended(ranks: list[Rank], said: str) -> tuple[Rank | None, str]:
    """When one rank ends, the others lose their connection or get torchrun's SIGTERM. Those are the last suspects."""
    listed = re.findall(r"rank *: (\d+) \(local_rank: \d+\)\s+exitcode *: (-?\d+)", said)
    statuses = {int(number): int(status) for number, status in listed}
    suspects = []
    for rank in ranks:
        status = statuses.get(rank.number, 0)
        if rank.error:
            suspects.append(
                (3 if PEER_GONE.search(rank.error) else 0, rank, f"failed while {rank.phase}: {rank.error}")
            )
        elif status or (rank.pid and not rank.outcome):
            what = "was killed (SIGKILL)" if status == -signal.SIGKILL else ending(status) if status else "ended"
            doubt = 2 if status in (0, -signal.SIGTERM) else 1
            suspects.append((doubt, rank, f"{what} while {rank.phase}{innermost_frame(rank.log)}"))
    if not suspects:
        return None, f"torchrun failed: {(said.strip().splitlines() or ['it printed nothing'])[-1]}"
    _, culprit, what = min(suspects, key=lambda suspect: suspect[0])
    return culprit, f"rank {culprit.number} {what}"

"""One rank's part in the distributed step."""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from envforge.runtime.probe.lifeline import die_with_stdin
from envforge.runtime.probe.training import STEPS, expect_learning, regression_loss, tiny_regression
from envforge.runtime.probe.verdicts import Failed, describe


def train_as_rank(on_gpu: bool, rendezvous: str, reached: Callable[[str], None]) -> str:
    """`reached` hears of each phase. Every rank has the same phases, so the one that lags holds up the others."""
    reached("importing torch")
    torch, group = import_module("torch"), import_module("torch.distributed")
    rank, size, local = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    if on_gpu and torch.cuda.device_count() == 1:  # a scheduler may show each rank only its own card
        local = 0
    backend, device = ("nccl", torch.device(f"cuda:{local}")) if on_gpu else ("gloo", torch.device("cpu"))
    if on_gpu:
        torch.cuda.set_device(device)
    model, inputs = tiny_regression(torch, device, shard=rank)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    reached("joining the other ranks")
    group.init_process_group(backend, init_method=rendezvous, rank=rank, world_size=size)
    reached("sharing the model")
    model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[local] if on_gpu else None)
    losses = []
    for step in range(1, STEPS + 1):
        reached(f"running the forward pass of step {step}")
        optimizer.zero_grad()
        loss = regression_loss(torch, model(inputs), inputs)
        reached(f"running the backward pass of step {step}")
        loss.backward()
        reached(f"running the update of step {step}")
        optimizer.step()
        losses.append(loss.item())
    reached("comparing the ranks")
    weights = torch.cat([each.detach().flatten() for each in model.parameters()])
    gathered, total = [torch.empty_like(weights) for _ in range(size)], torch.tensor([rank + 1.0], device=device)
    group.all_gather(gathered, weights)
    group.all_reduce(total)
    # Each rank has other data, so only shared gradients keep the weights equal.
    apart = [str(other) for other, theirs in enumerate(gathered) if not torch.equal(theirs, gathered[0])]
    if total.item() != size * (size + 1) / 2:
        raise Failed(f"a sum over the ranks gave {total.item():g}, not {size * (size + 1) // 2}")
    if apart:
        raise Failed(f"the ranks disagree: the weights of rank {', '.join(apart)} differ from those of rank 0")
    reached("leaving the group")
    group.destroy_process_group()
    return f"{size} ranks agree over {backend}; {expect_learning(losses, device)}"


def run_rank(folder: str, device_type: str) -> int:
    """What the probe's own torchrun starts. It keeps its state and its output in `folder`."""
    die_with_stdin()
    base = os.path.join(folder, os.environ["RANK"])
    log = os.open(f"{base}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    faulthandler.register(signal.SIGTERM, chain=True)
    state: dict[str, Any] = {"pid": os.getpid(), "progress": 0}

    def record(**news: object) -> None:
        state.update(news)
        Path(f"{base}.new").write_text(json.dumps(state))
        os.replace(f"{base}.new", f"{base}.json")

    try:
        rendezvous = f"file://{folder}/group"
        outcome = train_as_rank(
            device_type == "cuda", rendezvous, lambda at: record(phase=at, progress=state["progress"] + 1)
        )
    except Exception as error:
        traceback.print_exc()
        record(error=str(error) if isinstance(error, Failed) else describe(error))
        os._exit(1)  # an orderly exit may wait for the other ranks
    record(outcome=outcome)
    return 0

"""Training in plain torch, at each precision."""

from __future__ import annotations

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.verdicts import Failed, Skipped

STEPS = 12
FIRST_BF16_GPU = 8  # the major compute capability of Ampere


def check_train(plan: ProbeSettings) -> str:
    device = plan.device()
    return expect_learning(regression_losses(plan, device), device)


def check_bf16(plan: ProbeSettings) -> str:
    torch, device = plan.load("torch"), plan.device()
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < FIRST_BF16_GPU:
        raise Skipped(f"the {torch.cuda.get_device_name(device)} has no bf16: train with fp16=True")
    return train_mixed(plan, "bfloat16", None)


def check_fp16(plan: ProbeSettings) -> str:
    torch, device = plan.load("torch"), plan.device()
    if device.type == "xla":
        raise Skipped("XLA trains in bf16")
    scale = 256.0  # the default is so high that it spends the first steps on overflows
    if hasattr(getattr(torch, "amp", None), "GradScaler"):
        return train_mixed(plan, "float16", torch.amp.GradScaler(device.type, init_scale=scale))
    if device.type != "cuda":
        raise Skipped("this torch scales fp16 gradients only on a GPU")
    return train_mixed(plan, "float16", torch.cuda.amp.GradScaler(init_scale=scale))


def train_mixed(plan: ProbeSettings, precision: str, scaler: Any) -> str:
    torch, device = plan.load("torch"), plan.device()
    try:
        autocast = torch.autocast(device.type, dtype=getattr(torch, precision))
    except (AttributeError, RuntimeError) as error:
        raise Skipped(f"this torch has no {precision} autocast on {device.type}") from error
    model, inputs = tiny_regression(torch, device)

    def compute_loss() -> Any:
        with autocast:
            outputs = model(inputs)
        if outputs.dtype != getattr(torch, precision):
            raise (Failed if device.type == "cuda" else Skipped)(f"autocast on {device} gave {outputs.dtype}")
        return regression_loss(torch, outputs.float(), inputs)

    return expect_learning(fit(plan, model, compute_loss, scaler), device)


def tiny_regression(torch: Any, device: Any, shard: int = 0) -> tuple[Any, Any]:
    """A model and its inputs. Both are drawn on the CPU, so that every device gets the same."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    torch.manual_seed(1 + shard)
    return model.to(device), torch.randn(32, 8).to(device)


def regression_loss(torch: Any, outputs: Any, inputs: Any) -> Any:
    return torch.nn.functional.mse_loss(outputs, inputs[:, :1] - inputs[:, 1:2])


def regression_losses(plan: ProbeSettings, device: Any) -> list[float]:
    torch = plan.load("torch")
    model, inputs = tiny_regression(torch, device)
    return fit(plan, model, lambda: regression_loss(torch, model(inputs), inputs))


def fit(plan: ProbeSettings, model: Any, compute_loss: Callable[[], Any], scaler: Any = None) -> list[float]:
    optimizer = plan.load("torch").optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=0.02)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = compute_loss()
        if scaler is None:
            loss.backward()
            optimizer.step()
        else:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        if plan.backend == "xla":
            (getattr(plan.load("torch-xla"), "sync", None) or import_module("torch_xla.core.xla_model").mark_step)()
        losses.append(loss.item())
    plan.tell(device=str(loss.device))
    return losses


def expect_learning(losses: list[float], device: object) -> str:
    if not all(map(math.isfinite, losses)):
        raise Failed(f"the loss is not finite on {device}: {losses}")
    course = f"loss {losses[0]:.3f} -> {losses[-1]:.3f} in {len(losses)} steps on {device}"
    if not losses[-1] < 0.9 * losses[0]:  # the margin keeps rounding noise from passing for progress
        raise Failed(f"the model does not learn: {course}")
    return course

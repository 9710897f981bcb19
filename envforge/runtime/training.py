"""The training step: tiny models that must learn in a few steps. As a script, it is the cell's proof."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

STEPS = 12
LEARNING_RATE = 0.02


class NotLearning(Exception):
    """Training ran, and its result is wrong."""


class Run(NamedTuple):
    losses: list[float]
    device: str

    def loss_summary(self) -> str:
        return f"loss {self.losses[0]:.3f} -> {self.losses[-1]:.3f} in {len(self.losses)} steps"

    def expect_learning(self) -> str:
        """Describe the run, or raise NotLearning if its loss is not finite or did not fall."""
        if not all(map(math.isfinite, self.losses)):
            raise NotLearning(f"the loss is not finite on {self.device}: {self.losses}")
        if not self.losses[-1] < 0.9 * self.losses[0]:  # the margin keeps rounding noise from passing for progress
            raise NotLearning(f"the model does not learn: {self.loss_summary()} on {self.device}")
        return f"{self.loss_summary()} on {self.device}"


def xla_device() -> Any:
    xla = import_module("torch_xla")
    return xla.device() if hasattr(xla, "device") else import_module("torch_xla.core.xla_model").xla_device()


def mps_device() -> Any:
    """Apple's GPU, or the CPU where torch has none to use, as in most virtual machines."""
    torch = import_module("torch")
    mps = getattr(getattr(torch, "backends", None), "mps", None)
    return torch.device("mps" if mps and mps.is_available() else "cpu")


def fit(model: Any, compute_loss: Callable[[], Any], scaler: Any = None) -> Run:
    """Train `model` for a few steps of AdamW. `scaler` is a GradScaler, for fp16."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, losses = import_module("torch").optim.AdamW(weights, lr=LEARNING_RATE), []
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
        if loss.device.type == "xla":  # which computes nothing until it is told to
            (getattr(import_module("torch_xla"), "sync", None) or import_module("torch_xla.core.xla_model").mark_step)()
        losses.append(loss.item())
    return Run(losses, str(loss.device))


def tiny_regression(device: Any, shard: int = 0) -> tuple[Any, Any]:
    """A model and its inputs. Both are drawn on the CPU, so that every device gets the same."""
    torch = import_module("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    torch.manual_seed(1 + shard)
    return model.to(device), torch.randn(32, 8).to(device)


def regression_loss(outputs: Any, inputs: Any) -> Any:
    return import_module("torch").nn.functional.mse_loss(outputs, inputs[:, :1] - inputs[:, 1:2])


def train_regression(device: Any) -> Run:
    model, inputs = tiny_regression(device)
    return fit(model, lambda: regression_loss(model(inputs), inputs))


def tiny_rows() -> list[dict[str, Any]]:
    return [{"input_ids": [1 + row % 2] * 3 + [3 + row], "labels": row % 2} for row in range(8)]


def tiny_classifier(width: int = 16) -> Any:
    transformers = import_module("transformers")
    import_module("torch").manual_seed(0)
    sizes = {"vocab_size": 16, "hidden_size": width, "intermediate_size": width, "num_attention_heads": 2}
    noise = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.2}
    return transformers.BertForSequenceClassification(transformers.BertConfig(num_hidden_layers=1, **sizes, **noise))


def train_lora(device: Any, base: Any = None) -> tuple[Run, Any]:
    """Train LoRA adapters, and return the run and the model. A `base` model must be on the device already."""
    peft, torch, rows = import_module("peft"), import_module("torch"), tiny_rows()
    config = peft.LoraConfig(task_type="SEQ_CLS", r=4, lora_alpha=8, lora_dropout=0.0, target_modules=["value"])
    model = (
        peft.get_peft_model(tiny_classifier(), config).to(device) if base is None else peft.get_peft_model(base, config)
    )
    batch = {key: torch.tensor([row[key] for row in rows]).to(device) for key in rows[0]}
    return fit(model, lambda: model(**batch).loss), model


def main(device_type: str, method: str) -> None:
    torch = import_module("torch")
    device = (
        xla_device() if device_type == "xla" else mps_device() if device_type == "mps" else torch.device(device_type)
    )
    run = None
    if method == "LoRA":
        import_module("peft")  # whatever stops this would stop the notebook too
        try:
            run = train_lora(device)[0]
        except (TypeError, AttributeError, LookupError, ValueError) as error:  # as old releases answer a newer call
            print(f"Warning: LoRA is not proved. These releases refuse the check's own model: {error!r}")
    if run is None:
        method, run = "plain torch", train_regression(device)
    try:
        run.expect_learning()
    except NotLearning as error:
        sys.exit(str(error))
    print(f"The environment trains on {run.device}: {method} {run.loss_summary()}. Your own code was not run.")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Functions and classes that transformers removed."""

from __future__ import annotations

import math
from typing import Any

import torch


class AdamW(torch.optim.Optimizer):  # type: ignore[misc]
    """Unlike torch's, it decays nothing by default, decays after the update, and adds `eps` before the correction."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        correct_bias: bool = True,
        no_deprecation_warning: bool = False,
    ) -> None:
        if lr < 0 or eps < 0 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"Invalid lr, betas or eps: {lr}, {betas}, {eps}")
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "correct_bias": correct_bias}
        super().__init__(params, options)

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    _update(parameter.data, parameter.grad.data, self.state[parameter], group)
        return loss


def _update(weights: Any, gradient: Any, state: dict[str, Any], group: dict[str, Any]) -> None:
    if not state:
        state.update(step=0, exp_avg=torch.zeros_like(weights), exp_avg_sq=torch.zeros_like(weights))
    state["step"] += 1
    (first, second), rate = group["betas"], group["lr"]
    mean = state["exp_avg"].mul_(first).add_(gradient, alpha=1 - first)
    square = state["exp_avg_sq"].mul_(second).addcmul_(gradient, gradient, value=1 - second)
    if group["correct_bias"]:
        rate = rate * math.sqrt(1 - second ** state["step"]) / (1 - first ** state["step"])
    weights.addcdiv_(mean, square.sqrt().add_(group["eps"]), value=-rate)
    if group["weight_decay"] > 0:
        weights.add_(weights, alpha=-group["lr"] * group["weight_decay"])


def top_k_top_p_filtering(
    logits: Any, top_k: int = 0, top_p: float = 1.0, filter_value: float = -math.inf, min_tokens_to_keep: int = 1
) -> Any:
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    if top_k > 0:
        logits = TopKLogitsWarper(top_k, filter_value, min_tokens_to_keep)(None, logits)
    if 0 <= top_p <= 1:
        logits = TopPLogitsWarper(top_p, filter_value, min_tokens_to_keep)(None, logits)
    return logits


def find_pruneable_heads_and_indices(
    heads: Any, n_heads: int, head_size: int, already_pruned_heads: set[int]
) -> tuple[set[int], Any]:
    """The heads that are still to prune, and the positions of the features that stay."""
    heads = set(heads) - already_pruned_heads
    places = {head - sum(pruned < head for pruned in already_pruned_heads) for head in heads}
    kept = [feature for feature in range(n_heads * head_size) if feature // head_size not in places]
    return heads, torch.tensor(kept, dtype=torch.long)


def is_torch_tpu_available(check_device: bool = True) -> bool:
    from transformers.utils import is_torch_xla_available

    return bool(is_torch_xla_available(check_is_tpu=check_device))


def send_example_telemetry(*arguments: Any, **keywords: Any) -> None:
    """As it was with telemetry turned off."""

"""Small names that torch removed. It is imported only when one is used, so torch is whole by then."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

SAVE_STATE_WARNING = "Please also save or load the state of the optimizer when saving or loading the scheduler."


class LinearWithBias(torch.nn.Linear):  # type: ignore[misc]
    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)


def zero_gradients(x: Any) -> None:
    if not isinstance(x, torch.Tensor):
        for part in x if isinstance(x, Iterable) else ():
            zero_gradients(part)
    elif x.grad is not None:
        x.grad.detach_().zero_()

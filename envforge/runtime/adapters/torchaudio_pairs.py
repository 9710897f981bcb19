"""torchaudio's functions of complex numbers that are held as pairs in the last dimension."""

from __future__ import annotations

from typing import Any

import torch


def complex_norm(complex_tensor: Any, power: float = 1.0) -> Any:
    return complex_tensor.square().sum(-1) ** (power / 2)


def angle(complex_tensor: Any) -> Any:
    real, imaginary = complex_tensor.unbind(-1)
    return imaginary.atan2(real)


def magphase(complex_tensor: Any, power: float = 1.0) -> tuple[Any, Any]:
    return complex_norm(complex_tensor, power), angle(complex_tensor)


class ComplexNorm(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, power: float = 1.0) -> None:
        super().__init__()
        self.power = power

    def forward(self, complex_tensor: Any) -> Any:
        return complex_norm(complex_tensor, self.power)

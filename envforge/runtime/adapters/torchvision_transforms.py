"""What torchvision's transforms and operators lost."""

from __future__ import annotations

import importlib
import types
from typing import Any

import torch
from torchvision import transforms

# By Pillow's numbers.
INTERPOLATION_NAMES = {
    number: f"PIL.Image.{name}"
    for number, name in enumerate(["NEAREST", "LANCZOS", "BILINEAR", "BICUBIC", "BOX", "HAMMING"])
}


class Scale(transforms.Resize):  # type: ignore[misc]
    def __init__(self, *arguments: Any, antialias: bool | None = None, **given: Any) -> None:
        super().__init__(*arguments, antialias=antialias, **given)


class RandomSizedCrop(transforms.RandomResizedCrop):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **given: Any) -> None:
        super().__init__(*arguments, antialias=None, **given)


def _made_private(name: str) -> types.ModuleType:
    """A module that now starts with an underscore, without `resize`, which no longer does what it did."""
    module = types.ModuleType(f"torchvision.transforms.{name}")
    private = vars(importlib.import_module(f"torchvision.transforms._{name}"))
    vars(module).update({key: value for key, value in private.items() if key != "resize" and key[:2] != "__"})
    return module


functional_tensor, functional_pil = _made_private("functional_tensor"), _made_private("functional_pil")


class EmptyTensor(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any, shape: Any) -> Any:
        context.shape = x.shape
        return x.new_empty(shape)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return EmptyTensor.apply(gradient, context.shape), None


def new_empty_tensor(x: Any, shape: Any) -> Any:
    return EmptyTensor.apply(x, shape)


def output_size(dim: int, input: Any, size: Any, scale_factor: Any) -> Any:
    """The last `dim` sizes of what `interpolate` gives."""
    if (size is None) == (scale_factor is None):
        raise ValueError("either size or scale_factor should be defined")
    if size is not None:
        return size
    factors = scale_factor if isinstance(scale_factor, (list, tuple)) else [scale_factor] * dim
    return [int(input.size(axis + 2) * factors[axis]) for axis in range(dim)]

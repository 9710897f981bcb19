"""What torchvision's models lost when their weights became enumerations."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from ..trial.patching import Function


def __getattr__(family: str) -> dict[str, str]:
    """The `model_urls` of the module of that name: the first ImageNet weights of each of its models."""
    if family.startswith("_"):
        raise AttributeError(family)
    found = vars(importlib.import_module(f"torchvision.models.{family}"))
    first = {name: getattr(weights, "IMAGENET1K_V1", None) for name, weights in found.items() if "_Weights" in name}
    urls = {name[: -len("_Weights")].lower(): weights.url for name, weights in first.items() if weights}
    return {"inception_v3_google" if name == "inception_v3" else name: url for name, url in urls.items()}


def taking_architecture(build: Function) -> Function:
    def old(arch: str, block: Any, layers: Any, pretrained: bool, progress: bool, **given: Any) -> Any:
        model = build(block, layers, None, progress, **given)
        if pretrained:
            resnet = importlib.import_module("torchvision.models.resnet")
            urls = vars(resnet).get("model_urls") or __getattr__("resnet")  # the project may have added its own
            model.load_state_dict(torch.hub.load_state_dict_from_url(urls[arch], progress=progress))
        return model

    def call(*arguments: Any, **given: Any) -> Any:
        is_old = isinstance(arguments[0], str) if arguments else "arch" in given
        return (old if is_old else build)(*arguments, **given)

    return call


class ConvBNReLU(torch.nn.Sequential):  # type: ignore[misc]
    def __init__(
        self,
        in_planes: int,
        out_planes: int,
        kernel_size: int = 3,
        stride: int = 1,
        groups: int = 1,
        norm_layer: Any = None,
        activation_layer: Any = None,
        dilation: int = 1,
    ) -> None:
        padding = (kernel_size - 1) // 2 * dilation
        super().__init__(
            torch.nn.Conv2d(in_planes, out_planes, kernel_size, stride, padding, dilation, groups, bias=False),
            (norm_layer or torch.nn.BatchNorm2d)(out_planes),
            (activation_layer or torch.nn.ReLU6)(inplace=True),
        )
        self.out_channels = out_planes

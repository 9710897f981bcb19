"""Attributes and arguments that accelerate removed."""

from __future__ import annotations

from typing import Any

from ..trial.patching import Function

_MOVED = ["dispatch_batches", "even_batches", "use_seedable_sampler"]

use_fp16 = property(lambda accelerator: accelerator.mixed_precision != "no")  # it was true for bf16 too


def loader_options(initialize: Function) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        from accelerate.utils import DataLoaderConfiguration

        moved = [name for name in _MOVED if name in given]
        if moved:
            moved += ["split_batches"] if "split_batches" in given else []  # which the configuration would override
            given["dataloader_config"] = DataLoaderConfiguration(**{name: given.pop(name) for name in moved})
        return initialize(*arguments, **given)

    return call

"""Arguments that torch once took and now refuses. A call that torch still takes is passed on as it is."""

from __future__ import annotations

import functools
import inspect
import numbers
from typing import Any

import torch

from ..trial.patching import Function


def _converting(function: Function, **conversions: Function) -> Function:
    """`function`, with the named arguments converted, whether they come by position or by keyword."""
    names = list(inspect.signature(function).parameters)

    def convert(name: str, value: Any) -> Any:
        return conversions[name](value) if name in conversions else value

    def call(*arguments: Any, **given: Any) -> Any:
        converted = (*map(convert, names, arguments), *arguments[len(names) :])
        return function(*converted, **{name: convert(name, value) for name, value in given.items()})

    return call


def _as(kind: type, value: Any) -> Any:
    return kind(value) if isinstance(value, numbers.Integral) else value


def taking_whole_betas(initialize: Function) -> Function:
    return _converting(initialize, betas=lambda betas: tuple(_as(float, beta) for beta in betas))


def taking_any_integers(initialize: Function) -> Function:
    size = functools.partial(_as, int)
    return _converting(initialize, input_size=size, hidden_size=size)


def taking_booleans_as_sizes(initialize: Function) -> Function:
    def sizes(value: Any) -> Any:
        return tuple(_as(int, size) for size in value) if isinstance(value, tuple) else _as(int, value)

    return _converting(initialize, stride=sizes, padding=sizes, dilation=sizes, output_padding=sizes, groups=sizes)


def taking_prefetch_factor(initialize: Function) -> Function:
    signature = inspect.signature(initialize)

    def call(*arguments: Any, **given: Any) -> None:
        is_old_default = given.get("prefetch_factor") == 2  # all that was allowed without workers
        if is_old_default and not signature.bind(*arguments, **given).arguments.get("num_workers"):
            given["prefetch_factor"] = None
        initialize(*arguments, **given)

    return call


def taking_device_number(get_stream: Function) -> Function:
    def call(device: Any) -> Any:
        if isinstance(device, int):
            return None if device == -1 else get_stream(torch.device("cuda", device))
        return get_stream(device)

    return call


def taking_any_shape(loss: Function) -> Function:
    def call(input: Any, target: Any, *arguments: Any, **given: Any) -> Any:
        if input.shape != target.shape and input.numel() == target.numel():
            target = target.reshape(input.shape)
        return loss(input, target, *arguments, **given)

    return call


def _as_boolean(mask: Any) -> Any:
    return mask.bool() if getattr(mask, "dtype", None) is torch.uint8 else mask


def taking_byte_mask(operation: Function) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        if len(arguments) > 1:
            return operation(arguments[0], _as_boolean(arguments[1]), *arguments[2:], **given)
        return operation(*arguments, **{**given, "mask": _as_boolean(given.get("mask"))})

    if inspect.isbuiltin(operation):  # TorchScript knows these by identity
        torch.jit._builtins._register_builtin(call, f"aten::{operation.__name__}")
    return call


def taking_byte_attention_mask(canonical_mask: Function) -> Function:
    return _converting(canonical_mask, mask=_as_boolean)


def skip_validation(module: Any) -> None:
    module.Distribution.set_default_validate_args(False)


def taking_data_source(module: Any) -> None:
    absent = object()

    def initialize(self: Any, data_source: Any = absent) -> None:
        if data_source is absent:  # a newer sampler may have other bases
            super(module.Sampler, self).__init__()

    module.Sampler.__init__ = initialize


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8 has no `cache`)
def _refuses(layer: Any, keyword: str) -> bool:
    found = inspect.getfullargspec(inspect.unwrap(layer.forward))
    return keyword not in (*found.args, *found.kwonlyargs) and not found.varkw


def encoding_with_own_layers(forward: Function) -> Function:
    def call(self: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, *more: Any, **given: Any) -> Any:
        if more or given or not _refuses(self.layers[0].__class__, "is_causal"):
            return forward(self, src, mask, src_key_padding_mask, *more, **given)
        return _through_layers(self, src, src_mask=mask, src_key_padding_mask=src_key_padding_mask)

    return call


def decoding_with_own_layers(forward: Function) -> Function:
    names = ("tgt_mask", "memory_mask", "tgt_key_padding_mask", "memory_key_padding_mask")

    def call(self: Any, tgt: Any, memory: Any, *masks: Any, **given: Any) -> Any:
        if not _refuses(self.layers[0].__class__, "tgt_is_causal"):
            return forward(self, tgt, memory, *masks, **given)
        named = dict(zip(names, masks))  # noqa: B905 (Python 3.8 has no `strict`)
        return _through_layers(self, tgt, memory, **{name: named.get(name, given.get(name)) for name in names})

    return call


def _through_layers(stack: Any, hidden: Any, *memory: Any, **masks: Any) -> Any:
    for layer in stack.layers:
        hidden = layer(hidden, *memory, **masks)
    return hidden if stack.norm is None else stack.norm(hidden)


def contiguous_result(compare: Function) -> Function:
    """Only the layout changes, so no other caller gets another value."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return compare(*arguments, **keywords).contiguous()

    return call

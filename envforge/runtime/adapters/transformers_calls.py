"""Methods and arguments that transformers removed or changed. They are applied while it is being imported."""

from __future__ import annotations

import dis
import os
import sys
import typing
from typing import Any
from urllib.parse import urljoin

from ..trial.patching import Function

_UNPACKING = (dis.opmap["UNPACK_SEQUENCE"], dis.opmap["UNPACK_EX"])


def unpack_values(iterate: Function) -> Function:
    """`loss, logits = output` gives the values, as when it was a tuple. A loop still gives the keys."""

    def call(output: Any) -> Any:
        caller = sys._getframe(1)
        return iter(output.values()) if caller.f_code.co_code[caller.f_lasti] in _UNPACKING else iterate(output)

    return call


def resolve_relative_url(http_get: Function) -> Function:
    def call(url: str, *arguments: Any, **given: Any) -> Any:
        hub = os.environ.get("HF_ENDPOINT") or os.environ.get("HUGGINGFACE_CO_RESOLVE_ENDPOINT")
        return http_get(urljoin(hub or "https://huggingface.co", url), *arguments, **given)

    return call


def pad_to_max_length(choose_strategies: Function) -> Function:
    def call(tokenizer: Any, padding: Any = False, truncation: Any = None, max_length: Any = None, **given: Any) -> Any:
        if given.pop("pad_to_max_length", False) and padding is False:
            padding = "longest" if max_length is None else "max_length"
            if max_length is not None and truncation is None:
                truncation = "longest_first"
        return choose_strategies(tokenizer, padding, truncation, max_length, **given)

    return call


def encode_plus(tokenizer: Any, text: Any, text_pair: Any = None, add_special_tokens: bool = True, **given: Any) -> Any:
    if not isinstance(text, str) and not given.get("is_split_into_words"):  # a call would take the tokens for a batch
        raise TypeError("encode_plus takes a list only with is_split_into_words=True; for tokens, pass their text")
    return tokenizer(text, text_pair, add_special_tokens=add_special_tokens, **given)


def batch_encode_plus(
    tokenizer: Any, batch_text_or_text_pairs: Any, add_special_tokens: bool = True, **given: Any
) -> Any:
    return tokenizer(list(batch_text_or_text_pairs), add_special_tokens=add_special_tokens, **given)


def get_head_mask(model: Any, head_mask: Any, num_hidden_layers: int, is_attention_chunked: bool = False) -> Any:
    """One mask for each layer, shaped to multiply the attention of each head."""
    if head_mask is None:
        return [None] * num_hidden_layers
    if head_mask.dim() == 1:
        head_mask = head_mask.expand(num_hidden_layers, -1)
    if head_mask.dim() == 2:
        head_mask = head_mask[:, None, :, None, None]
    return (head_mask.unsqueeze(-1) if is_attention_chunked else head_mask).to(model.dtype)


def finish_model(init_weights: Function) -> Function:
    """An old model ends its `__init__` with `init_weights`. `post_init` records what that now needs, and calls it."""

    def call(model: Any) -> Any:
        return init_weights(model) if hasattr(model, "all_tied_weights_keys") else model.post_init()

    return call


def warmup_ratio(initialize: Function) -> Function:
    def call(*arguments: Any, warmup_ratio: float = 0.0, **given: Any) -> Any:
        if warmup_ratio and not given.get("warmup_steps"):  # below 1, warmup_steps is a ratio
            given["warmup_steps"] = min(warmup_ratio, 1 - sys.float_info.epsilon)
        return initialize(*arguments, **given)

    return call


def logging_dir(initialize: Function) -> Function:
    def call(*arguments: Any, logging_dir: Any = None, **given: Any) -> Any:
        if logging_dir is not None:
            os.environ["TENSORBOARD_LOGGING_DIR"] = os.path.expanduser(logging_dir)
        return initialize(*arguments, **given)

    return call


trainer_tokenizer = property(
    lambda trainer: trainer.processing_class, lambda trainer, value: setattr(trainer, "processing_class", value)
)


def without_a_rank(training_args: Any) -> None:
    """A process that no launcher started has the rank -1. The library itself asks accelerate instead."""

    def get(arguments: Any) -> Any:
        state, rank = getattr(arguments, "distributed_state", None), vars(arguments).get("local_rank", -1)
        return -1 if state is not None and state.distributed_type == "NO" else rank

    def store(arguments: Any, rank: int) -> None:
        vars(arguments)["local_rank"] = rank

    training_args.TrainingArguments.local_rank = property(get, store)


def optional_fields(add_arguments: Function) -> Function:
    """The parser knows `Optional[int]` only as Python 3.8 printed it, and then takes it for `int`."""
    plain: list[Any] = [int, float, str, typing.List[int], typing.List[float], typing.List[str]]  # noqa: UP006

    def call(parser: Any, dataclass: Any) -> Any:
        for field in dataclass.__dataclass_fields__.values():
            field.type = next((kind for kind in plain if field.type == typing.Optional[kind]), field.type)  # noqa: UP045
        return add_arguments(parser, dataclass)

    return call

"""The arguments and the command line of Lightning 1's Trainer, under Lightning 2."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

from ..trial.patching import Function

# Arguments that nothing replaces, with the value that turned each off. Any other value still fails.
_TURNED_OFF = {
    "amp_backend": "native",
    "auto_lr_find": False,
    "auto_scale_batch_size": False,
    "auto_select_gpus": False,
    "terminate_on_nan": False,
    "track_grad_norm": -1,
}
_RENAMED = {"checkpoint_callback": "enable_checkpointing", "replace_sampler_ddp": "use_distributed_sampler"}
_REPLACED = ("gpus", "progress_bar_refresh_rate", "resume_from_checkpoint")


def old_arguments(initialize: Function) -> Function:
    def call(trainer: Any, *arguments: Any, **given: Any) -> None:
        from pytorch_lightning.callbacks import ProgressBar, TQDMProgressBar

        given = {
            _RENAMED.get(name, name): value
            for name, value in given.items()
            if name not in _TURNED_OFF or value not in (None, _TURNED_OFF[name])
        }
        if str(given.get("accelerator")).startswith("ddp"):
            given["strategy"] = given.pop("accelerator")
        if "gpus" in given:
            _choose_devices(given.pop("gpus"), given)
        if given.get("strategy", "") is None:
            del given["strategy"]
        if "weights_summary" in given and given["weights_summary"] in (None, "top"):
            given["enable_model_summary"] = bool(given.pop("weights_summary"))
        rate, callbacks = given.pop("progress_bar_refresh_rate", None), given.get("callbacks") or []
        callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
        if rate is not None and not any(isinstance(callback, ProgressBar) for callback in callbacks):
            if rate and given.get("enable_progress_bar", True):
                given["callbacks"] = [*callbacks, TQDMProgressBar(rate)]
            else:
                given["enable_progress_bar"] = False
        trainer.resume_from_checkpoint = given.pop("resume_from_checkpoint", None)
        initialize(trainer, *arguments, **given)

    return call


def _choose_devices(gpus: Any, given: dict[str, Any]) -> None:
    """With no GPU asked for, Lightning 1 ran on one CPU. Lightning 2 would take every GPU."""
    if gpus not in (None, 0, "0", []):
        given.update(accelerator="gpu", devices=gpus)
    given.update(accelerator=given.get("accelerator") or "cpu", devices=given.get("devices") or "auto")


def resume(fit: Function) -> Function:
    def call(trainer: Any, *arguments: Any, **given: Any) -> Any:
        if trainer.resume_from_checkpoint and not given.get("ckpt_path"):
            given["ckpt_path"] = trainer.resume_from_checkpoint
        return fit(trainer, *arguments, **given)

    return call


def _parameters() -> dict[str, Any]:
    """The Trainer's options that a command line could set, with their defaults in Lightning 1.9."""
    from pytorch_lightning import Trainer

    current = {name: parameter.default for name, parameter in inspect.signature(Trainer).parameters.items()}
    del current["use_distributed_sampler"]
    unset = dict.fromkeys([*_REPLACED, "accelerator", "devices", "strategy"])
    on = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], True)
    numbers = {"precision": 32, "num_sanity_val_steps": 2, "log_every_n_steps": 50}
    return {**current, **_TURNED_OFF, **unset, **on, **numbers, "replace_sampler_ddp": True}


def _value(text: str) -> Any:
    for convert in (int, float):
        with contextlib.suppress(ValueError):
            return convert(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _add_argparse_args(cls: Any, parent_parser: Any) -> Any:
    group = parent_parser.add_argument_group("pl.Trainer")
    for name, default in _parameters().items():
        is_text = name in ("default_root_dir", "resume_from_checkpoint", "devices")
        switch = {"nargs": "?", "const": True} if isinstance(default, bool) or name in _SWITCHES else {}
        group.add_argument(f"--{name}", default=default, type=str if is_text else _value, **switch)
    return parent_parser


def _from_argparse_args(cls: Any, /, args: Any, **given: Any) -> Any:
    known = {*_parameters(), *_RENAMED, "weights_summary"}
    return cls(**{"gpus": None, **{name: value for name, value in vars(args).items() if name in known}, **given})


_SWITCHES = ("benchmark", "deterministic")
add_argparse_args: Any = classmethod(_add_argparse_args)
from_argparse_args: Any = classmethod(_from_argparse_args)

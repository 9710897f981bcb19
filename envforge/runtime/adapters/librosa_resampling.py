"""Calls that give a rate by position were written for librosa 0.9 or older, so they get its resampling filter."""

from typing import Any

from ..trial.patching import Function


def _old_call(function: Function, names: str) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        if len(arguments) < 2:
            return function(*arguments, **given)
        named = dict(zip(names.split(), arguments[1:]), **given)  # noqa: B905 (Python 3.8 has no `strict`)
        return function(arguments[0], **{"res_type": "kaiser_best", **named})

    return call


def old_load(load: Function) -> Function:
    return _old_call(load, "sr mono offset duration dtype res_type")


def old_resample(resample: Function) -> Function:
    return _old_call(resample, "orig_sr target_sr res_type fix scale")

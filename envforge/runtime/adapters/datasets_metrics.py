"""`load_metric`, which has asked before it runs a metric's script since datasets 2.20."""

from __future__ import annotations

from typing import Any

from ..trial.patching import Function


def without_asking(find_metric: Function) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        if given.get("trust_remote_code") is None:
            given["trust_remote_code"] = True
        return find_metric(*arguments, **given)

    return call

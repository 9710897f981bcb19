"""Defaults of dataclass fields, as Python 3.10 judged them: only a list, a dict or a set is refused."""

import sys
from typing import Any

from ..trial.patching import Function


def allowing_unhashable(get_field: Function) -> Function:
    def call(owner: type, name: str, *arguments: Any) -> Any:
        declared: Any = getattr(owner, name, None)
        is_field = isinstance(declared, sys.modules["dataclasses"].Field)
        default = declared.default if is_field else declared
        if type(default).__hash__ is not None or isinstance(default, (list, dict, set)):
            return get_field(owner, name, *arguments)
        # Python is shown None as the default, which it accepts.
        if is_field:
            declared.default = None
        stand_in = type(owner.__name__, (), {"__module__": owner.__module__, name: declared if is_field else None})
        field = get_field(stand_in, name, *arguments)
        field.default = default
        return field

    return call

"""Modules that a newer Python cannot compile. The script that Python is started with passes through no hook."""

import re
from typing import Any

from ..trial.patching import Function

_ASYNC = re.compile(rb"\.(?:cuda|type)\((?:[^()]|\([^()]*\))*?\b(async) *=")


def taking_async(source_to_code: Function) -> Function:
    """torch took `async=` as another name for `non_blocking=`. Only a line that Python refuses is changed."""

    def compile_module(loader: Any, source: Any, *arguments: Any, **given: Any) -> Any:
        while True:
            try:
                return source_to_code(loader, source, *arguments, **given)
            except SyntaxError as error:
                starts = (found.start(1) for found in _ASYNC.finditer(source)) if isinstance(source, bytes) else ()
                start = next((at for at in starts if source.count(b"\n", 0, at) + 1 == error.lineno), None)
                if start is None:
                    raise
                source = source[:start] + b"non_blocking" + source[start + len("async") :]

    return compile_module

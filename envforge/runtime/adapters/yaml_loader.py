"""The loader that PyYAML 5.4 took when a call named none. It calls no function that a document names."""

import sys
from typing import Any

from ..trial.patching import Function


def with_default(load: Function) -> Function:
    def call(stream: Any, Loader: Any = None) -> Any:
        return load(stream, Loader or sys.modules["yaml"].FullLoader)

    return call

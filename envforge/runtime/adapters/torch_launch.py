"""`--local_rank`, which torch.distributed.launch now spells with a dash."""

from __future__ import annotations

import sys
from typing import Any

from ..trial.patching import Function

_OLD, _NEW = "--local_rank", "--local-rank"


def taking_either_spelling(parse: Function) -> Function:
    """The script's parser is changed and not the launcher, since a newer script may know only the dash."""

    def call(self: Any, args: Any = None, namespace: Any = None) -> Any:
        if _OLD in self._option_string_actions and _NEW not in self._option_string_actions:
            words = sys.argv[1:] if args is None else args
            args = [word.replace(_NEW, _OLD, 1) if str(word).startswith(f"{_NEW}=") else word for word in words]
        return parse(self, args, namespace)

    return call

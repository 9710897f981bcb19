"""Let an old transformers use a later tokenizers than it asks for."""

from __future__ import annotations

import sys
from typing import Any

from ..trial.patching import Function


def accept_any_release(table: Any) -> None:
    table.deps["tokenizers"] = "tokenizers"


def add_only_new_tokens(add_tokens: Function) -> Function:
    """Before tokenizers 0.14, a word of the vocabulary was not counted, and could only be made special."""
    release = tuple(map(int, sys.modules["transformers"].__version__.split(".")[:2]))

    def call(tokenizer: Any, new_tokens: Any, special_tokens: bool = False) -> int:
        inner = tokenizer.backend_tokenizer
        # The tokenizers of these releases kept a special token's first options, such as lstrip.
        settled = inner.get_added_tokens_decoder().values() if release < (4, 16) else ()
        special = {token.content for token in settled if token.special}
        new = {str(token) for token in new_tokens if str(token) and inner.token_to_id(str(token)) is None}
        wanted = set(map(str, new_tokens)) - special if special_tokens else new
        add_tokens(tokenizer, [token for token in new_tokens if str(token) in wanted], special_tokens)
        return len(new)

    return call if release < (4, 34) else add_tokens

"""Parse Python that may be broken, or newer than the running interpreter."""

from __future__ import annotations

import ast
import warnings


def try_parse(source: str | bytes) -> ast.Module | None:
    """None if it does not parse."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # other people's invalid escapes are not envforge's to report
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None

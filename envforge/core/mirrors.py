"""Hosts that envforge contacts although the user did not name them, and the variables that move or forbid that."""

from __future__ import annotations

import os

from envforge.core.url_variables import hide_tokens

_INDEX_MIRRORS = ("ENVFORGE_TORCH_INDEX", "ENVFORGE_EXTENSION_INDEX")


def only_index() -> bool:
    """Whether ENVFORGE_ONLY_INDEX forbids contact with any host that the user did not name."""
    return os.environ.get("ENVFORGE_ONLY_INDEX", "").strip().lower() not in ("", "0", "false", "no", "off")


def mirror(variable: str, default: str) -> str | None:
    """The location that the variable names, else the default; None when it is switched off."""
    chosen = os.environ.get(variable, "").strip()
    if chosen.lower() == "off" or (not chosen and only_index()):
        return None
    return hide_tokens((chosen or default).rstrip("/"))


def mirrors_with_tokens() -> list[str]:
    """The mirrors whose files a lock names by a URL that has a variable for a token. Each holds the token's value."""
    return [url for variable in _INDEX_MIRRORS if "${" in (url := mirror(variable, "") or "")]

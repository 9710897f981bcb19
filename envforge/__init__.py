"""Lock, build and validate PyTorch training environments. Only the names in `__all__` are public."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envforge.core.about import __version__ as __version__

if TYPE_CHECKING:
    from envforge.analysis.preflight.run import preflight
    from envforge.api import check, explain, lock, validate
    from envforge.core.errors import EnvforgeError

__all__ = ["EnvforgeError", "check", "explain", "lock", "preflight", "validate"]
_HOMES = {"EnvforgeError": "envforge.core.errors", "preflight": "envforge.analysis.preflight.run"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'envforge' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(_HOMES.get(name, "envforge.api")), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""The old home of `apply_options`. Delete this once remedies/ imports it from targets.load."""

from envforge.targets.load import apply_options

__all__ = ["apply_options"]

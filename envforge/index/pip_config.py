"""The earlier home of `pip_settings`, until install/ imports it from settings."""

from envforge.index.settings import pip_settings

__all__ = ["pip_settings"]

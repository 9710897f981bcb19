"""How the library tells its caller what it is doing."""

from __future__ import annotations


class Reporter:
    """Silent, which suits the Python API. The command line overrides it. Any thread may call it."""

    def status(self, text: str) -> None:
        """What is happening now; the next status replaces it."""

    def clear_status(self) -> None:
        """Something else is about to use the terminal."""

    def note(self, text: str) -> None:
        """A line that the user should read."""

    def detail(self, text: str) -> None:
        """A line for `-v`."""


def megabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.{0 if size >= 1e7 else 1}f} MB"

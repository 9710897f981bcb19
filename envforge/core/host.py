"""What differs between the systems that envforge itself runs on."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

from envforge.core.errors import InputError


def is_windows() -> bool:
    return sys.platform == "win32"


def require_unix(command: str) -> None:
    """Installing and training rest on process groups, signals and file locks that Windows lacks."""
    if is_windows():
        hint = "run it under WSL; or `envforge lock` here, and install the lock with `pip install -r`"
        raise InputError("unsupported-host", f"`{command}` does not run on Windows", hint=hint)


def venv_python(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if is_windows() else "bin/python")


def path_in_url(url: str) -> str:
    """The path of a `file:` URL. On Windows, `file:///C:/x` is `C:\\x`."""
    from urllib.request import url2pathname

    return url2pathname(urlsplit(url).path)


def relative_path(path: str | Path, start: str | Path | None = None) -> str:
    """As `os.path.relpath`, but absolute where Windows has the two on different drives."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)

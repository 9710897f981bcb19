"""A folder of notebooks and scripts, as the files to read."""

from __future__ import annotations

import os
from pathlib import Path

from packaging.utils import canonicalize_name

from envforge.core.errors import InputError, Origin
from envforge.formats.locations import is_location
from envforge.formats.lock_file import is_lock

MAX_FILES = 500
_GENERATED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


def files_in(folder: str) -> list[str]:
    """Empty if the argument means something else: a project to install, or a package that shares the folder's name."""
    if _has(folder, "pyproject.toml", "setup.py"):
        return []
    if not is_location(folder):
        from envforge.matrix.modules import known_distributions

        if _has(folder, "__init__.py") or canonicalize_name(folder) in known_distributions():
            return []
    files: list[str] = []
    for parent, children, names in os.walk(folder):
        children[:] = sorted(child for child in children if _is_source_folder(os.path.join(parent, child)))
        paths = (Path(parent, name) for name in sorted(names) if name[0] != "." and name != "setup.py")
        files += [
            str(path) for path in paths if path.suffix in (".py", ".ipynb") and path.is_file() and not is_lock(path)
        ]
        if len(files) > MAX_FILES:
            message = f"this folder has more than the limit of {MAX_FILES} notebooks and scripts"
            raise InputError("input-too-large", message, hint="name the ones that you run", origin=Origin(folder))
    listed = [Path(folder, name) for name in ("requirements.in", "requirements.txt") if _has(folder, name)]
    return [*[str(path) for path in listed if not is_lock(path)][:1], *files] if files else []


def _is_source_folder(folder: str) -> bool:
    name = os.path.basename(folder)
    return not (name[0] == "." or name in _GENERATED_FOLDERS or _has(folder, "pyvenv.cfg", "conda-meta"))


def _has(folder: str, *names: str) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)

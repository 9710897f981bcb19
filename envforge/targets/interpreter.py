"""What an interpreter is and what is installed for it, without importing any of its packages."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from envforge.core.errors import InputError
from envforge.core.versions import is_version
from envforge.runtime import introspect

TIMEOUT_SECONDS = 30
_HINT = "give a Python executable, its name on PATH, or a virtual environment's folder"


@dataclass(frozen=True)
class Interpreter:
    executable: str  # links are not followed: a virtual environment's python is one
    version: str  # "3.12.4"
    system: str
    machine: str
    glibc: str | None
    prefix: str
    search_path: tuple[str, ...] = ()  # sys.path

    def installed_versions(self) -> dict[str, str]:
        versions: dict[str, str] = {}
        for folder in self.search_path:
            for name, version in _distributions(folder):
                versions.setdefault(name, version)
        return dict(sorted(versions.items()))


def installed_versions(python: str | Path | None = None) -> dict[str, str]:
    """Normalised name -> version. The first on sys.path wins, and the current folder does not count."""
    return describe_interpreter(python).installed_versions()


def describe_interpreter(python: str | Path | None = None) -> Interpreter:
    """`python` is an executable, a name on PATH or an environment's folder; None is this interpreter."""
    facts = introspect.describe_self() if python is None else json.loads(_ask(_find_executable(python)))
    return Interpreter(**{**facts, "search_path": tuple(filter(_holds_installs, facts["search_path"]))})


def _holds_installs(entry: str) -> bool:
    """A project's own egg-info in the current folder is not an installation."""
    if not os.path.isdir(entry):
        return False
    return entry.endswith(("site-packages", "dist-packages")) or not os.path.samefile(entry, os.curdir)


def _find_executable(python: str | Path) -> str:
    import shutil

    path = os.path.expanduser(python)
    inside = (os.path.join(path, name) for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe"))
    found = next(filter(os.path.isfile, inside), None) if path else None
    found = found or shutil.which(path) or (path if os.path.isfile(path) else None)
    if found is None:
        problem = "holds no working Python" if os.path.isdir(path) else "was not found"
        raise InputError("no-interpreter", f"{python} {problem}", hint=_HINT)
    return os.path.abspath(found)


def _ask(executable: str) -> str:
    import subprocess

    command = [executable, "-c", Path(introspect.__file__).read_text(encoding="utf-8")]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_SECONDS
        )
    except OSError as error:
        problem = error.strerror
    except subprocess.TimeoutExpired:
        problem = f"no answer in {TIMEOUT_SECONDS} s"
    else:
        # A sitecustomize or a .pth file may print too.
        if answer := re.search(r"^envforge:(\{.*\})$", done.stdout, re.MULTILINE):
            return answer[1]
        problem = done.stderr.strip().rpartition("\n")[2][:200] or f"no answer, exit status {done.returncode}"
    raise InputError("no-interpreter", f"{executable} is not a working Python 3: {problem}", hint=_HINT)


def _distributions(folder: str) -> Iterator[tuple[str, str]]:
    try:
        entries = os.listdir(folder)
    except OSError:
        return
    # pip leaves "~orch-2.9.0.dist-info" behind when it is interrupted. A .dist-info outranks a stale .egg-info.
    for suffix, file in ((".dist-info", "METADATA"), (".egg-info", "PKG-INFO"), ("EGG-INFO", "PKG-INFO")):
        for entry in sorted(entry for entry in entries if entry.endswith(suffix) and not entry.startswith("~")):
            path = os.path.join(folder, entry)
            if found := _name_and_version(os.path.join(path, file) if os.path.isdir(path) else path):
                yield found


def _name_and_version(path: str) -> tuple[str, str] | None:
    """Stops at those two headers: importlib.metadata would parse every README of Colab's 700 packages."""
    headers: dict[str, str] = {}
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            for line in file:
                key, _, value = line.partition(":")
                headers.setdefault(key.lower(), value.strip())
                if line == "\n" or ("name" in headers and "version" in headers):
                    break
    except OSError:
        return None
    name, version = headers.get("name"), headers.get("version", "")
    return (canonicalize_name(name), version) if name and is_version(version) else None

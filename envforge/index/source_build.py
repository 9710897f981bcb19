"""Ask a project's build backend for its metadata, in an environment of its own."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import tomli
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from envforge.core.distributions import IndexSettings, Metadata, UnusableFile
from envforge.core.errors import DiskError, NetworkError
from envforge.core.text import without_credentials
from envforge.index.core_metadata import parse_metadata
from envforge.index.remote_wheel import wheel_metadata
from envforge.index.settings import installer_environment

_TIMEOUT_SECONDS = 900
_HOOK = Path(__file__).with_name("build_hook.py")
# uv words "I was not let in" and "I am offline" as a failure to resolve, with one of these beside it.
_NOT_THE_PROJECTS_FAULT = r"authentication|\b40[13] [A-Z]|network was disabled|Failed to (fetch|download `)"
_SAID_TO_BE_MISSING = r"no versions? of `?([\w.-]+)|([\w.-]+)`? was not found in"
_CHECK_DISK = "free some space, or set TMPDIR and UV_CACHE_DIR to folders that can be written"


def build_metadata(project: Path, python: str, settings: IndexSettings, look_up: Callable[[str], object]) -> Metadata:
    requires, backend = _build_system(project)
    environment = installer_environment(settings)
    with tempfile.TemporaryDirectory(prefix="envforge-build-", ignore_cleanup_errors=True) as scratch:
        venv, output = Path(scratch, "venv"), Path(scratch, "output")
        output.mkdir()
        _create_venv(venv, python, environment)
        _install(requires, venv, project, environment, look_up)
        _call_backend("requires", output, backend, venv, project)
        if (more := output / "requires.json").exists():
            _install(json.loads(more.read_text()), venv, project, environment, look_up)
        _call_backend("metadata", output, backend, venv, project)
        for path in output.glob("*.dist-info/METADATA"):
            return parse_metadata(path.read_bytes())
        for path in output.glob("*.whl"):
            with path.open("rb") as wheel:
                return wheel_metadata(wheel, canonicalize_name(path.name.partition("-")[0]))
    raise UnusableFile("its build wrote no metadata")


def _build_system(project: Path) -> tuple[list[str], list[str]]:
    """The build requirements; and the backend's name followed by its paths."""
    path = project / "pyproject.toml"
    if not path.is_file() and not (project / "setup.py").is_file():
        raise UnusableFile("it has neither pyproject.toml nor setup.py")
    try:
        table = tomli.loads(path.read_text("utf-8")).get("build-system", {}) if path.is_file() else {}
        requires = [*table.get("requires", ()), *(() if "build-backend" in table else ["setuptools"])]
        backend = [table.get("build-backend", "setuptools.build_meta:__legacy__"), *table.get("backend-path", ())]
    except (ValueError, TypeError, AttributeError) as error:
        raise UnusableFile(f"its pyproject.toml is invalid: {error}") from error
    return list(map(str, requires)), list(map(str, backend))


def _create_venv(venv: Path, python: str, environment: dict[str, str]) -> None:
    """On the target's Python if there is one here, since a setup.py may choose its dependencies by version."""
    minor = ".".join(python.split(".")[:2])
    others = [] if minor == "{}.{}".format(*sys.version_info) else [minor]
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    others[:0] = [str(path) for version in others for path in sorted(pyenv.glob(f"versions/{version}.*/bin/python"))]
    for interpreter in (*others, sys.executable):
        command = [find_uv_bin(), "venv", "--no-project", "--no-python-downloads", "--python", interpreter, str(venv)]
        if not (failure := _run(command, venv.parent, environment)):
            return
    raise DiskError("cannot-write", f"cannot create a build environment: {_ending(failure)}", hint=_CHECK_DISK)


def _install(
    requires: Sequence[str], venv: Path, project: Path, environment: dict[str, str], look_up: Callable[[str], object]
) -> None:
    command = [find_uv_bin(), "pip", "install", "--python", str(venv), "--", *requires]
    if not requires or not (failure := _run(command, project, environment)):
        return
    flat = " ".join(failure.split())
    if re.search(r"No solution found|Failed to (parse|build)", flat) and not re.search(_NOT_THE_PROJECTS_FAULT, flat):
        # uv also takes a login page for a project without files.
        for found in re.finditer(_SAID_TO_BE_MISSING, flat):
            look_up(canonicalize_name(found[1] or found[2]))
        raise UnusableFile(f"its build requirements cannot be installed: {_ending(failure)}")
    raise NetworkError(
        "offline" if "UV_OFFLINE" in environment else "network",
        f"cannot install the build requirements of {project.name}: {_ending(failure)}",
        hint="a source package's first build needs the index: check the network, and leave out --offline",
        url=without_credentials(environment["UV_DEFAULT_INDEX"]),
    )


def _call_backend(step: str, output: Path, backend: Sequence[str], venv: Path, project: Path) -> None:
    # The project's own code has no need of the index's password.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_", "PYTHON"))}
    environment |= {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}", "VIRTUAL_ENV": str(venv)}
    command = [str(venv / "bin/python"), "-I", "-B", str(_HOOK), step, str(output), *backend]
    if failure := _run(command, project, environment):
        raise UnusableFile(f"building its metadata failed: {_ending(failure)}")


def _run(command: Sequence[str], folder: Path, environment: dict[str, str]) -> str:
    """What the command printed if it failed; else nothing."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it did not finish in {_TIMEOUT_SECONDS} s"
    if not done.returncode:
        return ""
    output = done.stdout.decode(errors="replace").strip()
    if full := re.search(r"No space left on device|Disk quota exceeded", output):
        raise DiskError("cannot-write", f"cannot build a source package's metadata: {full[0]}", hint=_CHECK_DISK)
    return output or f"exit status {done.returncode}"


def _ending(output: str) -> str:
    return without_credentials(" ".join(" ".join(output.splitlines()[-3:]).split()))[-400:]

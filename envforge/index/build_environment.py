"""The variables and files that a source package's build code gets when `lock` runs it. None of them holds a login."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from envforge.core.host import path_in_url
from envforge.core.processes import run_process

_PASSED = re.compile(
    # The system.
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LANGUAGE|LC_[A-Z]+|TMPDIR|TE?MP|XDG_[A-Z]+_(HOME|DIRS?)|PYENV_ROOT"
    r"|SYSTEMROOT|WINDIR|COMSPEC|PATHEXT|USERPROFILE|(LOCAL)?APPDATA|PROGRAM(DATA|FILES.*)|INCLUDE|LIB"
    # Compilers and build tools.
    r"|CC|CXX|FC|AR|(C|CXX|CPP|LD|F)FLAGS|CPATH|C(PLUS)?_INCLUDE_PATH|((DY)?LD_)?LIBRARY_PATH|PKG_CONFIG_PATH"
    r"|CMAKE_(ARGS|PREFIX_PATH|GENERATOR)|(CUDA|ROCM|CARGO|RUSTUP|JAVA|MPI)_(HOME|PATH)|CONDA_PREFIX|MAX_JOBS"
    r"|[A-Z_]+_(ARCH_LIST|ARCHS|TARGET_DEVICE)|SDKROOT|MACOSX_DEPLOYMENT_TARGET|SOURCE_DATE_EPOCH"
    r"|SETUPTOOLS_SCM_PRETEND_VERSION\w*|SETUPTOOLS_USE_DISTUTILS|(BUILD|PBR)_VERSION"
    # Certificates and proxies.
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO|(HTTPS?|ALL|NO)_PROXY"
)
_FOR_UV = re.compile(r"UV_\w+|SSL_CLIENT_CERT|NETRC|SSH_AUTH_SOCK|GIT_SSH_COMMAND")
_SWITCH = re.compile(r"(?i)[01]|true|false|on|off|yes|no")  # such as FORCE_CUDA=1, which cannot be a secret
_INDEX_OPTIONS = {"UV_DEFAULT_INDEX": "--index-url", "UV_INDEX": "--extra-index-url", "UV_FIND_LINKS": "--find-links"}
_HOMES = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA")
# Covers each path before `--`, and runs the rest. In the second namespace, the covers cannot be taken off.
_COVER = """while [ "$1" != -- ]; do
    if [ -d "$1" ]; then mount -n -t tmpfs none "$1"; else mount -n --bind /dev/null "$1"; fi || exit; shift
done; shift; exec unshare -rm "$@"
"""
_PROBE_SECONDS = 30


class Confinement:
    """Gives build code an empty home folder. Where Linux allows it, the real one's dot files are out of reach too."""

    def __init__(self, scratch: Path, project: Path, python: Path) -> None:
        self.project, self._home = project, scratch / "home"
        self._home.mkdir()
        self._needed = [scratch, project, python.resolve().parent.parent]
        self._can_hide: bool | None = None

    def around(
        self, command: Sequence[str], variables: Mapping[str, str], locations: Sequence[str] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """The command and variables to use in place of these. The paths that they or `locations` name stay visible."""
        home = Path(os.path.expanduser("~")).resolve()
        # Compilers that pyenv or rustup installed must still find their own files.
        tools = {"PYENV_ROOT": home / ".pyenv", "RUSTUP_HOME": home / ".rustup"}
        kept = {name: str(folder) for name, folder in tools.items() if folder.is_dir()}
        kept |= {name: value for name, value in variables.items() if name not in _HOMES and not name.startswith("XDG_")}
        named = [*command, *(part for value in kept.values() for part in value.split(os.pathsep))]
        named += [path_in_url(url) for url in locations if url.startswith("file:")]
        needed = {*self._needed, *(Path(name) for name in named if os.path.isabs(name))}
        needed |= {Path(os.path.realpath(path)) for path in needed}
        others = [Path(value) for name in ("XDG_CONFIG_HOME", "HF_HOME") if (value := os.environ.get(name))]
        hidden = [str(path) for entry in (*home.glob(".*"), *others) for path in _all_but(entry, needed)]
        prefix = ["unshare", "-rm", "sh", "-c", _COVER, "sh", *dict.fromkeys(hidden), "--"]
        if self._can_hide is None:
            self._can_hide = self._works(prefix)
        return [*(prefix if self._can_hide else ()), *command], kept | dict.fromkeys(_HOMES, str(self._home))

    def _works(self, prefix: list[str]) -> bool:
        """Colab, a Mac and most containers allow no namespace. In one, root cannot write to another user's project."""
        try:
            return not run_process([*prefix, "test", "-w", str(self.project)], timeout=_PROBE_SECONDS).returncode
        except (OSError, subprocess.TimeoutExpired):
            return False


def _all_but(entry: Path, needed: Collection[Path]) -> Iterator[Path]:
    """The fewest paths that cover all of `entry` that is not needed."""
    real = Path(os.path.realpath(entry))
    if not os.path.exists(real) or entry in needed or real in needed:
        return
    if not any(path.is_relative_to(real) or path.is_relative_to(entry) for path in needed):
        yield real
    elif not entry.is_symlink() or not entry.parent.resolve().is_relative_to(real):  # a link upwards has no end
        for child in entry.glob("*"):
            yield from _all_but(child, needed)


def hook_environment() -> dict[str, str]:
    """The variables of a build backend. A proxy's password is left out."""
    return {
        name: re.sub(r"[^/]*@", "", value) if name.upper().endswith("_PROXY") else value
        for name, value in os.environ.items()
        if _is_passed(name, value) and not name.startswith(("PIP_", "UV_", "PYTHON"))
    }


def uv_environment(installer: Mapping[str, str]) -> dict[str, str]:
    """Those of `installer_environment` that uv needs, less the indexes: it may build a build requirement."""
    return {
        name: value
        for name, value in installer.items()
        if name not in _INDEX_OPTIONS and (_is_passed(name, value) or _FOR_UV.fullmatch(name))
    }


def index_options(installer: Mapping[str, str]) -> str:
    """The indexes of `installer_environment` as a requirements file, for uv to read from its standard input."""
    return "".join(
        f"{option} {url}\n"
        for name, option in _INDEX_OPTIONS.items()
        for url in installer.get(name, "").split("," if name == "UV_FIND_LINKS" else None)
        if url
    )


def _is_passed(name: str, value: str) -> bool:
    return bool(_PASSED.fullmatch(name.upper()) or _SWITCH.fullmatch(value))

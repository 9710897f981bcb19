"""pip's settings, read the way pip reads them."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from envforge.core.errors import InputError, Origin

_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


def pip_settings() -> dict[str, str]:
    """What `pip install` would use, by long option name. Variables beat `[install]`, which beats `[global]`."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _config_files():
        for section, values in _read(path).items():
            sections.get(section, {}).update({_option(key): value for key, value in values.items()})
    variables = {_option(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    layers = (sections["global"], sections["install"], variables)
    return {key: value.strip() for layer in layers for key, value in layer.items() if value.strip()}


def config_folders() -> tuple[list[Path], Path]:
    """The machine's and the user's configuration folders."""
    system = [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    return system, Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def _config_files() -> list[Path]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system, user = config_folders()
    paths = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not (chosen and os.path.exists(chosen)):
        home = Path(os.path.expanduser("~"))
        paths += [home / ".pip/pip.conf", user / "pip/pip.conf", home / "Library/Application Support/pip/pip.conf"]
    paths.append(Path(os.environ.get("VIRTUAL_ENV") or sys.prefix, "pip.conf"))
    paths += [Path(chosen)] if chosen else []
    return [path for path in paths if os.path.isfile(path)]


def _read(path: Path) -> dict[str, dict[str, str]]:
    import configparser

    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        # The parser's own message quotes the line, which may hold a password.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [(None,)])[0][0]
        raise InputError(
            "invalid-pip-config",
            "pip's configuration cannot be read",
            hint="it must be UTF-8, with each `name = value` once under a section such as [global]",
            origin=Origin(str(path), line),
        ) from None
    return {section: dict(parser.items(section)) for section in parser.sections()}


def _option(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(name, name)

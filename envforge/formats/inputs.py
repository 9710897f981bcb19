"""Decide what each input is, and hand it to its reader."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import importlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from envforge.core.errors import InputError, Origin
from envforge.core.requirements import Inputs
from envforge.core.text import (
    MAX_NOTEBOOK_BYTES,
    check_size,
    decode,
    missing_file_hint,
    normalise_newlines,
    plain_spaces,
    read_text,
)
from envforge.core.url_variables import REFERENCE, without_secrets
from envforge.formats.document import is_document
from envforge.formats.folder import means_folder, requirements_in, scripts_in
from envforge.formats.locations import ARCHIVE_SUFFIXES, is_url
from envforge.formats.pip_options import merge_command_indexes
from envforge.formats.reading import Reading
from envforge.formats.requirements_file import FileContext, include, read_line, read_requirements
from envforge.formats.uv_files import settings_file

STDIN = "<stdin>"
# ruamel.yaml is the one common package whose name ends like a file's.
_FILE_NAME = re.compile(
    r"(?i)(?!ruamel\.yaml$)[^=<>@;]*\.(txt|in|pip|toml|ipynb|py|ya?ml|lock|cfg|json|md|rst|sh)"
    r"|requirements(\.\w*)?|Pipfile|Dockerfile"
)
Format = Literal[
    "requirements",
    "notebook",
    "pyproject",
    "pylock",
    "conda",
    "foreign-lock",
    "conda-list",
    "setup",
    "script",
    "shell",
    "readme",
    "dockerfile",
    "cog",
    "pixi",
]
Reader = Callable[[str, str, Path, Reading], None]
_READERS: dict[Format, tuple[str, str]] = {
    "notebook": ("notebook", "read_notebook"),
    "pyproject": ("foreign_locks", "read_locked_project"),
    "pylock": ("pylock", "read_pylock"),
    "foreign-lock": ("foreign_locks", "read_foreign_lock"),
    "conda": ("conda", "read_environment"),
    "conda-list": ("conda_packages", "read_conda_list"),
    "shell": ("shell_script", "read_shell_script"),
    "readme": ("readme", "read_readme"),
    "dockerfile": ("dockerfile", "read_dockerfile"),
    "cog": ("cog", "read_cog"),
    "pixi": ("pixi", "read_pixi"),
    "setup": ("setup", "read_setup"),
    "script": ("script", "read_script"),
}
_BY_NAME: dict[str, Format] = {
    "uv.lock": "foreign-lock",
    "poetry.lock": "foreign-lock",
    "setup.py": "setup",
    "setup.cfg": "setup",
    "pixi.toml": "pixi",
}
_BY_SUFFIX: dict[str, Format] = {
    ".ipynb": "notebook",
    ".py": "script",
    ".yml": "conda",
    ".yaml": "conda",
    ".sh": "shell",
    ".bash": "shell",
}
# No line of a requirements file looks like any of these, except the comment that starts a script block.
_BY_CONTENT: tuple[tuple[Format, str], ...] = (
    ("notebook", r'\A\s*\{\s*"'),
    ("shell", r"\A#! ?\S*(/| |/env +)(ba|z|da)?sh\b"),
    ("dockerfile", r"\A(?:[ \t]*(?:#.*|ARG .*)?\n)*FROM +\S"),
    ("pylock", r"^[ \t]*lock-version *="),
    ("pyproject", r"^[ \t]*\[ *(project|dependency-groups|build-system|tool)[ .\]]"),
    ("cog", r"^build *:"),
    ("conda", r"^dependencies *:"),
    (
        "conda-list",
        r"^(@EXPLICIT|# (packages in environment at |Name +Version +Build|\$ conda create --name <env>))",
    ),
    ("script", r"^# /// script|^get_ipython\(\)|^import \w|^from [\w.]+ import "),
)
_NOT_READ = {
    "pipfile": "pipe in the output of `pipenv requirements`",
    "pipfile.lock": "pipe in the output of `pipenv requirements`",
    "pdm.lock": "name pyproject.toml, or pipe in the output of `pdm export`",
}


def read_inputs(
    arguments: Sequence[str],
    *,
    requirement_files: Sequence[str] = (),
    constraint_files: Sequence[str] = (),
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    fetch: Callable[[str], str | None] | None = None,
    with_uv_settings: bool = False,
) -> Inputs:
    """Read files, `-` for stdin, requirements, URLs and project paths. Bad input raises an InputError.

    `extras` and `groups` choose from a pyproject.toml or pylock.toml among them. `fetch` returns the text at the URL
    of a `-r` or `-c`, or None if there is none. `with_uv_settings` applies those round the inputs.
    """
    reading = Reading(include, fetch=fetch, extras=_names(extras), groups=_names(groups))
    for argument in arguments:
        if _is_file(argument):
            _read_file(argument, reading)
        elif not (means_folder(argument) and _read_folder(argument, reading)):
            read_line(plain_spaces(argument).strip(), Origin(), FileContext(None), reading)
    for file in requirement_files:
        _read_file(file, reading)
    for file in constraint_files:
        _read_file(file, reading, constraint=True)
    _require_offered("extra", reading.extras, reading.offered_extras)
    _require_offered("group", reading.groups, reading.offered_groups)
    merge_command_indexes(reading)
    for settings in _uv_settings_files(reading) if with_uv_settings else ():
        from envforge.formats.uv_settings import apply_settings_in

        apply_settings_in(settings, reading)
    if any((requirement.url or "").startswith("file:") for requirement in reading.inputs.requirements):
        from envforge.formats.local_projects import apply_project_sources

        apply_project_sources(reading)
    reading.inputs.variables = _variables_in(reading.inputs)
    return reading.inputs


def _variables_in(inputs: Inputs) -> dict[str, str]:
    """A digest of the value of each variable that a URL holds."""
    urls = [inputs.index_url, *inputs.extra_index_urls, *inputs.find_links]
    urls += [requirement.url for requirement in (*inputs.requirements, *inputs.constraints, *inputs.overrides)]
    urls += [tie.url for tie in inputs.package_indexes]
    names = sorted({name for url in urls if url for name, _ in REFERENCE.findall(url)})
    return {name: hashlib.sha256(os.fsencode(os.environ.get(name, ""))).hexdigest() for name in names}


def _uv_settings_files(reading: Reading) -> list[Path]:
    """Those that hold for the current folder and for each input file.

    A project has brought its own, and the pip commands of a notebook would not see them.
    """
    inputs = reading.inputs
    is_project = any(Path(name).name in ("pyproject.toml", "uv.lock") for name in inputs.sources)
    if is_project or (reading.commands and all(requirement.step for requirement in inputs.requirements)):
        return []
    folders = dict.fromkeys([Path(), *(Path(name).parent for name in inputs.sources if os.path.isfile(name))])
    return list(dict.fromkeys(filter(None, map(settings_file, folders))))


def default_input() -> str | None:
    """The file in the current folder that is read when the user names none."""
    if os.path.isfile("requirements.in"):
        return "requirements.in"
    if os.path.isfile("pyproject.toml"):
        from envforge.formats.pyproject import declares_project
        from envforge.formats.toml_document import TomlDocument

        if declares_project(TomlDocument(read_text(Path("pyproject.toml")), "pyproject.toml")):
            return "pyproject.toml"
    return "requirements.txt" if os.path.isfile("requirements.txt") else None


def _names(values: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(canonicalize_name(name) for value in values for name in value.replace(",", " ").split()))


def _is_file(argument: str) -> bool:
    if not argument.strip():
        raise InputError("invalid-requirement", "an argument is empty", hint="check for an unset shell variable")
    if is_url(argument):
        return (
            not argument.startswith("git+") and _FILE_NAME.fullmatch(argument.split("?")[0].split("/")[-1]) is not None
        )
    if argument.lower().endswith(ARCHIVE_SUFFIXES) or os.path.isdir(argument):
        return False
    if argument == "-" or os.path.exists(argument):
        return True
    if _FILE_NAME.fullmatch(argument) and not re.match(r"-|pip3? ", argument):
        hint = missing_file_hint(Path(argument))
        if re.fullmatch(r"[\w-]+\.py", argument):
            hint += f'; for a package of that name, write "{argument[:-3]}-py"'
        raise InputError("file-not-found", f"there is no file {argument}", hint=hint)
    return False


def _read_folder(folder: str, reading: Reading) -> bool:
    """False if it holds nothing to read. A project is installed too, as pip would install it."""
    declaration = declaration_in(Path(folder))
    listed, scripts = requirements_in(folder), scripts_in(folder, is_library=declaration is not None)
    if declaration:
        read_line(folder, Origin(), FileContext(None), reading)
        declared = dataclasses.replace(reading, inputs=Inputs(), extras=(), groups=())
        with contextlib.suppress(InputError):  # its build will tell
            _read_file(str(declaration), declared, named=False)
        reading.inputs.projects.append(str(declaration))
        reading.inputs.pythons += declared.inputs.pythons
        # setup.py often names a bare minimum, and leaves the environment for training to requirements.txt.
        is_complete = declaration.suffix == ".toml" and declared.inputs.requirements
        listed = [] if is_complete else listed
    if declaration and declaration.suffix == ".toml":
        from envforge.formats import pixi
        from envforge.formats.toml_document import TomlDocument

        # They are no part of the project's metadata, so installing it would leave them out.
        document = TomlDocument(read_text(declaration), str(declaration))
        pixi.read_tables(document, pixi.IN_PYPROJECT, declaration.parent, reading)
    for file in (*listed, *scripts):
        _read_file(file, reading, named=False)
    return bool(declaration or listed or scripts)


def declaration_in(folder: Path) -> Path | None:
    """The file that makes a folder a project. Many a pyproject.toml holds only the settings of tools."""
    from envforge.formats.pyproject import declares_project
    from envforge.formats.toml_document import TomlDocument

    pyproject, setup, config = (folder / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    if pyproject.is_file():
        document = TomlDocument(read_text(pyproject), str(pyproject))
        if declares_project(document):
            return pyproject
        if "build-system" in document.data and not setup.is_file():
            return config if config.is_file() else pyproject
    return setup if setup.is_file() else None


def _read_file(file: str, reading: Reading, *, constraint: bool = False, named: bool = True) -> None:
    name = STDIN if file == "-" else without_secrets(file)
    if not constraint:
        reading.inputs.sources.append(name)
    if is_url(file):
        include(file, Origin(), (Path(),), reading, constraint=constraint)
        return
    text = _read_stdin() if file == "-" else read_text(Path(file), MAX_NOTEBOOK_BYTES)
    kind = format_of(name, text)
    if kind != "notebook":
        check_size(len(text), name)
    folder = Path(file).parent
    known = _amount_read(reading)
    reading.open_files[:] = [(os.path.realpath(file), name)]
    if kind == "requirements":
        read_requirements(text, FileContext(name, (folder,), constraint=constraint), reading)
    elif constraint:
        own = Reading(include, Inputs(findings=reading.inputs.findings), reading.fetch)
        _reader_for(kind)(text, name, folder, own)
        for requirement in own.inputs.pins + (
            [] if kind == "foreign-lock" and own.inputs.pins else own.inputs.requirements
        ):
            if requirement.name and not requirement.editable:
                reading.add(requirement, constraint=True)
    else:
        _reader_for(kind)(text, name, folder, reading)
    reading.open_files.clear()
    reading.forget_notebook()
    has_code = kind in ("notebook", "script") and re.search(r"\bimport\b", text)
    if named and not (constraint or has_code) and _amount_read(reading) == known:
        reading.warn("empty-input", "this input names no package", Origin(name), "check that it is the right file")


def _amount_read(reading: Reading) -> int:
    inputs = reading.inputs
    return len([*inputs.requirements, *inputs.constraints, *inputs.uninstalls, *inputs.findings, *reading.commands])


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_NOTEBOOK_BYTES + 1)
    check_size(len(data), STDIN, MAX_NOTEBOOK_BYTES)
    return normalise_newlines(decode(data, STDIN).text)


def _require_offered(kind: str, chosen: Sequence[str], offered: set[str]) -> None:
    for name in chosen:
        if name not in offered:
            hint = (
                f"choose from: {', '.join(sorted(offered))}" if offered else f"name a pyproject.toml that has {kind}s"
            )
            raise InputError(f"unknown-{kind}", f"no input has the {kind} {name}", hint=hint)


def format_of(name: str, text: str) -> Format:
    """By the file's suffix, else by its content: stdin has no name, and Notepad adds `.txt`."""
    path = Path(name.lower())
    if hint := _NOT_READ.get(path.name):
        raise InputError("unsupported-input", "this kind of file is not read", hint=hint, origin=Origin(name))
    if is_document(path.name):
        return "readme"
    if text.lstrip().startswith("```") and _BY_SUFFIX.get(path.suffix) != "script":
        message = "this file starts with a Markdown code fence"
        raise InputError("unsupported-input", message, hint="delete the fence lines", origin=Origin(name, 1))
    if path.name in _BY_NAME:
        return _BY_NAME[path.name]
    if path.suffix in (".yml", ".yaml") and path.stem.startswith("cog") and "dependencies:" not in text:
        return "cog"
    if path.suffix in _BY_SUFFIX:
        return _BY_SUFFIX[path.suffix]
    if {"dockerfile", "containerfile"} & {path.stem, path.suffix[1:]}:
        return "dockerfile"
    for kind, pattern in _BY_CONTENT:
        if re.search(pattern, text, re.MULTILINE):
            return kind
    if path.suffix == ".toml":
        return "pylock" if path.name.startswith("pylock") else "pyproject"
    return "requirements"


def _reader_for(kind: Format) -> Reader:
    """The reader of any format but pip's own, imported only now to keep start-up fast."""
    module, function = _READERS[kind]
    reader: Reader = getattr(importlib.import_module(f"envforge.formats.{module}"), function)
    return reader

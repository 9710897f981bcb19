"""Read and edit `pip install` and `pip uninstall` commands."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envforge.core.errors import InputError, Origin
from envforge.core.findings import Finding, Severity
from envforge.core.requirements import Edit, Inputs, Requirement
from envforge.core.text import plain_spaces
from envforge.core.url_variables import without_secrets
from envforge.formats.pip_options import COMMAND_OPTIONS, INDEX_OPTIONS, Option, apply_index_option, parse_options
from envforge.formats.reading import Reading
from envforge.formats.requirement import refuse_control_characters
from envforge.formats.shell import TOKEN, Command, Folders, is_interpolated, split_commands, unquote
from envforge.formats.splices import FROM_VARIABLE, AnchorNotFound, Splice, Unwritable, insertion
from envforge.formats.variables import Variables, assignments, expand_shell, note_shell
from envforge.index.settings import folder_on_torch_index

PIP = re.compile(r"(?i)([^=]*/|-m)?pip[\d.]*(\.exe)?")
# What may stand before `pip` in a command that still runs it: `echo pip install x` does not.
_LAUNCHER = re.compile(
    r"(?i)(.*/)?(python[\d.]*|py|uv|sudo|env|time|timeout|nice|nohup|command|exec|if|then|elif|else|do)(\.exe)?"
    r"|[!{]|-.*|\w+=.*|[${].+|\d+[smh]?"
)
SHELL = re.compile(r"(.*/)?(ba|z)?sh")
_MENTIONS_INSTALL = re.compile(
    r"(?i)(pip[\d.]*\}? (\S+ )?(install|sync)|\b(uv|poetry|pdm|pipenv) (add|sync|install))\b"
)
_ONLY_MENTIONS = ("echo", "printf", "grep", "sed", "cat")
_INDEX_VARIABLES = {
    "PIP_INDEX_URL": "--index-url",
    "PIP_EXTRA_INDEX_URL": "--extra-index-url",
    "PIP_FIND_LINKS": "--find-links",
    "PIP_CONSTRAINT": "--constraint",
}
_UV_INDEX_VARIABLES = {
    "UV_INDEX_URL": "--index-url",
    "UV_DEFAULT_INDEX": "--index-url",
    "UV_INDEX": "--extra-index-url",
    "UV_EXTRA_INDEX_URL": "--extra-index-url",
    "UV_FIND_LINKS": "--find-links",
    "UV_INDEX_STRATEGY": "--index-strategy",
}
_LEADING_NAME = re.compile(r"([A-Za-z0-9][\w.-]*(?:\[[\w, .-]*\])?) *[=<>~!]=?")
REQUIREMENT_OPTIONS = ("", "--editable", "--requirement", "--constraint")
_UNREAD_OPTIONS = ("--group", "--extra", "--override", "--overrides", "--torch-backend", "--target")
# An unquoted bound is a redirect to the shell, but it belongs to the word before it.
_LOST_BOUND = re.compile(r"(?: *[<>](?:= *|(?=\d))\d[\w.*+!,=]*)*")
_KEYWORDS = ("if", "then", "elif", "else", "do", "{", "!")


class ShellResult(NamedTuple):
    pip_commands: int
    folders: tuple[Path, ...]  # after any `cd`


class Script(Protocol):
    """Reads what a project's own instructions do beside pip. A notebook has none: its environment is given."""

    def prepare(self, words: list[str], origin: Origin, folders: Folders) -> tuple[list[str], Folders]:
        """A command as it would be typed on this machine, and the folders for its paths."""

    def read_command(
        self, words: list[str], origin: Origin, folders: Folders, environment: Variables
    ) -> Folders | None:
        """Read a command that is not pip's. Returns the folders after it, or None if it is not understood."""


class Word(NamedTuple):
    start: int
    end: int
    value: str


class NothingLeft(Exception):
    """The edit would leave a `pip install` of nothing, which fails."""

    def __init__(self, placeholder: Splice, *, alone: bool) -> None:
        self.placeholder = placeholder  # puts `true` in the command's place
        self.alone = alone  # it is the line's only command


def read_shell(
    line: str,
    origin: Origin,
    folders: Folders,
    reading: Reading,
    environment: Variables | None = None,
    script: Script | None = None,
) -> ShellResult:
    """Read every pip command in a shell line. Relative paths are looked for in each of `folders`.

    The lines of one script share an `environment`, which their assignments change. `script` reads the other commands.
    """
    environment = dict(reading.environment) if environment is None else environment
    count = 0
    previous = None
    for command in split_commands(plain_spaces(line)):
        words = [new for word in command.words if word for new in _expanded(word, environment)]
        note_shell(words, environment)
        program = _without_keywords(words)
        words, places = script.prepare(words, origin, folders) if script else (words, folders)
        action, options = _pip_action(words, origin, environment)
        if action:
            # After `||` comes a fallback, which runs only if the install before it fails.
            if not (command.after == "||" and previous == "install"):
                count += 1
                _read_pip(action, options, command, origin, places, reading)
        elif program[:1] == ["cd"]:
            folders = changed_folder(folders, program[-1] if program[1:] else "~")
        elif len(words) == 3 and SHELL.fullmatch(words[0]) and words[1] in ("-c", "-lc"):
            count += read_shell(words[2], origin, folders, reading, dict(environment), script).pip_commands
        elif script and (after := script.read_command(program, origin, folders, environment)):
            folders = after
        elif program and program[0] not in _ONLY_MENTIONS:
            _warn_of_other_installer(program, origin, reading)
        previous = action
    return ShellResult(count, folders)


def changed_folder(folders: Folders, target: str) -> Folders:
    """Where `cd` leads. `..` also leaves a folder that only running the commands would make."""
    paths = (folder / os.path.expanduser(target) for folder in folders)
    return tuple(path if os.path.isdir(path) else Path(os.path.normpath(path)) for path in paths)


def _without_keywords(words: list[str]) -> list[str]:
    return list(itertools.dropwhile(_KEYWORDS.__contains__, words))


def _expanded(word: str, environment: Variables) -> list[str]:
    """The word with its variables expanded. A variable that is the whole word may give several."""
    value = expand_shell(word, environment)
    return value.split() if re.fullmatch(r"\$\{?\w+\}?", word) else [value]


def _warn_of_other_installer(words: list[str], origin: Origin, reading: Reading) -> None:
    if _MENTIONS_INSTALL.search(" ".join(words)):
        reading.warn_of_unread_command(origin)
    elif words[0] in ("conda", "mamba", "micromamba") and {"install", "update", "create"} & set(words):
        message = "this conda command is not read"
        reading.warn("conda-packages", message, origin, "name its packages as requirements, by their PyPI names")


def _pip_action(words: list[str], origin: Origin, environment: Variables) -> tuple[str | None, list[Option]]:
    start = next((at for at, word in enumerate(words) if PIP.fullmatch(word) or not _LAUNCHER.fullmatch(word)), None)
    if start is None or not PIP.fullmatch(words[start]):
        return None, []
    options = list(parse_options(words[start + 1 :], COMMAND_OPTIONS, origin))
    action = next((option for option in options if not option.name), Option(""))
    if action.value.lower() not in ("install", "uninstall"):
        return None, []
    options.remove(action)
    is_uv = "uv" in words[:start]
    # `--index` is uv's extra index, and an abbreviation of pip's `--index-url`.
    index = "--extra-index-url" if is_uv else "--index-url"
    options = [Option(index, value) if name == "--index" else Option(name, value) for name, value in options]
    variables = environment | assignments(words[:start])
    if not is_uv:
        return action.value.lower(), _settings(variables, _INDEX_VARIABLES) + options
    options = [Option("--index-strategy", "first-index"), *_settings(variables, _UV_INDEX_VARIABLES), *options]
    # uv lets an index be written NAME=URL.
    named = (Option(name, re.sub(r"^[\w.-]+=(?=\w+://)", "", value) if name else value) for name, value in options)
    return action.value.lower(), list(named)


def _settings(environment: Variables, options: dict[str, str]) -> list[Option]:
    """The options that an installer takes from its variables. A value that is not known stays a reference."""
    found = []
    for variable, name in options.items():
        value = environment.get(variable, "")
        found += [Option(name, word) for word in (f"${variable}" if value is None else value).split()]
    return found


def _read_pip(
    action: str, options: list[Option], command: Command, origin: Origin, folders: tuple[Path, ...], reading: Reading
) -> None:
    if command.unclosed_quote:
        raise InputError("invalid-command", "a quote is not closed in this pip command", hint="close it", origin=origin)
    flags = {option.name for option in options}
    if flags & {"--dry-run", "--help"}:
        return
    lost = dict(_lost_bounds(command, origin, reading))
    own = dataclasses.replace(reading, inputs=Inputs(findings=reading.inputs.findings))
    for option in options:
        refuse_control_characters(option.value, origin)
        try:
            _read_option(option, origin, folders, own)
        except InputError as error:
            # A notebook often clones or downloads what it then installs.
            if error.id not in ("file-not-found", "path-not-found", "invalid-location"):
                raise
            reading.leave_out(error)
    if any(name in INDEX_OPTIONS and _may_be_private(value) for name, value in options):
        own.inputs.requirements = list(_surely_public(own.inputs.requirements, origin, reading))
    if dict(options).get("--index-strategy", "unsafe-best-match") != "unsafe-best-match":
        reading.inputs.first_index |= any(folder_on_torch_index(url) is None for url in own.inputs.extra_index_urls)
    reading.inputs.pip_lines += [origin] if origin.cell else []
    if action == "install":
        lines = own.inputs.requirements
        lines[:] = (
            dataclasses.replace(line, lost_bound=lost.get(line.text, "")) if line.origin == origin else line
            for line in lines
        )
        record_install(own.inputs, flags, origin, reading)
    else:
        _uninstall(own.inputs, reading)


def _may_be_private(location: str) -> bool:
    return is_interpolated(location) and folder_on_torch_index(location) is None


def _surely_public(lines: list[Requirement], origin: Origin, reading: Reading) -> Iterator[Requirement]:
    """Without the command's own index, a little-known name could lead to a stranger's package."""
    from envforge.matrix.modules import is_well_known

    for line in lines:
        if line.url or line.name is None or is_well_known(line.name):
            yield line
        else:
            message = f"{line.name} may come from this command's index, which is not known, so it is left out"
            fix = "to lock it, name it beside the notebook, and give that index with --extra-index-url"
            reading.warn("interpolated-argument", message, origin, fix, line.name)


def _read_option(option: Option, origin: Origin, folders: tuple[Path, ...], reading: Reading) -> None:
    name, value = option
    if name in (*REQUIREMENT_OPTIONS, *INDEX_OPTIONS) and is_interpolated(value):
        # In `torch=={version}` the package is known, though its version is not.
        package = None if name else _LEADING_NAME.match(value)
        effect = f"{package[1]} is read with no version" if package else "it is left out"
        message = f"`{without_secrets(value)}` is known only when the command runs, so {effect}"
        reading.warn("interpolated-argument", message, origin, "write the value out, unless it is a secret")
        if package:
            _read_option(Option("", package[1]), origin, folders, reading)
    elif name in ("", "--editable"):
        if requirement := reading.parse(value, origin, folders, editable=bool(name)):
            reading.add(requirement)
    elif name in ("--requirement", "--constraint") and (value in ("", "-") or value.startswith("/dev/")):
        reading.warn_of_unread_command(origin)
    elif name in ("--requirement", "--constraint"):
        reading.include(value, origin, folders, reading, constraint=name == "--constraint")
    elif name in _UNREAD_OPTIONS:
        reading.warn("option-ignored", f"this command is read without its {name} option", origin)
    else:
        apply_index_option(
            Option("--pre") if option == ("--prerelease", "allow") else option, reading.inputs, folders, origin
        )


def _lost_bounds(command: Command, origin: Origin, reading: Reading) -> Iterator[tuple[str, str]]:
    """Report each bound that the shell takes, and give it with the word before it."""
    for index, bound in command.lost_bounds.items():
        word = without_secrets(command.words[index])
        name = re.match(r"[A-Za-z0-9][\w.-]*", word)
        if name is None or word == "install":
            continue
        command_fails = "<" in bound or command.words[index + 1 : index + 2] == [""]
        effect = "the command fails" if command_fails else f"pip gets `{word}` with no such bound"
        message = f"the shell takes the unquoted `{bound}` as a redirect, so {effect}"
        severity: Severity = "error" if command_fails else "warning"
        packages, fix = (canonicalize_name(name[0]),), f'quote it: "{word}{bound}"'
        reading.inputs.findings.append(Finding("shell-redirect", severity, packages, message, fix, origin=origin))
        with contextlib.suppress(InvalidSpecifier):
            SpecifierSet(bound)
            yield word, bound


def record_install(asked: Inputs, flags: set[str], origin: Origin, reading: Reading) -> None:
    """Add what one command installs, as the next step."""
    reading.commands.append((origin, asked))
    step = len(reading.commands)
    # Reinstalling, or installing after an uninstall, also passes over the installed version and takes the newest.
    upgrade = bool(flags & {"--upgrade", "--force-reinstall", "--ignore-installed", "--reinstall"})
    removed = {requirement.name for requirement in reading.inputs.uninstalls}
    for requirement in asked.requirements:
        specifier = (
            SpecifierSet(str(requirement.specifier), prereleases=True) if asked.prereleases else requirement.specifier
        )
        no_deps = "--no-deps" in flags
        newest = upgrade or requirement.name in removed
        reading.add(dataclasses.replace(requirement, specifier=specifier, step=step, upgrade=newest, no_deps=no_deps))
    for requirement in asked.constraints:
        reading.add(dataclasses.replace(requirement, step=step), constraint=True)
    installed = {requirement.name for requirement in asked.requirements}
    reading.inputs.uninstalls = [
        requirement for requirement in reading.inputs.uninstalls if requirement.name not in installed
    ]


def _uninstall(asked: Inputs, reading: Reading) -> None:
    inputs = reading.inputs
    step = len(reading.commands)
    removed = {line.name: dataclasses.replace(line, step=step) for line in asked.requirements if line.name}
    inputs.requirements = [line for line in inputs.requirements if not (line.step and line.name in removed)]
    inputs.uninstalls = [line for line in inputs.uninstalls if line.name not in removed]
    inputs.uninstalls += removed.values()


def edit_command(line: str, offset: int, edit: Edit, quote: str = '"') -> list[Splice]:
    """Edit a pip command in `line`, which is shell text at `offset` with its continuations blanked."""
    commands = list(_commands(line))
    words, word = _find(commands, line, edit)
    before = words[words.index(word) - 1]
    if edit.action == "add":
        return [insertion(offset + word.end, " " + _quoted(edit.text, line[word.start], quote))]
    if edit.action == "replace" and not edit.anchor.editable:
        return [Splice(offset + word.start, offset + word.end, _quoted(edit.text, line[word.start], quote))]
    if edit.action == "replace":
        raise Unwritable("it is an editable install")
    if asks_for_one([argument.value for argument in words], edit):
        first = next(argument for argument in words if argument.value not in _KEYWORDS)
        raise NothingLeft(Splice(offset + first.start, offset + words[-1].end, "true"), alone=len(commands) == 1)
    start = before.start if before.value in ("-e", "--editable") else word.start
    return [Splice(offset + len(line[:start].rstrip()), offset + word.end)]


def pip_commands(line: str) -> tuple[list[int], bool]:
    """Where each install or uninstall starts in a shell line, and whether the rest only filters what they print."""
    starts, is_only_pip, in_pipe = [], True, False
    for operator, words in _commands(line):
        program = list(itertools.dropwhile(lambda word: word.value in _KEYWORDS, words))
        action, options = _pip_action([word.value for word in program], Origin(), {})
        is_pip = bool(action) and Option("--dry-run") not in options
        starts += [program[0].start] if is_pip else []
        in_pipe = is_pip or (in_pipe and operator in ("|", "|&"))
        is_only_pip &= (in_pipe and program == words) or (not words and operator in ("", ";"))
    return starts, is_only_pip


def asks_for_one(words: list[str], edit: Edit) -> bool:
    options = parse_options(words[_first_argument(words) :], COMMAND_OPTIONS, edit.anchor.origin)
    return sum(name in REQUIREMENT_OPTIONS and name != "--constraint" for name, _ in options) == 1


def _first_argument(words: list[str]) -> int:
    """The index of the word after `pip install`, which is past the end in any other command."""
    pip = next((at for at, word in enumerate(words) if PIP.fullmatch(word)), len(words))
    if words[:1] in (["echo"], ["printf"]):
        return len(words)
    return next((at + 1 for at in range(pip, len(words)) if words[at].lower() == "install"), len(words))


def _commands(line: str) -> Iterator[tuple[str, list[Word]]]:
    """Each command's words, with the operator before it."""
    operator, words, redirected = "", list[Word](), False
    for token in TOKEN.finditer(line):
        if words and token.start() < words[-1].end:
            continue
        if token["operator"]:
            yield operator, words
            operator, words = token[0], []
        elif token["word"] and not redirected:
            bound = _LOST_BOUND.match(line, token.end())
            words.append(Word(token.start(), bound.end() if bound else token.end(), unquote(token[0])))
        redirected = bool(token["redirect"])
    yield operator, words


def _find(commands: list[tuple[str, list[Word]]], line: str, edit: Edit) -> tuple[list[Word], Word]:
    found: list[tuple[list[Word], Word]] = []
    for operator, words in commands:
        arguments = words[_first_argument([word.value for word in words]) :]
        matches = [word for word in arguments if without_secrets(word.value.strip()) == edit.anchor.text]
        if matches and not (found and operator == "||"):  # a fallback is not read
            found.append((words, matches[0]))
    if len(found) > 1:
        raise Unwritable("several commands on its line name it")
    if found:
        return found[0]
    installs = [words for _, words in commands if _first_argument([word.value for word in words]) < len(words)]
    if not (installs and is_interpolated(line)):
        raise AnchorNotFound
    if edit.action == "add" and len(installs) == 1:
        return installs[0], installs[0][-1]
    raise Unwritable(FROM_VARIABLE)


def _quoted(text: str, neighbour: str, usual: str) -> str:
    """Quoted like the word that starts with `neighbour`, and in any case safe from the shell."""
    if neighbour not in "'\"" and shlex.quote(text) == text:
        return text
    for quote in (neighbour, usual, '"', "'"):
        if quote in "'\"" and quote not in text and not (quote == '"' and re.search(r"[$`\\]|!(?!=)", text)):
            return quote + text + quote
    return shlex.quote(text)

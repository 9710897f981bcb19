"""Read and edit the `pip:` list of a conda environment.yml."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from envforge.core.errors import InputError, Origin
from envforge.core.requirements import Edit
from envforge.core.text import plain_spaces, redacted
from envforge.formats.reading import Reading
from envforge.formats.requirements_file import FileContext, confirm_anchor, read_requirements, refuse_hashes
from envforge.formats.splices import NOT_FOUND, Splice, Unwritable, edit_array, insertion, line_around, line_start

_DEPENDENCIES = re.compile(r"""["']?dependencies["']? *:(.*)""")
_PIP_KEY = re.compile(r"""- +["']?pip["']? *:(.*)""")
_PYTHON = re.compile(r"""- +["']?(?:[\w-]+::)?python *(?:==?| ) *(3\.\d+)""")
QUOTED = r"""'(?:[^']|'')*'|"(?:\\.|[^"\\])*\""""
_PIP_KEY_PATTERN = r""" *- +["']?pip["']? *:"""
_ITEM = re.compile(rf"(?!{_PIP_KEY_PATTERN})( *- +)({QUOTED}|.*?)(?: +#.*| *)")
_FLOW_ITEM = re.compile(rf"{_PIP_KEY_PATTERN}|#.*|({QUOTED}|[^\s,\[\]](?:(?! #)[^,\[\]])*)")


def read_environment(text: str, file: str, folder: Path, reading: Reading) -> None:
    lines = _dependency_lines(text, file)
    conda_packages = []
    pip_indent = None
    flow = ""
    for number, indent, content in lines:
        origin = Origin(file, number)
        if flow or ((key := _PIP_KEY.fullmatch(content)) and (content := key[1].strip())):
            flow += content
            entries = _flow_entries(content, flow, origin)
            flow = "" if content.endswith("]") and flow.count("[") == flow.count("]") else flow
        elif not content:
            pip_indent, entries = indent, []
        elif not content.startswith("- "):
            raise _unreadable(origin)
        elif pip_indent is not None and indent > pip_indent:
            entries = [content[2:].strip()]
        else:
            pip_indent, entries = None, []
            if python := _PYTHON.match(content):
                reading.ask_for_python(f"=={python[1]}.*", origin, is_enforced=False)
            conda_packages.append((re.split(r"[ =<>!~]", content[2:].strip(" '\"").rpartition("::")[2])[0], origin))
        for entry in entries:
            read_requirements(scalar(entry, origin), FileContext(file, (folder,)), reading, first_line=number)
    _warn_of_conda_packages(conda_packages, reading)


def _dependency_lines(text: str, file: str) -> list[tuple[int, int, str]]:
    """The number, indent and content of each line under `dependencies:`."""
    lines = list(_content_lines(text))
    for index, (number, margin, content) in enumerate(lines):
        if key := _DEPENDENCIES.fullmatch(content):
            if key[1].strip() not in ("", "[]"):
                raise _unreadable(Origin(file, number))
            rest = lines[index + 1 :]
            ends = (
                at for at, (_, indent, line) in enumerate(rest) if indent <= margin and not line.startswith(("- ", "]"))
            )
            return rest[: next(ends, None)]
    message = "this YAML file has no `dependencies:` list"
    raise InputError("invalid-environment", message, hint="name a conda environment.yml", origin=Origin(file))


def _content_lines(text: str) -> Iterator[tuple[int, int, str]]:
    for number, line in enumerate(plain_spaces(text).split("\n"), 1):
        content = re.sub(rf"({QUOTED})|(?:^| )#.*", r"\1", line).strip()
        if content.startswith(("<<<<<<<", ">>>>>>>")):
            yield number, len(line), content
        elif content:
            yield number, len(line) - len(line.lstrip()), content


def _flow_entries(content: str, so_far: str, origin: Origin) -> list[str]:
    """The entries on one line of `[a, "b>=1,<2"]`."""
    if not so_far.startswith("["):
        raise _unreadable(origin)
    if re.search(r"\w\[", re.sub(QUOTED, "", content)):
        raise _unreadable(origin)
    return [entry.strip() for entry in re.findall(rf"{QUOTED}|[^\s,\[\]][^,\[\]]*", content)]


def scalar(entry: str, origin: Origin) -> str:
    if re.fullmatch(QUOTED, entry):
        return entry[1:-1].replace("''", "'") if entry[0] == "'" else re.sub(r'\\(["\\])', r"\1", entry[1:-1])
    if entry.startswith(("&", "*", "|", ">", "!", "{")):
        raise _unreadable(origin)
    return entry


def _warn_of_conda_packages(packages: list[tuple[str, Origin]], reading: Reading) -> None:
    unread = [(name, origin) for name, origin in packages if name not in ("python", "pip")]
    if unread:
        names = ", ".join(name for name, _ in unread[:8]) + (f" and {len(unread) - 8} more" if unread[8:] else "")
        message = f"only the pip list is read, not the conda packages: {names}"
        reading.warn("conda-packages", message, unread[0][1], "add those you need to `pip:`, by their PyPI names")


def _unreadable(origin: Origin) -> InputError:
    message = "this line is not a plain entry of a YAML list"
    hint = "write one `- package` a line, with no anchors, folded text or merge conflict markers"
    return InputError("invalid-environment", message, hint=hint, origin=origin)


def edit_environment(text: str, edit: Edit) -> list[Splice]:
    refuse_hashes(text)
    first, last = line_around(text, line_start(text, edit.anchor.origin.line))
    item = _ITEM.fullmatch(text, first, last)
    if item is None:
        for token in _FLOW_ITEM.finditer(text, first, last):
            entry = (token[1] or "").rstrip()
            if entry and redacted(scalar(entry, edit.anchor.origin)) == edit.anchor.text:
                return edit_array(text, token.start(), token.start() + len(entry), edit)
        raise Unwritable(NOT_FOUND)
    confirm_anchor(scalar(item[2], edit.anchor.origin), edit)
    if edit.action == "add":
        return [insertion(last, f"\n{item[1]}{_spelled(edit.text, item[2])}")]
    if edit.action == "replace":
        return [Splice(*item.span(2), _spelled(edit.text, item[2]))]
    return [insertion(first + item[1].index("-"), "# "), *_emptied_list(text, first, last, item[1].index("-"))]


def _spelled(text: str, like: str) -> str:
    if like.startswith('"') and not re.search(r'["\\]', text):
        return f'"{text}"'
    return "'" + text.replace("'", "''") + "'" if like[0] in "'\"" or ": " in text else text


def _emptied_list(text: str, first: int, last: int, indent: int) -> list[Splice]:
    """conda fails on a `pip:` with nothing under it."""
    key = re.search(rf"(?m)^({_PIP_KEY_PATTERN}) *(#.*)?\n( *(#.*)?\n)*\Z", text[:first])
    sibling = re.compile(rf"(\n *(#.*)?)*\n {{{indent}}}- ").match(text, last)
    return [insertion(key.end(1), " []")] if key and not sibling else []

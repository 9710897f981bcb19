"""Read and edit the `pip:` list of a conda environment.yml."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from envforge.core.errors import InputError, Origin
from envforge.core.requirements import Edit
from envforge.formats.reading import Reading
from envforge.formats.requirements_file import (
    FileContext,
    confirm_anchor,
    edit_requirements,
    logical_lines,
    names_anchor,
    read_requirements,
    refuse_hashes,
)
from envforge.formats.splices import (
    AnchorNotFound,
    Splice,
    Unwritable,
    commented_out,
    edit_array,
    insertion,
    line_around,
)
from envforge.formats.yaml_document import YamlDocument, is_null

_PYTHON = re.compile(r"(?:[\w-]+::)?python *(?:==?| ) *(3\.\d+)")
_NAMES_SHOWN = 8


class _PipEntry(NamedTuple):
    node: ScalarNode
    parent: SequenceNode


def read_environment(text: str, file: str, folder: Path, reading: Reading) -> None:
    document = YamlDocument(text, file)
    context = FileContext(file, (folder,))
    for entry in _pip_entries(document):
        read_requirements(entry.node.value, context, reading, first_line=document.first_line(entry.node))
    unread = []
    for package in _conda_packages(document):
        origin = document.origin(package)
        if python := _PYTHON.match(package.value):
            reading.ask_for_python(f"=={python[1]}.*", origin, is_enforced=False)
        name = re.split(r"[\s=<>!~]", package.value.rpartition("::")[2], maxsplit=1)[0]
        if name not in ("python", "pip"):
            unread.append((name, origin))
    if unread:
        names = ", ".join(name for name, _ in unread[:_NAMES_SHOWN])
        more = f" and {len(unread) - _NAMES_SHOWN} more" if len(unread) > _NAMES_SHOWN else ""
        message = f"only the pip list is read, not the conda packages: {names}{more}"
        reading.warn("conda-packages", message, unread[0][1], "add those you need to `pip:`, by their PyPI names")


def _dependencies(document: YamlDocument) -> list[Node]:
    node = document.mapping(document.root).get("dependencies")
    if node is None:
        message = "this YAML file has no `dependencies:` list"
        hint = "name a conda environment.yml"
        raise InputError("invalid-environment", message, hint=hint, origin=Origin(document.file))
    return document.items(node, "dependencies")


def _pip_entries(document: YamlDocument) -> list[_PipEntry]:
    """Each entry once, however many aliases repeat it."""
    entries: dict[Node, _PipEntry] = {}
    for dependency in _dependencies(document):
        parent = document.mapping(dependency).get("pip")
        if parent is None:
            continue
        for node in document.items(parent, "pip"):
            assert isinstance(parent, SequenceNode)
            entries.setdefault(node, _PipEntry(_package(node, document), parent))
    return list(entries.values())


def _conda_packages(document: YamlDocument) -> Iterator[ScalarNode]:
    for dependency in _dependencies(document):
        if not isinstance(dependency, MappingNode):
            yield _package(dependency, document)
        for key, node in document.mapping(dependency).items():
            if key != "pip" and isinstance(node, ScalarNode) and not is_null(node):  # micromamba's `sel(linux): gcc`
                yield node


def _package(node: Node, document: YamlDocument) -> ScalarNode:
    if not isinstance(node, ScalarNode):
        hint = "write one `- package` a line, in quotes if it has `: ` in it"
        raise document.invalid("this entry is a list or a mapping, not a package", node, hint=hint)
    return node


def edit_environment(text: str, edit: Edit) -> list[Splice]:
    refuse_hashes(text)
    document = YamlDocument(text, edit.anchor.origin.file or "")
    (node, parent), line = _find(document, edit)
    if node.style == "|":  # its lines stand in the file as they would in a requirements file
        return edit_requirements(text, edit)
    confirm_anchor(line, edit)
    start, end = document.text_span(node)
    if edit.action == "replace":  # where an alias points, so that every use of it follows
        if parent.flow_style and node.style != ">":
            return edit_array(text, start, end, edit)
        return [Splice(start, end, edit.text if node.style == ">" else _quoted(edit.text, node.style))]
    if edit.action == "remove" and document.is_needed_by_alias(node, parent):
        raise Unwritable("a YAML alias refers to it")
    start, end = document.item_span(node, parent)
    if parent.flow_style:
        return edit_array(text, start, end, edit)
    dash = document.dash_before(start)
    first, last = line_around(text, dash)[0], line_around(text, end)[1]
    if edit.action == "add":
        gap = re.findall(r"^ *", text[dash + 1 : start])[0] or " "
        return [insertion(last, f"\n{text[first:dash]}-{gap}{_quoted(edit.text, node.style)}")]
    # conda fails on a `pip:` with nothing under it.
    emptied = [insertion(document.end_of_key_before(dash), " []")] if len(parent.value) == 1 else []
    return [*commented_out(text, first, last), *emptied]


def _find(document: YamlDocument, edit: Edit) -> tuple[_PipEntry, str]:
    """The entry that the edit's anchor was read from, and its requirement line."""
    for entry in _pip_entries(document):
        for number, line in logical_lines(entry.node.value, document.first_line(entry.node)):
            if number == edit.anchor.origin.line and names_anchor(line, edit.anchor):
                return entry, line
    raise AnchorNotFound


def _quoted(text: str, style: str | None) -> str:
    """In the neighbour's `style` of quotes, and in any case safe in a block list."""
    if style == '"' and not re.search(r'["\\]', text):
        return f'"{text}"'
    return "'" + text.replace("'", "''") + "'" if style in ("'", '"') or ": " in text else text

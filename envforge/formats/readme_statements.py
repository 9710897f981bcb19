"""What a README says about packages outside its commands: in lists, tables, sentences and badges."""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envforge.core.data import read_compat
from envforge.core.errors import Origin
from envforge.formats.conda_packages import index_name
from envforge.formats.document import DocumentLine
from envforge.matrix.load import load_matrix
from envforge.matrix.modules import (
    distribution_meant_by,
    imports_table,
    is_conda_only,
    is_standard,
    known_distributions,
)

PYTHON = "python"
_ABOUT_NEEDS = re.compile(r"(?i)requir|depend[ea]nc|prerequisite|environment|install|set[ -]?up|packages|libraries")
_ABOUT_THIS_CODE = re.compile(
    r"(?i)\b(tested|requir|developed|implemented|written|built|based on|recommend|needs?\b|we use|runs? (on|with))"
)
_NOT_NEEDED = re.compile(r"(?i)optional|\bonly (for|if|needed)|not (work|support|compatible|required|needed)|incompat")
_NUMBER = r"v?[0-9]{1,9}(?:\.[0-9]{1,9}){0,3}(?:\.[x*])?(?:\+(?:cu|cpu)\w*)?(?![\w-]*[A-Za-z])"
_CLAUSE = rf"(?:[<>=~!]=|[<>=])\s*{_NUMBER}"
_OR_LATER = r"\+| *\(?(?:or|and) (?:later|higher|newer|above|greater|up)\)?"
_VERSIONS = (
    rf"(?P<clauses>{_CLAUSE}(?:\s*,\s*{_CLAUSE})*)"
    rf"|(?P<number>{_NUMBER})(?:(?P<or_later>{_OR_LATER})|\s*(?:-|~|to)\s*(?P<last>[0-9]\.[0-9][0-9]?))?"
)
_GAP = r"[\s:(|]*(?:versions?\b[\s:]*)?"
_NAME = r"[A-Za-z](?:[\w.-]*\w)?"
_ITEM = re.compile(rf"(?i)(?P<name>{_NAME}(?: [A-Za-z]+){{0,2}}?)(?:{_GAP}(?:{_VERSIONS})(?P<rest>.*)|\s*(?:[(|].*)?)")
_MENTION = re.compile(
    rf"(?i)(?<![\w/.-])(?P<name>python|[A-Za-z][\w-]*?[A-Za-z\d])(?:(?<=python)|(?<=torch)|\b){_GAP}(?:{_VERSIONS})"
)
_VERSION_FIRST = re.compile(rf"(?i)\b(?:version ({_NUMBER})|({_NUMBER}) version) of ({_NAME})")
_TESTED = re.compile(r"(?i)[\s,;(]*tested (?:on|with) v?([0-9]{1,9}(?:\.[0-9]{1,9}){1,2})")
_BADGE = re.compile(r"shields\.io/badge/-?(\w+)-([^-/?\s)]+)")
_SEPARATOR = re.compile(r"(?i)(?:[,;&]|\band\b(?! (?:later|higher|newer|above|greater|up)))\s*(?=[A-Za-z])(?![^()]*\))")
_LABEL = re.compile(r"(?i)[\w ]{0,30}(packages|libraries|dependencies|requirements|others?)\s*:\s*")
_TABLE_HEAD = re.compile(r"(?i)optional[^|\d]*\|\D*")
_TWO_COLUMNS = re.compile(r"\| [\d.]+ (?=\| \d+\.)")  # the oldest version that works, then the recommended one
_LONGEST_LINE = 2000


class Statement(NamedTuple):
    """A package or the Python, with a range or with the version that the authors had."""

    name: str
    origin: Origin
    bounds: str = ""  # such as ">=1.9"
    version: str = ""
    is_listed: bool = True  # False if a sentence only mentions it


def statements_in(lines: Sequence[DocumentLine], is_imported: Callable[[str], bool]) -> Iterator[Statement]:
    """In the order of the text. `is_imported` says whether the project's code imports a package."""
    lead_in = ""
    for line in lines:
        text = _TWO_COLUMNS.sub("", _plain(line.text)) if len(line.text) <= _LONGEST_LINE else ""
        is_not_needed = _NOT_NEEDED.search(text)
        if text.endswith(":") or line.headings[-1:] == (text,) or (is_not_needed and _TABLE_HEAD.fullmatch(text)):
            lead_in = sentences(text)[-1]
        if is_not_needed or _NOT_NEEDED.search(lead_in):
            continue
        is_about_needs = _ABOUT_NEEDS.search(" ".join([*line.headings[1:], *line.headings[-1:], lead_in]))
        is_list = (is_about_needs or _LABEL.match(text)) and line.headings[-1:] != (text,)
        listed = list(_items(text, line.origin, is_imported)) if is_list else []
        # A bare name among commands or in a tree of folders may be anything.
        yield from (item for item in listed if item.bounds or item.version or not line.is_code)
        if line.is_code:
            continue
        for sentence in sentences(text):
            if is_about_needs or _ABOUT_THIS_CODE.search(sentence):
                yield from _mentions(sentence, line.origin, is_imported)
        for name, versions in _BADGE.findall(line.text):
            yield from _mentions(f"{name} {_plain(unquote(versions).replace('_', ' '))}", line.origin, is_imported)


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=[a-z\d)`][.!]) +(?=[A-Z])", text)


@functools.cache
def known_package(spelled: str) -> str | None:
    """The index's name for a package that compat/ knows by this word."""
    name = canonicalize_name(spelled.replace(" ", "-"))
    if is_standard(name) or name in read_compat("readme.toml")["machine"]:
        return None
    return read_compat("readme.toml")["names"].get(name) or distribution_meant_by(name) or index_name(name)


def _plain(markup: str) -> str:
    text = re.sub(r"!\[[^\[\]]*\]\([^()]*\)|</?[A-Za-z][^<>]*>|https?://[^\s()]+", "", markup)
    text = html.unescape(re.sub(r"\[([^\[\]]*)\](?:\([^()]*\))?", r"\1", text))
    text = re.sub(r"[`\\$]|(?<!\.)\*+|(?<!\w)_+|_+(?!\w)|<3(?![.\d])", "", text)
    return " ".join(text.replace("\u2265", ">=").replace("\u2264", "<=").split())


def _items(text: str, origin: Origin, is_imported: Callable[[str], bool]) -> Iterator[Statement]:
    """The packages of a line that is nothing but a list."""
    label = _LABEL.match(text)
    pieces = [piece.strip(" .,;") for piece in _SEPARATOR.split(text[label.end() if label else 0 :])]
    items = [_ITEM.fullmatch(piece) for piece in pieces if piece]
    for item in filter(None, items):
        if item["name"].lower().rstrip("3") == PYTHON:
            continue
        name = known_package(item["name"])
        if name is None and item["clauses"] and _may_be_a_package(item["name"]) and is_imported(item["name"]):
            name = canonicalize_name(item["name"])
        # conda's list has thousands of ordinary words, such as "download", and anyone may publish those.
        is_meant = name and (name in known_distributions() or item["clauses"] or is_imported(name))
        if name and is_meant and (all(items) or item["clauses"] or item["number"]):
            yield _statement(name, item, origin)


def _may_be_a_package(word: str) -> bool:
    is_of_the_machine = word.lower() in read_compat("readme.toml")["machine"] or is_conda_only(word)
    is_elsewhere = word.lower().replace("-", "_") in imports_table()["not-on-the-index"]
    return not (" " in word or is_of_the_machine or is_elsewhere or is_standard(word))


def _mentions(text: str, origin: Origin, is_imported: Callable[[str], bool]) -> Iterator[Statement]:
    """The versions in a sentence. Only the torch family is sure to be needed because it is mentioned."""
    for mention in _MENTION.finditer(_VERSION_FIRST.sub(r"\3 \1\2", text)):
        word = canonicalize_name(mention["name"])
        if "." not in (mention["clauses"] or mention["number"]):
            continue
        name = PYTHON if word in (PYTHON, "python3") else known_package(word) or word
        if name == PYTHON or load_matrix().is_torch_family(name):
            yield _statement(name, mention, origin)
        elif _may_be_a_package(name) and is_imported(name):
            yield _statement(name, mention, origin)._replace(is_listed=False)


def _statement(name: str, match: re.Match[str], origin: Origin) -> Statement:
    written = re.sub(r"\s|v|\+\w+", "", (match["clauses"] or match["number"] or "").lower())
    number = re.sub(r"\.[x*]$", "", written.lstrip("="))
    if match["last"]:
        major, minor = match["last"].split(".")
        bounds = f">={number},<{major}.{int(minor) + 1}"
    elif match["or_later"]:
        bounds = f">={number}"
    elif re.fullmatch(r"[\d.]*", number):
        return Statement(name, origin, version=number if "." in number else "")
    else:
        bounds = written
    try:
        SpecifierSet(bounds)
    except InvalidSpecifier:
        return Statement(name, origin)
    tested = _TESTED.match(match.string, match.end("clauses")) if match["clauses"] else None
    return Statement(name, origin, bounds, tested[1] if tested else "")

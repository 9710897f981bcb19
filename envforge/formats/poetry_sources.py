"""Poetry's `[[tool.poetry.source]]`: the project's own indexes, and the packages that name one."""

from __future__ import annotations

from typing import Any

from packaging.utils import canonicalize_name

from envforge.core.requirements import PackageIndex
from envforge.formats.locations import split_url
from envforge.formats.pip_options import add_new
from envforge.formats.reading import Reading
from envforge.formats.toml_document import TomlDocument
from envforge.index.credentials import with_login_from_environment
from envforge.index.selection import folder_on_torch_index

_SOURCES = ("tool", "poetry", "source")


def apply_sources(document: TomlDocument, tables: list[tuple[str, ...]], reading: Reading) -> None:
    """`tables` are those of the dependencies. A source that is not explicit is searched before the default index."""
    inputs, sources = reading.inputs, {}
    for position, entry in enumerate(document.get(list, *_SOURCES)):
        if isinstance(entry, dict) and isinstance(entry.get("url"), str):  # PyPI's entry has none
            split_url(entry["url"], document.origin(*_SOURCES, "url", index=position))
            name = str(entry.get("name", ""))
            url = with_login_from_environment(entry["url"], f"POETRY_HTTP_BASIC_{name}")
            sources[name.lower()] = url, entry.get("priority") == "explicit"
    general = [url for url, is_explicit in sources.values() if not is_explicit]
    add_new(inputs.extra_index_urls, general)
    inputs.first_index |= bool(general)
    entries: list[tuple[str, Any]] = [item for table in tables for item in document.get(dict, *table).items()]
    for name, entry in entries:
        if isinstance(entry, dict) and (source := sources.get(str(entry.get("source")).lower())):
            package = canonicalize_name(name)
            if folder_on_torch_index(source[0]) is None or package == "torch":  # its companions follow it
                inputs.package_indexes.append(PackageIndex(package, *source))


def is_known_source(document: TomlDocument, name: object) -> bool:
    entries = (entry for entry in document.get(list, *_SOURCES) if isinstance(entry, dict))
    return str(name).lower() in {"pypi", *(str(entry.get("name")).lower() for entry in entries)}

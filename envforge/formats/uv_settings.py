"""What `[tool.uv]` and uv.toml say about a resolution. Each such setting is obeyed, or named in a warning."""

from __future__ import annotations

import dataclasses
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from envforge.core.errors import Origin
from envforge.core.host import relative_path
from envforge.core.requirements import PackageIndex, Requirement
from envforge.core.text import read_text
from envforge.formats import poetry
from envforge.formats.locations import file_url, is_url, split_url
from envforge.formats.pip_options import add_new, choose_format
from envforge.formats.reading import Reading
from envforge.formats.requirement import parse_marker
from envforge.formats.toml_document import TomlDocument
from envforge.index.credentials import with_login_from_environment
from envforge.index.selection import folder_on_torch_index

_TOOL_UV = ("tool", "uv")
_NEVER = Marker('python_version < "0"')
_LOCATION_KEYS = {"git", "rev", "tag", "branch", "subdirectory", "url", "path"}
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)?)?")
# Settings that change uv's choice of versions, each with the values under which envforge chooses alike.
_ALIKE: dict[str, tuple[str, ...]] = {
    "resolution": ("highest",),
    "prerelease": ("allow", "if-necessary", "if-necessary-or-explicit"),
    "index-strategy": ("first-index", "unsafe-best-match"),
    "exclude-newer-package": (),
    "dependency-metadata": (),
    "build-constraint-dependencies": (),
    "no-sources": (),
    "no-sources-package": (),
    "upgrade-package": (),
    "pip": (),
}


class UvSettings:
    """A project's settings. As in uv, a workspace's root speaks for its members, and uv.toml for pyproject.toml."""

    def __init__(self, project: TomlDocument, folder: Path, reading: Reading) -> None:
        self._project, self._folder, self._reading = project, folder, reading
        self._root, self._root_folder = _workspace_root(project, folder)
        self._table: tuple[str, ...]
        own_file = self._root_folder / "uv.toml"
        self._options, self._table = (_open(own_file), ()) if own_file.is_file() else (self._root, _TOOL_UV)

    def apply(self) -> None:
        """All but the sources, which `with_source` applies to each requirement."""
        self._apply_indexes()
        self._apply_limits()
        self._apply_formats()
        self._apply_cutoff()
        for key, alike in _ALIKE.items():
            if (value := self._value(key)) and value not in alike:
                self._warn_of(key)

    def _value(self, key: str) -> Any:
        return (self._options.get(dict, *self._table) if self._table else self._options.data).get(key)

    def _strings(self, key: str) -> list[str]:
        return [text for text, _ in self._options.strings(*self._table, key)]

    def _warn_of(self, key: str, fix: str = "say it with a constraint or an option of envforge's") -> None:
        message = f"uv's setting `{key}` is not obeyed, so the versions may differ from uv's"
        self._reading.warn("setting-ignored", message, self._options.origin(*self._table, key), fix)

    def _indexes(self) -> Iterator[dict[str, Any]]:
        """Highest priority first, with each `url` ready for use."""
        places = [(self._options, self._table, self._root_folder)]
        if self._project is not self._options:
            places.insert(0, (self._project, _TOOL_UV, self._folder))
        for document, table, folder in places:
            for position, entry in enumerate(document.get(list, *table, "index")):
                if not (isinstance(entry, dict) and isinstance(entry.get("url"), str)):
                    raise document.invalid("an index needs a `url`", *table, "index", hint='write url = "https://..."')
                url = _location(entry["url"], folder, document.origin(*table, "index", "url", index=position))
                yield {**entry, "url": with_login_from_environment(url, f"UV_INDEX_{entry.get('name', '')}")}

    def _apply_indexes(self) -> None:
        inputs, table = self._reading.inputs, self._table

        def located(key: str) -> list[str]:
            return [_location(url, self._root_folder, origin) for url, origin in self._options.strings(*table, key)]

        general = [entry for entry in self._indexes() if not entry.get("explicit")]
        simple = [entry for entry in general if entry.get("format") != "flat"]
        defaults = [entry["url"] for entry in simple if entry.get("default")]
        if url := self._options.get(str, *table, "index-url"):
            defaults.append(_location(url, self._root_folder, self._options.origin(*table, "index-url")))
        extras = [*(entry["url"] for entry in simple if not entry.get("default")), *located("extra-index-url")]
        inputs.index_url = inputs.index_url or next(iter(defaults), None)
        add_new(inputs.extra_index_urls, extras)
        add_new(inputs.find_links, [*(each["url"] for each in general if each not in simple), *located("find-links")])
        inputs.no_index |= self._options.get(bool, *table, "no-index")
        inputs.first_index |= bool(extras) and self._value("index-strategy") != "unsafe-best-match"

    def _apply_limits(self) -> None:
        def listed(key: str) -> Iterator[Requirement]:
            in_own_file = not self._table and self._value(key)
            for text, origin in self._options.strings(key) if in_own_file else self._root.strings(*_TOOL_UV, key):
                if requirement := self._reading.parse(text, origin, (self._root_folder,)):
                    if requirement.name is None:
                        raise self._root.invalid(f"each of {key} needs a package's name", *_TOOL_UV, key)
                    yield requirement

        inputs = self._reading.inputs
        for constraint in listed("constraint-dependencies"):
            self._reading.add(constraint, constraint=True)
        for override in listed("override-dependencies"):
            inputs.overrides += self.with_source(override)
        # To leave a package out is to override it with a requirement that never applies.
        for each in listed("exclude-dependencies"):
            inputs.overrides.append(dataclasses.replace(each, text=f"{each.name} ; {_NEVER}", marker=_NEVER))

    def _apply_formats(self) -> None:
        inputs = self._reading.inputs
        inputs.prereleases |= self._value("prerelease") == "allow"
        for key, chosen, other in (
            ("no-binary", inputs.no_binary, inputs.only_binary),
            ("no-build", inputs.only_binary, inputs.no_binary),
        ):
            choose_format([":all:"] if self._value(key) else self._strings(f"{key}-package"), chosen, other)

    def _apply_cutoff(self) -> None:
        if cutoff := self._value("exclude-newer"):
            if _MOMENT.fullmatch(str(cutoff)):
                self._reading.inputs.exclude_newer = str(cutoff)
            else:
                self._warn_of("exclude-newer", "write a date: a span of time would change the lock from day to day")

    def with_source(self, requirement: Requirement) -> list[Requirement]:
        """What takes the requirement's place. Nothing does for a path that is not on this machine."""
        for document, folder in ((self._project, self._folder), (self._root, self._root_folder)):
            table = document.get(dict, *_TOOL_UV, "sources")
            sources: dict[str | None, Any] = {canonicalize_name(name): each for name, each in table.items()}
            if requirement.name in sources and not requirement.url:
                source = sources[requirement.name]
                entries = source if isinstance(source, list) and source else [source]
                # On a machine where no entry applies, the requirement stands. Beside one that does, it adds no limit.
                found = [requirement] if any(isinstance(each, dict) and "marker" in each for each in entries) else []
                for entry in filter(self._is_chosen, entries):
                    found += self._from_entry(requirement, entry if isinstance(entry, dict) else {}, folder)
                return list(dict.fromkeys(found or ([] if any(map(self._is_chosen, entries)) else [requirement])))
        return [requirement]

    def _is_chosen(self, entry: object) -> bool:
        """An entry may be for one extra or group. One that names no index of ours is kept, for its warning."""
        if not isinstance(entry, dict) or ("index" in entry and self._index_named(entry["index"]) is None):
            return True
        chosen = {"extra": self._reading.extras, "group": self._reading.groups}
        return all(canonicalize_name(str(entry[key])) in names for key, names in chosen.items() if key in entry)

    def _index_named(self, name: object) -> dict[str, Any] | None:
        return next((entry for entry in self._indexes() if entry.get("name") == name), None)

    def _from_entry(self, requirement: Requirement, entry: dict[str, Any], folder: Path) -> list[Requirement]:
        assert requirement.name
        reading, marker = self._reading, parse_marker(str(entry.get("marker", "")), requirement.origin)
        if "index" in entry and (index := self._index_named(entry["index"])):
            if folder_on_torch_index(index["url"]) is None:
                is_explicit, is_flat = bool(index.get("explicit")), index.get("format") == "flat"
                own = PackageIndex(requirement.name, index["url"], is_explicit, marker)
                reading.inputs.package_indexes.append(own)
                add_new(reading.inputs.find_links, [index["url"]] if is_flat else [])
            elif requirement.name == "torch" and marker is None:  # its companions follow it
                reading.inputs.index_url = reading.inputs.index_url or index["url"]
            elif requirement.name == "torch":
                reading.inputs.package_indexes.append(PackageIndex("torch", index["url"], True, marker))
            return [requirement]
        if entry.get("workspace") is True and (member := self._member(requirement.name)):
            entry, folder = {"path": os.path.abspath(member), "editable": entry.get("editable", True)}, Path()
        location = {key: value for key, value in entry.items() if key not in ("editable", "marker", "extra", "group")}
        is_plain = location.keys() <= _LOCATION_KEYS and all(isinstance(value, str) for value in location.values())
        if not (is_plain and location.keys() & {"git", "url", "path"}):
            _warn_of_unread_source(requirement, reading)
            return [requirement]
        text = poetry.as_requirement(requirement.name, {**location, "extras": sorted(requirement.extras)})
        markers = [str(each) for each in (requirement.marker, marker) if each]
        text += f" ; {' and '.join(f'({each})' if markers[1:] else each for each in markers)}" if markers else ""
        located = reading.parse(text, requirement.origin, (folder,), editable=entry.get("editable") is True)
        return [located] if located else []

    def _member(self, name: str) -> Path | None:
        folders = [self._root_folder, *_members(self._root, self._root_folder)]
        named = {
            canonicalize_name(_open(each / "pyproject.toml").get(str, "project", "name")): each for each in folders
        }
        return named.get(canonicalize_name(name))


def apply_settings_here(reading: Reading) -> None:
    """For inputs that are no project. As in `uv pip`, the settings of the current folder hold for them."""
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return
    file = Path("pyproject.toml")
    text = read_text(file) if file.is_file() else ""
    if "tool.uv" in text or os.path.isfile("uv.toml"):
        settings = UvSettings(TomlDocument(text if "tool.uv" in text else "", str(file)), Path(), reading)
        settings.apply()
        written, reading.inputs.requirements = reading.inputs.requirements, []
        for requirement in written:
            reading.inputs.requirements += settings.with_source(requirement)


def _open(path: Path) -> TomlDocument:
    return TomlDocument(read_text(path), str(path))


def _members(root: TomlDocument, folder: Path) -> list[Path]:
    def matched(key: str) -> set[Path]:
        patterns = (pattern for pattern, _ in root.strings(*_TOOL_UV, "workspace", key))
        return {Path(path).resolve() for pattern in patterns for path in glob.glob(os.path.join(folder, pattern))}

    return sorted(path for path in matched("members") - matched("exclude") if (path / "pyproject.toml").is_file())


def _workspace_root(project: TomlDocument, folder: Path) -> tuple[TomlDocument, Path]:
    for parent in () if "workspace" in project.get(dict, *_TOOL_UV) else folder.resolve().parents:
        file = Path(relative_path(parent / "pyproject.toml"))
        if os.access(file, os.R_OK) and "workspace" in read_text(file):
            root = _open(file)
            if folder.resolve() in _members(root, file.parent):
                return root, file.parent
    return project, folder


def _location(written: str, folder: Path, origin: Origin) -> str:
    if not is_url(written):
        return file_url(folder / written)
    split_url(written, origin)
    return written


def _warn_of_unread_source(requirement: Requirement, reading: Reading) -> None:
    assert requirement.name
    findings = reading.inputs.findings
    for position, earlier in enumerate(findings):
        if earlier.rule == "source-ignored" and earlier.origin.file == requirement.origin.file:
            if requirement.name not in earlier.packages:
                packages, message = (*earlier.packages, requirement.name), f"{earlier.message}, {requirement.name}"
                findings[position] = dataclasses.replace(earlier, packages=packages, message=message)
            return
    message = (
        "a source in [tool.uv.sources] names no known index, workspace member, path or URL, "
        f"so these come from the index, as they would with pip: {requirement.name}"
    )
    reading.warn("source-ignored", message, requirement.origin, "correct it, or write `NAME @ URL`", requirement.name)

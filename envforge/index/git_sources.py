"""Where a git dependency's `[tool.uv.sources]` says that its own dependencies come from."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envforge.core.distributions import DirectSource, UnusableFile
from envforge.core.text import parse_toml, read_text
from envforge.core.url_variables import escaped, without_secrets


class Source(NamedTuple):
    """One entry of the table. Its fields are plain JSON."""

    package: str
    kind: str  # "url"; "inside", for a folder of the same repository; or "elsewhere", for an index or another folder
    place: str
    marker: str


def read_sources(checkout: Path, subdirectory: str | None) -> list[Source]:
    """The sources of a project in a checkout, with those of its workspace. Raises UnusableFile."""
    checkout = checkout.resolve()
    project = checkout / (subdirectory or "")
    above = (folder for folder in (project, *project.parents) if folder.is_relative_to(checkout))
    try:
        root = next((folder for folder in above if "workspace" in _uv_table(folder)), project)
        tables = {folder: _uv_table(folder) for folder in (root, project)}
        indexes = {index.get("name"): index["url"] for table in tables.values() for index in table.get("index", ())}
        written = {
            canonicalize_name(name): (entries if isinstance(entries, list) else [entries], folder)
            for folder, table in tables.items()
            for name, entries in table.get("sources", {}).items()
        }
        found = []
        for name, (entries, folder) in written.items():
            for entry in (entry for entry in entries if "group" not in entry):
                if "index" in entry:
                    kind, place = "elsewhere", str(indexes.get(entry["index"], entry["index"]))
                elif "git" in entry or "url" in entry:
                    kind, place = "url", _url_of(entry)
                else:
                    path = _member(name, root) if entry.get("workspace") else (folder / entry["path"]).resolve()
                    is_inside = path.is_dir() and path.is_relative_to(checkout)
                    kind, place = (
                        "inside" if is_inside else "elsewhere",
                        Path(os.path.relpath(path, checkout)).as_posix(),
                    )
                extra = f"extra == {entry['extra']!r}" if "extra" in entry and kind != "elsewhere" else ""
                found.append(Source(name, kind, place, _all_of([entry.get("marker", ""), extra])))
    except (AttributeError, KeyError, TypeError, ValueError, NotImplementedError) as error:
        raise UnusableFile("its [tool.uv.sources] cannot be read") from error
    return found


def at_kept_commits(pinned: DirectSource, sources: list[Source], kept: Mapping[str, str]) -> list[Source]:
    """A branch moves on. While the repository that names it stays at its locked commit, the branch does too."""
    if not kept.get(pinned.metadata.name, "").startswith(f"{pinned.url}@{pinned.commit}"):
        return sources

    def as_locked(source: Source) -> Source:
        locked = kept.get(source.package, "")
        is_same = locked and re.match(re.escape(locked.partition("#")[0].rpartition("@")[0]) + "($|[@#])", source.place)
        return source._replace(place=locked) if is_same else source

    return list(map(as_locked, sources))


def with_sources(
    pinned: DirectSource, sources: list[Source], located: Collection[str], is_in_use: Callable[[str], bool]
) -> DirectSource:
    """`pinned` with a URL for each dependency that has one, unless the user has `located` it. Raises UnusableFile.

    A repository may not add an index to the user's. So a source on an index that is not in use is only noted.
    """
    sources = [source for source in sources if source.package not in located]
    try:
        requires = tuple(line for text in pinned.metadata.requires for line in _relocated(text, pinned, sources))
    except InvalidRequirement as error:
        raise UnusableFile("its [tool.uv.sources] has a malformed URL or marker") from error
    unfollowed = tuple(
        (source.package, without_secrets(source.place), source.marker)
        for source in sources
        if source.kind == "elsewhere" and not is_in_use(source.place)
    )
    metadata = dataclasses.replace(pinned.metadata, requires=requires)
    return dataclasses.replace(pinned, metadata=metadata, unfollowed=unfollowed)


def _relocated(text: str, pinned: DirectSource, sources: list[Source]) -> Iterator[str]:
    needed = Requirement(text)
    own = [source for source in sources if source.package == canonicalize_name(needed.name) and not needed.url]
    for source in own:
        url = escaped(source.place)
        if source.kind == "inside":
            url = f"{pinned.url}@{pinned.commit}#subdirectory={quote(source.place)}"
        marker = _all_of([str(needed.marker or ""), source.marker])
        line = f"{needed.name}[{','.join(sorted(needed.extras))}] @ {quote(url, safe='%/:=&?~#+!,@${}')}"
        located = Requirement(line + f" ; {marker}" * bool(marker))
        if source.kind != "elsewhere":
            yield str(located)
    if all(source.marker or source.kind == "elsewhere" for source in own):
        yield text


def _all_of(markers: list[str]) -> str:
    return " and ".join(f"({marker})" for marker in markers if marker)


def _url_of(entry: dict[str, Any]) -> str:
    url: str = entry.get("url", "")
    if "git" in entry:
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        url = "git+" + re.sub(r"^([\w-]+@[^:/]+):", r"ssh://\1/", entry["git"]).removeprefix("git+")
        url += f"@{revision}" if revision else ""
    return url + (f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else "")


def _member(name: str, root: Path) -> Path:
    members = (folder for pattern in _uv_table(root)["workspace"].get("members", ()) for folder in _glob(root, pattern))
    for folder in (root, *members):
        if canonicalize_name(_document(folder).get("project", {}).get("name", "")) == name:
            return folder.resolve()
    raise KeyError(name)


def _glob(root: Path, pattern: str) -> list[Path]:
    return sorted(root.glob(pattern)) if Path(pattern).parts else []


def _uv_table(folder: Path) -> dict[str, Any]:
    return dict(_document(folder).get("tool", {}).get("uv", {}))


def _document(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    return parse_toml(read_text(file), file.name) if file.is_file() else {}

"""PEP 751's pylock.toml: a lock written and read back, or anyone's file read as pinned requirements."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urldefrag, urlsplit

import tomli_w
from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel, Pylock, PylockValidationError
from packaging.utils import canonicalize_name

from envforge.core.distributions import DistFile
from envforge.core.errors import InputError, Origin
from envforge.core.lock import ADAPTERS, Lock, LockedPackage
from envforge.core.text import parse_toml, without_credentials
from envforge.core.url_variables import without_secrets
from envforge.formats.locations import absolute, file_url, local_path, portable
from envforge.formats.lock_adapters import with_wheel
from envforge.formats.lock_header import damaged, field, header_table, lock_from_header, strings
from envforge.formats.lock_requirements import FIRST_WORDS, NEEDS_WHEEL
from envforge.formats.reading import Reading
from envforge.formats.toml_document import TomlDocument
from envforge.index.settings import default_index_url
from envforge.matrix.load import load_matrix

_SELECTION = re.compile(r'"([^"]*)" (not )?in (extras|dependency_groups)')
_PUBLIC_FILE = re.compile(r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/")  # on PyPI and its mirrors
_ALWAYS, _NEVER = 'python_version >= "0"', 'python_version < "0"'


def render_pylock(lock: Lock, *, folder: Path) -> str:
    lock, target = with_wheel(lock, folder / ADAPTERS), lock.target
    indexes = {
        "no-index": lock.no_index,
        "index-url": lock.index_url and portable(lock.index_url, folder),
        "extra-index-urls": [portable(url, folder) for url in lock.extra_index_urls],
        "find-links": [portable(url, folder) for url in lock.find_links],
    }
    document = {
        "lock-version": "1.0",
        "created-by": "envforge",
        "requires-python": f"=={target.python_minor}.*",
        "environments": [f"sys_platform == '{target.system}' and platform_machine == '{target.machine}'"],
        "tool": {"envforge": {**_filled(indexes), **header_table(lock, folder)}},
        "packages": [_package_table(package, folder) | _guard(package, lock) for package in lock.packages],
    }
    introduction = f"{FIRST_WORDS}. Install it with `envforge build` or `uv pip install -r`.\n"
    if lock.overlay:
        introduction += "# It is an overlay on the target's image: the CUDA libraries under its torch are left out.\n"
        introduction += (
            "# The image's own builds have a marker that never holds, so that installers leave them alone.\n"
        )
    if lock.remove:
        introduction += f"# A pylock file cannot remove packages. First run: uv pip uninstall {' '.join(lock.remove)}\n"
    if lock.adapters:
        introduction += f"{NEEDS_WHEEL}\n"
    return introduction + tomli_w.dumps(document)


def _guard(package: LockedPackage, lock: Lock) -> dict[str, str]:
    """To a pylock's installer, 2.11.0+cu128 is not 2.11.0: it would put the index's build in the image's place."""
    is_images_build = lock.overlay and package.preinstalled and load_matrix().is_torch_family(package.name)
    return {"marker": _NEVER} if is_images_build else {}


def _filled(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}


def _package_table(package: LockedPackage, folder: Path) -> dict[str, Any]:
    notes = _filled(
        {
            "via": list(package.via),
            "preinstalled": package.preinstalled,
            "replaces": package.replaces,
            "from-source": package.from_source,
        }
    )
    table: dict[str, Any] = {"name": package.name}
    if package.files:
        table["version"] = package.version
    else:
        notes["version"] = package.version  # PEP 751 forbids a source tree's version
    return {**table, **_source(package, folder), "tool": {"envforge": notes}}


def _source(package: LockedPackage, folder: Path) -> dict[str, Any]:
    if package.url is None:
        files = [{"name": file.filename, **_file_table(file, folder)} for file in package.files]
        return {"sdist": files[0]} if package.from_source else {"wheels": files}
    url, fragment = urldefrag(package.url)
    within = _filled({"subdirectory": parse_qs(fragment).get("subdirectory", [""])[0]})
    if url.startswith("git+"):
        repository, _, commit = url.removeprefix("git+").rpartition("@")
        return {"vcs": {"type": "git", "url": repository, "commit-id": commit, **within}}
    if package.files:
        return {"archive": {**_file_table(package.files[0]._replace(url=url), folder), **within}}
    return {"directory": {"path": portable(url, folder), "editable": package.editable, **within}}


def _file_table(file: DistFile, folder: Path) -> dict[str, Any]:
    key = "path" if local_path(file.url) else "url"
    return _filled({key: portable(file.url, folder), "size": file.size, "hashes": {"sha256": file.sha256}})


def parse_pylock(text: str, path: Path) -> Lock:
    origin = Origin(str(path))
    try:
        document = Pylock.from_dict(parse_toml(text, str(path)))
    except PylockValidationError as error:
        raise damaged(str(error), origin) from error
    table = field(dict(document.tool or {}), "envforge", dict, origin)
    folder = path.parent
    packages = [_locked(package, folder, origin) for package in document.packages]
    return dataclasses.replace(
        lock_from_header(table, packages, origin),
        no_index=bool(table.get("no-index")),
        index_url=absolute(field(table, "index-url", str, origin), folder) if "index-url" in table else None,
        extra_index_urls=tuple(absolute(url, folder) for url in strings(table, "extra-index-urls", origin)),
        find_links=tuple(absolute(url, folder) for url in strings(table, "find-links", origin)),
    )


def _locked(package: Package, folder: Path, origin: Origin) -> LockedPackage:
    notes = field({"envforge": {}, **(package.tool or {})}, "envforge", dict, origin)
    archives: list[PackageWheel | PackageSdist | PackageArchive] = [*(package.wheels or ())]
    archives += [file for file in (package.sdist, package.archive) if file]
    files = tuple(_dist_file(archive, folder) for archive in archives)
    url = None
    if direct := package.vcs or package.directory or package.archive:
        if package.vcs:
            url = f"git+{package.vcs.url}@{package.vcs.commit_id}"
        else:
            url = absolute(package.directory.path, folder) if package.directory else files[0].url
        url += f"#subdirectory={direct.subdirectory}" if direct.subdirectory else ""
    return LockedPackage(
        package.name,
        str(package.version) if package.version else field(notes, "version", str, origin),
        files,
        url=url,
        editable=bool(package.directory and package.directory.editable),
        via=strings(notes, "via", origin),
        preinstalled=bool(notes.get("preinstalled")),
        replaces=field(notes, "replaces", str, origin) if "replaces" in notes else None,
        from_source=bool(notes.get("from-source")),
    )


def _dist_file(archive: PackageWheel | PackageSdist | PackageArchive, folder: Path) -> DistFile:
    url = absolute(archive.url or archive.path or "", folder)
    filename = getattr(archive, "name", None) or url.rpartition("/")[2]
    return DistFile(filename, url, archive.hashes.get("sha256"), archive.size)


def read_pylock(text: str, file: str, folder: Path, reading: Reading) -> None:
    document = TomlDocument(text, file)
    try:
        lock = Pylock.from_dict(document.data)
    except PylockValidationError as error:
        entry = re.match(r"packages\[(\d+)\]", error.context or "")
        origin = document.origin("packages", index=int(entry[1])) if entry else Origin(file)
        message = f"this is not a valid pylock file: {without_secrets(str(error))}"
        raise InputError(
            "invalid-pylock", message, hint="write it again with the tool that made it", origin=origin
        ) from None
    reading.offered_extras.update(lock.extras or ())
    reading.offered_groups.update(map(canonicalize_name, lock.dependency_groups or ()))
    groups = {*reading.groups, *map(canonicalize_name, lock.default_groups or ())}
    for index, package in enumerate(lock.packages):
        marker = _marker(package, reading.extras, groups)
        if marker == _NEVER:
            continue
        text = package.name + _version_or_url(package, folder) + ("" if marker == _ALWAYS else f" ; {marker}")
        editable = bool(package.directory and package.directory.editable)
        origin = document.origin("packages", "name", index=index)
        if requirement := reading.parse(text, origin, (folder,), editable=editable):
            files = [file for file in (package.archive, package.sdist, *(package.wheels or ())) if file]
            hashes = tuple(f"sha256:{file.hashes['sha256']}" for file in files if "sha256" in file.hashes)
            shown = package.name if package.vcs and package.vcs.path else requirement.text
            urls = () if requirement.url else _private_files(package, folder)
            reading.add(dataclasses.replace(requirement, text=shown, hashes=hashes, file_urls=urls))


def _private_files(package: Package, folder: Path) -> tuple[str, ...]:
    """The URLs of a package's wheels and source archive, unless an index that envforge asks anyway serves them."""
    files = [file for file in (*(package.wheels or ()), package.sdist) if file]
    urls = tuple(file.url or file_url(folder / (file.path or "")) for file in files)
    if not urls or _PUBLIC_FILE.search(urls[0]) or load_matrix().is_torch_family(package.name):
        return ()
    on_default_index = urlsplit(urls[0]).netloc == urlsplit(without_credentials(default_index_url())).netloc != ""
    return () if on_default_index else urls


def _marker(package: Package, extras: Collection[str], groups: Collection[str]) -> str:
    """Decide the tests of extras and groups now: later steps know only the target's markers."""

    def decide(test: re.Match[str]) -> str:
        chosen = canonicalize_name(test[1]) in (extras if test[3] == "extras" else groups)
        return _ALWAYS if chosen != bool(test[2]) else _NEVER

    return _SELECTION.sub(decide, str(package.marker or _ALWAYS))


def _version_or_url(package: Package, folder: Path) -> str:
    if vcs := package.vcs:
        url = vcs.url or file_url(folder / (vcs.path or ""))
        return f" @ {vcs.type}+{url.removeprefix(vcs.type + '+')}@{vcs.commit_id}{_fragment(vcs.subdirectory)}"
    if directory := package.directory:
        return f" @ {_relative(Path(directory.path, directory.subdirectory or ''))}"
    if archive := package.archive:
        location = archive.url + _fragment(archive.subdirectory) if archive.url else _relative(Path(archive.path or ""))
        return f" @ {location}"
    return f"=={package.version}" if package.version else ""


def _fragment(subdirectory: str | None) -> str:
    return f"#subdirectory={subdirectory}" if subdirectory else ""


def _relative(path: Path) -> str:
    return str(path) if path.is_absolute() else f"./{path}"

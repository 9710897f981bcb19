"""Import the package lists that Google publishes for Colab: whole into the cache, or trimmed into compat/."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import tomli_w

from envforge.core.errors import InputError, Origin
from envforge.core.files import write_atomically
from envforge.core.text import read_text, without_credentials
from envforge.targets.colab import COLAB_TARGETS, colab_settings, download_path, recorded_images
from envforge.targets.facts import read_fact
from envforge.targets.freeze import parse_freeze

_IMAGE_NAME = re.compile(r"\d{4}\.\d{2}")
_HEADER = "# Written by `envforge targets update --from DIR --into compat/targets`. Do not edit.\n"
_LAYOUT_HINT = "--from takes a copy of googlecolab/backend-info, with its pip-freeze.*.txt and os-info-*.txt files"

#: The text at a URL, or None if there is nothing there.
FetchText = Callable[[str], "str | None"]


@dataclass(frozen=True)
class PackageList:
    """One image, as Google publishes it."""

    os: str
    python: str
    packages: dict[str, str]


def read_listings(source: str, fetch_text: FetchText) -> dict[str, PackageList]:
    """Target name -> its list, from a URL or a folder. Of a folder of images, the newest is read."""
    if not is_url(source) and (folders := image_folders(Path(source))):
        source = str(folders[-1])

    def read(file: str) -> tuple[str | None, str]:
        if is_url(source):
            url = f"{source.rstrip('/')}/{file}"
            return fetch_text(url), without_credentials(url)
        path = Path(source, file)
        return read_text(path) if path.is_file() else None, str(path)

    listings = {}
    for name, kind in COLAB_TARGETS.items():
        freeze, freeze_file = read(f"pip-freeze.{kind}.txt")
        if freeze is not None:
            packages = parse_freeze(freeze, freeze_file)
            if "torch" not in packages:
                raise _not_a_listing("this list has no torch, so it is not a whole Colab image", freeze_file)
            listings[name] = PackageList(*_os_and_python(*read(f"os-info-{kind}.txt")), packages)
    if not listings:
        raise _not_a_listing("there is no Colab package list here", without_credentials(source))
    return listings


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def image_folders(folder: Path) -> list[Path]:
    """`folder` if it is named as an image is (2026.07), else those inside it, oldest first."""
    if _IMAGE_NAME.fullmatch(folder.resolve().name):
        return [folder.resolve()]
    return sorted(path for path in folder.glob("*") if _IMAGE_NAME.fullmatch(path.name))


def store_download(name: str, listing: PackageList) -> None:
    """Make `listing` the default image, until an envforge comes that has recorded a newer one."""
    stored = {"date": datetime.date.today().isoformat(), "supersedes": recorded_images(name)[0], **asdict(listing)}
    write_atomically(download_path(name), json.dumps(stored))


def record_image(path: Path, listing: PackageList, wanted: Iterable[str]) -> PackageList:
    """Write an image's file for compat/, with only the `wanted` packages and the platform's pins."""
    if path.exists() and not read_text(path).startswith(_HEADER):
        raise InputError("would-overwrite", f"{path} was not written by envforge", hint="move it, or change --into")
    kept = {*wanted, *colab_settings()["platform-pins"]["names"]} & listing.packages.keys()
    trimmed = replace(listing, packages={name: listing.packages[name] for name in sorted(kept)})
    source = f"googlecolab/backend-info, image {path.stem}"
    write_atomically(path, _HEADER + tomli_w.dumps({"source": source, **asdict(trimmed)}))
    return trimmed


def _os_and_python(text: str | None, file: str) -> tuple[str, str]:
    lines = [line.strip() for line in (text or "").splitlines() if line.strip() and not line.startswith("#")]
    python = next((line.split()[1] for line in lines[1:] if line.startswith("Python ")), None)
    if python is None:
        raise _not_a_listing("this file is missing, or does not name an OS and then a Python", file)
    return read_fact("os", lines[0], Origin(file)), read_fact("python", python, Origin(file))


def _not_a_listing(message: str, file: str) -> InputError:
    return InputError("invalid-listing", message, hint=_LAYOUT_HINT, origin=Origin(file))

"""`envforge targets update --into`: record Colab's images in compat/."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import tomli_w

from envforge.commands.targets import StoredList, list_source
from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError
from envforge.core.files import write_atomically
from envforge.core.text import read_text
from envforge.targets.colab import PackageList, image_folders, is_url, read_listings

_HEADER = "# Written by `envforge targets update --from DIR --into compat/targets`. Do not edit.\n"


def record_images(source: str | None, into: Path, settings: IndexSettings) -> Iterator[StoredList]:
    """Write the list of every image in `source`, laid out as compat/targets is."""
    source = list_source(source, settings)
    folders = [] if is_url(source) else image_folders(Path(source))
    if not folders:
        hint = "give --from a folder named after its image, such as 2026.07, or a folder of such folders"
        raise InputError("invalid-listing", "--into needs each image's name, and the source gives none", hint=hint)
    images = {folder.name: read_listings(str(folder), lambda _: None) for folder in folders}
    for image, listings in images.items():
        for name, listing in listings.items():
            path = into / name / f"{image}.toml"
            record_image(path, listing)
            yield StoredList(name, image, listing, path)


def record_image(path: Path, listing: PackageList) -> None:
    if path.exists() and not read_text(path).startswith(_HEADER):
        raise InputError("would-overwrite", f"{path} was not written by envforge", hint="move it, or change --into")
    in_order = replace(listing, packages=dict(sorted(listing.packages.items())))
    source = f"googlecolab/backend-info, image {path.stem}"
    write_atomically(path, _HEADER + tomli_w.dumps({"source": source, **asdict(in_order)}))

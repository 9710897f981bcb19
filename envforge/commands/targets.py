"""What `targets update` does with the lists that it reads."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from envforge.index.client import Index
from envforge.targets.colab import LATEST, download_path
from envforge.targets.colab_lists import PackageList, read_listings, store_download


class Updated(NamedTuple):
    target: str
    image: str
    listing: PackageList
    path: Path


def update_cache(source: str, index: Index) -> Iterator[Updated]:
    """Keep the whole lists in the cache, where they become the default images."""
    for name, listing in read_listings(source, index.fetch_text).items():
        store_download(name, listing)
        yield Updated(name, LATEST, listing, download_path(name))

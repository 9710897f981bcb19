"""What `targets update` does with the lists that it reads."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from envforge.core.target import Target
from envforge.targets.colab import LATEST, download_path
from envforge.targets.colab_lists import PackageList, read_listings, store_download

if TYPE_CHECKING:
    from envforge.index.client import Index


class Updated(NamedTuple):
    target: str
    image: str
    listing: PackageList
    path: Path


def list_age(target: Target) -> int | None:
    """In days. None if the preinstalled list has no date."""
    date = target.preinstalled_date
    return None if date is None else max(0, (datetime.date.today() - date).days)


def update_cache(source: str, index: Index) -> Iterator[Updated]:
    """Keep the whole lists in the cache, where they become the default images."""
    for name, listing in read_listings(source, index.fetch_text).items():
        store_download(name, listing)
        yield Updated(name, LATEST, listing, download_path(name))

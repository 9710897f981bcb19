"""Pages on disk. A lock needs every version's number but one version's files, so the two are stored apart."""

from __future__ import annotations

import marshal
import zlib
from collections.abc import Callable

from envforge.core.distributions import DistFile
from envforge.index.cache import Cache
from envforge.index.releases import Packed, Page, page_of, unpack

_HEADS, _FILES = "page-heads", "page-files"


class PageStore:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def load(self, key: str, fetch_whole: Callable[[], Page]) -> Page | None:
        """`fetch_whole` is called if a version's files turn out to be damaged, or replaced by another process."""
        head = self._cache.read(_HEADS, key)
        if head is None:
            return None
        fetched, etag, base, spellings, spans = marshal.loads(head)

        def files(version: str) -> list[DistFile]:
            entries = self._cache.read_part(_FILES, key, *spans[version])
            return unpack(entries, base) if entries else fetch_whole().files(version)

        return Page(fetched, etag, spellings, files)

    def save(self, key: str, packed: Packed, base: str, now: float, etag: str | None) -> Page:
        page = page_of(packed, base, now, etag)
        spans, start = {}, 0
        for version, (_, entries) in packed.items():
            spans[version] = start, len(entries), zlib.crc32(entries)
            start += len(entries)
        self._cache.write(_FILES, key, b"".join(entries for _, entries in packed.values()))
        self._cache.write(_HEADS, key, marshal.dumps((now, etag, base, page.versions, spans)))
        return page

    def renew(self, key: str, page: Page, now: float) -> Page:
        """The source says that `page` has not changed."""
        if head := self._cache.read(_HEADS, key):
            _, etag, *rest = marshal.loads(head)
            if etag == page.etag:
                self._cache.write(_HEADS, key, marshal.dumps((now, etag, *rest)))
        return page._replace(fetched=now)

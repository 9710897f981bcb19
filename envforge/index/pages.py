"""Project pages: from the cache while they can be trusted, else from their source."""

from __future__ import annotations

import marshal
import math
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError
from envforge.core.reporting import Reporter
from envforge.index.cache import Cache
from envforge.index.network import Garbled, Network, Reply, local_path
from envforge.index.page_store import PageStore
from envforge.index.releases import Page, pack_versions, page_of
from envforge.index.simple import ACCEPT, SUFFIXES, Entry, link_entry, parse_listing
from envforge.index.work import Work

_FRESH_SECONDS = 600
_MAX_PAGE_BYTES = 128 << 20


class PageSource(NamedTuple):
    url: str  # no credentials
    flat: bool = False  # a find-links location: one list for all projects
    optional: bool = False  # PyTorch's index: 403 means "no such project", and it is not worth a long wait

    def page_url(self, name: str) -> str:
        return self.url if self.flat else f"{self.url.rstrip('/')}/{name}/"


class _Listing(NamedTuple):
    base: str
    entries: list[Entry]
    etag: str | None = None


def is_fresh(fetched: float, settings: IndexSettings) -> bool:
    return settings.offline or (not settings.refresh and 0 <= time.time() - fetched < _FRESH_SECONDS)


class Pages:
    def __init__(self, settings: IndexSettings, network: Network, cache: Cache, work: Work, reporter: Reporter) -> None:
        self._settings, self._network, self._store = settings, network, PageStore(cache)
        self._work, self._reporter = work, reporter
        self._stored: dict[tuple[PageSource, str], Page | None] = {}
        self._fetched: dict[tuple[PageSource, str], Page] = {}

    def at_hand(self, source: PageSource, name: str, *, any_age: bool = False) -> Page | None:
        """The page, if it can be had without the network."""
        if page := self._fetched.get((source, name)):
            return page
        if local_path(source.url) or (source.flat and source.url.partition("#")[0].endswith(SUFFIXES)):
            return self.fetch(source, name)
        page = self._load(source, name)
        trusted = page and (is_fresh(page.fetched, self._settings) or (any_age and not self._settings.refresh))
        return page if trusted else None

    def fetch(self, source: PageSource, name: str) -> Page:
        """The page as it is now. Its source is asked once a run."""
        page = self._work.once(("page", source, name), partial(self._fetch, source, name))
        self._fetched[source, name] = page
        return page

    def _load(self, source: PageSource, name: str) -> Page | None:
        if (source, name) not in self._stored:
            fetch = partial(self._fetch, source, name, whole=True)
            repair = partial(self._work.once, ("whole page", source, name), fetch)
            self._stored.setdefault((source, name), self._store.load(_cache_key(source, name), repair))
        return self._stored[source, name]

    def _fetch(self, source: PageSource, name: str, *, whole: bool = False) -> Page:
        url = source.page_url(name)
        if path := local_path(url):
            listed = _local_listing(path, source)
            return page_of(pack_versions(name, listed.entries), listed.base, math.inf)
        if source.flat and url.partition("#")[0].endswith(SUFFIXES):
            return page_of(pack_versions(name, [link_entry({"href": url})]), url, math.inf)
        if not self._settings.offline:
            self._reporter.status(f"Looking up {name}")
        old = None if whole or source.flat or self._settings.refresh else self._load(source, name)
        ask = partial(self._ask, source, url, old.etag if old else None)
        listing = self._work.once(("links", url), ask) if source.flat else ask()
        key = _cache_key(source, name)
        if listing:
            return self._store.save(key, pack_versions(name, listing.entries), listing.base, time.time(), listing.etag)
        assert old, "only a request with an ETag accepts 304"
        return self._store.renew(key, old, time.time())

    def _ask(self, source: PageSource, url: str, etag: str | None) -> _Listing | None:
        """None when the page still has `etag`."""
        missing = () if source.flat else (403, 404, 410) if source.optional else (404, 410)

        def consume(reply: Reply) -> _Listing | None:
            body, landed = reply.read(_MAX_PAGE_BYTES), reply.url.partition("?")[0]
            if reply.status == 200:
                # httpx does not notice a gzip stream that ends early.
                may_be_cut = not reply.is_framed or "content-encoding" in reply.headers
                return _Listing(*parse_listing(body, landed, may_be_cut=may_be_cut), reply.headers.get("etag"))
            if reply.status == 304:
                return None
            if url.split("/")[-2] not in canonicalize_name(landed):
                raise Garbled(f"it redirects to {landed}, which answers HTTP {reply.status}")
            return _Listing(url, [])

        headers = {"Accept": ACCEPT, "Accept-Encoding": "gzip", **({"If-None-Match": etag} if etag else {})}
        also = (*missing, 304) if etag else missing
        return self._network.get(url, consume, headers=headers, also=also, impatient=source.optional)


def _cache_key(source: PageSource, name: str) -> str:
    return f"{marshal.version} {source.page_url(name)} {name} {source.optional}"


def _local_listing(path: Path, source: PageSource) -> _Listing:
    try:
        if not source.flat and path.parent.is_dir() and not path.exists():
            return _Listing(path.as_uri(), [])
        if not source.flat and (path / "index.html").exists():
            path /= "index.html"
        if path.is_dir() or path.name.endswith(SUFFIXES):
            files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
            entries = [{"filename": file.name, "url": file.as_uri(), "size": file.stat().st_size} for file in files]
            return _Listing(path.as_uri(), entries)
        return _Listing(*parse_listing(path.read_bytes(), path.as_uri()))
    except (OSError, Garbled) as error:
        raise InputError(
            "unreadable-index",
            f"cannot list the packages in {source.url}: {getattr(error, 'strerror', error)}",
            hint="an index or find-links location is an http(s) URL, a folder or an HTML file",
        ) from error

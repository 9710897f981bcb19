"""One GET, with redirects and retries. Importing this module imports httpx."""

from __future__ import annotations

import base64
import contextlib
import email.utils
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

import httpx

from envforge.core.about import __version__
from envforge.core.errors import InputError, NetworkError
from envforge.core.reporting import Reporter
from envforge.core.text import without_credentials
from envforge.index.connections import Connections
from envforge.index.credentials import Credentials
from envforge.index.network import Garbled, Reply
from envforge.index.pip_config import pip_settings

T = TypeVar("T")

_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 60.0
_IMPATIENT_SECONDS = 4.0
_MAX_REDIRECTS = 10
_CHECK_NETWORK = "check the network, the proxy and the index's URL; --offline uses only the cache"
_CHECK_URL = "check the URL; if the index has removed this file, `lock --upgrade` reads its pages afresh"
_CHECK_LOGIN = "put a valid login in the URL (https://USER:TOKEN@HOST/...) or in ~/.netrc"


class _Busy(Exception):
    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"HTTP {response.status_code}")
        self.pause = _retry_after(response.headers.get("retry-after", ""))


class Transport:
    def __init__(self, credentials: Credentials, reporter: Reporter, closed: threading.Event) -> None:
        pip = pip_settings()
        self._credentials, self._reporter, self._closed = credentials, reporter, closed
        credentials.take_from_pip(pip)
        self._timeout = _number(pip, "timeout", 15) or None
        self._retries = int(_number(pip, "retries", 4))
        self._connections = Connections(pip)
        self._lock = threading.Lock()
        self._running = 0

    def get(
        self,
        url: str,
        consume: Callable[[Reply], T],
        headers: Mapping[str, str],
        statuses: Collection[int],
        impatient: bool,
    ) -> T:
        timeout = min(self._timeout or math.inf, _IMPATIENT_SECONDS) if impatient else self._timeout
        longest_pause = _IMPATIENT_SECONDS if impatient else _LONGEST_PAUSE
        tries = 0
        while True:
            tries += 1
            response = None
            try:
                with self._in_use(), contextlib.closing(self._follow(url, headers, timeout)) as response:
                    return consume(self._reply(url, response, statuses))
            except (httpx.RequestError, httpx.InvalidURL, Garbled, _Busy) as error:
                reason, hint, retries = _diagnose(error)
                pause = max(_FIRST_PAUSE * 2 ** (tries - 1), error.pause if isinstance(error, _Busy) else 0)
                if tries > min(self._retries, retries, 1 if impatient else math.inf) or pause > longest_pause:
                    message, status = f"cannot fetch {url}: {reason}", response.status_code if response else None
                    raise NetworkError("network", message, hint=hint, url=url, status=status) from error
                if not self._closed.is_set():
                    self._reporter.status(f"Trying {url} again: {reason}")
                if self._closed.wait(pause):
                    raise NetworkError("closed", "the index client is closed", url=url) from error

    def close(self) -> None:
        """Close the sockets now or, if abandoned requests still hold some, when the last of them ends."""
        with self._lock:
            if not self._running:
                self._connections.close()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
            if self._closed.is_set():
                self.close()

    def _follow(self, location: str, headers: Mapping[str, str], timeout: float | None) -> httpx.Response:
        url = httpx.URL(location)
        for _ in range(_MAX_REDIRECTS):
            if url.scheme not in ("http", "https") or not url.host:
                raise httpx.InvalidURL("it does not lead to an http or https address")
            sent = {"User-Agent": f"envforge/{__version__}", "Accept-Encoding": "identity", "Accept": "*/*", **headers}
            # Looked up for every hop, so that a login never follows a redirect to another origin.
            if login := self._credentials.login_for(str(url), redirected_from=location):
                sent["Authorization"] = "Basic " + base64.b64encode(":".join(login).encode()).decode()
            request = httpx.Request("GET", url, headers=sent, extensions={"timeout": httpx.Timeout(timeout).as_dict()})
            response = self._connections.pool_for(url).handle_request(request)
            response.request = request
            if not response.has_redirect_location:
                return response
            response.close()
            url = httpx.URL(self._credentials.take(str(url.join(response.headers["location"]))))
        raise httpx.TooManyRedirects("it redirects in a loop")

    def _reply(self, url: str, response: httpx.Response, statuses: Collection[int]) -> Reply:
        status = response.status_code
        if status in statuses:
            return Reply(str(response.url), status, response.headers, self._chunks(response))
        if status in (408, 425, 429) or status >= 500:
            raise _Busy(response)
        if status in (401, 403):
            raise NetworkError(
                "unauthorized", f"{url} refuses access (HTTP {status})", hint=_CHECK_LOGIN, url=url, status=status
            )
        hint = _CHECK_URL if status in (404, 410) else _CHECK_NETWORK
        raise NetworkError("http-status", f"cannot fetch {url}: HTTP {status}", hint=hint, url=url, status=status)

    def _chunks(self, response: httpx.Response) -> Iterator[bytes]:
        for chunk in response.iter_bytes():
            if self._closed.is_set():
                raise NetworkError("closed", "the index client is closed", url=str(response.url))
            yield chunk


def _diagnose(error: Exception) -> tuple[str, str, float]:
    """The reason, a hint, and the most retries that are worth making."""
    reason = without_credentials(str(error)) or "the connection broke"
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return reason, "set PIP_CERT or SSL_CERT_FILE to a bundle that holds this server's authority", 0
    if isinstance(error, httpx.InvalidURL | httpx.TooManyRedirects):
        return reason, _CHECK_NETWORK, 0
    if isinstance(error, Garbled):
        return reason, f"a proxy or a login page may be in the way; if the server needs a login, {_CHECK_LOGIN}", 1
    if isinstance(error, httpx.TimeoutException):
        return "it timed out", f"PIP_TIMEOUT sets the seconds to wait; {_CHECK_NETWORK}", 2
    if isinstance(error, _Busy):
        return reason, "the server is busy or down: try again later; --offline uses only the cache", math.inf
    return reason, _CHECK_NETWORK, math.inf


def _retry_after(value: str) -> float:
    if value.isdecimal():
        return float(value)
    try:
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0


def _number(pip: dict[str, str], name: str, default: float) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(pip.get(name, default))) < 1e9:
            return value
    raise InputError(
        "invalid-pip-config",
        f"pip's `{name}` setting is {pip[name]!r}",
        hint=f"set PIP_{name.upper()}, or `{name}` in pip.conf, to a number that is not negative",
    )

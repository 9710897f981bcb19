"""Keep passwords apart from URLs, and give each one only to the origin it was written for."""

from __future__ import annotations

import contextlib
import os
import re
from functools import cached_property
from itertools import takewhile
from urllib.parse import quote, unquote, urlsplit

from envforge.core.errors import InputError
from envforge.core.text import without_credentials

Login = tuple[str, str]
_Origin = tuple[str, str, int]


class Credentials:
    def __init__(self) -> None:
        self._known: dict[_Origin, dict[str, Login]] = {}

    def take(self, url: str) -> str:
        """Remember the login in `url`, and return the URL without it."""
        if not url.lower().startswith(("http://", "https://")):
            return url
        origin, parts = _origin(url), urlsplit(url)
        if "@" not in parts.netloc:
            return url
        login = (unquote(parts.username or ""), unquote(parts.password or ""))
        self._known.setdefault(origin, {}).setdefault(parts.path.rstrip("/"), login)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def take_from_pip(self, pip: dict[str, str]) -> None:
        """A lock or an input names its index without the login, which pip's settings may hold."""
        for url in f"{pip.get('index-url', '')} {pip.get('extra-index-url', '')}".split():
            with contextlib.suppress(InputError):  # an index that is not in use may be misspelt
                self.take(url)

    def login_for(self, url: str, *, redirected_from: str | None = None) -> Login | None:
        """Of an origin's logins, the one given for the most similar path; else the host's entry in .netrc."""
        origin = _origin(url)
        if login := self._given(url):
            return login
        first = _origin(redirected_from or url)
        if redirected_from and first != origin and first[1] == origin[1]:
            # .netrc names no port or scheme, so it would hand the login to another server, or over plain http.
            is_upgrade = (first[0], first[2], origin[0], origin[2]) == ("http", 80, "https", 443)
            return self.login_for(redirected_from) if is_upgrade else None
        return self._netrc.get(origin[1])

    def put_back(self, url: str) -> str:
        """`url` with the login taken for its origin, unless it has its own."""
        if not url.lower().startswith(("http://", "https://")) or self.take(url) != url:
            return url
        login = self._given(url)
        return url.replace("://", f"://{':'.join(quote(part, safe='') for part in login)}@", 1) if login else url

    def _given(self, url: str) -> Login | None:
        logins, folders = dict(self._known.get(_origin(url), {})), urlsplit(url).path.split("/")

        def shared_folders(path: str) -> int:
            return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(path.split("/"), folders, strict=False))))

        return logins[max(logins, key=shared_folders)] if logins else None

    @cached_property
    def _netrc(self) -> dict[str, Login]:
        import netrc

        try:
            hosts = netrc.netrc(os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")).hosts
        except (OSError, UnicodeError, netrc.NetrcParseError):
            return {}
        return {host.lower(): (user or account or "", secret or "") for host, (user, account, secret) in hosts.items()}


def with_login_from_environment(url: str, prefix: str) -> str:
    """`url` with the login in PREFIX_USERNAME and PREFIX_PASSWORD, unless it has its own."""
    prefix = re.sub(r"\W", "_", prefix).upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    return re.sub(r"^(https?://)(?![^/]*@)", rf"\g<1>{user}:{password}@", url) if user or password else url


def _origin(url: str) -> _Origin:
    try:
        parts = urlsplit(url)
        if parts.hostname:
            return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    # An unescaped password hides where the host begins, so nothing before the last @ is shown.
    raise InputError(
        "invalid-url",
        f"{without_credentials(url).rpartition('@')[2]} is not a valid URL",
        hint="check the host and port, and percent-encode any /, # or ? in a password",
    )

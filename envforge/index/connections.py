"""Connection pools, with the proxy and the certificates that pip would use."""

from __future__ import annotations

import os
import ssl
import threading
import urllib.request

import httpx

from envforge.core.errors import InputError
from envforge.index.settings import certificate_bundle, proxy_url


class Connections:
    """HTTP/1.1 only: httpx's HTTP/2 connection is not safe to share between threads."""

    def __init__(self, pip: dict[str, str]) -> None:
        self._pip = pip
        self._lock = threading.Lock()
        self._pools: dict[tuple[str, bytes], httpx.HTTPTransport] = {}
        self._contexts: dict[bool, ssl.SSLContext] = {}

    def pool_for(self, url: httpx.URL) -> httpx.HTTPTransport:
        with self._lock:
            key = (url.scheme, url.netloc)
            if key not in self._pools:
                self._pools[key] = self._new_pool(url)
            return self._pools[key]

    def close(self) -> None:
        with self._lock:
            for pool in self._pools.values():
                pool.close()

    def _new_pool(self, url: httpx.URL) -> httpx.HTTPTransport:
        trusted = {url.host, url.netloc.decode()} & set(self._pip.get("trusted-host", "").lower().split())
        verify = url.scheme == "https" and not trusted
        if verify not in self._contexts:
            self._contexts[verify] = self._new_context(verify)
        try:
            return httpx.HTTPTransport(verify=self._contexts[verify], proxy=self._proxy_for(url))
        except (ValueError, ImportError, httpx.InvalidURL):
            raise InputError(
                "invalid-proxy",
                "the proxy setting cannot be used",
                hint="set HTTPS_PROXY or pip's `proxy` to http://HOST:PORT; SOCKS needs the socksio package",
            ) from None

    def _proxy_for(self, url: httpx.URL) -> str | None:
        proxy = self._pip.get("proxy")
        if not proxy and not urllib.request.proxy_bypass(url.netloc.decode()):
            proxies = urllib.request.getproxies()
            proxy = proxies.get(url.scheme) or proxies.get("all")
        return proxy_url(proxy) if proxy else None

    def _new_context(self, verify: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        path = certificate_bundle(self._pip)
        try:
            if not verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif path and os.path.isdir(path):
                context.load_verify_locations(capath=path)
            elif path:
                context.load_verify_locations(path)
            else:
                import certifi

                context.load_default_certs()
                context.load_verify_locations(certifi.where())
            if path := self._pip.get("client-cert"):
                context.load_cert_chain(os.path.expanduser(path), password="")
        except OSError as error:
            raise InputError(
                "invalid-certificate",
                f"cannot load the certificates in {path}: {error.strerror}",
                hint="check pip's `cert` and `client-cert`, REQUESTS_CA_BUNDLE and SSL_CERT_FILE",
            ) from error
        return context

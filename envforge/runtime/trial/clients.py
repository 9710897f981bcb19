"""Hook Python's HTTP clients, so that a request which writes is answered here and never sent."""

import contextlib
import functools
import io
import json
import sys
import threading
from typing import Any, Iterator  # noqa: UP035 (Python 3.8 cannot subscript the one in collections.abc)

from .patching import AfterImport, Function, replace
from .writes import Answer, Writes


class _ThreadVariable(threading.local):
    """Python 3.6 has no ContextVar, which also follows a request into the tasks that it starts."""

    value = False

    def get(self, default: bool) -> bool:
        return self.value

    def set(self, value: bool) -> None:
        self.value = value


# Set while a request that was let through is on its way down to its socket.
_approved: Any = _ThreadVariable()
if sys.version_info >= (3, 7):  # noqa: UP036
    import contextvars

    _approved = contextvars.ContextVar("approved")


def is_approved() -> bool:
    return bool(_approved.get(False))


def answer_writes(writes: Writes, imports: AfterImport) -> None:
    """Hook each client when it is imported. requests and boto3 send through urllib3, and urllib through http.client."""
    hooks = {"http.client": _http_client, "urllib3": _urllib3, "httpx": _httpx, "httpx2": _httpx, "aiohttp": _aiohttp}
    for module, hook in hooks.items():
        imports.add(module, functools.partial(hook, writes))
    imports.add("urllib.request", functools.partial(replace, "FTPHandler.ftp_open", _approving))


@contextlib.contextmanager
def _approval(is_given: bool = True) -> Iterator[None]:
    earlier = is_approved()
    _approved.set(is_given)
    try:
        yield
    finally:
        _approved.set(earlier)


def _approving(send: Function) -> Function:
    return _approval()(send)


def _is_upgrade(headers: Any) -> bool:
    """Whether the request opens a websocket, whose messages no hook sees."""
    return any(str(name).lower() == "upgrade" for name in dict(headers or {}))


def _address(scheme: str, host: str, port: Any, target: str) -> str:
    return target if "://" in target.partition("?")[0] else f"{scheme}://{host}:{port}{target}"


class _AnsweringSocket:
    """Stands in for a connection: it drops what is sent, and holds the answer."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def makefile(self, *arguments: Any, **keywords: Any) -> io.BytesIO:
        return io.BytesIO(self._answer.as_http())

    def sendall(self, *arguments: Any) -> None:
        pass

    settimeout = close = sendall


def _http_client(writes: Writes, client: Any) -> None:
    request, putrequest = client.HTTPConnection.request, client.HTTPConnection.putrequest

    def divert(connection: Any, method: str, url: str, headers: Any = None, body: Any = None) -> None:
        if is_approved():
            return
        scheme = "https" if connection.default_port == client.HTTPS_PORT else "http"
        answer = writes.answer(method, _address(scheme, connection.host, connection.port, url), headers, body)
        if answer:
            connection.close()
            connection.sock = _AnsweringSocket(answer)

    def whole(self: Any, method: str, url: str, body: Any = None, headers: Any = None, **keywords: Any) -> Any:
        divert(self, method, url, headers, body)
        return _approving(request)(self, method, url, body, headers or {}, **keywords)

    def in_pieces(self: Any, method: str, url: str, *arguments: Any, **keywords: Any) -> Any:
        divert(self, method, url)
        return putrequest(self, method, url, *arguments, **keywords)

    client.HTTPConnection.request, client.HTTPConnection.putrequest = whole, in_pieces
    replace("HTTPConnection.connect", _approving, client)


def _urllib3(writes: Writes, urllib3: Any) -> None:
    send = urllib3.HTTPConnectionPool.urlopen

    def urlopen(
        self: Any, method: str, url: str, body: Any = None, headers: Any = None, *rest: Any, **options: Any
    ) -> Any:
        answer = writes.answer(method, _address(self.scheme, self.host, self.port, url), headers, body)
        if answer is None:
            return _approving(send)(self, method, url, body, headers, *rest, **options)
        preload = options.get("preload_content", True)
        return urllib3.HTTPResponse(io.BytesIO(answer.body), answer.headers, answer.status, preload_content=preload)

    urllib3.HTTPConnectionPool.urlopen = urlopen


def _httpx(writes: Writes, httpx: Any) -> None:
    if not hasattr(httpx.Client, "_send_single_request"):  # releases of 2020
        return
    send, send_async = httpx.Client._send_single_request, httpx.AsyncClient._send_single_request

    def response_to(request: Any) -> Any:
        answer = writes.answer(request.method, str(request.url), request.headers, getattr(request, "_content", None))
        return answer and httpx.Response(answer.status, headers=answer.headers, content=answer.body, request=request)

    def single(self: Any, request: Any, *arguments: Any, **keywords: Any) -> Any:
        with _approval(not _is_upgrade(request.headers)):
            return response_to(request) or send(self, request, *arguments, **keywords)

    async def single_async(self: Any, request: Any, *arguments: Any, **keywords: Any) -> Any:
        with _approval(not _is_upgrade(request.headers)):
            return response_to(request) or await send_async(self, request, *arguments, **keywords)

    httpx.Client._send_single_request, httpx.AsyncClient._send_single_request = single, single_async


def _aiohttp(writes: Writes, aiohttp: Any) -> None:
    send = aiohttp.ClientSession._request

    async def request(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        url = self._build_url(str_or_url) if hasattr(self, "_build_url") else str_or_url
        body = options.get("data") if options.get("json") is None else json.dumps(options["json"], default=str)
        answer = writes.answer(method, str(url), options.get("headers"), body)
        with _approval(not _is_upgrade(options.get("headers"))):
            return await (_served(answer, aiohttp) if answer else send(self, method, str_or_url, **options))

    aiohttp.ClientSession._request = request


async def _served(answer: Answer, aiohttp: Any) -> Any:
    """Fetch the answer from a server that lasts for one request, since aiohttp has no way to build a response."""
    import asyncio

    async def reply(reader: Any, writer: Any) -> None:
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer.as_http())
        writer.close()

    server: Any = await asyncio.start_server(reply, "127.0.0.1", 0)
    try:
        async with aiohttp.ClientSession() as session:
            response = await session.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
            await response.read()
            return response
    finally:
        server.close()

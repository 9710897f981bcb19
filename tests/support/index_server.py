"""A real package index on 127.0.0.1, with switches for what indexes differ in and for what goes wrong with them."""

import base64
import contextlib
import hashlib
import html
import io
import json
import re
import socket
import struct
import threading
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from support.wheels import make_sdist, make_wheel

JSON_TYPE = "application/vnd.pypi.simple.v1+json"


class Request(NamedTuple):
    method: str
    path: str  # unquoted
    headers: dict  # lower-case names


@dataclass
class ServedFile:
    """Change a field to make the index lie: `sha256` and `metadata` are served as they stand."""

    filename: str
    path: str
    url: str
    data: bytes
    sha256: str
    size: int
    metadata: bytes | None
    requires_python: str | None
    yanked: str | bool | None
    uploaded: str | None


@dataclass
class _Fault:
    pattern: str
    kind: int | str
    times: float
    headers: dict


class LoopbackIndex:
    """Every switch is an attribute too, and may be changed while the server runs.

    `metadata_files` is True, False, or "old" for only PEP 658's first attribute name. `ranges` is True, False (a Range
    is ignored) or "no-suffix" (`bytes=-N` is refused). `auth` is (user, password). `tls` is a server's SSLContext.
    `style="torch"` behaves as PyTorch's index does. `static` maps further paths to bytes.
    """

    def __init__(
        self,
        *,
        style="pypi",
        json=True,
        metadata_files=False,
        ranges=True,
        hashes=True,
        etags=False,
        absolute_links=False,
        auth=None,
        tls=None,
    ):
        self.torch = style == "torch"
        self.json = json and not self.torch
        self.metadata_files, self.ranges, self.hashes, self.etags = metadata_files, ranges, hashes, etags
        self.absolute_links, self.auth, self._tls = absolute_links, auth, tls
        self.requests, self.static = [], {}
        self._pages, self._files, self._faults, self._connections = {}, {}, [], []
        self._stopped, self._lock = threading.Event(), threading.Lock()

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.origin = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        self._root = "/whl" if self.torch else "/simple"
        self.url = self.origin + self._root
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        socket.create_connection(self._listener.getsockname()).close()
        self._acceptor.join()
        self._listener.close()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def add(
        self,
        name,
        version,
        *,
        requires=(),
        requires_python=None,
        extras=(),
        tag="py3-none-any",
        files=None,
        sdist=False,
        **listing,
    ):
        """Publish a wheel, or with `sdist` (True or "dynamic") only a source archive. See `add_file` for the rest."""
        fields = {"requires": requires, "requires_python": requires_python, "extras": extras, "files": files}
        if sdist:
            filename, data = make_sdist(name, version, dynamic=sdist == "dynamic", **fields)
        else:
            filename, data = make_wheel(name, version, tag=tag, **fields)
        return self.add_file(name, filename, data, requires_python=requires_python, **listing)

    def add_file(
        self, name, filename, data, *, requires_python=None, yanked=None, uploaded=None, size=None, variant=None
    ):
        """`size` overrides the advertised size; `variant` is a folder of the index, such as "cu126"."""
        folder = f"{self._root}/{variant}" if variant else self._root
        path = f"{folder if self.torch else '/files'}/{filename}"
        served = ServedFile(
            filename,
            path,
            self.origin + quote(path),
            data,
            hashlib.sha256(data).hexdigest(),
            len(data) if size is None else size,
            _wheel_metadata(data),
            requires_python,
            yanked,
            uploaded,
        )
        self._files[path] = served
        self._pages.setdefault(f"{folder}/{canonicalize_name(name)}/", {})[filename] = served
        return served

    def fail(self, pattern, kind, *, times=float("inf"), headers=None):
        """Answer paths matching `pattern` with a status code, or "reset", "stall", "truncate", "login" or "garbage".

        "cut" is "truncate" without a Content-Length, so that HTTP itself notices nothing.
        """
        self._faults.append(_Fault(pattern, kind, times, headers or {}))

    def heal(self):
        self._faults.clear()

    def paths(self, pattern=""):
        return [request.path for request in self.requests if re.search(pattern, request.path)]

    def _accept(self):
        while True:
            connection, address = self._listener.accept()
            if self._stopped.is_set():
                connection.close()
                return
            self._connections.append(connection)
            threading.Thread(target=self._serve, args=(connection, address), daemon=True).start()

    def _serve(self, connection, address):
        with connection, contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._tls.wrap_socket(connection, server_side=True) if self._tls else connection as stream:
                _Handler(stream, address, self)

    def _take_fault(self, path):
        with self._lock:
            for fault in self._faults:
                if fault.times > 0 and re.search(fault.pattern, path):
                    fault.times -= 1
                    return fault
        return None

    def _answer(self, request):
        path = request.path
        if self.auth and request.headers.get("authorization") != _basic(*self.auth):
            return 401, {"WWW-Authenticate": 'Basic realm="index"'}, b""
        if path in self._pages:
            return self._page(request)
        if path == f"{self._root}/" and not self.torch:
            return 200, {"Content-Type": "text/html"}, b"<html></html>"
        if path in self._files:
            return self._bytes(self._files[path].data, request.headers.get("range"))
        if path in self.static:
            return 200, {"Content-Type": "text/html" if path.endswith("/") else "text/plain"}, self.static[path]
        wheel = self._files.get(path.removesuffix(".metadata"))
        if wheel and wheel.metadata and self.metadata_files:
            return 200, {}, wheel.metadata
        return 403 if self.torch else 404, {}, b""

    def _page(self, request):
        files = list(self._pages[request.path].values())
        if self.json and JSON_TYPE in request.headers.get("accept", ""):
            name = request.path.split("/")[-2]
            document = {"meta": {"api-version": "1.1"}, "name": name, "files": [self._entry(file) for file in files]}
            headers, body = {"Content-Type": JSON_TYPE}, json.dumps(document).encode()
        else:
            anchors = "\n".join(self._anchor(file) for file in files)
            headers = {"Content-Type": "text/html"}
            body = f"<!DOCTYPE html>\n<html><body>\n{anchors}\n</body></html>".encode()
        if self.etags:
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
            if request.headers.get("if-none-match") == headers["ETag"]:
                return 304, headers, b""
        return 200, headers, body

    def _link(self, file):
        return file.url if self.absolute_links else quote(file.path)

    def _metadata_keys(self, file):
        if not (self.metadata_files and file.metadata):
            return []
        return ["dist-info-metadata"] + ([] if self.metadata_files == "old" else ["core-metadata"])

    def _entry(self, file):
        entry = {
            "filename": file.filename,
            "url": self._link(file),
            "hashes": {"sha256": file.sha256} if self.hashes and file.sha256 else {},
            "size": file.size,
            "requires-python": file.requires_python,
            "yanked": False if file.yanked is None else True if file.yanked == "" else file.yanked,
        }
        entry.update({"upload-time": file.uploaded} if file.uploaded else {})
        entry.update({key: {"sha256": hashlib.sha256(file.metadata).hexdigest()} for key in self._metadata_keys(file)})
        return entry

    def _anchor(self, file):
        attributes = {"href": self._link(file) + (f"#sha256={file.sha256}" if self.hashes and file.sha256 else "")}
        if file.requires_python and not self.torch:
            attributes["data-requires-python"] = file.requires_python
        if file.yanked not in (None, False) and not self.torch:
            attributes["data-yanked"] = "" if file.yanked is True else file.yanked
        if file.uploaded:
            attributes["data-upload-time"] = file.uploaded
        for key in self._metadata_keys(file):
            attributes[f"data-{key}"] = f"sha256={hashlib.sha256(file.metadata).hexdigest()}"
        text = " ".join(f'{key}="{html.escape(value)}"' for key, value in attributes.items())
        return f"<a {text}>{file.filename}</a><br/>"

    def _bytes(self, data, wanted):
        headers = {"Content-Type": "application/octet-stream", **({"Accept-Ranges": "bytes"} if self.ranges else {})}
        if not (wanted and self.ranges):
            return 200, headers, data
        first, last = wanted.removeprefix("bytes=").split("-")
        if not first and self.ranges == "no-suffix":
            return 501, {}, b""
        start = int(first) if first else max(0, len(data) - int(last))
        end = min(len(data), int(last) + 1) if first and last else len(data)
        if start >= len(data):
            return 416, {"Content-Range": f"bytes */{len(data)}"}, b""
        return 206, {**headers, "Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}, data[start:end]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        index = self.server
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(urlsplit(self.path).path), headers)
        index.requests.append(request)
        fault = index._take_fault(request.path)
        kind = fault.kind if fault else None
        self.close_connection |= kind in ("reset", "stall", "truncate")
        if kind == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif kind == "stall":
            index._stopped.wait()
        elif kind == "cut":
            self.close_connection = True
            body = index._answer(request._replace(headers={**headers, "range": ""}))[2]
            self.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + body[: len(body) // 2])
        elif kind == "login":
            self._send(200, {"Content-Type": "text/html"}, b'<html><form>Sign in</form><a href="/help">Help</a></html>')
        elif isinstance(kind, int):
            self._send(kind, fault.headers, b"")
        else:
            status, headers, body = index._answer(request)
            self._send(status, headers, b"?" * len(body) if kind == "garbage" else body, cut=kind == "truncate")

    do_HEAD = do_GET

    def _send(self, status, headers, body, *, cut=False):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        """Requests go to `LoopbackIndex.requests`, and not to stderr."""


def _basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _wheel_metadata(data):
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        for path in archive.namelist():
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", path):
                return archive.read(path)
    return None

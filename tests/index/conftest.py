import contextlib
import os
import random
from pathlib import Path

import pytest
from packaging.version import Version

from envforge.core.distributions import IndexSettings
from envforge.core.reporting import Reporter
from envforge.index import session
from envforge.index.client import Index
from support.index_server import LoopbackIndex


class Log(Reporter):
    def __init__(self):
        self.lines = []
        self.status = self.note = self.detail = self.lines.append


class Client(Index):
    def versions(self, name="demo", **where):
        return [str(version) for version in self.releases(name, **where)]

    def file(self, name="demo", version="1.0", **where):
        return self.release(name, Version(version), **where)[0]

    def read(self, name="demo", version="1.0", *, build=False, **where):
        return self.metadata(name, Version(version), self.file(name, version, **where), build=build, python="3")

    def pin(self, url, *, build=False):
        return self.direct(url, build=build, python="3")


@pytest.fixture(autouse=True)
def quick_and_local(request, monkeypatch, tmp_path):
    if request.node.get_closest_marker("real"):
        return
    monkeypatch.setattr(session, "_FIRST_PAUSE", 0.001)
    for name in [name for name in os.environ if name.upper().endswith(("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    return lambda **switches: stack.enter_context(LoopbackIndex(**switches))


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def client(stack, server, log):
    """Each call is a new run over the same cache, against `server` unless told otherwise."""
    return lambda **settings: stack.enter_context(Client(IndexSettings(**{"index_url": server.url, **settings}), log))


@pytest.fixture
def cache_files():
    return lambda: [path for path in Path(os.environ["ENVFORGE_CACHE_DIR"]).rglob("*") if path.is_file()]


@pytest.fixture(scope="session")
def ballast():
    """Files that make a wheel too large to be read in one range."""
    return {"demo/weights.bin": random.Random(0).randbytes(400_000)}

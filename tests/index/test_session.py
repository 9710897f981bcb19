import shutil
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from envforge.core.errors import InputError, NetworkError
from support.fake_stack import THIS_PYTHON
from support.stack import publish_stack

PASSING = [408, 429, 500, 502, 503, "reset", "stall", "truncate"]
FAULTS = [*PASSING, 400, 401, 403, "login", "garbage", "cut"]


@pytest.fixture
def pauses(monkeypatch):
    """The waits between tries, recorded and skipped."""
    waited, wait = [], threading.Event.wait

    def record(event, timeout=None):
        is_a_pause = timeout and sys._getframe(1).f_globals["__name__"] != "envforge.index.jobs"
        return waited.append(timeout) if is_a_pause else wait(event, timeout)

    monkeypatch.setattr(threading.Event, "wait", record)
    return waited


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("where", ["json", "html", "wheel", "unhashed wheel", "source", "unhashed source"])
def test_a_lasting_fault_is_a_network_error_and_is_not_remembered(server, client, monkeypatch, ballast, where, fault):
    server.json, server.hashes = where != "html", "unhashed" not in where
    for version in ("0.1", "0.2", "0.3"):
        server.add("demo", version)
    server.add("demo", "1.0", requires=["six"], sdist="source" in where, files=ballast if where == "wheel" else None)
    if where not in ("json", "html"):
        client().versions()
    server.fail("", fault)
    with monkeypatch.context() as patch:
        patch.setenv("PIP_TIMEOUT", "0.02" if fault == "stall" else "15")
        with pytest.raises(NetworkError) as caught:
            client().read()
    assert caught.value.hint
    assert caught.value.url.startswith(server.origin)
    if isinstance(fault, int):
        assert caught.value.status == fault
    server.heal()
    assert client().read().requires == ("six",)


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_retried(server, client, monkeypatch, ballast, fault):
    monkeypatch.setenv("PIP_TIMEOUT", "0.5" if fault == "stall" else "15")
    server.add("demo", "1.0", requires=["six"], files=ballast)
    server.fail("simple", fault, times=1)
    server.fail("whl", fault, times=1)
    assert client().read().requires == ("six",)


def test_a_download_that_breaks_off_starts_afresh(server, client, ballast):
    server.ranges = False
    server.add("demo", "1.0", requires=["six"], files=ballast)
    server.fail("whl", "truncate", times=2)
    assert client().read().requires == ("six",)


def test_half_a_file_gets_no_hash(server, client, ballast):
    server.hashes = False
    server.add("demo", "1.0", files=ballast)
    server.fail("whl", "cut")
    index = client()
    with pytest.raises(NetworkError, match="cut short"):
        index.sha256(index.file())


def test_a_page_that_ends_inside_a_link_is_refused(server, client):
    server.static["/simple/demo/"] = b'<a href="demo-1.0.zip">demo-1.0.zip</a><a href="demo-2.'
    with pytest.raises(NetworkError, match="cut short"):
        client().versions()


def test_a_page_cut_between_links_is_refused(server, client):
    server.static["/simple/demo/"] = b'<html><body><a href="demo-1.0.zip">demo-1.0.zip</a>' * 2
    server.fail("", "cut")
    with pytest.raises(NetworkError, match="cut short"):
        client().versions()


def test_retry_after_is_obeyed(server, client, pauses):
    server.add("demo", "1.0")
    server.fail("", 429, times=2, headers={"Retry-After": "7"})
    assert client().versions() == ["1.0"]
    assert pauses == [7, 7]


@pytest.mark.parametrize("when", ["3600", "Fri, 01 Jan 2999 00:00:00 GMT"])
def test_a_long_retry_after_fails_at_once(server, client, when):
    server.fail("", 429, headers={"Retry-After": when})
    with pytest.raises(NetworkError, match="429"):
        client().versions()
    assert len(server.requests) == 1


def test_pips_retries_and_a_doubling_pause(server, client, monkeypatch, pauses):
    monkeypatch.setenv("PIP_RETRIES", "2")
    server.fail("", 500)
    with pytest.raises(NetworkError):
        client().versions()
    assert (len(server.requests), pauses) == (3, [0.001, 0.002])


def test_a_bad_timeout_setting(client, monkeypatch):
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "soon")
    with pytest.raises(InputError, match="timeout"):
        client().versions()


def test_links_are_relative_to_where_a_redirect_lands(server, serve, client):
    mirror = serve()
    mirror.add("demo", "1.0", requires=["six"])
    for name in ("demo", "absent"):
        server.fail(name, 302, headers={"Location": f"{mirror.url}/{name}/"})
    assert client().read().requires == ("six",)
    assert client().versions("absent") == []


@pytest.mark.parametrize("location", ["/simple/demo/", "/login?next=/simple/demo/", "file:///absent"])
def test_a_redirect_to_nowhere_is_a_fault(server, client, location):
    server.fail("^/simple", 302, headers={"Location": location})
    with pytest.raises(NetworkError):
        client().versions()


@pytest.mark.parametrize("status", [404, 410])
def test_a_missing_file_is_told_by_its_status(server, client, status):
    url = f"{server.origin}/demo-1.0.zip"
    server.fail("zip", status)
    with pytest.raises(NetworkError) as caught:
        client().pin(url.replace("://", "://me:s3cret@"))
    assert (caught.value.id, caught.value.url, caught.value.status) == ("http-status", url, status)


def test_fetch_text(server, client):
    server.static |= {"/a.txt": "six\n".encode("utf-16"), "/b.bin": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\xff"}
    index = client()
    assert index.fetch_text(server.origin + "/a.txt") == "six\n"
    assert index.fetch_text(server.origin + "/absent") is None
    with pytest.raises(InputError) as caught:
        index.fetch_text(server.origin + "/b.bin")
    assert caught.value.id == "not-text"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, in one file with its key."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert"
    command += " -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "cert").read_text() + (folder / "key").read_text())
    return str(folder / "both.pem")


@pytest.fixture
def tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.fixture
def secure_url(serve, tls):
    secure = serve(tls=tls)
    secure.add("demo", "1.0")
    return secure.url


def test_an_unknown_authority_is_refused(client, secure_url):
    with pytest.raises(NetworkError, match="CERTIFICATE_VERIFY_FAILED") as caught:
        client(index_url=secure_url).versions()
    assert "PIP_CERT" in caught.value.hint


@pytest.mark.parametrize("variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_the_users_bundle_is_trusted(client, secure_url, certificate, monkeypatch, variable):
    monkeypatch.setenv(variable, certificate)
    assert client(index_url=secure_url).read().name == "demo"


def test_a_trusted_host_needs_no_certificate(client, secure_url, monkeypatch):
    monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")
    assert client(index_url=secure_url).versions() == ["1.0"]


def test_a_client_certificate(client, secure_url, tls, certificate, monkeypatch):
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(certificate)
    monkeypatch.setenv("PIP_CERT", certificate)
    with pytest.raises(NetworkError):
        client(index_url=secure_url).versions()
    monkeypatch.setenv("PIP_CLIENT_CERT", certificate)
    assert client(index_url=secure_url).versions() == ["1.0"]


def test_a_missing_bundle(client, secure_url, monkeypatch):
    monkeypatch.setenv("PIP_CERT", "absent.pem")
    with pytest.raises(InputError, match=r"absent\.pem"):
        client(index_url=secure_url).versions()


@pytest.mark.parametrize("variable", ["PIP_PROXY", "HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_proxy_is_used_with_its_login(server, serve, client, monkeypatch, variable):
    proxy = serve()  # it answers from its own files, as a caching proxy would
    proxy.add("demo", "1.0")
    monkeypatch.setenv(variable, proxy.origin.replace("http://", "me:pw@"))
    assert client().versions() == ["1.0"]
    headers = proxy.requests[0].headers
    assert (f"http://{headers['host']}", headers["proxy-authorization"]) == (server.origin, "Basic bWU6cHc=")
    assert not server.requests


def test_a_proxy_that_refuses_a_tunnel_is_not_gone_around(server, client, secure_url, certificate, monkeypatch):
    monkeypatch.setenv("PIP_CERT", certificate)
    monkeypatch.setenv("HTTPS_PROXY", server.origin.replace("://", "://me:s3cret@"))
    with pytest.raises(NetworkError, match="501") as caught:
        client(index_url=secure_url).versions()
    assert "s3cret" not in str(caught.value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert client(index_url=secure_url).versions() == ["1.0"]


def test_a_bad_proxy_setting(server, client, monkeypatch):
    monkeypatch.setenv("PIP_PROXY", server.origin.replace("http", "gopher"))
    with pytest.raises(InputError, match="proxy"):
        client().versions()


def test_a_proxy_setting_that_no_request_needs_is_not_read(server, serve, client, monkeypatch):
    proxy = serve()
    proxy.add("demo", "1.0")
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    monkeypatch.setenv("ALL_PROXY", server.origin.replace("http", "socks5"))
    assert client().versions() == ["1.0"]


def test_a_cookie_does_not_reach_another_port(server, serve, client):
    mirror = serve()
    mirror.add("demo", "1.0")
    server.fail("demo", 302, headers={"Location": f"{mirror.url}/demo/", "Set-Cookie": "token=s3cret; Path=/"})
    assert client().read().name == "demo"
    assert not any("cookie" in request.headers for request in mirror.requests)


@pytest.fixture
def uv_toml(tmp_path, monkeypatch):
    """This machine's settings for uv."""
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (tmp_path / "config/uv").mkdir(parents=True)
    return tmp_path / "config/uv/uv.toml"


def build(envforge, index_url):
    """Both clients are needed: envforge's locks, and uv installs."""
    return envforge("build", "-t", "cpu", "--python", THIS_PYTHON, "-i", index_url, "--no-validate", "torch")


@pytest.mark.parametrize("case", ["used", "exempt", "replaced", "a project's"])
def test_the_proxy_in_uvs_settings(server, serve, envforge, uv_toml, monkeypatch, case):
    proxy, other = serve(), serve()
    for index in (server, proxy, other):
        publish_stack(index)
    exempt = ["localhost", "127.0.0.1"] if case == "exempt" else []
    file = Path("uv.toml") if case == "a project's" else uv_toml
    file.write_text(f'http-proxy = "{proxy.origin}"\nno-proxy = {exempt}\n')
    if case == "replaced":
        monkeypatch.setenv("HTTP_PROXY", other.origin)
    assert build(envforge, server.url).status == 0
    expected = {"used": proxy, "replaced": other}.get(case, server)
    assert [index for index in (server, proxy, other) if index.requests] == [expected]


def test_an_insecure_host_in_uvs_settings(serve, tls, envforge, uv_toml):
    secure = serve(tls=tls)
    publish_stack(secure)
    setting = f'allow-insecure-host = ["{secure.origin}"]'
    Path("uv.toml").write_text(setting)
    assert "CERTIFICATE_VERIFY_FAILED" in build(envforge, secure.url).stderr
    uv_toml.write_text(setting)
    assert build(envforge, secure.url).status == 0


def test_the_cache_in_uvs_settings(server, envforge, uv_toml, monkeypatch):
    publish_stack(server)
    monkeypatch.delenv("UV_CACHE_DIR")
    uv_toml.write_text('cache-dir = "big-disk"\nno-cache = false\nlink-mode = "symlink"')
    assert build(envforge, server.url).status == 0
    (module,) = Path().glob(".venv-cpu/lib/*/site-packages/torch/__init__.py")
    assert module.resolve().is_relative_to(Path("big-disk").resolve())

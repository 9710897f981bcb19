import shutil
import ssl
import subprocess

import pytest

from envforge.core.errors import InputError, NetworkError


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

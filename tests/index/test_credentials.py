import base64
import traceback

import pytest

from envforge.core.errors import InputError, NetworkError
from envforge.index.credentials import Credentials

PASSWORD, QUOTED = "s3cret/@:", "s3cret%2F%40%3A"


def with_login(url):
    return url.replace("://", f"://me:{QUOTED}@")


@pytest.fixture(params=["url", "netrc", "pip.conf", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"])
def logged_in(request, server, client, monkeypatch, tmp_path):
    server.auth = ("me", PASSWORD)
    url = server.url
    if request.param == "url":
        url = with_login(url)
    elif request.param == "netrc":
        (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {PASSWORD}\n")
    elif request.param == "pip.conf":
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {with_login(url)}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        url = None
    else:
        monkeypatch.setenv(request.param, with_login(url))
        url = None if request.param.startswith("UV") else url
    return client(index_url=url)


def test_a_login_opens_the_index_and_is_written_nowhere(server, logged_in, log, cache_files):
    server.add("demo", "1.0", requires=["six"])
    server.fail("", 503, times=1)
    assert logged_in.read().requires == ("six",)
    server.fail("other", "reset")
    with pytest.raises(NetworkError) as caught:
        logged_in.versions("other")
    written = [*log.lines, *traceback.format_exception(caught.value), repr(logged_in.file()), logged_in.default_url]
    written += [path.read_text("latin-1") for path in cache_files()]
    assert cache_files()
    for secret in ("s3cret", base64.b64encode(f"me:{PASSWORD}".encode()).decode()):
        assert secret not in "".join(written)


def test_a_login_does_not_follow_a_redirect_to_another_server(server, serve, logged_in):
    other = serve()
    server.add("demo", "1.0")
    server.fail("whl", 307, headers={"Location": other.add("demo", "1.0").url})
    assert logged_in.read().name == "demo"
    assert [request.headers.get("authorization") for request in other.requests] == [None]


def test_a_login_follows_a_redirect_within_its_server(server, logged_in):
    server.add("demo", "1.0", variant="moved")
    server.fail("^/simple/demo/", 301, headers={"Location": "/simple/moved/demo/"})
    assert logged_in.versions() == ["1.0"]


def test_a_login_does_not_follow_a_link_to_another_server(server, serve, client):
    other = serve()
    server.auth, server.absolute_links = ("me", PASSWORD), True
    server.add("demo", "1.0").url = other.add("demo", "1.0").url
    client(index_url=with_login(server.url)).read()
    assert [request.headers.get("authorization") for request in other.requests] == [None]


def test_logins_in_a_page_or_in_metadata_are_not_cached(server, client, cache_files):
    served = server.add("other", "1.0", requires=[f"six @ {with_login(server.origin)}/six.zip"])
    links = [with_login(served.url), with_login(served.url).removeprefix("http:")]
    page = f'<base href="{with_login(server.url)}/">' + "".join(f'<a href="{link}">x</a>' for link in links)
    server.static["/links/"] = page.encode()
    assert client(no_index=True, find_links=(server.origin + "/links/",)).read("other").requires
    assert [b"s3cret" in path.read_bytes() for path in cache_files()] == [False, False]


def test_a_wrong_login_is_said_so_and_not_retried(server, client):
    server.auth = ("me", "another")
    with pytest.raises(NetworkError, match="refuses access") as caught:
        client(index_url=with_login(server.url)).versions()
    assert "s3cret" not in str(caught.value)
    assert len(server.requests) == 1


def test_an_unescaped_password_is_not_echoed():
    with pytest.raises(InputError) as caught:
        Credentials().take("https://me:s3cret/x@index.invalid/simple")
    assert "s3cret" not in str(caught.value)


def test_each_index_of_a_server_has_its_own_login():
    credentials = Credentials()
    credentials.take("https://a:1@index.invalid/team/simple")
    credentials.take("https://b:2@index.invalid/team-b/simple")
    assert credentials.login_for("https://index.invalid/team-b/files/x.whl") == ("b", "2")
    assert credentials.login_for("https://index.invalid/team/files/x.whl") == ("a", "1")


def test_a_login_follows_an_upgrade_to_https_and_no_downgrade(tmp_path):
    (tmp_path / "netrc").write_text("machine index.invalid login me password pw\n")
    plain, secure = "http://index.invalid/", "https://index.invalid/"
    assert Credentials().login_for(secure, redirected_from=plain) == ("me", "pw")
    assert Credentials().login_for(plain, redirected_from=secure) is None


def test_a_redirect_brings_its_own_login(server, serve, client):
    mirror = serve()
    mirror.auth = ("me", PASSWORD)
    mirror.add("demo", "1.0")
    server.fail("demo", 302, headers={"Location": with_login(f"{mirror.url}/demo/")})
    index = client()
    assert index.read().name == "demo"
    assert "s3cret" not in index.file().url

import time
from types import SimpleNamespace

import pytest
from packaging.version import Version

from envforge.core.errors import InputError, NetworkError
from envforge.index import pages
from support.wheels import make_wheel


@pytest.fixture
def age(monkeypatch):
    return lambda seconds: monkeypatch.setattr(pages, "time", SimpleNamespace(time=lambda: time.time() + seconds))


@pytest.mark.parametrize("json", [True, False])
@pytest.mark.parametrize("absolute_links", [True, False])
def test_json_and_html_say_the_same(server, client, json, absolute_links):
    server.json, server.absolute_links, server.metadata_files = json, absolute_links, True
    served = server.add("My.Demo", "1.0", requires_python=">=3.9,<4", yanked="a <bug>", uploaded="2024-01-02T03:04:05Z")
    server.add("My.Demo", "1.10", yanked=True)
    server.add("My.Demo", "1.9", sdist=True)
    index = client()
    assert index.versions("MY_demo") == ["1.10", "1.9", "1.0"]
    file = index.file("my-demo")
    assert (file.url, file.sha256, file.requires_python) == (served.url, served.sha256, ">=3.9,<4")
    assert (file.yanked, file.uploaded, file.has_metadata_file) == ("a <bug>", "2024-01-02T03:04:05Z", True)
    assert [index.file("my-demo", version).yanked for version in ("1.10", "1.9")] == ["", None]


def test_foreign_and_unparsable_files_are_left_out(server, client):
    for filename in ("demo-1.0.zip", "demo-2.0.egg", "demo-latest.tar.gz", "demo-extra-3.0.tar.gz", "demo-4.0.whl"):
        server.add_file("demo", filename, b"")
    assert client().versions() == ["1.0"]


@pytest.mark.parametrize(
    ("page", "versions"),
    [
        ("<A HREF=demo-1.0.tar.gz>x</A><!-- <a href='demo-2.0.tar.gz'>x</a> -->", ["1.0"]),
        ('<html><a data-requires-python=">=3" href="demo-1.0.tar.gz?x=1">x</a>', ["1.0"]),
        ("<html><body><h1>Links for demo</h1></body></html>", []),
    ],
)
def test_loosely_written_html(server, client, page, versions):
    server.static["/simple/demo/"] = page.encode()
    assert client().versions() == versions


def test_a_page_is_trusted_for_ten_minutes(server, client, age):
    server.add("demo", "1.0")
    client().versions()
    server.add("demo", "2.0")
    age(590)
    assert client().versions() == ["1.0"]
    age(610)
    assert client().versions() == ["2.0", "1.0"]


@pytest.mark.parametrize(("hours", "settings"), [(23, {"refresh": True}), (25, {})])
def test_a_page_serves_a_known_release_for_a_day_or_until_a_refresh(server, client, age, hours, settings):
    served = server.add("demo", "1.0")
    client().versions()
    served.yanked = "broken"
    age(23 * 3600)
    assert client().file().yanked is None
    age(hours * 3600)
    assert client(offline=True).file().yanked is client(any_age=True).file().yanked is None
    assert len(server.requests) == 1
    assert client(**settings).file().yanked == "broken"


def test_a_release_missing_from_an_old_page_is_asked_for(server, client, age):
    server.add("demo", "1.0")
    client().versions()
    server.add("demo", "2.0")
    age(610)
    assert client().release("demo", Version("2.0"))


def test_an_unchanged_page_is_revalidated_by_etag(server, client, age):
    server.etags = True
    server.add("demo", "1.0")
    client().versions()
    age(610)
    assert client().versions() == client().versions() == ["1.0"]
    assert ["if-none-match" in request.headers for request in server.requests] == [False, True]
    server.add("demo", "2.0")
    age(1220)
    assert client().versions() == ["2.0", "1.0"]


def test_an_expired_page_does_not_hide_a_fault(server, client, age):
    server.add("demo", "1.0")
    client().versions()
    age(610)
    server.fail("", 503)
    with pytest.raises(NetworkError):
        client().versions()


def test_not_found_is_asked_again(server, client):
    assert client().versions() == []
    server.add("demo", "1.0")
    assert client().versions() == ["1.0"]


def test_offline_uses_the_cache_at_any_age_and_a_miss_is_an_error(server, client, age):
    server.add("demo", "1.0", requires=["six"])
    server.add("demo", "2.0")
    client().read()
    server.requests.clear()
    age(10**6)
    index = client(offline=True, refresh=True)
    assert index.read().requires == ("six",)
    for miss in (lambda: index.versions("other"), lambda: index.read(version="2.0")):
        with pytest.raises(NetworkError, match="not in the cache"):
            miss()
    assert not server.requests


def test_indexes_and_find_links_are_merged_to_predict_pip(server, serve, client, tmp_path):
    extra, flat = serve(), serve()
    server.add("demo", "1.0")
    extra.add("demo", "1.0")
    extra.add("demo", "3.0")
    links = [flat.add(name, "2.0", requires=["six"]).path for name in ("demo", "other")]
    flat.static["/links/"] = "".join(f'<a href="{link}">x</a>' for link in links).encode()
    filename, data = make_wheel("demo", "4.0", requires=["attrs"])
    (tmp_path / filename).write_bytes(data)
    sources = {"extra_index_urls": (extra.url,), "find_links": (flat.origin + "/links/", ".")}
    index = client(like_pip=True, **sources)
    assert index.versions() == ["4.0", "3.0", "2.0", "1.0"]
    assert len(index.release("demo", Version("1.0"))) == 1
    assert index.versions("other") == ["2.0"]
    assert flat.paths() == ["/links/"]
    assert [index.read(version=version).requires for version in ("2.0", "4.0")] == [("six",), ("attrs",)]
    assert client(no_index=True, **sources).versions() == ["4.0", "2.0"]


def test_one_failing_source_fails_the_look_up(server, serve, client):
    server.add("demo", "1.0")
    extra = serve()
    extra.fail("", 500)
    for sources in ({"extra_index_urls": (extra.url,)}, {"find_links": (server.origin + "/absent/",)}):
        with pytest.raises(NetworkError):
            client(**sources).versions()
    with pytest.raises(InputError, match="absent"):
        client(find_links=("absent",)).versions()


def test_a_folder_as_an_index(client, tmp_path):
    filename, data = make_wheel("demo", "1.0", requires=["six"])
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo" / filename).write_bytes(data)
    index = client(index_url=tmp_path.as_uri(), offline=True)
    assert index.read().requires == ("six",)
    assert index.versions("other") == []


@pytest.fixture
def damaged_files(server, client, cache_files):
    """The page's list of versions is sound, and its files are not."""
    server.etags = True
    server.add("demo", "1.0", requires=["six"])
    client().read()
    [path] = [path for path in cache_files() if path.parent.name == "page-files"]
    path.write_bytes(path.read_bytes().replace(b"1.0", b"0.1"))


@pytest.mark.usefixtures("damaged_files")
@pytest.mark.parametrize("expired", [False, True])
def test_damaged_files_are_fetched_again_though_the_etag_holds(client, monkeypatch, expired):
    monkeypatch.setattr("envforge.index.pages._FRESH_SECONDS", 0 if expired else 600)
    assert client().read().requires == client(offline=True).read().requires == ("six",)


@pytest.mark.usefixtures("damaged_files")
def test_offline_they_are_a_miss_and_not_an_empty_release(client):
    with pytest.raises(NetworkError, match="not in the cache"):
        client(offline=True).read()

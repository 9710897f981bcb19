import pytest

from envforge.core.errors import NetworkError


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

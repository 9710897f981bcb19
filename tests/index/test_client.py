import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging.version import Version

from envforge.core.distributions import IndexSettings
from envforge.core.errors import NetworkError
from envforge.index.client import Index


def newest(releases):
    return [(version, releases[version][0]) for version in list(releases)[:1]]


def test_many_callers_cause_one_request_each(server, client):
    server.add("demo", "1.0", requires=["six"])
    index = client()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: index.read().requires, range(32))) == {("six",)}
    assert len(server.requests) == 2


def test_prefetches_run_side_by_side_and_are_not_repeated(server, client, monkeypatch):
    names = [f"demo{number}" for number in range(8)]
    for name in names:
        server.add(name, "1.0")
    together, answer = threading.Barrier(len(names), timeout=20), server._answer
    monkeypatch.setattr(server, "_answer", lambda request: (together.wait(), answer(request))[1])
    index, arrived = client(), queue.Queue()
    for name in names:
        index.prefetch(name, newest, arrived.put)
    assert sorted(arrived.get(timeout=20).name for _ in names) == names
    assert [index.read(name).name for name in names] == names
    assert len(server.requests) == 2 * len(names)


def test_a_failed_prefetch_is_raised_by_the_call_that_needs_it(server, client):
    server.fail("", 401)
    index = client()
    index.prefetch("demo", newest)
    with pytest.raises(NetworkError, match="401"):
        index.versions()
    assert len(server.requests) == 1


def test_a_stalled_prefetch_holds_nothing_up(server, client):
    server.add("demo", "1.0")
    server.fail("slow", "stall")
    with client() as index:
        index.prefetch("slow", newest)
        assert index.read().name == "demo"


@pytest.fixture
def pytorch(serve):
    return serve(style="torch")


@pytest.mark.parametrize("metadata_files", [True, "old", False])
def test_pytorchs_index_with_a_plus_sign_and_no_hash(pytorch, client, ballast, metadata_files):
    pytorch.metadata_files, pytorch.hashes = metadata_files, False
    served = pytorch.add("torch", "2.6.0+cu126", requires=["sympy"], variant="cu126", files=ballast)
    index, where = client(), {"index_url": pytorch.url + "/cu126/"}
    file = index.file("torch", "2.6.0+cu126", **where)
    assert ("+cu126" in file.filename, "%2Bcu126" in file.url, file.sha256) == (True, True, None)
    assert index.read("torch", "2.6.0+cu126", **where).requires == ("sympy",)
    assert all("range" in request.headers for request in pytorch.requests if request.path.endswith(".whl"))
    assert index.sha256(file) == served.sha256
    assert all(request.headers["user-agent"].startswith("envforge/") for request in pytorch.requests)


def test_pytorchs_files_on_another_host_with_the_label_only_in_their_name(server, pytorch, client):
    pytorch.absolute_links = True
    elsewhere = server.add("torch", "1.13.1")
    filename = "torch-1.13.1+cu117.with.pypi.cudnn-py3-none-any.whl"
    pytorch.add_file("torch", filename, elsewhere.data, variant="cu117").url = server.add_file(
        "torch", filename, elsewhere.data
    ).url
    metadata = client().read("torch", "1.13.1+cu117.with.pypi.cudnn", index_url=pytorch.url + "/cu117")
    assert metadata.version.local == "cu117.with.pypi.cudnn"
    assert pytorch.paths() == ["/whl/cu117/torch/"]


def test_403_means_not_found_on_pytorchs_index_alone(pytorch, client):
    assert client().versions("absent", index_url=pytorch.url + "/cpu") == []
    with pytest.raises(NetworkError, match="403"):
        client(index_url=pytorch.url + "/cpu").versions("absent")


def test_pytorchs_stale_copies_shadow_nothing(server, pytorch, client):
    server.add("requests", "2.32.0")
    pytorch.add("requests", "2.28.1", variant="cpu")
    index = client()
    assert index.versions("requests", index_url=pytorch.url + "/cpu") == ["2.28.1"]
    assert index.versions("requests") == ["2.32.0"]


def test_a_vanished_file_is_a_fault(pytorch, client):
    pytorch.add("torch", "2.6.0+cpu", variant="cpu")
    pytorch.fail(r"\.whl", 403)
    with pytest.raises(NetworkError):
        client().read("torch", "2.6.0+cpu", index_url=pytorch.url + "/cpu")


def test_pytorchs_index_gets_one_retry(pytorch, client):
    pytorch.fail("", 503)
    with pytest.raises(NetworkError):
        client().versions("torch", index_url=pytorch.url + "/cpu")
    assert len(pytorch.requests) == 2


@pytest.mark.real
def test_the_real_index(log):
    with Index(IndexSettings(), log) as index:
        version = Version("2.9.0")
        wheel = next(file for file in index.release("torch", version) if "manylinux_2_28_x86_64" in file.filename)
        assert "filelock" in index.metadata("torch", version, wheel, build=False, python="3.12").requires
        assert not any("Downloading" in line for line in log.lines)
        version = Version("0.1.2")
        [source] = index.release("rouge_score", version)
        assert "nltk" in index.metadata("rouge_score", version, source, build=True, python="3.12").requires

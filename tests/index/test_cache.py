import builtins
import errno
import io
import os
import subprocess
import sys
import tempfile

import pytest

from envforge.core.errors import DiskError
from envforge.index import cache

READ = """
import sys
from envforge.index.client import Index, IndexSettings, Reporter

with Index(IndexSettings(sys.argv[1]), Reporter()) as index:
    [(version, [file])] = index.releases("demo").items()
    print(*index.metadata("demo", version, file, build=False, python="3").requires, "httpx" in sys.modules)
"""


class FullDisk(io.RawIOBase):
    def writable(self):
        return True

    seekable = writable

    def seek(self, *_):
        return 0

    truncate = seek

    def write(self, _):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(autouse=True)
def demo(server):
    server.add("demo", "1.0", requires=["six"])


def test_eight_processes_share_a_cache_and_a_warm_run_imports_no_httpx(server, cache_files):
    command = [sys.executable, "-c", READ, server.url]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [run.communicate()[0].split()[0] for run in runs] == ["six"] * 8
    assert len(cache_files()) == 3
    assert subprocess.check_output(command, text=True) == "six False\n"


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-9], lambda data: data.replace(b"1.0", b"0.1"), lambda _: bytes(99)]
)
def test_a_damaged_entry_is_fetched_again(client, cache_files, damage):
    client().read()
    for path in cache_files():
        path.write_bytes(damage(path.read_bytes()))
    assert client().read().requires == client(offline=True).read().requires == ("six",)


def test_a_cache_folder_that_cannot_be_made(client, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ENVFORGE_CACHE_DIR", str(tmp_path / "file/cache"))
    assert client().read().requires == ("six",)


@pytest.mark.parametrize("full", [True, False], ids=["full", "read-only"])
def test_a_cache_that_cannot_be_written(client, monkeypatch, cache_files, full):
    def failing_open(path, mode):  # permissions would not stop root
        if mode == "rb":
            return builtins.open(path, mode)
        if not full:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        builtins.open(path, mode).close()
        return io.BufferedWriter(FullDisk())

    monkeypatch.setattr(cache, "open", failing_open, raising=False)
    assert client().read().requires == ("six",)
    assert not cache_files()


def test_no_room_for_a_download(server, client, monkeypatch):
    server.ranges = False
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: io.BufferedWriter(FullDisk()))
    with pytest.raises(DiskError, match="No space left"):
        client().read()

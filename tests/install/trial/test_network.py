"""A trial stops before a connection to another machine, unless what makes it is known only to read."""

import shlex
import shutil
from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.install.command import Command
from envforge.install.trial.network import Network, only_reads
from envforge.runtime.trial.connections import is_open
from support.machines import make_venv
from support.remote_host import OWN, PORT, REMOTE, trial_beside_a_server

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
URL = f"http://{REMOTE}:{PORT}"
STOPPED = f"unguarded-connection: the trial stopped before a connection to {REMOTE} port {PORT}"
READERS = f"""
import asyncio, http.client, socket, urllib.request, httpx
urllib.request.urlopen("{URL}/urllib")
httpx.get("{URL}/httpx")
asyncio.run(httpx.AsyncClient().get("{URL}/async"))
connection = http.client.HTTPConnection("{REMOTE}", {PORT})
connection.connect()
connection.request("GET", "/connected")
connection.getresponse()
socket.socket(type=socket.SOCK_DGRAM).connect(("{REMOTE}", {PORT}))
"""
RAW = f"""
import socket, urllib.request
urllib.request.urlopen("{URL}/first")
socket.create_connection(("{REMOTE}", {PORT})).sendall(b"DELETE /x HTTP/1.0\\r\\n\\r\\n")
"""


def test_downloads_and_this_machine_are_reached_and_an_upload_is_not(view):
    (make_venv(Path("venv")) / "tests.pth").write_text(str(Path(pytest.__file__).parents[1]))
    Path("read.py").write_text(READERS)
    lines = ["python read.py", f"curl -sSL {URL}/curl", f"git clone {URL}/git"]
    lines += [f"curl -T read.py {host}:{PORT}/ours" for host in ("127.0.0.1", OWN)]
    lines += [f"curl -T read.py {URL}/theirs", f"curl {URL}/later"]
    result = trial_beside_a_server("venv", "sh", "-c", "; ".join(lines))
    assert result["refusal"].startswith(f"{STOPPED} from `curl`")
    received = [line for line in result["received"] if line != "GET /git/HEAD"]
    reads = ["urllib", "httpx", "async", "connected", "curl", "git/info/refs"]
    assert received == [*(f"GET /{path}" for path in reads), "PUT /ours", "PUT /ours"]


def test_a_socket_outside_the_http_clients_is_stopped(venv):
    result = trial_beside_a_server(venv, "python", "-c", RAW)
    assert (result["refusal"].startswith(STOPPED), result["received"]) == (True, ["GET /first"])


def test_without_a_guard_pythons_own_sockets_are_still_stopped(venv):
    Path("no_guard").mkdir()
    Path("no_guard/sitecustomize.py").write_text("import platform; platform.machine = lambda: 'other'")
    path = f"{Path('no_guard').absolute()}:{Path(__file__).parents[2]}"
    result = trial_beside_a_server(venv, "python", "-c", RAW, PYTHONPATH=path)
    assert (result["refusal"].startswith(f"{STOPPED}, which"), result["received"]) == (True, ["GET /first"])


def test_a_proxy_on_this_machine_is_no_way_out(venv):
    result = trial_beside_a_server(venv, "curl", "-d", "x", URL, http_proxy=f"127.0.0.1:{PORT}")
    assert (f"127.0.0.1 port {PORT}" in result["refusal"], result["received"]) == (True, [])


def test_the_user_may_open_a_port(venv, monkeypatch):
    result = trial_beside_a_server(venv, "curl", "-sd", "x", URL, ENVFORGE_TRIAL_PORTS=f"5432, {PORT}")
    assert (result["refusal"], result["received"]) == (None, ["POST /"])
    monkeypatch.setenv("ENVFORGE_TRIAL_PORTS", "postgres")
    with pytest.raises(InputError, match="port numbers"):
        Command(("true",), trial=True).run(venv)


@pytest.mark.parametrize(
    ("line", "reads"),
    [
        ("/usr/bin/curl -fsSL -o data.zip --retry 3 URL", True),
        ("curl -X GET URL", True),
        ("curl -sX DELETE URL", False),
        ("curl --request=PUT URL", False),
        ("curl -sF file=@last.pt URL", False),
        ("curl URL --data-binary @last.pt", False),
        ("curl -K options.txt", False),
        ("wget -qc -e robots=off --no-check-certificate URL", True),
        ("wget --post-file=last.pt URL", False),
        ("git -C repo -c a=b fetch origin", True),
        ("git push origin fetch", False),
        ("aws s3 sync s3://bucket/data data", True),
        ("aws s3 sync out s3://bucket/out", False),
        ("aws s3 cp s3://bucket/a s3://bucket/b", False),
        ("rclone sync out remote:out", False),
        ("sh -c 'curl URL'", False),
        ("", False),
    ],
)
def test_which_commands_only_read(line, reads):
    assert only_reads(shlex.split(line)) == reads


@pytest.mark.parametrize(("port", "opened", "is_reached"), [(5432, "", False), (5432, "5432", True), (29500, "", True)])
def test_a_database_on_this_machine_is_closed_too(tmp_path, monkeypatch, port, opened, is_reached):
    monkeypatch.setenv("ENVFORGE_TRIAL_PORTS", opened)
    assert is_open("127.0.0.1", port, Network(tmp_path).rules) is is_reached

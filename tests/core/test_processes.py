import os
import signal
import subprocess
import sys

import pytest

from envforge.core.processes import run_process, start_process

# The grandchild holds the pipe `alive` open, so reading it to its end waits for the grandchild's death.
FAMILY = ["sh", "-c", "(echo started; exec sleep 100) >alive & wait"]
pytestmark = pytest.mark.timeout(60)


@pytest.fixture(autouse=True)
def pipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("alive")


def test_input_output_and_status():
    done = run_process(["sh", "-c", "cat; echo bad >&2; exit 3"], input=b"good", timeout=50)
    assert (done.returncode, done.stdout, done.stderr) == (3, b"good", b"bad\n")


def test_a_missing_program():
    with pytest.raises(FileNotFoundError):
        run_process(["./absent"], timeout=50)


def test_a_timeout_ends_the_whole_group_and_frees_its_reader():
    command = ["sh", "-c", "sleep 100 & wait"]
    with pytest.raises(subprocess.TimeoutExpired), start_process(command, timeout=0.2, stdout=subprocess.PIPE) as child:
        assert child.stdout.read() == b""


def test_what_a_command_leaves_running_ends_with_it():
    assert run_process(["sh", "-c", "sleep 100 & echo done"], timeout=50).stdout == b"done\n"


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_the_whole_group_ends_with_envforge(sent):
    script = f"""
import signal
from envforge.core.processes import start_process
signal.signal(signal.SIGINT, signal.default_int_handler)
with start_process({FAMILY}, timeout=100):
    print(flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent, open("alive") as alive:
        parent.stdout.readline()
        assert alive.readline() == "started\n"
        parent.send_signal(sent)
        assert alive.read() == ""

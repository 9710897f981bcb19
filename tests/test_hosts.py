"""Windows and macOS as hosts. Elsewhere they are simulated, as far as a test can."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envforge.cli.main import COMMANDS
from envforge.core import host
from envforge.core.errors import InputError
from envforge.formats import locations
from envforge.index import network
from envforge.index.settings import pip_settings
from envforge.install import dockerfile
from envforge.install.probe import probe_file

# Runs each command line without the modules and signals that Windows lacks, and prints the statuses.
AS_WINDOWS = """
import json, signal, sys
import envforge.core.host
from envforge.cli.main import run

envforge.core.host.is_windows = lambda: True
sys.modules.update(dict.fromkeys(["fcntl", "termios", "tty", "pty", "resource"]))
for name in "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH":
    vars(signal).pop(name, None)
print(json.dumps({line: run(line.split()) for line in sys.argv[1:]}))
"""
WORKS = [
    "lock -t gcp-vm torch",
    "check requirements.gcp-vm.txt",
    "dockerfile requirements.gcp-vm.txt",
    "download requirements.gcp-vm.txt -o wheels",
    "why filelock requirements.gcp-vm.txt",
    "diff requirements.gcp-vm.txt requirements.gcp-vm.txt",
    "validate --write-probe probe.py",
    "explain train.log",
    "targets",
    "matrix show torch",
]
REFUSED = ["build torch", "build --system torch", "validate", "run torch -- python", "matrix verify"]


def test_on_windows_every_command_works_or_is_refused(stack):
    Path("train.log").write_text("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n")
    expected = dict.fromkeys([*WORKS, *(f"{name} --help" for name in COMMANDS)], 0) | dict.fromkeys(REFUSED, 2)
    done = subprocess.run([sys.executable, "-c", AS_WINDOWS, *expected], capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == expected
    assert done.stderr.count("does not run on Windows") == len(REFUSED)


def test_the_probe_refuses_windows():
    program = "import runpy, sys; sys.platform = 'win32'; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", program, probe_file()], capture_output=True, text=True)
    assert (done.returncode, "Windows" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("local_path", [locations.local_path, network.local_path])
def test_a_file_url_keeps_its_drive(monkeypatch, local_path):
    monkeypatch.setattr("urllib.request.url2pathname", pytest.importorskip("nturl2path").url2pathname)
    assert str(local_path("file:///Z:/my%20wheels/a.whl")) == r"Z:\my wheels\a.whl"


def test_an_input_may_be_on_another_drive_but_a_locked_wheel_may_not(envforge, stack, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'Z:', start on mount 'C:'")

    Path("requirements.in").write_text("torch\n")
    with monkeypatch.context() as patched:
        patched.setattr(os.path, "relpath", across_drives)
        assert envforge("lock", "-t", "cpu", "requirements.in").status == 0
        with pytest.raises(InputError, match="another drive"):
            locations.portable(Path("a.whl").absolute().as_uri(), Path())


def test_pip_ini_is_read_in_pips_order(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "is_windows", lambda: True)
    monkeypatch.delenv("PIP_CONFIG_FILE")
    for variable, folder in (("PROGRAMDATA", "pip"), ("APPDATA", "pip"), ("VIRTUAL_ENV", "")):
        monkeypatch.setenv(variable, str(tmp_path / variable))
        (tmp_path / variable / folder).mkdir(parents=True)
        (tmp_path / variable / folder / "pip.ini").write_bytes(f"[global]\r\nproxy = {variable}\r\n".encode())
        assert pip_settings()["proxy"] == variable


def test_a_checkout_with_crlf_writes_a_script_that_runs(envforge, stack, monkeypatch, tmp_path):
    templates = shutil.copytree(dockerfile.TEMPLATES_DIR, tmp_path / "templates")
    for path in filter(Path.is_file, templates.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setattr(dockerfile, "TEMPLATES_DIR", templates)
    assert envforge("dockerfile", "-t", "cpu", "-o", "out", "torch").status == 0
    assert b"\r" not in Path("out/prepare.sh").read_bytes() + Path("out/Dockerfile").read_bytes()

"""A stand-in torch that starts at once. It computes nothing: it is for testing what surrounds the training step."""

import json
import os
import subprocess
import sys
import time
import venv
from pathlib import Path

from envforge.core.distributions import DistFile
from envforge.core.lock import Lock, LockedPackage
from envforge.core.target import Target
from envforge.install.probe import probe_file
from support.wheels import metadata_text

THIS_PYTHON = "{}.{}".format(*sys.version_info)

_TORCH = """\
from types import SimpleNamespace

__version__ = {version!r}
loss = 1.0


class device(str):
    type = "cpu"


class Anything:
    device = device("cpu")

    def same(self, *arguments, **options):
        return self

    __call__ = __getattr__ = __getitem__ = __sub__ = same

    def __iter__(self):
        return iter(())

    def items(self):
        return [("weight", self)]

    def item(self):
        return loss

    def step(self):
        global loss
        {on_step}


def load(path):
    return {{"weight": Anything()}}


equal = save = from_numpy = nn = optim = ones = randn = manual_seed = Anything()
cuda = SimpleNamespace(is_available=lambda: False)
version = SimpleNamespace(cuda=None)
{on_import}
"""


def torch_files(version="2.9.0", *, on_import="", on_step="loss *= 0.8"):
    """Files for `make_wheel` or `FakeEnvironment.add`. `on_step` is one line."""
    return {"torch/__init__.py": _TORCH.format(version=version, on_import=on_import, on_step=on_step)}


def lock_of(*packages, target=None, **fields):
    """A lock for this machine, of LockedPackages or "name==version" texts."""
    target = target or Target("cpu", "cpu", THIS_PYTHON, sys.platform, os.uname().machine)
    locked = [
        LockedPackage(*each.split("=="), (DistFile("", "", "0" * 64),)) if isinstance(each, str) else each
        for each in packages
    ]
    return Lock(target, tuple(locked), "2026-01-01", **fields)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def run_probe(python, *options):
    """The stages by name, and the summary."""
    done = subprocess.run([python, probe_file(), "--json", *options], capture_output=True, text=True)
    assert done.stderr == ""
    *events, summary = map(json.loads, done.stdout.splitlines())
    assert done.returncode == (0 if summary["ok"] else 1)
    return {event["stage"]["name"]: event["stage"] for event in events if "stage" in event}, summary


class FakeEnvironment:
    """A real, empty venv, into which packages are written directly."""

    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.root = Path(root)
        self.python = self.root / "bin/python"
        self._site = self.root / f"lib/python{THIS_PYTHON}/site-packages"

    def add(self, name, version, files=None, *, source=""):
        module = name.replace("-", "_")
        files = files or {f"{module}/__init__.py": source}
        for path, text in {**files, f"{module}-{version}.dist-info/METADATA": metadata_text(name, version)}.items():
            (self._site / path).parent.mkdir(parents=True, exist_ok=True)
            (self._site / path).write_text(text)
        return self

    def add_torch(self, version="2.9.0", **behaviour):
        return self.add("torch", version, torch_files(version, **behaviour))

"""What the real tests share, so that each does not read the index or install torch again."""

import shutil
import sys

import pytest

from envforge.core.errors import Refusal
from envforge.install.uv import find_python
from support.real_stack import install, uv

# torch-xla has no release for a later torch.
TRAINING_STACK = ["torch==2.9.0", "transformers", "accelerate", "datasets", "peft", "trl"]


@pytest.fixture(autouse=True)
def _one_cache(isolated, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ENVFORGE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "real-cache"))


@pytest.fixture(scope="session")
def training_python(tmp_path_factory):
    """The Python of a venv with `TRAINING_STACK`. Its tests are in the xdist group "torch", and leave it as it was."""
    root = tmp_path_factory.mktemp("training-stack")
    uv("venv", "--python", sys.executable, root)
    try:
        install(root / "bin/python", *TRAINING_STACK)
        yield root / "bin/python"
    finally:
        shutil.rmtree(root)


@pytest.fixture(scope="session")
def lightning(training_python, tmp_path_factory):
    """A folder for PYTHONPATH, so that the shared venv stays as it is."""
    folder = tmp_path_factory.mktemp("lightning")
    install(training_python, "--no-deps", f"--target={folder}", "lightning", "lightning-utilities", "torchmetrics")
    return folder


@pytest.fixture(scope="session")
def oldest_python(tmp_path_factory):
    """The Python of a venv with the oldest torch that a trial supports."""
    root = tmp_path_factory.mktemp("oldest-torch")
    try:
        uv("venv", f"--python={find_python('3.8')}", root)
    except Refusal:
        pytest.skip("needs Python 3.8")
    install(root / "bin/python", "--no-deps", "torch==1.4.0", "numpy<1.20")
    yield root / "bin/python"
    shutil.rmtree(root)

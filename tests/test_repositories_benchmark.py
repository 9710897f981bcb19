"""The harness of `make repositories`, on a tiny local repository with a stand-in torch."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.index_server import LoopbackIndex
from support.trials import TORCH
from support.wheels import make_sdist, source_tree

ROOT = Path(__file__).parents[1]
# A date whose Python, by the harness's rule, is the one that runs the tests.
DATE = f"{2012 + sys.version_info.minor}-11-01T12:00:00+00:00"
TRAIN = """
import socket, sys, tool
from torch.optim.optimizer import SGD, Weight
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
assert open(sys.argv[2]).read() == "1,2"
optimizer = SGD([Weight()])
for step in range(5):
    optimizer.step()
"""
REACH = "import socket\nassert socket.socket().connect_ex(('127.0.0.1', {port})), 'the build is on the network'\n"
FILES = {
    "README.md": "# Project\n\n```sh\npip install -r requirements.txt\npip install tool\npython train.py\n```\n",
    "requirements.txt": "torch\nbuilt\n",
    "train.py": TRAIN,
}
LIST = """
[[project]]
repository = "someone/tiny"
commit = "{commit}"
command = "python train.py"
options = "--data table.csv"
data = "data.py"
"""


@pytest.fixture
def commit(monkeypatch):
    """Of a project whose requirements file lacks a package that its README names."""
    if subprocess.call(["sh", "-c", "unshare -rn true"], stderr=subprocess.DEVNULL):
        pytest.skip("needs network namespaces")
    repository = Path("mirrors/someone/tiny")
    repository.mkdir(parents=True)
    for name, text in FILES.items():
        (repository / name).write_text(text)
    git = ["git", "-C", repository, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Start"]):
        subprocess.run([*git, *words], check=True, env=os.environ | {"GIT_COMMITTER_DATE": DATE})
    Path("data.py").write_text("open('table.csv', 'w').write('1,2')")
    with LoopbackIndex() as index:
        index.add("torch", "2.9.0", files=TORCH, uploaded="2020-01-01T00:00:00Z")
        index.add("tool", "1.0", uploaded="2020-01-01T00:00:00Z")
        # A source package whose build tool has to be downloaded, and fails if it can reach the index itself.
        backend = REACH.format(port=urlsplit(index.url).port) + source_tree("built", "1.0")["backend.py"]
        index.add("builder", "1.0", files={"builder.py": backend}, uploaded="2020-01-01T00:00:00Z")
        tree = {"pyproject.toml": '[build-system]\nrequires = ["builder"]\nbuild-backend = "builder"\n'}
        index.add_file("built", *make_sdist("built", "1.0", dynamic=True, tree=tree), uploaded="2020-01-01T00:00:00Z")
        for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
            monkeypatch.setenv(variable, index.url)
        yield subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def benchmark(commit, *options):
    Path("list.toml").write_text(LIST.format(commit=commit))
    command = [sys.executable, "-m", "benchmarks.repositories", "--source", "mirrors", *options]
    variables = {"PYTHONPATH": str(ROOT), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_each_tool_gets_its_own_result_with_builds_off_the_network_and_leaves_no_venv(commit):
    result = benchmark(commit, "list.toml", "--keep", "logs")
    assert result.stdout.splitlines()[2:] == [
        "| someone/tiny | Yes | Trains | Does not train |",
        "| Of 1 | 1 | 1 | 0 |",
    ]
    assert "No module named 'tool'" in Path("logs/tiny/uv/trial.err").read_text()
    assert (result.returncode, list(Path("logs").rglob("pyvenv.cfg"))) == (0, [])


def test_a_missing_commit_is_no_result(commit):
    result = benchmark("0" * 40, "list.toml", "--tool", "uv")
    assert (result.returncode, result.stdout.splitlines()[2]) == (1, "| someone/tiny | Not run |")
    assert "has no commit" in result.stderr

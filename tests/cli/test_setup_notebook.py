import json
import os
from pathlib import Path

import pytest

from support.fake_stack import THIS_PYTHON
from support.index_server import LoopbackIndex
from support.trials import TORCH, choose_view

TRAIN = """
from torch.optim.optimizer import SGD, Weight
optimizer = SGD([Weight()])
for step in range(5):
    optimizer.step()
"""
IMAGE = "torch==2.9.0\nipython==9.0\nwandb==0.1\nhelper==1.0\nrare==1.0\ntool==2.0\ntensorflow==2.20.0\n"
WANDB = "def login(): raise SystemExit('asked')\ndef init(mode=None): pass\n"
LOCK = Path("requirements.colab-gpu.txt")


@pytest.fixture(autouse=True)
def index(monkeypatch):
    with LoopbackIndex() as index:
        index.add("torch", "2.9.0", files=TORCH)
        # IPython comes from the tests' own environment.
        index.add("ipython", "9.0", files={"tests.pth": str(Path(pytest.__file__).parents[1])})
        index.add("wandb", "0.1", requires=["helper"], files={"wandb/__init__.py": WANDB})
        for name in ("helper", "rare", "tool"):
            index.add(name, "1.0")
            index.add(name, "2.0")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


@pytest.fixture
def setup(envforge):
    def run(*sources, name="a.ipynb", options=("--json",)):
        Path("freeze.txt").write_text(IMAGE)
        Path(name).write_text(json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]}))
        target = ("-t", "colab-gpu", "--preinstalled", "freeze.txt", "--python", THIS_PYTHON)
        return envforge("setup", name, *target, *options)

    return run


def test_the_venv_has_the_images_versions_and_nothing_beside_the_notebook_is_read(setup):
    Path("class").mkdir()
    Path("class/requirements.txt").write_text("absent")
    uses = "import importlib\nprint([importlib.import_module(name).__version__ for name in ('tool', 'helper', 'rare')])"
    outcome = setup("!pip install tool==1.0", uses, TRAIN, "1/0", "1/0", name="class/a.ipynb", options=())
    assert (outcome.status, "['1.0', '1.0', '1.0']" in outcome.stdout) == (0, True)
    assert "trained in cell 3; cells 4 to 5 were not run" in outcome.stdout
    assert outcome.stdout.endswith("cd class && envforge lock a.ipynb -t colab-gpu --embed\n")
    assert ("rare" in Path("class", LOCK).read_text().partition("\n\n")[2], "Repaired" in outcome.stdout) == (
        False,
        False,
    )
    assert sorted(os.listdir("class")) == [".venv-colab-gpu", "a.ipynb", LOCK.name, "requirements.txt"]


@pytest.mark.parametrize("view", ["overlay", "links"])
def test_colab_is_stood_in_for_and_no_file_changes(setup, monkeypatch, view):
    choose_view(view, monkeypatch)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("GIVEN", "1")
    Path("drive/MyDrive").mkdir(parents=True)
    Path("drive/MyDrive/data.txt").write_text("rows")
    Path("train.py").write_text("import google.colab.patches\nopen('/content/made.txt').read()" + TRAIN)
    had_content = os.path.exists("/content")
    outcome = setup(
        "import os, sys\nassert 'google.colab' in sys.modules and 'google.colab' in str(get_ipython())",
        "!sudo -E apt-get install -y x\nassert _exit_code == 0\n!git config --global user.name me\ngpu = !nvidia-smi",
        "%load_ext tensorboard\n%tensorboard --logdir x\n!python -m pip install tool\nassert _exit_code == 0",
        "os.kill(os.getpid(), 9)\n1/0",
        "exit()",
        "from google.colab import drive, userdata\ndrive.mount('/content/gdrive')\nuserdata.get('HF_TOKEN')",
        "import getpass, wandb\ngetpass.getpass()\nwandb.login()\nwandb.init()\nassert userdata.get('GIVEN') == '1'",
        "!cp '/content/gdrive/My Drive/data.txt' /content/made.txt\nassert open('made.txt').read() == 'rows'",
        "!echo changed > /content/drive/MyDrive/data.txt\n!python -c 'import torch; 1/0'\n!python -m json.tool absent",
        "%cd /content\n!python train.py",
        "1/0",
        options=(),
    )
    assert (outcome.status, "trained in cell 10; cell 11 was not run" in outcome.stdout) == (0, True)
    for difference in (
        "4 restarts",
        "5 restarts",
        "6 reads the secret HF_TOKEN",
        "7 starts wandb",
        "7 needs a login",
        "9 has a command",
    ):
        assert f"  cell {difference}" in outcome.stdout
    assert (Path("drive/MyDrive/data.txt").read_text(), os.path.exists("/content")) == ("rows", had_content)
    assert not any(map(os.path.lexists, ("made.txt", "gdrive", ".gitconfig")))


def test_what_only_the_user_can_supply_is_named_with_its_cell(setup):
    cases = {
        "drive.mount('/content/drive')\nopen('/content/drive/MyDrive/x.csv')": "/content/drive/MyDrive/x.csv",
        "next(iter(files.upload()))": "uploads/",
        "int(userdata.get('SEED'))": "the secret SEED",
    }
    for source, what in cases.items():
        result = setup("from google.colab import drive, files, userdata", source, TRAIN).json
        assert (result["ok"], result["cell"], what in result["needs"][0]["what"]) == (False, 2, True)


def test_a_script_that_failed_is_the_cause_and_not_the_file_that_it_left_unwritten(setup):
    Path("train.py").write_text("open('data.csv')")
    result = setup("x = 1", "!python train.py", "open('model.pt')").json
    assert (result["cell"], result["needs"]) == (2, [{"kind": "data", "what": "data.csv"}])


def test_each_notebook_of_a_folder_has_its_own_lock(setup):
    assert setup("!pip install tool==1.0", TRAIN).json["lock"] == LOCK.name
    first = LOCK.read_text()
    second = setup("!pip install tool\nimport tool\nassert tool.__version__ == '2.0'", TRAIN, name="b.ipynb").json
    assert (second["ok"], second["lock"], LOCK.read_text()) == (True, "requirements.b.colab-gpu.txt", first)
    assert setup("!pip install tool==1.0", TRAIN).json["lock"] == LOCK.name


def test_a_live_progress_bar_does_not_print_into_itself(setup):
    live = """
import contextlib, io
class Bar(io.StringIO):
    def write(self, text):
        display(text)
with contextlib.redirect_stdout(Bar()):
    print('shown')
"""
    outcome = setup(live, TRAIN, options=())
    assert (outcome.status, outcome.stdout.count("'shown'")) == (0, 1)

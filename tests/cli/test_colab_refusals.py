"""What a refusal on Colab offers, and that each offer works."""

import re
import shlex
from pathlib import Path

import pytest

from support.fake_stack import THIS_PYTHON, torch_files
from support.stack import IMAGE, write_freeze

BOTH = pytest.mark.parametrize("command", ["lock", "check"])
WHEEL = "cp{0}-cp{0}-manylinux_2_17_x86_64".format(THIS_PYTHON.replace(".", ""))
IMAGES_PYTHON = "3.12" if THIS_PYTHON == "3.13" else "3.13"


@pytest.fixture
def on_colab(stack, envforge):
    def run(command, *inputs):
        image = ["-t", "colab-gpu", "--python", IMAGES_PYTHON, "--preinstalled", write_freeze(IMAGE)]
        outcome = envforge(command, *image, "--quick", *inputs)
        return outcome.status, outcome.stdout + outcome.stderr

    return run


@BOTH
def test_the_line_for_a_venv_works_with_colabs_variables(stack, on_colab, envforge, monkeypatch, command):
    stack.add("old", "1.0", tag=WHEEL, files={"old.py": "print('the old one')"})
    stack.add("old", "2.0")
    Path("my needs.txt").write_text("old==1.0\n")
    Path("train.py").write_text("import old")
    status, said = on_colab(command, "my needs.txt")
    assert (status, "--forward" in said) == (1, True)
    line = shlex.split(re.search("`!envforge (.*?)`", said)[1])
    assert line == ["run", "my needs.txt", "--python", THIS_PYTHON, "--", "python", "train.py"]
    colabs = {"COLAB_RELEASE_TAG": "x", "UV_SYSTEM_PYTHON": "true", "UV_CONSTRAINT": "missing.txt", "UV_PRERELEASE": ""}
    for name, value in colabs.items():
        monkeypatch.setenv(name, value)
    ran = envforge(*line)
    assert (ran.status, "the old one" in ran.stdout) == (0, True), ran.stderr


@BOTH
def test_the_gpus_that_lock_are_named(stack, on_colab, command):
    stack.add("torch", "2.5.1", files=torch_files("2.5.1"))
    option = re.search(r"leave out the RTX PRO 6000 with (.*?); that locks", on_colab(command, "torch==2.5.1")[1])[1]
    assert option == "--gpu T4 --gpu A100 --gpu L4 --gpu H100"
    assert on_colab("lock", "torch==2.5.1", *option.split())[0] == 0
    assert on_colab("check", "requirements.colab-gpu.txt")[0] == 0


@BOTH
def test_neither_an_antique_nor_a_removal_is_advised(stack, on_colab, command):
    stack.add("graphs", "0.1.3", uploaded="2018-12-01T00:00:00Z")
    stack.add("graphs", "2.1.0", tag=WHEEL, uploaded="2024-03-01T00:00:00Z")
    said = on_colab(command, "graphs==2.1.0")[1]
    assert "!envforge run graphs==2.1.0 --python" in said
    assert not re.search(r"0\.1\.3|--forward|remove|do without", said)


def test_what_does_not_lock_is_not_offered(stack, on_colab):
    stack.add("numpy", "1.5.0", tag="cp27-cp27mu-manylinux1_x86_64")
    stack.add("needy", "1.0", requires=["numpy==1.5.0", "absent"])
    said = on_colab("lock", "numpy==1.5.0", "needy")[1]
    assert "cannot be met" in said
    assert not re.search("--forward|!envforge|remove numpy", said)

from pathlib import Path

import pytest

from support.findings import write_notebook
from support.live import HERE
from support.stack import IMAGE, rules_in, versions_in, write_freeze

OLD = "http://127.0.0.1:9/{}-cp37-cp37m-linux_x86_64.whl"


@pytest.fixture
def lock(stack, envforge):
    colab = ["-t", "colab-gpu", *HERE, "--preinstalled", write_freeze(IMAGE), "--json"]

    def run(install, *options, code="import torch"):
        return envforge("lock", write_notebook(f"!pip install {install}", code), *colab, *options)

    return run


@pytest.mark.parametrize("wheel", ["torch_xla-1.9", "own_kernels-1.0"])
def test_a_wheel_of_no_use_here_is_left_out(lock, envforge, wheel):
    install = f"requests cloud-tpu-client==0.10 {OLD.format(wheel)}"
    assert "add --forward" in lock(install).json["error"]["hint"]
    for options in (["--forward"], []):  # the next lock remembers
        locked = lock(install, *options)
        assert rules_in(locked).count("line-replaced") == 2
        assert not {"torch-xla", "own-kernels", "cloud-tpu-client"} & versions_in(locked).keys()
    assert "lock-out-of-date" not in rules_in(envforge("check", "requirements.colab-gpu.txt", "--json"))


def test_a_known_package_comes_from_the_index(lock):
    assert versions_in(lock(OLD.format("numpy-1.26.4%2Bmkl"), "--forward"))["numpy"] == "1.26.4"


def test_an_unknown_package_that_the_code_imports_is_still_refused(lock):
    refused = lock(OLD.format("own_kernels-1.0"), "--forward", code="import own_kernels")
    assert refused.json["error"]["id"] == "wrong-wheel"


def test_a_lock_is_not_stale_for_a_line_that_it_corrected(stack, envforge):
    Path("requirements.txt").write_text("torch\npywin32==306\n")
    assert "stale-line" in rules_in(envforge("lock", "requirements.txt", "-t", "cpu", *HERE, "--json"))
    assert "lock-out-of-date" not in rules_in(envforge("check", "requirements.cpu.txt", "--json"))

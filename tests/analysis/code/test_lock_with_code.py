import subprocess
import sys
from pathlib import Path

import pytest

from support.stack import IMAGE, rules_in, versions_in, write_freeze

LOCK = Path("requirements.cpu.txt")


@pytest.fixture
def lock(old_peft, envforge, notebook):
    return lambda *cells, options=(): envforge("lock", "-t", "cpu", "--json", notebook(*cells), *options)


def test_the_newest_release_with_every_name_is_locked_and_stays(lock, envforge):
    assert versions_in(lock("import peft", "peft.old()\npeft.Config(rank=1)"))["peft"] == "0.18.0"
    record = "a.ipynb cell 2: Config(rank=) needs <0.20.0, a.ipynb cell 2: peft.old needs <0.19.0"
    assert record in LOCK.read_text()
    Path("a.ipynb").unlink()
    assert versions_in(envforge("lock", LOCK, "--upgrade", "--json"))["peft"] == "0.18.0"
    assert record in LOCK.read_text()


def test_a_notebook_named_beside_its_lock_replaces_its_bounds(lock, envforge, notebook):
    lock("from peft import old")
    assert versions_in(envforge("lock", LOCK, notebook("from peft import new"), "--json"))["peft"] == "0.21.0"


def test_current_code_is_not_held_back(lock):
    assert versions_in(lock("from peft import new, newest"))["peft"] == "0.21.0"
    assert "needs" not in LOCK.read_text()
    assert 'peft.new"' not in LOCK.read_text()


def test_a_bound_lifts_the_floor(lock):
    assert versions_in(lock("from peft import antique"))["peft"] == "0.1.0"


def test_the_images_version_is_kept_only_where_it_fits(old_peft, envforge, notebook):
    options = ["-t", "colab-gpu", "--preinstalled", write_freeze({**IMAGE, "peft": "0.19.0"}), "--json", "-o", "-"]
    assert versions_in(envforge("lock", notebook("from peft import new"), *options))["peft"] == "0.19.0"
    moved = envforge("lock", notebook("from peft import newest"), *options)
    assert "peft.newest needs >=0.20.0" in moved.json["text"]


def test_only_certain_imports_become_requirements(lock):
    outcome = lock("import os, yaml, mystery, google.colab, IPython\nif tpu:\n    import torch_xla")
    assert {"pyyaml", "mystery", "torch-xla", "ipython"} & versions_in(outcome).keys() == {"pyyaml"}
    [warning] = [each for each in outcome.json["findings"] if each["rule"] == "unknown-import"]
    assert "mystery" in warning["message"]


def test_the_standard_library_is_the_targets(lock):
    assert "unknown-import" in rules_in(lock("import tomllib", options=["--python", "3.10", "-o", "-"]))
    assert "unknown-import" not in rules_in(lock("import tomllib", options=["--python", "3.11", "-o", "-"]))


def test_an_unreached_use_only_warns(lock):
    outcome = lock("import peft\ndef spare():\n    peft.old()")
    assert versions_in(outcome)["peft"] == "0.21.0"
    assert "api-removed" in rules_in(outcome)


def test_a_contradiction_names_both_uses(lock):
    outcome = lock("from peft import old", "from peft import newest")
    [finding] = outcome.json["findings"]
    assert (outcome.status, finding["rule"], finding["cell"]) == (1, "code-contradiction", 1)
    assert "cell 2 uses peft.newest" in finding["message"]
    assert finding["fix"] == "change peft.old in a.ipynb cell 1 to peft.new; the rest then locks"


def test_a_clash_with_a_pin_has_both_ways_out(lock):
    [finding] = lock("!pip install peft==0.19.0", "import peft\npeft.old\npeft.Config(rank=1)").json["findings"]
    assert "to peft.new; the rest then locks; or change peft==0.19.0 to peft==0.18.0" in finding["fix"]
    assert "rank" not in finding["fix"]


def test_an_older_colab_runtime_is_offered_if_it_locks(old_peft, envforge, notebook):
    old_peft.add("peft", "0.1.2", requires=["torch"], requires_python="<3.13")
    name = notebook("!pip install 'peft>0.1.0'", "from peft import antique")
    [finding] = envforge("lock", "-t", "colab-gpu", "--json", name).json["findings"]
    assert "--image 2026.07; that locks" in finding["fix"]
    assert envforge("lock", "-t", "colab-gpu", "--image", "2026.07", name).status == 0


def test_a_failure_that_is_not_the_codes_is_not_blamed_on_it(lock):
    [finding] = lock("!pip install nowhere", "from peft import old").json["findings"]
    assert "nowhere is not on the index" in finding["message"]
    assert "peft.old" not in finding["fix"]


def test_plain_requirements_never_load_the_code_reader(stack):
    script = (
        "import sys, envforge; envforge.lock(['torch'], 'cpu'); envforge.check(['torch'], 'cpu');"
        "print([m for m in sys.modules if m.startswith(('envforge.analysis.code', 'envforge.analysis.history'))])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"

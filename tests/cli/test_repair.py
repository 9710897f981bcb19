"""Each test's library has a release every two months, and a fault that only running it shows."""

import datetime
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from envforge.commands import run_repair
from envforge.core.data import read_compat
from envforge.core.errors import Refusal
from envforge.formats.lock_file import read_lock
from envforge.install.uv import find_python
from envforge.locking.repair.error_text import public_part
from envforge.logs.signatures import signatures
from support.index_server import LoopbackIndex
from support.stack import write_freeze
from support.trials import LOCK, TORCH, VENV, arguments, installed, project, start
from support.wheels import make_sdist

WORKS = "def fit(): pass\n"
SCRIPT = "import gadget; gadget.fit()"


def fails(message):
    return f"def fit(): raise RuntimeError({message!r})\n"


def months_ago(months):
    return f"{datetime.date.today() - datetime.timedelta(days=30 * months)}T00:00:00Z"


@pytest.fixture(autouse=True)
def index(monkeypatch):
    with LoopbackIndex() as index:
        index.add("torch", "2.9.0", files=TORCH, uploaded=months_ago(60))
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


def publish(index, source, name="gadget", releases=20):
    """`source` gives the code of release 1.N."""
    for number in range(1, releases + 1):
        files = {f"{name}/__init__.py": source(number)}
        index.add(name, f"1.{number}", files=files, uploaded=months_ago(2 * (releases - number)))


def repair(envforge, script=SCRIPT, requirements="torch\ngadget\n", *options):
    project(script, requirements)
    return envforge(*arguments("--repair", "--json", *options))


def needs_python(minor):
    try:
        find_python(minor)
    except Refusal:
        pytest.skip(f"needs Python {minor}")


def learned():
    return [str(bound) for bound in read_lock(LOCK).learned]


def test_an_unknown_error_is_bisected_and_the_bound_holds_on_later_locks(envforge, index):
    publish(index, lambda number: WORKS if number <= 11 else fails("the frobnicator changed"))
    publish(index, lambda number: "", "bystander")
    outcome = repair(envforge, SCRIPT, "torch\ngadget\nbystander\n")
    attempts = outcome.json["attempts"]
    assert (outcome.status, installed()) == (0, ["bystander-1.20", "gadget-1.11", "torch-2.9.0"])
    assert (len(attempts) <= 8, attempts[0]["changes"], attempts[1]["changes"][0]["from"]) == (True, [], "1.20")
    assert "several times" in outcome.stderr
    assert read_lock(LOCK).learned[0].error == "RuntimeError: the frobnicator changed"
    assert sorted(os.listdir()) == [str(VENV), str(LOCK), "requirements.txt", "train.py"]

    assert envforge("lock", "requirements.txt", "-t", "cpu", "--locked").status == 0
    for again in (["requirements.txt", "-t", "cpu", "-U"], [LOCK, "-U"]):
        envforge("lock", *again)
        assert (read_lock(LOCK).versions["gadget"], learned()) == ("1.11", ["gadget<=1.11"])
    dropped = envforge("lock", "torch", "gadget>=1.15", "-t", "cpu")
    assert ("learned-bound-dropped" in dropped.stderr, learned()) == (True, [])


def test_each_attempt_says_why_it_was_chosen(envforge, index):
    publish(index, lambda number: WORKS if number == 1 else fails("changed"), releases=2)
    outcome = repair(envforge)
    first, second = (attempt["why"] for attempt in outcome.json["attempts"])
    assert (first, "gadget" in second, "RuntimeError: changed" in second) == ("the lock as it is", True, True)
    assert f"Why: {second}" in outcome.stderr


def test_a_warning_and_a_handled_import_do_not_steer_it(envforge, index):
    index.add("pyyaml", "6.0", files={"yaml.py": ""})
    handles = "import warnings\nwarnings.warn('Found no NVIDIA driver')\ndef fit():\n    try: import yaml\n"
    publish(index, lambda number: f"{handles}    except ImportError:\n        {{1: 0}}[{number}]\n", releases=2)
    outcome = repair(envforge)
    assert (outcome.status, len(outcome.json["attempts"]), learned()) == (0, 2, ["gadget<=1.1"])


def test_a_repair_is_kept_if_only_data_is_missing_behind_it(envforge, index):
    publish(index, lambda number: WORKS if number == 1 else fails("changed"), releases=2)
    outcome = repair(envforge, f"{SCRIPT}; open('data/train.npy')")
    assert (outcome.status, learned(), installed()) == (1, ["gadget<=1.1"], ["gadget-1.1", "torch-2.9.0"])
    assert [cause["id"] for cause in outcome.json["attempts"][-1]["causes"]] == ["file-missing"]
    assert len(repair(envforge, f"{SCRIPT}; open('data/train.npy')").json["attempts"]) == 1


def test_a_leap_past_the_releases_that_pass_comes_back(envforge, index):
    publish(index, lambda n: fails("too new") if n > 17 else WORKS if n > 15 else fails("too old"))
    assert (repair(envforge).status, learned()) == (0, ["gadget<=1.17"])


def test_a_second_fault_behind_the_first_is_repaired_too(envforge, index):
    publish(index, lambda number: WORKS if number <= 14 else fails("first"))
    publish(index, lambda number: WORKS if number <= 18 else fails("second"), "widget")
    outcome = repair(envforge, f"{SCRIPT}; import widget; widget.fit()", "torch\ngadget\nwidget\n")
    assert (outcome.status, learned()) == (0, ["gadget<=1.14", "widget<=1.18"])


def test_a_removed_attribute_is_found_in_the_wheels_with_no_search(envforge, index):
    publish(index, lambda number: "class Runner:\n    " + ("half = True" if number <= 6 else "pass"))
    outcome = repair(envforge, "import gadget; gadget.Runner().half")
    assert read_lock(LOCK).learned[0].error == "AttributeError: 'Runner' object has no attribute 'half'"
    assert (len(outcome.json["attempts"]), learned()) == (2, ["gadget<1.7"])


def test_a_release_that_has_the_name_overrules_a_guess_at_a_typo(envforge, index):
    publish(index, lambda number: "OddAttention = 1\n" + "OddFastAttention = 1" * (number <= 3), "diffusers")
    outcome = repair(envforge, "import diffusers; diffusers.OddFastAttention", "torch\ndiffusers\n")
    assert outcome.json["attempts"][0]["causes"][0]["id"] == "misspelt-name"
    assert (outcome.status, read_lock(LOCK).versions["diffusers"]) == (0, "1.3")


def test_a_known_module_is_added_and_an_unknown_one_is_never_guessed(envforge, index):
    index.add("pyyaml", "6.0", files={"yaml.py": ""})
    index.add("helpers", "1.0")
    assert (repair(envforge, "import yaml", "torch\n").status, learned()) == (0, ["pyyaml"])
    outcome = repair(envforge, "import helpers", "torch\n")
    assert (outcome.status, len(outcome.json["attempts"]), installed()) == (1, 1, ["pyyaml-6.0", "torch-2.9.0"])


@pytest.mark.parametrize("module", ["apex", "pillow", "libtpu"])
def test_a_known_name_is_not_installed_unless_it_is_known_to_supply_the_module(envforge, index, module):
    index.add(module, "1.0")
    outcome = repair(envforge, f"import {module}", "torch\n")
    assert (outcome.status, len(outcome.json["attempts"]), index.paths(module)) == (1, 1, [])


def test_a_module_that_the_readme_names_is_added(envforge, index):
    index.add("graphlab", "1.0", uploaded=months_ago(60))
    Path("README.md").write_text("```sh\npip install graphlab\n```\n")
    assert (repair(envforge, "__import__('graph' + 'lab')", "torch\n").status, learned()) == (0, ["graphlab"])


def test_a_failure_that_happens_once_is_no_repair(envforge, index):
    # The index stands for any service that is down for a moment.
    index.fail("flaky", 503, times=1)
    source = f"""
from urllib.request import urlopen
def fit():
    try: urlopen("{index.url}/flaky/")
    except OSError as error: is_busy = error.code == 503
    if is_busy: raise RuntimeError("busy")
"""
    publish(index, lambda _: source, releases=2)
    outcome = repair(envforge)
    assert (outcome.status, outcome.json["attempts"][0]["exit_status"], outcome.json["learned"]) == (0, 1, [])
    assert (learned(), installed()) == ([], ["gadget-1.2", "torch-2.9.0"])


def test_a_failed_attempts_files_do_not_make_the_next_one_pass(envforge, index):
    publish(index, lambda _: fails("bug"), releases=2)
    outcome = repair(envforge, f"import os\nif not os.path.exists('out'):\n    os.mkdir('out'); {SCRIPT}")
    assert (outcome.status, learned(), Path("out").exists()) == (1, [], False)


def test_only_the_last_run_leaves_its_results(envforge, index):
    publish(index, lambda number: WORKS if number == 1 else fails("changed"), releases=2)
    outcome = repair(envforge, f"print('started', file=open('log.txt', 'a'), flush=True); {SCRIPT}")
    assert (outcome.status, learned(), Path("log.txt").read_text()) == (0, ["gadget<=1.1"], "started\n")


def test_a_suspect_that_went_back_needlessly_gets_no_bound(envforge, index):
    publish(index, lambda number: WORKS if number == 1 else fails("changed"), releases=2)
    publish(index, lambda _: "import gadget\ndef fit(): gadget.fit()", "widget", releases=2)
    outcome = repair(envforge, "import widget; widget.fit()", "torch\ngadget\nwidget\n")
    assert len(outcome.json["attempts"][1]["changes"]) == 2
    assert (learned(), installed()) == (["gadget<=1.1"], ["gadget-1.1", "torch-2.9.0", "widget-1.2"])


def test_with_steps_a_lock_under_which_nothing_trains_is_not_kept(envforge, index):
    publish(index, lambda number: WORKS if number == 1 else fails("changed"), releases=2)
    outcome = repair(envforge, SCRIPT, "torch\ngadget\n", "--steps=2")
    assert (outcome.status, learned(), installed()) == (1, [], ["gadget-1.2", "torch-2.9.0"])
    assert "does not train" in outcome.json["not_repaired"]["reason"]


def test_no_secret_of_the_error_reaches_the_lock(envforge, index, monkeypatch):
    monkeypatch.setenv("SECRET", "correct horse-battery")
    raises = "import os\ndef fit(): raise RuntimeError(f'unsupported option token={os.getenv(\"SECRET\")}, sorry')"
    publish(index, lambda number: WORKS if number == 1 else raises, releases=2)
    assert repair(envforge).json["learned"][0]["error"] == "RuntimeError: unsupported option token=..., sorry"
    assert [file for file in (LOCK, *VENV.glob("envforge*")) if "horse" in file.read_text()] == []


@pytest.mark.parametrize(
    ("error", "recorded"),
    [
        (
            "AttributeError: 'Runner' object has no attribute 'hf_aBaB'",
            "AttributeError: 'Runner' object has no attribute '...'",
        ),
        ("ModuleNotFoundError: No module named 'yaml'", "ModuleNotFoundError: No module named 'yaml'"),
        ("KeyError: 'sk-from-RunnerRunner0'", "KeyError: '...'"),
        ("AKIA7EXAMPLE: denied", "..."),
    ],
)
def test_only_public_words_of_an_error_are_recorded(error, recorded):
    assert public_part(error, "", ["Runner"]) == recorded


@pytest.mark.parametrize(
    "bug",
    [
        "gadget.fitt()",
        "gadget.Runner().stpe()",
        "gadget.wrapped(max_stpes=1)",
        "modle.fit()",
        "gadget.load('absent.csv')",
        "gadget.fail(IndexError('Target 5 is out of bounds.'))",
        "gadget.fail(RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB'))",
        "raise SystemExit(3)",
    ],
)
def test_a_fault_of_the_script_or_the_hardware_stops_it_at_once(envforge, index, bug):
    library = ["def load(path): open(path)", "def fail(error): raise error", "def wrapped(**options): fit(**options)"]
    publish(index, lambda _: "\n".join([WORKS, *library, "class Runner: pass"]))
    project("", "torch\ngadget\n")
    envforge("lock", "requirements.txt", "-t", "cpu")
    before = LOCK.read_bytes()
    outcome = repair(envforge, f"import gadget\n{bug}")
    assert (outcome.status, len(outcome.json["attempts"]), LOCK.read_bytes()) == (1, 1, before)


@pytest.mark.parametrize("script", [SCRIPT, "import gadget; gadget.old_name"])
def test_the_users_pin_is_named_and_not_moved(envforge, index, script):
    publish(index, lambda number: f"{WORKS}old_name = 1" if number <= 5 else fails("changed"))
    outcome = repair(envforge, script, "torch\ngadget==1.19\n")
    assert (outcome.status, len(outcome.json["attempts"]), read_lock(LOCK).versions["gadget"]) == (1, 1, "1.19")
    assert "gadget==1.19 (requirements.txt:2)" in outcome.json["not_repaired"]["advice"][0]


def test_an_old_pin_takes_the_python_back_to_its_time(envforge, index):
    needs_python("3.8")
    # A name that the library computes is in no source, and still is not the script's.
    source = "import sys\ndef fit():\n    if sys.version_info >= (3, 9): getattr(object(), 'has_' + 'run')"
    index.add("gadget", "1.0", files={"gadget.py": source}, uploaded="2021-06-01T00:00:00Z")
    refused = repair(envforge, SCRIPT, "torch\ngadget==1.0\n", "--python", "{}.{}".format(*sys.version_info))
    assert refused.status == 1
    assert (repair(envforge, SCRIPT, "torch\ngadget==1.0\n").status, learned()) == (0, ["python<=3.8"])
    envforge("lock", "requirements.txt", "-t", "cpu", "-U")
    assert read_lock(LOCK).target.python_minor == "3.8"


@pytest.mark.parametrize(("limit", "value", "attempts"), [("MAX_ATTEMPTS", 2, 2), ("MAX_MINUTES", 0, 1)])
def test_at_a_limit_nothing_has_changed(envforge, index, monkeypatch, limit, value, attempts):
    monkeypatch.setattr(run_repair, limit, value)
    publish(index, lambda number: WORKS if number == 1 else fails("changed"))
    document = repair(envforge).json
    assert (len(document["attempts"]), "limit" in document["not_repaired"]["reason"]) == (attempts, True)
    assert (installed(), read_lock(LOCK).versions["gadget"]) == (["gadget-1.20", "torch-2.9.0"], "1.20")


def test_after_ctrl_c_nothing_has_changed(index):
    hangs = "import time\ndef fit(): print('waiting', flush=True); time.sleep(100)"
    publish(index, lambda number: fails("changed") if number == 20 else hangs)
    project(SCRIPT, "torch\ngadget\n")
    with start("--repair", stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
    assert (process.returncode, installed(), learned()) == (130, ["gadget-1.20", "torch-2.9.0"], [])
    assert "changed" in next(VENV.glob("lib/*/site-packages/gadget/__init__.py")).read_text()
    assert list(Path().glob(".*envforge*")) == []


@pytest.mark.parametrize("entry", ['"gadget"', '{name = "gadget", versions = "junk", error = ""}', '{name = "a b"}'])
def test_a_damaged_bound_is_refused(envforge, entry):
    envforge("lock", "torch", "-t", "cpu")
    LOCK.write_text(LOCK.read_text().replace("# overlay =", f"# learned = [{entry}]\n# overlay ="))
    assert envforge("lock", LOCK, "--json").json["error"]["id"] == "damaged-lock"


def test_the_listed_causes_exist():
    table = read_compat("repair.toml")
    assert {*table["machine-causes"], *table["guessed-causes"]} <= {each.id for each in signatures()}


def publish_numpy(index):
    index.add("numpy", "1.23.5", files={"numpy/__init__.py": "float = float\n"}, uploaded=months_ago(50))
    index.add("numpy", "2.1.3", files={"numpy/__init__.py": ""}, uploaded=months_ago(1))


def adapter_ids():
    return [adapter.id for adapter in read_lock(LOCK).adapters]


@pytest.mark.parametrize("options", [(), ("--forward",)])
def test_an_adapter_is_chosen_from_the_error_with_no_further_run_and_is_kept(envforge, index, monkeypatch, options):
    monkeypatch.setattr(run_repair, "MAX_ATTEMPTS", 1)
    publish_numpy(index)
    outcome = repair(envforge, "import numpy\ngetattr(numpy, 'flo' + 'at')", "torch\nnumpy\n", *options)
    assert (outcome.status, len(outcome.json["attempts"]), "Control run" in outcome.stderr) == (0, 2, False)
    assert (read_lock(LOCK).versions["numpy"], adapter_ids()) == ("2.1.3", ["numpy-float"])
    assert envforge("lock", "requirements.txt", "-t", "cpu", "--locked").status == 0
    envforge("lock", "requirements.txt", "-t", "cpu", "-U")
    assert adapter_ids() == ["numpy-float"]


def test_a_file_in_the_traceback_gets_all_its_adapters_at_once(envforge, index):
    publish_numpy(index)
    Path("plugin.py").write_text("import numpy\nnumpy.float\ndef later(loader): return iter(loader).next()\n")
    outcome = repair(envforge, "__import__('plug' + 'in')", "torch\nnumpy\n")
    assert (outcome.status, len(outcome.json["attempts"])) == (0, 2)
    assert adapter_ids() == ["numpy-float", "torch-loader-next"]


def test_an_adapter_that_does_not_help_is_not_kept(envforge, index):
    publish_numpy(index)
    error = "def fit(): raise AttributeError(\"module 'numpy' has no attribute 'float'\")"
    publish(index, lambda number: WORKS if number == 1 else error, releases=2)
    outcome = repair(envforge, SCRIPT, "torch\nnumpy>=2\ngadget\n")
    assert (outcome.status, learned(), adapter_ids()) == (0, ["gadget<=1.1"], [])


def test_forward_moves_an_old_pin_to_the_nearest_release_that_passes(envforge, index):
    publish_numpy(index)
    publish(index, lambda number: WORKS if number >= 6 else fails("too old"))
    outcome = repair(envforge, SCRIPT, "torch\nnumpy\ngadget==1.1\n", "--forward")
    assert (outcome.status, learned()) == (0, ["gadget>=1.6"])
    assert envforge("lock", "requirements.txt", "-t", "cpu", "--locked").status == 0
    (move,) = read_lock(LOCK).moved
    assert (move.asked, move.to, "too old" in move.why) == ("1.1", "1.6", True)
    project(SCRIPT, "torch\nnumpy\ngadget==1.2\n")
    edited = envforge("lock", "requirements.txt", "-t", "cpu")
    assert ("learned-bound-dropped" in edited.stderr, read_lock(LOCK).versions["gadget"]) == (True, "1.2")


@pytest.mark.parametrize(("line", "version"), [("gadget==1.3", "1.1"), ("gadget>=1.2", "1.3")])
def test_forward_moves_a_pin_for_a_known_repair_but_no_floor(envforge, index, line, version):
    publish(index, lambda number: "old_name = 1" * (number == 1), releases=3)
    repair(envforge, "import gadget; gadget.old_name", f"torch\n{line}\n", "--forward")
    assert read_lock(LOCK).versions["gadget"] == version


@pytest.mark.parametrize("script", [SCRIPT, "import gadget; gadget.old_name"])
def test_for_today_it_never_goes_back(envforge, index, script):
    publish(index, lambda number: f"{WORKS}old_name = 1" if number == 1 else fails("changed"), releases=2)
    outcome = repair(envforge, script, "torch\ngadget\n", "--forward", "--as-of", "now")
    assert (outcome.status, len(outcome.json["attempts"])) == (1, 1)


@pytest.mark.parametrize(
    ("script", "has_later", "moved_to"),
    [("import gadget", True, ["1.1"]), ("import torch", False, [""]), ("import gadget", False, [])],
)
def test_forward_moves_or_leaves_out_what_does_not_build(envforge, index, script, has_later, moved_to):
    broken = {"backend.py": "raise SyntaxError('written for another Python')"}
    index.add_file("gadget", *make_sdist("gadget", "1.0", tree=broken))
    if has_later:
        index.add("gadget", "1.1", files={"gadget.py": ""})
    outcome = repair(envforge, script, "torch\ngadget==1.0\n", "train.py", "--forward")
    assert (outcome.status, [move.to for move in read_lock(LOCK).moved]) == (0 if moved_to else 1, moved_to)


@pytest.mark.parametrize(("options", "torch"), [((), "2.8.0"), (("--forward",), "2.9.0")])
def test_only_without_forward_is_an_images_torch_replaced(envforge, index, options, torch):
    needs_python("3.13")
    index.add("torch", "2.8.0", files={**TORCH, "torch/__init__.py": "old_name = 1"}, uploaded=months_ago(80))
    project("import torch; torch.old_name")
    image = ["-t", "colab-gpu", "--preinstalled", write_freeze({"torch": "2.9.0"})]
    envforge("run", "requirements.txt", *image, *options, "--repair", "--", "python", "train.py")
    assert read_lock(Path("requirements.colab-gpu.txt")).versions["torch"] == torch


def test_of_two_classes_with_one_name_the_one_that_lacks_the_attribute_is_searched(envforge, index):
    has_it = "class Writer:\n    def __init__(self):\n        self.folder = 1\n"
    publish(index, lambda _: has_it, name="first", releases=2)
    publish(index, lambda number: has_it if number <= 6 else "class Writer:\n    pass\n")
    outcome = repair(envforge, "import gadget; gadget.Writer().folder", "torch\nfirst\ngadget\n", "--quick")
    assert (len(outcome.json["attempts"]), learned()) == (2, ["gadget<1.7"])


def test_a_guess_gives_way_to_the_bound_that_a_later_error_calls_for(envforge, index):
    def source(number):
        runner = "class Runner:\n    " + ("half = True\n" if number == 19 else "pass\n")
        return runner + (fails("too new") if number == 20 else WORKS)

    publish(index, source)
    outcome = repair(envforge, f"{SCRIPT}; gadget.Runner().half", "torch\ngadget\n", "--quick")
    assert (outcome.status, read_lock(LOCK).versions["gadget"]) == (0, "1.19")
    assert len(outcome.json["attempts"]) == 3


@pytest.mark.parametrize("options", [(), ("--forward",)])
def test_a_repair_that_gives_up_keeps_the_adapters_that_got_it_further(envforge, index, options):
    publish_numpy(index)
    project("import numpy\ngetattr(numpy, 'flo' + 'at')\nraise KeyError('its own fault')", "torch\nnumpy\n")
    outcome = envforge(*arguments("--repair", *options))
    assert (outcome.status, adapter_ids(), read_lock(LOCK).versions["numpy"]) == (1, ["numpy-float"], "2.1.3")
    assert "keeps the adapters that got the command further" in outcome.stdout
    assert "its own fault" in envforge(*arguments()).stderr


@pytest.mark.parametrize("case", ["a wheel", "no index", "its own copy"])
def test_forward_takes_a_prebuilt_wheel_for_what_the_readme_compiles(envforge, index, monkeypatch, case):
    project("__import__('pytorch' + '3d')")
    Path("README.md").write_text("# Optional\n```\ngit clone https://example.invalid/pytorch3d.git\n```\n")
    if case == "its own copy":
        Path("fork/pytorch3d").mkdir(parents=True)
        Path("fork/pytorch3d/ops.py").touch()
    index.add("pytorch3d", "0.7.8+cu.12.8.torch.2.9", files={"pytorch3d/__init__.py": ""}, variant="cu128")
    monkeypatch.setenv("ENVFORGE_EXTENSION_INDEX", "off" if case == "no index" else index.url)
    words = arguments("--repair", "--json", "--forward", "--gpu", "A100", "--python", "3.11")
    outcome = envforge(*("gcp-vm" if word == "cpu" else word for word in words))
    assert outcome.status == (case != "a wheel"), outcome.stderr
    if case == "no index":
        assert "README.md:3 builds it from source" in outcome.json["not_repaired"]["reason"]
        assert "lock with --prebuilt" in outcome.stderr


def test_it_says_why_a_missing_package_cannot_be_added(envforge, index):
    index.add("einops", "0.8", requires=["absent"])
    advice = repair(envforge, "__import__('ein' + 'ops')", "torch\n").json["not_repaired"]["advice"]
    assert advice[0].startswith("einops is missing, and cannot be installed:")
    assert "requires absent" in advice[0]

import fcntl
import json
import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from envforge.core.errors import Refusal
from envforge.install.uv import find_python
from envforge.runtime.hardware import has_any_gpu
from support.index_server import LoopbackIndex
from support.trials import ENVFORGE, LOCK, TORCH, VENV, arguments, choose_view, installed, project, start

LOOP = """
from torch.optim.optimizer import SGD, Weight
optimizer = SGD([Weight({gradient})])
for step in range(50):
    print("step", step)
    optimizer.step()
print("saved the model")
"""


@pytest.fixture(autouse=True)
def index(monkeypatch):
    with LoopbackIndex() as index:
        index.add("torch", "2.9.0", files=TORCH)
        for name, version in (("tool", "1.0"), ("tool", "2.0"), ("extra", "1.0")):
            index.add(name, version)
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index


def test_input_output_and_status_pass_through():
    project("import sys, torch; print(input().upper(), sys.argv[1:]); print('note', file=sys.stderr); sys.exit(7)")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = start("-q", command=["python", "train.py", "--json", "--", "-q"], **pipes)
    assert process.communicate("hello\n") == ("HELLO ['--json', '--', '-q']\n", "note\n")
    assert (process.returncode, LOCK.is_file()) == (7, True)


def test_an_unchanged_run_asks_nothing_and_imports_no_resolver(envforge, index):
    project("print('ran')")
    envforge(*arguments())
    index.requests.clear()
    again = subprocess.run([sys.executable, "-Ximporttime", *ENVFORGE[1:], *arguments()], capture_output=True)
    assert (again.stdout, index.requests) == (b"ran\n", [])
    assert [name for name in (b"resolvelib", b"httpx") if name in again.stderr] == []


def test_only_the_difference_is_installed_and_the_users_files_stay(envforge):
    project("import tool; print(tool.__version__)", "torch\ntool==1.0\nextra\n")
    assert envforge(*arguments()).stdout == "1.0\n"
    (VENV / "notes.txt").write_text("mine")
    untouched = next(VENV.glob("lib/*/site-packages/torch")) / "marker"
    untouched.touch()
    Path("requirements.txt").write_text("torch\ntool==2.0\n")
    assert envforge(*arguments()).stdout == "2.0\n"
    assert (installed(), untouched.exists()) == (["tool-2.0", "torch-2.9.0"], True)
    assert envforge("build", LOCK, "--no-validate").status == 0
    assert ((VENV / "notes.txt").read_text(), untouched.exists()) == ("mine", False)


def test_a_package_that_was_removed_by_hand_comes_back(envforge):
    project("import tool", "torch\ntool\n")
    envforge(*arguments())
    subprocess.run([sys.executable, "-m", "uv", "pip", "uninstall", "-q", f"--python={VENV}", "tool"], check=True)
    assert envforge(*arguments()).status == 0


def test_with_no_input_it_takes_the_lock_and_new_lines_of_the_requirements(envforge):
    project("import torch")
    assert envforge("run", "-t", "cpu", "--", "train.py").status == 0
    project("import extra", "torch\nextra\n")
    assert envforge("run", "-t", "cpu", "--", "train.py").status == 0


def test_a_failure_comes_with_its_causes_and_json_has_stdout_to_itself(envforge):
    project("print('working'); raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')")
    outcome = envforge(*arguments("--json"))
    (attempt,) = outcome.json["attempts"]
    assert (outcome.status, outcome.json["ok"], outcome.json["lock"]) == (1, False, str(LOCK))
    assert (attempt["exit_status"], attempt["changes"], len(attempt["causes"])) == (1, [], 1)
    assert "working" in outcome.stderr
    assert "likely cause" in outcome.stderr


@pytest.mark.parametrize(
    ("words", "status"), [([], 2), (["--", "absent-program", "--json"], 127), (["--steps=0", "--", "true"], 2)]
)
def test_bad_commands(envforge, words, status):
    project("")
    outcome = envforge("run", "requirements.txt", "-t", "cpu", *words)
    assert (outcome.status, outcome.stdout) == (status, "")


def test_a_venv_of_the_users_own_is_left_alone(envforge):
    project("")
    VENV.mkdir()
    (VENV / "pyvenv.cfg").touch()
    assert envforge(*arguments("--json")).json["error"]["id"] == "venv-in-the-way"


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 5), (signal.SIGUSR1, 5), (signal.SIGTERM, 143)])
def test_signals_reach_the_command(sent, status):
    project(
        "import signal, sys, time\n"
        "for each in signal.SIGINT, signal.SIGUSR1: signal.signal(each, lambda *_: sys.exit(5))\n"
        "print('ready', flush=True); time.sleep(100)"
    )
    with start("-q", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(sent)
    assert process.returncode == status


@pytest.mark.parametrize(("status", "later"), [(0, "still here\n"), (1, "")])
def test_a_background_job_outlives_a_command_that_succeeds(status, later):
    project("")
    script = f"(until [ -e go ]; do sleep 0.05; done; echo still here) & exit {status}"
    process = start("-q", command=["sh", "-c", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert process.wait() == status
    Path("go").touch()
    with process.stdout:
        assert process.stdout.read() == later


def test_a_background_job_keeps_its_packages(envforge):
    job = "until [ -e go ]; do sleep 0.05; done"
    project(f"import subprocess; subprocess.Popen({job!r}, shell=True, start_new_session=True)", "torch\ntool==1.0\n")
    process = start("-q", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    with process.stdout:
        try:
            assert process.wait() == 0
            project("import tool; print(tool.__version__)", "torch\ntool==2.0\n")
            assert (envforge(*arguments()).stdout, installed()[0]) == ("2.0\n", "tool-1.0")
        finally:
            Path("go").touch()
        process.stdout.read()  # to the job's end
    assert (envforge(*arguments()).stdout, installed()[0]) == ("2.0\n", "tool-2.0")


def test_on_a_terminal_the_command_has_one_too():
    project("import sys; print([each.isatty() for each in (sys.stdin, sys.stdout, sys.stderr)])")
    ours, theirs = pty.openpty()
    assert start("-q", stdin=theirs, stdout=theirs, stderr=theirs).wait() == 0
    assert os.read(ours, 1000) == b"[True, True, True]\r\n"


def test_a_reader_that_leaves_ends_the_command():
    project("")
    with start("-q", command=["yes"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
    assert process.returncode == 128 + signal.SIGPIPE


@pytest.mark.parametrize(
    ("gradient", "finite", "words"),
    [("1.0", True, "It trains: 3"), ("'nan'", False, "not finite"), ("None", None, "no weight had a gradient")],
)
def test_steps_end_the_command_and_check_the_gradients(envforge, gradient, finite, words):
    project(LOOP.format(gradient=gradient))
    outcome = envforge(*arguments("--steps=3"))
    assert (outcome.status, outcome.stdout.splitlines()[:-1]) == (int(not finite), ["step 0", "step 1", "step 2"])
    assert words in outcome.stdout
    document = envforge(*arguments("--steps=3", "--json")).json
    assert (document["steps"], document["device"], document["finite_gradients"]) == (3, "cpu", finite)
    assert "saved the model" in envforge(*arguments()).stdout


@pytest.mark.skipif(has_any_gpu(), reason="nothing stands in for a real GPU")
def test_the_verdict_names_a_stand_in_for_cuda(envforge):
    project("import sys; sys._envforge_stand_in.announce('cpu')\n" + LOOP.format(gradient=1))
    assert "the CPU stood in" in envforge(*arguments("--steps=2")).stdout
    assert envforge(*arguments("--steps=2", "--json")).json["cuda_stand_in"] == "cpu"


def test_a_trial_goes_on_a_while_and_fails_if_every_gradient_is_zero(envforge):
    project(LOOP.format(gradient=0))
    outcome = envforge(*arguments("--steps=2"))
    assert (outcome.status, outcome.stdout.splitlines()[-1]) == (
        1,
        "It does not train: 22 optimizer steps on cpu, but every gradient was zero.",
    )


def test_a_trial_names_the_file_that_it_cannot_protect(envforge, monkeypatch):
    choose_view("links", monkeypatch)
    project("")
    file = Path("train.py").absolute()
    outcome = envforge(*arguments("--steps=2", command=["rm", file]))
    assert (outcome.status, f"stopped before a change to {file}," in outcome.stdout, file.exists()) == (1, True, True)
    assert envforge(*arguments("--steps=2", "--json", command=["rm", file])).json["blocked_write"] == str(file)


def test_a_trial_has_its_hook_after_a_build(envforge):
    project(LOOP.format(gradient=1))
    assert envforge(*arguments("--steps=2")).status == 0
    assert envforge("build", LOCK, "--no-validate").status == 0
    assert envforge(*arguments("--steps=2", "--json")).json["steps"] == 2


def test_first_trials_at_once_all_have_their_hook():
    project(LOOP.format(gradient=1))
    trials = [start("-q", "--steps=2", stdout=subprocess.PIPE) for _ in range(3)]
    assert [trial.communicate()[0].splitlines()[-1][:12] for trial in trials] == ["It trains: 2"] * 3


def test_a_trial_at_the_keyboard_ends_its_shell_script():
    project(LOOP.format(gradient=1))
    ours, theirs = pty.openpty()
    command = ["sh", "-c", "python train.py; echo went on"]
    options = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    assert start("-q", "--steps=1", command=command, stdin=theirs, stdout=theirs, **options).wait() == 0
    assert os.read(ours, 1000).decode().splitlines()[1:] == [
        "It trains: 1 optimizer step on cpu, with finite gradients."
    ]


def test_steps_hold_in_a_shell_script_that_sets_its_own_path_and_goes_on(envforge):
    project(LOOP.format(gradient=1).replace("    optimizer.step()", "    try: optimizer.step()\n    except: pass"))
    command = ["sh", "-c", "PYTHONPATH=. python train.py && python -c 'print(\"evaluated\")'"]
    outcome = envforge(*arguments("--steps=2", "--json", command=command))
    assert (outcome.status, outcome.json["steps"]) == (0, 2)
    assert [word for word in ("step 3", "evaluated") if word in outcome.stderr] == []


def test_another_python_rebuilds_the_venv_and_the_hook_runs_on_the_oldest(envforge):
    try:
        find_python("3.8")
    except Refusal:
        pytest.skip("needs Python 3.8")
    project(LOOP.format(gradient=1))
    envforge(*arguments())
    (VENV / "bin/mine.sh").touch()
    assert envforge(*arguments("--python=3.8", "--steps=2", "--json")).json["steps"] == 2
    assert ((VENV / "bin/mine.sh").exists(), os.listdir(VENV / "lib")) == (True, ["python3.8"])


def test_an_optimizer_inside_another_counts_once(envforge):
    project(
        "from torch.optim.optimizer import *\n"
        "class Lookahead(Optimizer):\n"
        "    def step(self): inner.step()\n"
        "inner = SGD([Weight()]); Lookahead([Weight()]).step()"
    )
    assert envforge(*arguments("--steps=5", "--json")).json["steps"] == 1


def test_a_command_with_no_step_is_reported_as_that(envforge):
    project("import torch.optim.optimizer")
    outcome = envforge(*arguments("--steps=2"))
    assert (outcome.status, "with no optimizer step" in outcome.stdout) == (1, True)


def test_a_trial_switches_off_trackers_and_pushes(envforge):
    project(
        "import os, wandb\n"
        "from huggingface_hub.hf_api import HfApi, create_repo\n"
        "HfApi().upload_folder(repo_id=create_repo('me/model').repo_id)\n"
        "print(os.environ['WANDB_MODE'], wandb.init(mode='online'))"
    )
    Path("wandb.py").write_text("def init(mode): return mode")
    Path("huggingface_hub").mkdir()
    hub = "def create_repo(name): 1 / 0\nclass HfApi:\n    def upload_folder(self, repo_id): 1 / 0"
    Path("huggingface_hub/hf_api.py").write_text(hub)
    assert envforge(*arguments("--steps=1")).stdout.startswith("disabled disabled\n")


@pytest.mark.parametrize("view", ["overlay", "links"])
def test_a_notebook_runs_without_its_install_lines(envforge, index, monkeypatch, view):
    choose_view(view, monkeypatch)
    # IPython comes from the tests' own environment.
    index.add("ipython", "9.0", files={"tests.pth": str(Path(pytest.__file__).parents[1])})
    sources = ["%pip install torch\n!pip install -q extra", "%matplotlib inline\nx = !echo hello\nprint(x)"]

    def run(last, *options):
        cells = [{"cell_type": "code", "source": source} for source in (*sources, last)]
        Path("a.ipynb").write_text(json.dumps({"cells": cells}))
        return envforge("run", "a.ipynb", "-t", "cpu", "--json", *options)

    outcome = run(LOOP.format(gradient=1), "--steps=2")
    assert (outcome.status, outcome.json["steps"], outcome.stderr.count("skipped an install line")) == (0, 2, 2)
    assert "['hello']" in outcome.stderr
    assert "ipython" not in LOCK.read_text()
    outcome = run("misspelt")
    assert (outcome.status, "failed in cell 3" in outcome.stderr, "NameError" in outcome.stderr) == (1, True, True)


def test_the_path_setting_adds_folders_that_hide_no_other_module(envforge):
    project("", "torch\ntool==1.0\n")
    for name in ("lib/mine.py", "lib/tool.py", "lib/csv.py", "tools/train.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("__version__ = 'own'")
    Path("tools/train.py").write_text(
        "import csv, mine, tool\nprint(mine.__version__, tool.__version__, hasattr(csv, 'reader'))"
        + LOOP.format(gradient=1)
    )
    Path("envforge.toml").write_text("[run]\npath = ['lib']\n")
    for options in ([], ["--steps", "1"]):
        assert envforge(*arguments(*options, command=["python", "tools/train.py"])).stdout.startswith("own 1.0 True")
    Path("envforge.toml").unlink()
    assert "No module named 'mine'" in envforge(*arguments(command=["python", "tools/train.py"])).stderr

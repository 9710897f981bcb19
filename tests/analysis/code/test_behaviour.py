"""Code that meets a change of behaviour: `check` flags it, and `lock` steers round it."""

import re
from pathlib import Path

import pytest

from envforge.analysis.code.behaviour import affected_calls, changes
from envforge.analysis.code.read import read_code
from envforge.core.requirements import Inputs, Program
from support.index_server import LoopbackIndex
from support.stack import IMAGE, rules_in, versions_in, write_freeze

WEIGHTS, LIGHTNING, SCRIPT = "torch-load-weights-only", "lightning-weights-only", "datasets-loading-script"
WHOLE_MODEL = "import torch\nnet = torch.nn.Linear(1, 1)\ntorch.save(net, 'a.pt')\nnet = torch.load('a.pt')\n"
MODULE = """import lightning as L
class Fit(L.LightningModule):
    def __init__(self, {}):
        self.save_hyperparameters({})
L.Trainer().test(Fit(1), {})
"""
OPTIMIZER = "from trl import DPOConfig\n{}\nDPOConfig(optim={})"
HOOK = "import pytorch_lightning as pl\nclass Fit(pl.LightningModule):\n    def {}(self, outputs): ...\nFit()\n"
STEP = "import gym\nenv = gym.make({})\n{} = env.step(0)\n"
FOUR = "import gym\nenv = gym.make('CartPole-v1')\n{}:\n    a, b, c, d = env.step(0)\n{}\n"
RESUMING = MODULE.format("body", "", "ckpt_path='a.ckpt'")


def met(source):
    inputs = Inputs(programs=[Program("train.py", "nowhere", ((None, source),))])
    return [(each.change.id, each.certain) for each in affected_calls(inputs.programs, read_code(inputs))]


@pytest.mark.parametrize(
    ("source", "change", "certain"),
    [
        (WHOLE_MODEL, WEIGHTS, True),
        ("import torch as th\nargs = parser.parse_args()\nth.save({'a': args}, p)\nth.load(p)", WEIGHTS, True),
        (
            "import torch\nclass C: ...\nstate = {}\nstate['c'] = C()\ntorch.save(state, p)\ntorch.load(q)",
            WEIGHTS,
            False,
        ),
        ("from torch import load\nmodel = load(path).to('cpu')\nmodel.eval()", WEIGHTS, False),
        (RESUMING, LIGHTNING, False),
        (FOUR.format("try", "except KeyboardInterrupt: pass"), "gym-step-result", False),
        (HOOK.format("training_epoch_end"), "pytorch-lightning-removed-hook", True),
        (HOOK.format("test_epoch_end"), "pytorch-lightning-removed-hook", False),
        (STEP.format("'CartPole-v1'", "a, b, c, d"), "gym-step-result", True),
        (STEP.format("name", "a, b, c, d"), "gym-step-result", False),
        (MODULE.format("body", "", "") + "Fit.load_from_checkpoint(path)", LIGHTNING, False),
        ("from datasets import load_dataset\nload_dataset(f'{folder}/squad.py')", SCRIPT, True),
        ("import datasets\ndatasets.load_dataset('superb', trust_remote_code=True)", SCRIPT, False),
        ("from datasets import Audio\ndata.cast_column('audio', Audio(16000))", "datasets-audio-decoder", False),
        (OPTIMIZER.format("", "'adamw_hf'"), "transformers-adamw-hf", False),
        (
            OPTIMIZER.format("parser.add_argument('--optim', default='adamw_hf')", "a.optim"),
            "transformers-adamw-hf",
            False,
        ),
    ],
)
def test_code_that_shows_the_trigger(source, change, certain):
    assert met(source) == [(change, certain)]


@pytest.mark.parametrize(
    "source",
    [
        WHOLE_MODEL.replace("save(net,", "save(net.state_dict(),").replace("net = torch.load", "state = torch.load"),
        WHOLE_MODEL.replace("load('a.pt')", "load('a.pt', weights_only=False)"),
        WHOLE_MODEL.replace("load('a.pt')", "load('b.pt')"),
        WHOLE_MODEL + "torch.serialization.add_safe_globals([torch.nn.Linear])",
        "import torch\nargs = parser.parse_args()\ntorch.save({'a': vars(args), 'lr': args.lr}, p)\ntorch.load(p)",
        "import torch\nmodel.load_state_dict(torch.load(path))\nmodel.eval()",
        OPTIMIZER.format("old = name == 'adamw_hf'", "a.optim"),
        OPTIMIZER.format("old = 'adamw_hf'", "'adamw_torch'"),
        "import torch\ndef unused():\n    model = torch.load(path)\n    model.eval()",
        HOOK.format("on_train_epoch_end"),
        FOUR.format("try", "except ValueError: a, b, c, d, e = env.step(0)"),
        FOUR.format("if gym.__version__ < '0.26'", "else: a, b, c, d, e = env.step(0)"),
        HOOK.format("training_epoch_end").removesuffix("Fit()\n"),
        STEP.format("'CartPole-v1'", "a, b, c, d, e"),
        STEP.format("'CartPole-v1'", "a, b, c, *rest"),
        STEP.format("'CartPole-v1'", "env = Mine(env)\na, b, c, d"),
        "import gym\ndef unused():\n    env = gym.make('CartPole-v1')\n    a, b, c, d = env.step(0)\n",
        MODULE.format("rate: float, layers=2", "", "ckpt_path='a.ckpt'"),
        MODULE.format("body", "ignore=['body']", "ckpt_path='a.ckpt'"),
        MODULE.format("body", "", "ckpt_path=None"),
        "from datasets import load_dataset\nload_dataset('text', data_files='a.py', trust_remote_code=False)",
        "import torch\nx = " + "+".join(["1"] * 400) + "\ntorch.save(x, p)\ntorch.load(p)",
    ],
)
def test_code_that_does_not(source):
    assert met(source) == []


def test_each_change_has_evidence():
    assert all(re.match(r"(measured|ran): \w|reported: https://", each.evidence) for each in changes())


@pytest.fixture
def index(stack):
    stack.add("torch", "2.5.1", requires=["filelock"])
    for version in ("2.3.3", "2.5.6", "2.6.0"):
        stack.add("lightning", version, requires=["torch"])
    return stack


def test_check_flags_the_line_and_fix_adds_the_bound(index, envforge):
    Path("train.py").write_text(WHOLE_MODEL)
    Path("requirements.txt").write_text("torch\n")
    arguments = ("check", "-t", "cpu", "--json", "requirements.txt", "train.py")
    [finding] = [each for each in envforge(*arguments).json["findings"] if each["rule"] == WEIGHTS]
    assert (finding["severity"], finding["line"]) == ("error", 4)
    assert finding["fix"] == "torch<2.6, or write weights_only=False, or lock with --forward, which adds an adapter"
    envforge(*arguments, "--fix")
    assert WEIGHTS not in rules_in(envforge(*arguments))


def test_lock_takes_the_cheapest_way_round_and_keeps_to_it(index, envforge):
    Path("train.py").write_text(RESUMING)
    arguments = ("lock", "-t", "cpu", "--json", "-o", "lock.txt", "lightning", "train.py")
    outcome = envforge(*arguments)
    assert (versions_in(outcome)["lightning"], versions_in(outcome)["torch"]) == ("2.5.6", "2.16.0")
    assert LIGHTNING not in rules_in(outcome)
    assert f"train.py line 5: {LIGHTNING}" in Path("lock.txt").read_text()
    assert envforge(*arguments, "--locked").status == 0


def test_lock_never_moves_a_pin_for_it(index, envforge):
    Path("train.py").write_text(RESUMING)
    arguments = ("lock", "-t", "cpu", "--json", "-o", "-", "train.py", "lightning==2.6.0")
    assert versions_in(envforge(*arguments))["torch"] == "2.5.1"
    pinned = envforge(*arguments, "torch==2.9.0")
    assert (pinned.status, LIGHTNING in rules_in(pinned)) == (0, True)


def test_lock_keeps_an_images_torch_and_warns(index, envforge):
    Path("train.py").write_text(WHOLE_MODEL)
    outcome = envforge(
        "lock", "-t", "colab-gpu", "--preinstalled", write_freeze(IMAGE), "--json", "-o", "-", "train.py"
    )
    assert (versions_in(outcome)["torch"].partition("+")[0], WEIGHTS in rules_in(outcome)) == ("2.11.0", True)


def cautions_in(outcome):
    return [finding["message"] for finding in outcome.json["findings"] if finding["rule"] == "caution"]


def test_a_lock_that_holds_torch_back_says_that_a_load_can_run_code(index, envforge):
    Path("train.py").write_text(WHOLE_MODEL)
    for _ in ("first", "again"):
        [caution] = cautions_in(envforge("lock", "-t", "cpu", "--json", "train.py"))
        assert caution.startswith("with torch<2.6, loading a checkpoint can run code")


@pytest.mark.parametrize(
    ("script", "adapters"),
    [
        (WHOLE_MODEL, {"torch-load-objects", "torch-load-plain-values"}),
        ("import torch\ntorch.load(p)", {"torch-load-plain-values"}),
    ],
)
def test_forward_trusts_a_load_only_where_objects_show_and_then_warns(index, envforge, script, adapters):
    Path("train.py").write_text(script)
    outcome = envforge("lock", "-t", "cpu", "--json", "--forward", "torch==2.9.0", "train.py")
    assert ({adapter["id"] for adapter in outcome.json["adapters"]}, WEIGHTS in rules_in(outcome)) == (adapters, False)
    assert ["can run code" in caution for caution in cautions_in(outcome)] == [True] * (len(adapters) - 1)


def test_without_the_trigger_nothing_is_held_back_or_said(index, envforge):
    Path("train.py").write_text(MODULE.format("body", "", ""))
    outcome = envforge("lock", "-t", "cpu", "--json", "-o", "-", "lightning", "train.py")
    assert (versions_in(outcome)["lightning"], LIGHTNING in rules_in(outcome)) == ("2.6.0", False)


REGISTRY = {
    "train.py": "from project import find\nfind('Fast')().test(True)\n",
    "project/__init__.py": """import importlib
def find(name):
    try:
        return getattr(importlib.import_module("project.trainers"), name + "Trainer")
    except AttributeError:
        return getattr(importlib.import_module("project.trainers"), "Trainer")
""",
    "project/trainers.py": """import torch
class Trainer:
    def test(self, best):
        torch.save({"epoch": 1}, self.file, pickle_protocol=4)
        if best:
            torch.load(self.best)
""",
}


@pytest.mark.parametrize(("as_of", "torch"), [("2025-02-23", "2.5.1"), ("2026-02-23", "2.6.0"), ("now", "2.6.0")])
def test_a_remote_branch_counts_only_in_a_project_too_old_to_have_met_the_change(envforge, as_of, torch):
    Path("project").mkdir()
    for name, text in REGISTRY.items():
        Path(name).write_text(text)
    with LoopbackIndex() as served:
        served.add("numpy", "1.26.4", uploaded="2024-02-05T00:00:00Z")
        served.add("torch", "2.5.1", uploaded="2024-10-29T00:00:00Z")
        served.add("torch", "2.6.0", uploaded="2025-01-29T00:00:00Z")
        outcome = envforge("lock", "-t", "cpu", "-i", served.url, "--quick", "--json", "--as-of", as_of, "train.py")
    assert (versions_in(outcome)["torch"], WEIGHTS in rules_in(outcome)) == (torch, False)

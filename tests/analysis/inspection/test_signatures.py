"""The user's calls and overrides, against the library's signatures."""

from pathlib import Path

import pytest

from support.stack import versions_in


def script(source, *requirements):
    Path("requirements.txt").write_text("\n".join(["torch", *(requirements or ["kit"])]))
    Path("train.py").write_text(source)
    return "requirements.txt", "train.py"


def removals(outcome):
    return [finding for finding in outcome.json["findings"] if finding["rule"] == "api-removed"]


def severities(outcome):
    return [finding["severity"] for finding in removals(outcome)]


CALLABLES = """
def checked(function): ...
def deprecate_positional_args(function): ...
{decorator}
def mel(rate, {star}size=1, **more): ...
class Fold:
    def __init__(self, rate, {star}size=1): ...
    def split(self, rate, {star}size=1): ...
"""
OWN_INIT = "class Mine(kit.Fold):\n    def __init__(self, a, b, **more):\n        {}\nMine(1, 2)"


@pytest.mark.parametrize(
    ("source", "decorator", "fails"),
    [
        ("kit.mel(1, 2)", "", True),
        ("kit.mel(1, 2)", "@checked", True),
        ("kit.Fold(1, 2)", "", True),
        ("kit.Fold(1).split(1, 2)", "", True),
        (OWN_INIT.format("super().__init__(a, b)"), "", True),
        ("kit.mel(1, 2)", "@deprecate_positional_args", False),
        ("kit.mel(1, size=2)\nkit.mel(1, *[])", "", False),
        ("kit.mel(1, 2, 3)", "", False),  # no release takes it, so it may be misread
        ("kit.Fold.split(kit.Fold(1), 1)", "", False),
        (OWN_INIT.format("kit.Fold.__init__(self, a, **more)"), "", False),
    ],
)
def test_arguments_that_became_keyword_only(source, decorator, fails, publish, check):
    old, new = CALLABLES.format(star="", decorator=""), CALLABLES.format(star="*, ", decorator=decorator)
    publish("kit", {"1.0": old, "2.0": new})
    assert severities(check(*script(f"import kit\n{source}\n"))) == ["error"] * fails


TRAINER = """
class Trainer:
    def loss(self, batch, outputs=False, count=None): ...
    def step(self, batch):
        {}
    def evaluate(self, batch):
        if batch:
            self.loss(batch, outputs=True)
"""
PASSES_COUNT = "self.loss(batch, count=len(batch))"
OVERRIDE = "import kit\nclass Mine(kit.Trainer):\n    def loss(self, {}): ...\n{}Mine()\n"
NARROW = OVERRIDE.format("batch", "")


@pytest.mark.parametrize(
    ("call", "source", "expected"),
    [
        (PASSES_COUNT, NARROW, ["error"]),
        ("self.loss(batch, False, 1)", NARROW, ["error"]),
        ("self.loss()", NARROW, ["error"]),
        (
            PASSES_COUNT,
            OVERRIDE.format("batch", "    def step(self, batch):\n        super().step(batch)\n"),
            ["error"],
        ),
        (f"if batch: {PASSES_COUNT}", NARROW, ["warning"]),
        (f"self.loss(batch); {PASSES_COUNT}", NARROW, ["warning"]),
        ("self.loss(*batch)", NARROW, []),
        (f"try: {PASSES_COUNT}\n        except TypeError: self.loss(batch)", NARROW, []),
        (f"if 'count' in signature(self.loss).parameters: {PASSES_COUNT}", NARROW, []),
        (PASSES_COUNT, OVERRIDE.format("batch, **more", ""), []),
        (PASSES_COUNT, OVERRIDE.format("renamed, count=0", ""), []),
        (PASSES_COUNT, OVERRIDE.format("batch", "    def step(self, batch): ...\n"), []),
        (PASSES_COUNT, NARROW.removesuffix("Mine()\n"), []),
        (PASSES_COUNT, OVERRIDE.format("batch, batch", ""), ["error"]),
    ],
)
def test_an_override_must_take_what_the_library_passes(call, source, expected, publish, check):
    publish("kit", {"1.0": TRAINER.format("self.loss(batch)"), "2.0": TRAINER.format(call)})
    assert severities(check(*script(source))) == expected


@pytest.mark.parametrize(("call", "expected"), [(PASSES_COUNT, ["error"]), (f"self.loss(batch); {PASSES_COUNT}", [])])
def test_an_override_of_a_private_method_counts_only_if_it_surely_fails(call, expected, publish, check):
    releases = {"1.0": TRAINER.format("self.loss(batch)"), "2.0": TRAINER.format(call)}
    publish("kit", {version: source.replace("loss", "_loss") for version, source in releases.items()})
    assert severities(check(*script(NARROW.replace("loss", "_loss")))) == expected


def test_an_override_is_held_against_a_base_in_another_package(publish, check, lock):
    publish("base", {"1.0": TRAINER.format("self.loss(batch)"), "2.0": TRAINER.format(PASSES_COUNT)})
    publish("kit", {"1.0": "import base\nclass Trainer(base.Trainer): ...\n"}, requires=["base"])
    inputs = script(NARROW)
    [finding] = removals(check(*inputs))
    assert (finding["line"], finding["fix"]) == (3, "base<2.0, or give the method those parameters")
    assert f"base 2.0 calls {PASSES_COUNT}" in finding["message"]
    assert versions_in(lock(*inputs))["base"] == "1.0"
    assert lock(*inputs, "--locked").status == 0


TOKENIZERS = """
class PreTrainedTokenizerBase:
    def __getattr__(self, name): ...
    {}
class BertTokenizer(PreTrainedTokenizerBase): ...
PreTrainedTokenizer = BertTokenizer
class PreTrainedTokenizerFast(PreTrainedTokenizerBase):
    def moved(self): ...
class AutoTokenizer:
    def from_pretrained(cls, name): ...
"""


@pytest.mark.parametrize(
    ("loader", "use", "fails"),
    [
        ("AutoTokenizer", "gone()", True),
        ("PreTrainedTokenizerFast", "gone()", True),
        ("BertTokenizerFast", "gone()", True),
        ("AutoTokenizer", "moved()", False),
        ("AutoTokenizer", "gone", False),
        ("AutoTokenizer", "of_one_model()", False),
    ],
)
def test_a_method_of_what_from_pretrained_returns(loader, use, fails, publish, check):
    old = TOKENIZERS.format("def gone(self): ...\n    def moved(self): ...")
    old += "class BertTokenizerFast(PreTrainedTokenizerFast): ...\n"
    publish("transformers", {"4.57.6": old, "5.0.0": TOKENIZERS.format("")})
    source = f"import transformers\ntokenizer = transformers.{loader}.from_pretrained('a')\nprint(tokenizer.{use})\n"
    assert severities(check(*script(source, "transformers==5.0.0"))) == ["error"] * fails

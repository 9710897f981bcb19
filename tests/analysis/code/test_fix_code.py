import ast
import json
import os
from pathlib import Path

import pytest

import envforge as api
from envforge.commands.fix_code import fix_code
from envforge.core.errors import DiskError
from envforge.core.reporting import Reporter
from envforge.formats.inputs import read_inputs

TODAY = {"transformers": "5.3.0", "peft": "0.20.0", "diffusers": "0.35.0", "trl": "1.0.0", "datasets": "4.0.0"}
HEAD = "from transformers import AutoModel, DataCollatorWithPadding as Pad, Trainer, TrainingArguments as Args\n"


def fixed(content, name="train.py", **versions):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    fix_code(read_inputs([name]), TODAY | versions, Reporter())
    return Path(name).read_bytes() if isinstance(content, bytes) else Path(name).read_bytes().decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Args(evaluation_strategy = 'no', no_cuda=True)", "Args(eval_strategy = 'no', use_cpu=True)"),
        (
            "Trainer('é tokenizer=', Pad(tokenizer=tokenizer), tokenizer=tokenizer)  # tokenizer=",
            "Trainer('é tokenizer=', Pad(tokenizer=tokenizer), processing_class=tokenizer)  # tokenizer=",
        ),
        ("AutoModel.from_pretrained('x', use_auth_token=t)", "AutoModel.from_pretrained('x', token=t)"),
        ("from transformers.deepspeed import a, b  # x", "from transformers.integrations.deepspeed import a, b  # x"),
        (
            "from peft import LoraConfig, prepare_model_for_int8_training as prepare",
            "from peft import LoraConfig, prepare_model_for_kbit_training as prepare",
        ),
        (
            "from transformers import ViTFeatureExtractor",
            "from transformers import ViTImageProcessor as ViTFeatureExtractor",
        ),
        (
            "if x:\n\tfrom diffusers.utils import logging, randn_tensor",
            "if x:\n\tfrom diffusers.utils import logging\n\tfrom diffusers.utils.torch_utils import randn_tensor",
        ),
        (
            "from diffusers.utils import (\n  randn_tensor,\n  logging,  # x\n)",
            "from diffusers.utils import (\n  logging,  # x\n)\nfrom diffusers.utils.torch_utils import randn_tensor",
        ),
    ],
)
def test_what_is_certain_is_rewritten(before, after):
    assert fixed(HEAD + before) == HEAD + after


@pytest.mark.parametrize(
    "source",
    [
        "Trainer(tokenizer=a, processing_class=b)",
        "Trainer(tokenizer=a, **{'processing_class': b})",
        "Trainer(tokenizer=a, **unknown)",
        "shared = dict(tokenizer=a)\nTrainer(**shared)\nPad(**shared)",
        "args = Args(no_cuda=True)\nprint(args.no_cuda)",
        "def main(args):\n    print(args.no_cuda)\nmain(Args(no_cuda=True))",
        "args = Args(no_cuda=True)\ntrainer = Trainer(args=args)\nprint(f'{trainer.args.no_cuda}')",
        "def make():\n    return Args(no_cuda=True)\nprint(getattr(make(), 'no_cuda'))",
        "args: Args = Args(no_cuda=True)\nprint(vars(args)['no_cuda'])",
        "args = Args(no_cuda=True)\nprint(args.to_dict().get('no_cuda'))",
        "class Job:\n    def run(self):\n        self.args = Args(no_cuda=True)\n        self.args.no_cuda\nJob()",
        "trainer = Trainer(tokenizer=t)\ntrainer.tokenizer.save_pretrained('out')",
        "try:\n    Trainer(processing_class=a)\nexcept TypeError:\n    Trainer(tokenizer=a)",
        "Args(group_by_length=True, warmup_ratio=0.1)",
        "from transformers import AdamW\nfrom datasets import load_metric",
        "if x: from diffusers.utils import logging, randn_tensor",
        "from transformers.trainer_utils import default_hp_space\nTrainer(tokenizer=a)",  # that needs <4.31
    ],
)
def test_what_is_not_certain_stays(source):
    assert fixed(HEAD + source) == HEAD + source


@pytest.mark.parametrize(
    "source",
    [
        "def main(cli):\n    train(Args(no_cuda=cli.no_cuda))\nmain(1)",
        "cli = parser.parse_args()\ntrain(Args(no_cuda=True))\nprint(cli.no_cuda)",
        "trainer = Trainer(tokenizer=t)\ntrainer.train()\nprint(data.tokenizer)",
        "class Data:\n    def __init__(self):\n        self.tokenizer = 1\nrun(Trainer(tokenizer=t), 'tokenizer')",
        "run(AutoModel.from_pretrained('x', use_auth_token=t), cli.use_auth_token)",
    ],
)
def test_another_objects_attribute_does_not_keep_a_keyword(source):
    expected = source.replace("no_cuda=", "use_cpu=").replace("tokenizer=", "processing_class=")
    assert fixed(HEAD + source) == HEAD + expected.replace("use_auth_token=", "token=")


def test_a_keyword_stays_if_another_module_reads_it_back():
    Path("devices.py").write_text("def choose(args):\n    return 'cpu' if args.no_cuda else 'cuda'\n")
    source = HEAD + "import devices\ndevices.choose(Args(no_cuda=True))"
    assert fixed(source) == source


def test_no_spelling_is_written_that_the_pins_lack():
    source = HEAD + "Trainer(args=Args(evaluation_strategy='no'), tokenizer=t)\n"
    source += "AutoModel.from_pretrained(use_auth_token=t)"
    assert fixed(source, transformers="4.30.0") == source
    assert fixed(source, transformers="4.44.0") == source.replace("evaluation_strategy", "eval_strategy")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_every_other_byte_stays(encoding):
    source = f"# café, déjà vu\r\n{HEAD}Trainer(\r\n\ttokenizer=t,  \r\n)"
    assert fixed(source.encode(encoding)) == source.replace("tokenizer", "processing_class").encode(encoding)


def test_a_notebook_keeps_its_outputs_and_layout():
    line = "%time Trainer(Pad(tokenizer=t), tokenizer=t)"
    cells = [
        {"cell_type": "markdown", "source": [line]},
        {"cell_type": "code", "source": [HEAD, "!ls é\n", line], "outputs": [{"text": "Trainer(tokenizer=t)"}]},
    ]
    text = json.dumps({"cells": cells}, indent=3)
    cells[1]["source"][2] = line.replace(" tokenizer", " processing_class")
    assert fixed(text, "a.ipynb") == json.dumps({"cells": cells}, indent=3)


def test_the_command_fixes_modules_too_and_reports_what_remains(stack, envforge):
    stack.add("transformers", "5.3.0")
    Path("train.py").write_text("import net\nfrom transformers import AdamW\n")
    Path("net.py").write_text(source := HEAD + "Trainer(tokenizer=t)\n")
    api.check(["transformers", "train.py"], "cpu", fix=True)
    assert Path("net.py").read_text() == source
    outcome = envforge("check", "transformers", "train.py", "-t", "cpu", "--fix-code", "--json")
    assert outcome.json["edits"] == ["net.py:2: change tokenizer= to processing_class="]
    assert "+Trainer(processing_class=t)" in outcome.json["diff"]
    assert [each["file"] for each in outcome.json["findings"] if each["rule"] == "api-removed"] == ["train.py"]
    Path("net.py").write_text(source)
    assert len(api.check(["transformers", "train.py"], "cpu", fix_code=True).edits) == 1


OLD_CALL = HEAD + "Args(evaluation_strategy='no')\n"


def notebook_of(*sources):
    return json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]})


@pytest.mark.parametrize("name", ["train.py", "a.ipynb"])
def test_many_edits_take_no_more_parses_of_the_whole_than_a_few(name, monkeypatch):
    parse, parsed = ast.parse, []
    monkeypatch.setattr(
        ast, "parse", lambda text, *more, **named: parsed.append(len(text)) or parse(text, *more, **named)
    )
    lines = [HEAD, *(f"a{number} = Args(no_cuda=True)\n" for number in range(300))]
    text = notebook_of(*lines) if name == "a.ipynb" else "".join(lines)
    assert fixed(text, name) == text.replace("no_cuda", "use_cpu")
    assert sum(parsed) < 10 * len(text)


def test_no_file_stays_edited_if_another_cannot_be_written(monkeypatch):
    def replace(draft, path, rename=os.replace):
        if Path(path).name == "b.py":
            raise DiskError("cannot-write", "no space")
        rename(draft, path)

    monkeypatch.setattr(os, "replace", replace)
    for name in ("a.py", "b.py"):
        Path(name).write_text(OLD_CALL)
    with pytest.raises(DiskError):
        fix_code(read_inputs(["a.py", "b.py"]), TODAY, Reporter())
    assert Path("a.py").read_text() == OLD_CALL

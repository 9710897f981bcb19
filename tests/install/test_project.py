"""`--copy`, `--apt` and `--cmd`. tests/real/test_images.py builds and runs such an image."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support.images import contents

CPU = ("dockerfile", "-t", "cpu", "torch==2.9.0", "-o", "out")
TOKEN = "hf_" + "x" * 34
HOSTILE = ['a"b', "a'b", "a$HOME", "a;b", "a>b", "a\nRUN b", "a b", "a`b`", "a*", "a\\", "<<EOF", "--x"]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_code_goes_in_and_data_checkpoints_and_secrets_stay_out(stack, envforge):
    code = ["train.py", "src/model.py", "configs/a.yaml", "data/loader.py", "tokenizer.json", ".dockerignore"]
    other = [".env", "src/key.pem", ".ssh/config", "data/a.txt", "model.safetensors", "out1/checkpoint-5/state.json"]
    other += [".git/config", "env/pyvenv.cfg", "env/lib/a.py", "src/mine.txt", "notes/a.py", "train.csv"]
    write(dict.fromkeys(code + other, ""))
    write({"src/.gitignore": "mine.*\n.gitignore\n", ".dockerignore": "notes\nmodel.py\n"})
    write({"settings.yaml": f"token: {TOKEN}", "corpus.txt": "x" * 6_000_000})
    Path("link.py").symlink_to("/etc/passwd")
    for _ in range(2):  # the second time, the folder of the first is there too
        outcome = envforge(*CPU, "--copy", ".")
        assert sorted(contents("out/project")) == sorted(code)
    assert ".env (a secret)" in outcome.stderr
    envforge(*CPU, "--copy", "train.csv", "--copy", "data")
    assert sorted(contents("out/project")) == ["data/a.txt", "data/loader.py", "train.csv"]


@pytest.mark.parametrize(("name", "said"), [(".env", "secret"), ("a.py", "a.py:2"), ("absent", "does not exist")])
def test_a_secret_or_a_missing_path_is_refused(envforge, name, said):
    write({".env": "", "a.py": f"import os\nlogin({TOKEN!r})\n"})
    outcome = envforge(*CPU, "--copy", name)
    assert (outcome.status, said in outcome.stderr, TOKEN in outcome.stderr) == (2, True, False)


def test_an_edit_changes_only_what_the_last_step_copies(stack, envforge):
    write({"train.py": "1"})
    options = (*CPU, "--copy", "train.py", "--apt", "jq", "--cmd", "python train.py", "--json")
    run = envforge(*options).json["commands"]["run"]
    assert re.search(r'--user "\$\(id -u\).*huggingface -e HF_TOKEN .*/outputs envforge-cpu$', run)
    before = contents("out")
    write({"train.py": "2"})
    envforge(*options)
    changed = [name for name, data in contents("out").items() if data != before[name]]
    assert sorted(changed) == [".envforge-files", "project/train.py"]
    assert re.search(r"(?s)layer-wheels.* jq\n.*\nCOPY [^\n]* project/ /workspace/\n$", before["Dockerfile"].decode())


@pytest.mark.parametrize("text", HOSTILE)
def test_the_users_text_stays_text(stack, envforge, text):
    write({"plain": "", text: ""})
    assert envforge(*CPU, f"--apt={text}").status == 2
    envforge(*CPU, "--copy=plain", "--cmd=plain")
    plain = contents("out")
    assert envforge(*CPU, "--copy=plain", f"--cmd=echo {shlex.quote(text)}").status == 0
    lines = Path("out/Dockerfile").read_text().splitlines()
    (command,) = set(lines) - set(plain["Dockerfile"].decode().splitlines())
    assert json.loads(command.removeprefix("CMD ")) == ["echo", text]
    if envforge(*CPU, f"--copy={text}", "--cmd=plain").status != 2:
        copied = contents("out")
        assert f"project/{text}" in copied
        assert all(copied[name] == plain[name] for name in ("Dockerfile", ".dockerignore"))


def test_the_options_of_an_image_need_one(envforge):
    assert "--apt goes with --docker" in envforge("build", "--apt", "jq").stderr

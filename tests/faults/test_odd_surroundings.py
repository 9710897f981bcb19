"""Consoles, file names and files that are not what a program expects."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import envforge as api
from support.fake_stack import THIS_PYTHON
from support.findings import found

BROKEN = "torch==2.9.0  # 固定\ntorchvision==0.23.0\n"
ENVFORGE = [sys.executable, "-m", "envforge"]


def test_a_console_that_lacks_a_character_still_gets_the_diff(stack):
    Path("r.txt").write_text(BROKEN, encoding="utf-8")
    command = [*ENVFORGE, "check", "r.txt", "-t", "cpu", "--fix"]
    done = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0, done.stderr
    assert rb"\u56fa" in done.stdout


@pytest.mark.parametrize("closed", [">&-", "2>&-"])
def test_a_closed_stream_changes_no_result(stack, closed):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {closed}', "-", *ENVFORGE, "lock", "-t", "cpu", "torch"], capture_output=True
    )
    assert (done.returncode, Path("requirements.cpu.txt").exists()) == (0, True)


def test_an_input_whose_name_is_not_utf_8_can_be_locked_as_pylock(envforge, stack):
    name = os.fsdecode(b"caf\xe9.txt")
    Path(name).write_text("torch\n")
    command = ("lock", name, "-t", "cpu", "--format", "pylock", "-q")
    assert [envforge(*command).status, envforge(*command, "--locked").status] == [0, 0]


def test_a_python_given_as_a_number_is_refused():
    with pytest.raises(api.EnvforgeError, match="python must be a string"):
        api.lock("torch", "cpu", python=3.10)


@pytest.mark.parametrize(
    "arguments",
    [
        ("lock", "torch", "-t", "cpu", "--offline", "-i", "me:hunter2@127.0.0.1:1/simple"),
        ("lock", "torch", "-t", "cpu", "--offline", "-i", "http://me:hun/ter2@127.0.0.1:1/simple"),
        ("lock", "torch", "-t", "http://me:hunter2@127.0.0.1:1/box.toml"),
        ("explain", "http://me:hunter2@127.0.0.1:1/log.txt"),
    ],
)
def test_an_error_never_repeats_a_password(envforge, arguments):
    outcome = envforge(*arguments, "--json")
    assert outcome.status in (2, 3)
    assert "ter2" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("text", ["git+http://127.0.0.1:80/a.git@v1", "python:3.12@sha256:ab", "git@host:a/b.git@v1"])
def test_what_only_looks_like_a_login_stays(text):
    assert api.EnvforgeError("id", f"cannot use {text}").message == f"cannot use {text}"


def test_fix_keeps_hard_links_and_the_owner(envforge, stack):
    Path("r.txt").write_text(BROKEN, encoding="utf-8")
    os.link("r.txt", "twin.txt")
    Path("alone.txt").write_text(BROKEN, encoding="utf-8")
    if os.geteuid() == 0:
        os.chown("alone.txt", 1234, 1234)
    owner = os.stat("alone.txt").st_uid
    assert envforge("check", "--each", "r.txt", "alone.txt", "-t", "cpu", "--fix").status == 0
    assert "0.24.0" in Path("twin.txt").read_text(encoding="utf-8")
    assert os.stat("alone.txt").st_uid == owner


def test_fix_prints_no_neighbouring_token(envforge, stack):
    Path("r.txt").write_text("# HF_TOKEN=hf_abcdefghij\n" + BROKEN, encoding="utf-8")
    shown = envforge("check", "r.txt", "-t", "cpu", "--fix").stdout
    assert "+torchvision==0.24.0" in shown
    assert "hf_abc" not in shown


def test_builds_of_one_venv_at_once_all_succeed(envforge, stack):
    assert envforge("lock", "-t", "cpu", "--python", THIS_PYTHON, "torch").status == 0
    command = [*ENVFORGE, "build", "requirements.cpu.txt", "--venv", "env", "--no-validate", "-q"]
    builds = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [build.wait() for build in builds] == [0, 0, 0]
    assert sorted(os.listdir()) == ["env", "requirements.cpu.txt"]


def test_a_pre_release_that_pip_would_refuse_is_an_error_and_fix_does_not_pick_one(envforge, stack):
    stack.add("tool", "1.0", requires=["numpy<2"])
    stack.add("tool", "2.0rc1", requires=["numpy"])
    Path("r.txt").write_text("torch\ntool\nnumpy==2.1.3\n")
    assert found(envforge("check", "r.txt", "-t", "cpu", "--json")) == [("pre-release", 2)]
    assert envforge("check", "r.txt", "-t", "cpu", "--fix", "--json").json["edits"] == [
        "change numpy==2.1.3 to numpy==1.26.4"
    ]


def test_a_package_from_a_url_that_was_not_read_is_not_called_missing(envforge, stack):
    Path("r.txt").write_text("torch\ngit+http://127.0.0.1:1/peft.git\n")
    Path("train.py").write_text("import peft\n")
    findings = envforge("check", "r.txt", "train.py", "-t", "cpu", "--json").json["findings"]
    assert "import-not-installed" not in {each["rule"] for each in findings}


def test_fix_needs_no_package_to_be_uninstalled(envforge, stack):
    """peft 0.20 refuses the image's torchao, and a constraint allows no other."""
    stack.add("peft", "0.18.0", requires=["torch"])
    Path("image.txt").write_text("torch==2.11.0+cu128\ntorchao==0.10.0\n")
    Path("r.txt").write_text("peft\n")
    Path("c.txt").write_text("torchao<0.16\n")
    outcome = envforge(
        "check", "r.txt", "-c", "c.txt", "-t", "colab-gpu", "--preinstalled", "image.txt", "--fix", "--json"
    )
    assert (outcome.status, outcome.json["edits"]) == (0, ["change peft to peft<0.20"])

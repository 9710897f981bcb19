"""What the command line prints and writes, compared with outputs/. ENVFORGE_RECORD=1 rewrites those files.

A scenario is a list of steps: a command line, a dict of files to write, or a function that is given the index.
"""

import difflib
import json
import os
import platform
import re
import shlex
from pathlib import Path

import pytest

from support.fake_stack import THIS_PYTHON, FakeEnvironment, torch_files
from support.index_server import LoopbackIndex
from support.stack import IMAGE

OUTPUTS = Path(__file__).parent / "outputs"
COLAB = "-t colab-gpu --preinstalled image.txt"
HERE = "-t cpu --python {python}"


def lines(*each):
    return "".join(f"{line}\n" for line in each)


def wants(*each):
    return {"requirements.txt": lines(*each)}


def image(**more):
    return {"image.txt": lines(*(f"{name}=={version}" for name, version in (IMAGE | more).items()))}


def notebook(*cells):
    code = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": cell.splitlines(True)} for cell in cells]
    return {"train.ipynb": json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": code}, indent=1)}


def publish(name, version, **fields):
    return lambda index: index.add(name, version, **fields)


def venv(torch="2.9.0", others=(), **behaviour):
    def make(_):
        environment = FakeEnvironment(Path("env").absolute()).add_torch(torch, **behaviour)
        for each in others:
            environment.add(*each.split("=="))

    return make


def both(command):
    return [command, f"{command} --json"]


def publish_more(index):
    index.add("torch", "2.2.2")
    index.add("only37", "1.0", tag="cp37-cp37m-manylinux1_x86_64")
    index.add("newglibc", "1.0", tag="py3-none-manylinux_2_99_x86_64")
    index.add("future", "1.0", requires_python=">=3.99")
    index.add("withdrawn", "1.0", yanked="broken")
    index.add("legacy", "1.0", sdist="dynamic")
    index.add("source", "1.0", sdist=True)
    index.add("early", "1.0rc1")
    index.add("plots", "1.0", requires=["numpy<2", "requests; extra == 'web'"], extras=["web"])
    index.add("tables", "1.0", requires=["numpy>=2"])
    index.add("report", "1.0", requires=["plots"])
    index.add("dated", "1.0", uploaded="2024-01-01T00:00:00Z")
    index.add("dated", "2.0", uploaded="2025-01-01T00:00:00Z")
    index.add("datasets", "2.21.0")
    index.add("datasets", "4.4.1")


LAB = {
    "lab.toml": lines(
        *("format = 1", 'python = "3.12"', 'os = "Ubuntu 24.04"', 'gpus = ["A100", "8.6"]', 'driver = "550.54"'),
        *("[preinstalled]", 'numpy = "2.1.3"', 'torch-xla = "2.9.0"'),
    )
}
PROJECT = {
    "pyproject.toml": lines(
        *("[project]", 'name = "job"', 'version = "1"', "dependencies = [", '  "torch==2.2.2",  # old', "]"),
        *("[project.optional-dependencies]", 'web = ["requests"]', "[dependency-groups]", 'dev = ["filelock<3.1"]'),
    )
}
CONDA = {
    "environment.yml": lines(
        "name: job", "dependencies:", "  - python=3.9", "  - pip:", "    - torch==2.8.0", "    - torchvision==0.24.0"
    )
}
OLD_CODE = notebook("!pip install datasets", "from datasets import load_metric")
XLA_LOG = {"train.log": "ImportError: /x/_XLAC.cpython-312-x86_64-linux-gnu.so: undefined symbol: _ZNK3c1010Tensor\n"}
NUMPY_LOG = {"train.log": "A module that was compiled using NumPy 1.x cannot be run in\nNumPy 2.1.3 as it may crash.\n"}
COMMANDS = ["lock", "check", "build", "dockerfile", "validate", "explain", "targets", "targets show", "targets update"]
COMMANDS += ["matrix", "matrix show", "matrix refresh", "matrix verify"]

SCENARIOS = {
    "help": ["--help", "--version", *(f"{command} --help" for command in COMMANDS)],
    "usage": ["lok", *both("lock --nope"), "lock --format zip", *both("build --dry-run"), "matrix show"],
    "lock-colab-gpu": [image(), *both(f"lock {COLAB} peft 'requests>=2.33'")],
    "lock-colab-gpu-shipped-image": ["lock -t colab-gpu --image 2026.08 torch"],
    "lock-colab-gpu-standalone": [image(), f"lock {COLAB} --standalone torch -v"],
    "lock-colab-gpu-bystanders": [image(torchao="0.10.0", torch_xla="2.9.0"), *both(f"lock {COLAB} peft")],
    "lock-colab-gpu-replaces-torch": [image(), f"lock {COLAB} torch==2.9.0"],
    "lock-colab-tpu": [
        {"image.txt": lines("torch==2.9.0+cpu", "torch-xla==2.9.0", "libtpu==0.0.21.1", "numpy==2.1.3")},
        *both("lock -t colab-tpu --python 3.12 --preinstalled image.txt torch"),
    ],
    "lock-gcp-vm": ["lock -t gcp-vm torchvision", "lock -t gcp-vm --gpu V100 torch -o v100.txt"],
    "lock-cpu": [*both("lock -t cpu 'plots[web]' source early -o -"), "lock -t cpu torch -q"],
    "lock-target-file": [LAB, *both("lock -t lab.toml torch")],
    "lock-pylock": [
        image(torch_xla="2.9.0"),
        f"lock {COLAB} --format pylock peft",
        "lock -t cpu -o pylock.toml source",
    ],
    "lock-cell": [
        image(torch_xla="2.9.0"),
        f"lock {COLAB} --format cell peft",
        f"lock {COLAB} --format cell peft --locked",
    ],
    "lock-project": [PROJECT, "lock -t cpu --extra web --group dev", "lock -t cpu --extra absent"],
    "lock-constraints": [{"c.txt": "filelock<3.1\n"}, "lock -t cpu -c c.txt torch 'tables; os_name == \"nt\"'"],
    "lock-notebook": [OLD_CODE, "lock -t cpu train.ipynb", *both("lock -t cpu train.ipynb 'datasets>=4'")],
    "lock-exclude-newer": [f"lock -t cpu dated --exclude-newer {day}" for day in ("2024-06-01", "2023-01-01", "soon")],
    "lock-again": [
        "lock -t cpu torch",
        publish("filelock", "4.0"),
        publish("numpy", "2.3.1"),
        "lock -t cpu torch",
        "lock requirements.cpu.txt -P filelock",
        "lock requirements.cpu.txt requests -P absent",
        "lock requirements.cpu.txt --upgrade",
    ],
    "lock-locked": [
        "lock -t cpu torch --locked",
        "lock -t cpu torch",
        "lock -t cpu torch --locked",
        *both("lock -t cpu torch==2.9.0 requests --locked"),
    ],
    "lock-torch-index": ["lock -t gcp-vm --gpu V100 torch", "lock -t cpu torch", "lock -t gcp-vm --torch-build cu118"],
    "lock-not-ours": [{"mine.txt": "mine\n"}, "lock -t cpu torch -o mine.txt", "lock -t cpu torch -o mine.txt --force"],
    "lock-conflict": both("lock -t cpu torch==2.8.0 torchvision==0.24.0"),
    "lock-conflict-deep": [wants("report", "tables"), *both("lock -t cpu")],
    "lock-conflict-own": [
        {"c.txt": "numpy<2\n"},
        "lock -t cpu 'numpy<2' 'numpy>=2'",
        *both("lock -t cpu -c c.txt tables"),
    ],
    "lock-rule-numpy": [*both("lock -t cpu torch==2.2.2 numpy==2.1.3"), "lock -t cpu torch==2.2.2 tables"],
    "lock-rule-torchao": both("lock -t cpu peft torchao==0.10.0"),
    "lock-rule-xla-abi": both("lock -t colab-tpu --python 3.12 torch==2.9.0 torch-xla==2.8.1"),
    "lock-rule-xla-on-gpu": both("lock -t gcp-vm torch-xla"),
    "lock-no-wheel": [*both("lock -t cpu only37"), "lock -t cpu newglibc", "lock -t cpu legacy --no-build"],
    "lock-wrong-python": [*both("lock -t cpu future"), "lock -t colab-gpu --image 2026.08 future"],
    "lock-unknown-name": [*both("lock -t cpu tortch"), "lock -t cpu sklearn", "lock -t cpu cv2"],
    "lock-unknown-version": both("lock -t cpu torch==2.9.5"),
    "lock-unknown-dependency": [publish("needy", "1.0", requires=["absent>=2"]), *both("lock -t cpu needy")],
    "lock-yanked": [*both("lock -t cpu withdrawn"), "lock -t cpu withdrawn==1.0 'plots[absent]'"],
    "lock-old-gpu": [*both("lock -t gcp-vm --gpu V100 torch==2.14.1"), "lock -t gcp-vm --gpu K80 torch"],
    "lock-old-driver": [*both("lock -t gcp-vm --driver 550.54 torch==2.14.1"), "lock -t gcp-vm --driver 390.1 torch"],
    "lock-torch-build": [
        *both("lock -t gcp-vm --torch-build cu126 torch==2.14.1"),
        "lock -t gcp-vm --torch-build cpu torch",
        "lock -t gcp-vm torch==2.9.0+cu126",
        "lock -t gcp-vm --torch-build fast torch",
    ],
    "lock-bad-input": [
        wants("torch", "numpy=2"),
        *both("lock -t cpu"),
        "lock -t cpu absent.txt",
        "lock -t cpu 'torch>>2'",
    ],
    "lock-bad-target": [
        *both("lock -t colab torch"),
        "lock -t gcp-vm --gpu Z9 torch",
        "lock -t cpu --python two torch",
    ],
    "lock-index-fault": ["lock -t cpu torch --offline", lambda index: index.fail("", 401), *both("lock -t cpu torch")],
    "check-sound": [wants("torch", "numpy"), *both("check -t cpu"), "check -t cpu -v"],
    "check-xla-abi": [
        wants("# TPU", "torch==2.9.0", "torch_xla==2.8.1"),
        *both("check -t colab-tpu --python 3.12 --image 2026.08"),
    ],
    "check-several": [
        wants("torch==2.8.0", "torchvision==0.24.0", "filelock==9", "peft", "torchao==0.10.0"),
        *both("check -t cpu"),
        "check -t cpu --fix",
    ],
    "check-unavailable": [wants("torch", "tortch", "only37", "withdrawn", "future", "newglibc"), *both("check -t cpu")],
    "check-warnings": [
        wants("torch", "withdrawn==1.0", "plots[absent]", "early", "legacy"),
        "check -t cpu",
        "check -t cpu --strict --ignore yanked --json",
    ],
    "check-hardware": [
        f"check -t gcp-vm {rest}"
        for rest in (
            "torch --gpu V100",
            "torch --driver 550.54",
            "torch==2.16.0+cpu",
            "torch==2.9.0+cu126",
            "torch-xla",
        )
    ],
    "check-urls": [
        wants("{origin}/only37-1.0-cp37-cp37m-linux_x86_64.whl", "{origin}/gone-1.0-py3-none-any.whl"),
        "check -t cpu",
    ],
    "check-hashes": [wants(f"filelock==3.1 --hash=sha256:{'0' * 64}"), "check -t cpu", "check -t cpu --fix"],
    "check-replaces-torch": [image(), publish("torch", "2.9.1", size=900_000_000), f"check {COLAB} torch==2.9.1"],
    "check-bystanders": [image(torchao="0.10.0", torch_xla="2.9.0"), wants("peft"), f"check {COLAB} --fix"],
    "check-offline": ["check -t cpu --offline torch==2.2.2 numpy==2.1.3", *both("check -t cpu --offline torch")],
    "check-each": [{"a.txt": "plots\n", "b.txt": "tables\n"}, *both("check -t cpu a.txt b.txt --each")],
    "check-deep-conflict": [wants("report", "tables"), "check -t cpu", "check -t cpu --fix"],
    "check-fix-bound": [wants("torch==2.2.2  # old", "numpy"), "check -t cpu --fix --json"],
    "check-fix-removal": [wants("torch==2.14.1", "torch-xla", "pywin32"), "check -t gcp-vm --gpu V100 --fix"],
    "check-project": [PROJECT, "check -t cpu pyproject.toml numpy", "check -t cpu pyproject.toml --fix"],
    "check-conda": [CONDA, "check -t cpu environment.yml", "check -t cpu environment.yml --fix"],
    "check-notebook": [
        image(torchao="0.10.0"),
        notebook("x = 1", "!pip install peft", "%pip install --no-deps torchvision==0.24.0"),
        *both(f"check {COLAB} train.ipynb"),
        f"check {COLAB} train.ipynb --fix",
    ],
    "check-notebook-code": [OLD_CODE, "check -t cpu train.ipynb", "check -t cpu train.ipynb --fix"],
    "check-script": [
        {"train.py": lines("# /// script", '# dependencies = ["torch", "datasets"]', "# ///", "import sklearn, odd")},
        {"old.py": lines("from datasets import load_metric", "def broken(:")},
        *both("check -t cpu train.py old.py"),
    ],
    "check-lock": [
        "lock -t cpu torch==2.9.0",
        *both("check requirements.cpu.txt"),
        "check requirements.cpu.txt --python 3.10",
    ],
    "check-env": [venv("2.2.2", ["numpy==2.1.3"]), *both("check -t cpu --env env"), "check -t cpu --env env plots"],
    "dockerfile-cpu": both("dockerfile -t cpu torch==2.9.0 source"),
    "dockerfile-overlay": [image(), f"lock {COLAB} peft", "dockerfile"],
    "dockerfile-refused": [
        {"docker-cpu/Dockerfile": "FROM mine\n"},
        *both("dockerfile -t cpu torch"),
        *both("dockerfile -t gcp-vm torch-xla"),
    ],
    "build-venv": both(f"build {HERE} --venv env torch==2.9.0"),
    "build-overlay": [image(), f"lock {COLAB} --python {{python}} torch -q", "build --no-validate"],
    "build-does-not-learn": [
        publish("torch", "2.15.0", files=torch_files("2.15.0", on_step="pass")),
        f"build {HERE} --venv env torch==2.15.0",
    ],
    "build-system": [venv("2.8.0"), *both(f"build {HERE} --system --env env --dry-run torch==2.9.0")],
    "build-refused": [
        *both(f"build {HERE} torch==2.8.0 torchvision==0.24.0"),
        {"mine/notes.txt": "mine\n"},
        f"build {HERE} --venv mine torch",
    ],
    "validate-passes": [venv(), *both("validate --env env -t cpu")],
    "validate-no-gpu": [venv(), "validate --env env -t gcp-vm", "validate --env env -t gcp-vm --require-accelerator"],
    "validate-fails": [
        venv(on_import="raise ImportError('libcudnn.so.9: cannot open shared object file')"),
        *both("validate --env env -t cpu"),
    ],
    "validate-other-lock": [venv(), f"lock {HERE} torch==2.8.0 -q", "validate --env env --lock requirements.cpu.txt"],
    "validate-usage": [
        *both("validate --env absent"),
        venv(),
        "validate --env env -t cpu --timeout 0",
        "validate --write-probe probe.py",
    ],
    "explain-xla": [XLA_LOG, *both("explain train.log")],
    "explain-env": [NUMPY_LOG, venv("2.2.2", ["numpy==2.1.3"]), "explain train.log", "explain train.log --env env"],
    "explain-memory": [{"train.log": "torch.OutOfMemoryError: CUDA out of memory.\n"}, "explain train.log"],
    "explain-unknown": [{"train.log": "all is well\n"}, *both("explain train.log"), "explain absent.log"],
    "targets": both("targets"),
    "targets-show": ["targets show colab-gpu", "targets show colab-tpu", *both("targets show gcp-vm --gpu V100")],
    "targets-file": [
        LAB,
        *both("targets show lab.toml -v"),
        {"bad.toml": "format = 1\ngpu = 1\n"},
        "targets show bad.toml",
    ],
    "matrix": ["matrix", "matrix -t gcp-vm --gpu V100"],
    "matrix-show": [*both("matrix show libtpu"), "matrix show peft", "matrix show tortch"],
}


def files_here():
    found = {}
    for folder, folders, names in os.walk("."):
        if "pyvenv.cfg" in names:
            folders.clear()
            installed = sorted(path.stem for path in Path(folder).glob("lib/*/site-packages/*.dist-info"))
            found[f"{Path(folder)}/ (installed)"] = lines(*installed)
        else:
            found |= {
                str(Path(folder, name)): Path(folder, name).read_text(encoding="utf-8", errors="replace")
                for name in names
            }
    return found


def without_programs(name, text):
    if "probe" in name:
        return "<probe>\n"
    return re.sub(r"(?ms)(^ENVFORGE_MATRIX = \{.*?^\}\n).*", r"\1<program>\n", text)


def changes(before, after):
    for name in sorted(before.keys() | after.keys()):
        if name not in after:
            yield f"--- removed {name}\n"
        elif name not in before:
            yield f"--- wrote {name}\n{without_programs(name, after[name])}"
        elif before[name] != after[name]:
            old, new = (without_programs(name, each[name]).splitlines(True) for each in (before, after))
            yield f"--- changed {name}\n" + "".join(list(difflib.unified_diff(old, new, n=1))[2:])


def normalised(text, indexes, *, runs_here):
    for index in indexes:
        for file in index._files.values():
            text = text.replace(file.sha256, f"<{file.filename.removesuffix('-py3-none-any.whl')}>")
    text = text.replace(str(Path.cwd()), "<here>").replace(os.environ["ENVFORGE_CACHE_DIR"], "<cache>")
    patterns = {
        r"127\.0\.0\.1:\d+": "127.0.0.1:<port>",
        r"(?:\w+\.)*(?:pypi|pythonhosted|pytorch|docker|ghcr|gcr|quay|nvcr)\.(?:org|io)\b": "<registry>",
        r"\b[0-9a-f]{64}\b": "<sha256>",
        r"\d+ days? old": "<n> days old",
        r'("(?:seconds|preinstalled-age-days)": )[\d.]+': r"\1<n>",
        r" +\d+\.\d+ ?s\b": " <time>",
        r'File \\?"[^"]*probe[^"]*", line \d+, in \w+(?s:.*?)(?=File )': "",
        r'(torch/__init__\.py\\?", line )\d+': r"\1<n>",
        r"(?m)^local  .*": "local      <this machine>",
        r'(?s)("name": "local",\n).*?(?= +"overlay")': r"\1      <this machine>\n",
    }
    if runs_here:
        patterns[rf"(?<![\d.]){re.escape(platform.python_version())}(?!\d)"] = "<python>"
        patterns[rf"(?<![\d.]){re.escape(THIS_PYTHON)}(?!\d)"] = "<python>"
    for pattern, replacement in patterns.items():
        text = re.sub(pattern, replacement, text)
    return text


@pytest.fixture
def torch_index():
    with LoopbackIndex(style="torch") as index:
        for build in ("cpu", "cu126"):
            index.add("torch", f"2.14.1+{build}", requires=["filelock"], variant=build)
        yield index


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_output_is_as_recorded(name, envforge, stack, torch_index, monkeypatch):
    settings = {"ENVFORGE_ONLY_INDEX": "1", "UV_PYTHON_DOWNLOADS": "never", "COLUMNS": "80", "CUDA_VISIBLE_DEVICES": ""}
    settings |= {"ENVFORGE_TORCH_INDEX": torch_index.url} if name == "lock-torch-index" else {}
    for variable, value in settings.items():
        monkeypatch.setenv(variable, value)
    for variable in ("VIRTUAL_ENV", "FORCE_COLOR", "COLAB_RELEASE_TAG"):
        monkeypatch.delenv(variable, raising=False)
    publish_more(stack)

    parts = []
    for step in SCENARIOS[name]:
        if callable(step):
            step(stack)
        elif isinstance(step, dict):
            for path, text in step.items():
                Path(path).parent.mkdir(exist_ok=True)
                Path(path).write_text(text.replace("{origin}", stack.origin))
        else:
            before = files_here()
            status, stdout, stderr = envforge(*shlex.split(step.replace("{python}", THIS_PYTHON)))
            parts.append(f"$ envforge {step}\nexit {status}\n")
            parts += [f"--- {label}\n{text}" for label, text in (("stdout", stdout), ("stderr", stderr)) if text]
            parts += [*changes(before, files_here()), "\n"]
    runs_here = name.startswith(("build", "validate")) or name.endswith("-env")
    actual = normalised("".join(parts[:-1]), (stack, torch_index), runs_here=runs_here)

    recorded = OUTPUTS / f"{name}.txt"
    if os.environ.get("ENVFORGE_RECORD") == "1":
        recorded.write_text(actual, encoding="utf-8")
    assert actual == recorded.read_text(encoding="utf-8")


def test_every_recording_has_a_scenario():
    assert {path.stem for path in OUTPUTS.iterdir()} <= SCENARIOS.keys()

"""What a README's commands, lists and sentences ask for."""

from pathlib import Path

import pytest

from envforge.core.errors import InputError
from envforge.formats.inputs import read_inputs

PROJECT = '[project]\nname = "patches"\ndependencies = ["einops"]\noptional-dependencies = {train = ["tqdm"]}\n'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, files=None, before=()):
        for name, content in {"README.md": f"# Title\n\n## Installation\n\n{text}\n", **(files or {})}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content, encoding="utf-8")
        return read_inputs([*before, "README.md"])

    return read


def fenced(*lines):
    return "\n".join(["", "```", *lines, "```", ""])


def texts(inputs):
    return [line.text for line in inputs.requirements]


def pythons(inputs):
    return [str(python.versions) for python in inputs.pythons]


def test_conda_and_pip_lines_are_read_with_their_lines(read):
    inputs = read(
        fenced("conda create -n x python=3.8", "conda install pytorch==1.7.1 cudatoolkit=10.2", "pip install timm")
    )
    assert [(line.text, line.origin.line) for line in inputs.requirements] == [("torch==1.7.1", 8), ("timm", 9)]
    assert pythons(inputs) == ["==3.8.*"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (fenced("pip install torch>=1.7 timm == 0.3.2"), ["torch>=1.7", "timm==0.3.2"]),
        (fenced("pip install -U pip uv", "pip install timm"), ["timm"]),
        ("pip install timm", ["timm"]),
        (fenced("pip install torch==1.8.0+cu{XXX} <more> 'timm=0.3' einops"), ["torch==1.8.0", "einops"]),
        (fenced("pip install 'timm", "pip install einops"), ["einops"]),
        (fenced("pip install torch==1.10.0", "pip install 'torch>=1.4'"), ["torch==1.10.0", "torch>=1.4"]),
        (
            fenced("# CUDA 10", "pip install torch==1.7.1 torchaudio==0.7.2", "# CUDA 11", "pip install torch==1.8.0"),
            ["torchaudio", "torch==1.8.0"],
        ),
        (fenced("pip install spconv-cu102", "pip install spconv-cu113"), ["spconv-cu113"]),
        (fenced("pip install timm", "# or", "pip install einops"), ["timm"]),
        (fenced("pip install timm") + "\nOr, by hand:\n" + fenced("pip install einops"), ["timm"]),
        (fenced("docker pull a/b") + "\nOr, by hand:\n" + fenced("pip install einops"), ["einops"]),
        (fenced("conda create -n a", "pip install timm") + fenced("conda create -n b", "pip install einops"), ["timm"]),
        (fenced("pip install timm", "pip install wandb  # optional"), ["timm"]),
        (
            "<details><summary>On Windows</summary>\n\n# Steps\n\n`pip install einops`\n\n</details>\n\n"
            "`pip install timm`",
            ["timm"],
        ),
        ("Run `pip install timm`. If you want logs, run `pip install wandb`.", ["timm"]),
        (
            "`pip install timm`\n\n### Demo\n\n`pip install gradio`\n\n## Training\n\n`pip install tqdm`",
            ["timm", "tqdm"],
        ),
    ],
)
def test_one_way_through_the_commands_is_taken(read, text, expected):
    assert texts(read(text)) == expected


@pytest.mark.parametrize(
    "command",
    [
        "pip install torch==1.8.0+cu111 -f http://127.0.0.1:9/links.html",
        "pip install -qi http://127.0.0.1:9/simple torch==1.8.0",
        "pip install torch==1.8.0 --extra-index http://127.0.0.1:9/simple",
        "uv pip install torch==1.8.0 --index http://127.0.0.1:9/simple",
        "PIP_INDEX_URL=http://127.0.0.1:9/simple pip install torch==1.8.0",
        "export PIP_FIND_LINKS=http://127.0.0.1:9/ && pip install torch==1.8.0",
        "pip install http://127.0.0.1:9/other-1.0-py3-none-any.whl torch==1.8.0",
        "pip install torch==1.8.0 -r http://127.0.0.1:9/requirements.txt -r ../outside.txt",
    ],
)
def test_no_place_that_only_a_readme_names_is_used(read, command):
    inputs = read(fenced(command))
    assert texts(inputs) == ["torch==1.8.0"]
    assert not any([inputs.index_url, *inputs.extra_index_urls, *inputs.find_links, *inputs.command_index_urls])


def test_a_package_of_another_index_is_named_and_not_taken_from_the_default_one(read):
    inputs = read(fenced("pip install inhouse-ops --extra-index-url http://127.0.0.1:9/simple"))
    assert texts(inputs) == []
    assert [(finding.rule, finding.packages) for finding in inputs.findings] == [("readme-source", ("inhouse-ops",))]


def test_the_index_of_a_file_that_it_names_is_obeyed(read):
    inputs = read("`pip install -r needs.txt`", {"needs.txt": "--extra-index-url http://127.0.0.1:9/simple\ntimm\n"})
    assert inputs.extra_index_urls == ["http://127.0.0.1:9/simple"]


def test_a_git_url_counts_only_if_the_code_imports_it(read):
    urls = [f"git+https://github.com/example/{name}.git" for name in ("Used-Ops", "unused-ops", "transformers")]
    inputs = read(fenced(f"pip install {' '.join(urls)}"), {"train.py": "import used_ops\n"})
    assert texts(inputs) == [urls[0], "transformers"]


@pytest.mark.parametrize(
    "what", ["patches[train]", "-e '.[train,missing]'", "'patches[train] @ git+https://example.invalid/p'"]
)
def test_the_project_itself_stands_for_what_it_requires(read, what):
    assert texts(read(fenced(f"pip install {what}"), {"pyproject.toml": PROJECT})) == ["einops", "tqdm"]


def test_the_name_of_its_own_package_is_not_asked_of_the_index(read):
    assert texts(read("`pip install patch-kit timm`", {"src/patch_kit/__init__.py": ""})) == ["timm"]


def test_a_cd_into_the_clone_stays_in_the_project(read):
    commands = fenced("git clone https://example.invalid/kit.git && cd kit", "pip install -r requirements.txt")
    assert texts(read(commands, {"requirements.txt": "timm\n", "kit/requirements.txt": "einops\n"})) == ["timm"]


def test_only_scripts_that_install_are_followed(read):
    scripts = {"scripts/install.sh": "pip install timm\n", "scripts/demo.sh": "pip install gradio\n"}
    assert texts(read(fenced("bash scripts/install.sh", "bash scripts/demo.sh"), scripts)) == ["timm"]


def test_its_commands_outrank_an_earlier_input_which_is_read_once(read):
    files, first = {"requirements.txt": "torch==1.9.0\ntimm\n"}, ["requirements.txt"]
    assert texts(read("`pip install torch==1.8.0`", files, first)) == ["timm", "torch==1.8.0"]
    commands = fenced("pip install torch==1.8.0", "pip install -r requirements.txt")
    assert texts(read(commands, files, first)) == ["torch==1.9.0", "timm"]


@pytest.mark.parametrize(
    ("text", "expected", "preferred", "python"),
    [
        ("* Python >= 3.7\n* [PyTorch](https://example.invalid) (≥1.9)", ["torch>=1.9"], {}, [">=3.7"]),
        ("- Linux\n- CUDA >= 10.2\n- GCC>=5\n- GPU\n- PyTorch 1.6", ["torch"], {"torch": "1.6"}, []),
        ("- Packages: glob, h5py and sklearn", ["h5py", "scikit-learn"], {}, []),
        ("| Name | Version |\n|-|-|\n| numpy | 1.20.2 |\n| tqdm | any |", ["numpy", "tqdm"], {"numpy": "1.20.2"}, []),
        ("Tested with Python 3.8.5 and PyTorch 1.7.1+cu110.", ["torch"], {"torch": "1.7.1"}, ["==3.8.*"]),
        ("It needs python3.7+ and torch 1.8 or later.", ["torch>=1.8"], {}, [">=3.7"]),
        ("| A | Oldest | Best |\n|-|-|-|\n| timm | 0.3 | 0.5 |\n\nOptional:\n- wandb", ["timm"], {"timm": "0.5"}, []),
        ("Tested with PyTorch \u0661.\u0662", [], {}, []),
        ("We recommend the 1.7.1 version of PyTorch.", ["torch"], {"torch": "1.7.1"}, []),
        ("Tested with version 1.8 of PyTorch.", ["torch"], {"torch": "1.8"}, []),
        ("Python 3.8-3.10", [], {}, ["<3.11,>=3.8"]),
        ("![a](https://img.shields.io/badge/python-3.9%2B-blue)", [], {}, [">=3.9"]),
        (fenced("timm==0.3.2", "datasets"), ["timm"], {"timm": "0.3.2"}, []),
        ("- wandb (optional)\n\nIt does not work with PyTorch 2.0.\n\nWe port the TensorFlow 1.15 code.", [], {}, []),
        ("## Results\n\n- datasets\n- PyTorch 1.5 is faster", [], {}, []),
    ],
)
def test_a_range_is_a_bound_and_a_version_a_preference(read, text, expected, preferred, python):
    inputs = read(text)
    assert (texts(inputs), inputs.preferred, pythons(inputs)) == (expected, preferred, python)


def test_an_unknown_word_of_a_list_counts_only_as_a_requirement_that_the_code_imports(read):
    inputs = read("* graphkit >= 0.7\n* Meshlab >= 2020\n* helpers", {"train.py": "import graphkit\nimport helpers\n"})
    assert texts(inputs) == ["graphkit>=0.7"]


def test_a_sentence_gives_the_version_of_what_the_code_imports(read):
    inputs = read("## About\n\nThis is based on `timm==0.3.2` and Ubuntu 18.04.", {"train.py": "import timm\n"})
    assert (texts(inputs), inputs.preferred) == ([], {"timm": "0.3.2"})


def test_prose_and_unused_files_only_fill_gaps(read):
    files = {
        "requirements.txt": "torch<1.9\nnumpy==1.19.5\n",
        "environment.yml": "dependencies:\n  - python=3.7\n  - pytorch=1.8.1\n  - scipy\n",
    }
    inputs = read("* PyTorch >= 2.0\n* numpy 1.24.0", files, ["requirements.txt"])
    assert texts(inputs) == ["torch<1.9", "numpy==1.19.5"]
    assert (inputs.preferred, pythons(inputs)) == ({"torch": "1.8.1"}, ["==3.7.*"])


def test_a_huge_document_is_refused(read):
    with pytest.raises(InputError, match="larger than the limit"):
        read("word " * 300_000)


@pytest.mark.parametrize("text", ["#### Dependencies", "### Download and preprocess", "#### Requests", "- Download"])
def test_a_heading_or_an_ordinary_word_is_no_package(read, text):
    assert texts(read(f"{text}\n- timm")) == ["timm"]


def test_the_tested_version_within_a_range_is_preferred(read):
    inputs = read("- PyTorch (>= 1.2, tested on 1.4)")
    assert (texts(inputs), inputs.preferred) == (["torch>=1.2"], {"torch": "1.4"})

from pathlib import Path

import pytest

from envforge.core.errors import Origin
from envforge.formats.requirement import parse_requirement


def test_any_letter_case():
    requirement = parse_requirement(
        'Torch_XLA[TPU] == 2.9.0 ; PLATFORM_SYSTEM == "Linux" AND Python_Version>"3"', Origin()
    )
    assert (requirement.name, requirement.extras, str(requirement.specifier)) == ("torch-xla", {"tpu"}, "==2.9.0")
    assert str(requirement.marker) == 'platform_system == "Linux" and python_version > "3"'


@pytest.mark.parametrize(
    ("text", "name", "url"),
    [
        ("git+https://git.example/a/b.git@v1", None, "git+https://git.example/a/b.git@v1"),
        ("git+git@git.example:a/b.git@v1#egg=My_B", "my-b", "git+ssh://git@git.example/a/b.git@v1#egg=My_B"),
        ("https://x.example/a_b-1-py3-none-any.whl", "a-b", "https://x.example/a_b-1-py3-none-any.whl"),
        ("a[b] @ https://x.example/a;1.zip ; os_name == 'posix'", "a", "https://x.example/a;1.zip"),
    ],
)
def test_urls(text, name, url):
    requirement = parse_requirement(text, Origin())
    assert (requirement.name, requirement.url) == (name, url)


@pytest.mark.parametrize("line", ["./libs/a", "libs/a", ".\\libs\\a", "-e libs\\a", "-e ./libs/a[dev]"])
def test_local_projects(save, read, line):
    save("libs/a/setup.py", "")
    assert read(line).requirements[0].url == Path("libs/a").absolute().as_uri()


@pytest.mark.parametrize(
    ("line", "cause", "hint"),
    [
        ("torch=2.1", "single `=`", "torch==2.1"),
        ("torch=>2.1", "backwards", "torch>=2.1"),
        ("torch 2.1", "no operator", "torch==2.1"),
        ("torch^2.1", "Poetry", "torch>=2.1"),
        ("torch>=2 <3", "comma", "torch>=2,<3"),
        ("torch==2.1#why", "space before", "torch==2.1  #why"),
        ("numpy=1.26.4=py311_0", "conda build", "numpy==1.26.4"),
        ("numpy 1.26.4 py311h64a7726_0 conda-forge", "conda list", "--format=freeze"),
        ("distro-info==1.1build1", "Linux distribution", "delete"),
        ("torch peft", "several words", "own line"),
        ("base.txt", "file's name", "-r base.txt"),
        ("<<<<<<< HEAD", "merge conflict", "finish the merge"),
        ("<!DOCTYPE html>", "HTML", "raw file"),
        ("https://git.example/a/b.git", "repository", "git+https://"),
        ("a @ https://x.example/b-1-py3-none-any.whl", "holds b", "name"),
        ("a ; python_version < \u201c3\u201d", "curly", "straight"),
        ("a --hash=sha256:abc", "whole hash", "64"),
        ("--extra-indx-url https://x.example", "not an option", "--extra-index-url"),
    ],
)
def test_mistakes_are_named(refusal, line, cause, hint):
    error = refusal(f"peft\n{line}\n")
    assert cause in error.message
    assert hint in error.hint
    assert error.origin == Origin("requirements.txt", 2)

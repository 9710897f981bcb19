import pytest

PROJECT = """[project]
name = "My_Demo"
dependencies = [
  "torch>=2",
]
[project.optional-dependencies]
Train = ["peft"]
all = ["my-demo[train]; os_name == 'posix'", "trl"]
[dependency-groups]
test = ["pytest"]
dev = [{include-group = "test"}, "ruff"]
loop = [{include-group = "loop"}]
"""


def test_extras_and_groups_are_chosen(read, texts):
    assert texts(read(PROJECT, "pyproject.toml")) == ["torch>=2"]
    found = read(PROJECT, "pyproject.toml", extras=["ALL"], groups=["dev"]).requirements
    lines = {each.name: each.origin.line for each in found}
    assert lines == {"torch": 4, "peft": 7, "trl": 8, "pytest": 10, "ruff": 11}
    assert str(found[1].marker) == 'os_name == "posix"'


def test_bad_choices(refusal):
    assert refusal(PROJECT, "pyproject.toml", extras=["gpu"]).hint == "choose from: all, train"
    assert "loop -> loop" in refusal(PROJECT, "pyproject.toml", groups=["loop"]).message


def test_dynamic_dependencies_from_a_file(save, read, texts):
    save("a/base.txt", "peft")
    text = '[project]\ndynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies = {file = ["base.txt"]}'
    assert texts(read(text, "a/pyproject.toml")) == ["peft"]


def test_uv_sources_are_reported(read, rules):
    assert rules(read(PROJECT + '[tool.uv.sources]\nTorch = {index = "a"}', "pyproject.toml")) == ["source-ignored"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[project]\ndependencies = "torch"', "must be a list"),
        ('[project]\ndependencies = ["torch=2.1"]', "single `=`"),
        ('[project]\ndynamic = ["dependencies"]', "dynamic"),
        ("[project]\ndependencies = [torch]", "not valid TOML"),
    ],
)
def test_faults_have_a_line(refusal, text, cause):
    error = refusal(text, "pyproject.toml")
    assert cause in error.message
    assert error.origin.line == 2


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('"^2.1"', "a>=2.1,<3"),
        ('"^0.4.1"', "a>=0.4.1,<0.5"),
        ('"~2.1.3"', "a>=2.1.3,<2.2"),
        ('"*"', "a"),
        ('{version = "2.1", extras = ["b"], python = "<3.12"}', 'a[b]==2.1 ; python_version < "3.12"'),
        ('{git = "https://git.example/a.git", tag = "v1"}', "a @ git+https://git.example/a.git@v1"),
    ],
)
def test_poetry(read, texts, entry, expected):
    assert texts(read(f'[tool.poetry.dependencies]\npython = "^3.10"\na = {entry}', "pyproject.toml")) == [expected]

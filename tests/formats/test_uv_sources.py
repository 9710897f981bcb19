from pathlib import Path

import pytest

from envforge.formats.inputs import read_inputs


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENVFORGE_TORCH_INDEX", "http://127.0.0.1:9/whl")

    def run(sources):
        project = '[project]\nname = "job"\ndependencies = ["Lib[fast]>=1 ; os_name == \'posix\'", "torch"]\n'
        Path("pyproject.toml").write_text(f"{project}[tool.uv.sources]\n{sources}")
        return read_inputs(["pyproject.toml"])

    return run


def test_a_repository_takes_the_place_of_the_index(read):
    inputs = read('lib = { git = "http://127.0.0.1:9/lib.git", tag = "v1" }')
    lib = inputs.requirements[0]
    assert (lib.url, lib.extras, str(lib.marker)) == (
        "git+http://127.0.0.1:9/lib.git@v1",
        {"fast"},
        'os_name == "posix"',
    )
    assert (lib.origin.line, inputs.findings) == (3, [])


def test_a_path_may_be_editable(read):
    Path("lib").mkdir()
    Path("lib/setup.py").touch()
    lib = read('lib = { path = "lib", editable = true }').requirements[0]
    assert (lib.url, lib.editable) == (Path("lib").absolute().as_uri(), True)


def test_torchs_index_names_the_build(read):
    inputs = read('torch = [{ index = "t" }]\n[[tool.uv.index]]\nname = "t"\nurl = "http://127.0.0.1:9/whl/cu126"')
    assert (inputs.index_url, inputs.findings) == ("http://127.0.0.1:9/whl/cu126", [])


@pytest.mark.parametrize("entry", ["{ workspace = true }", '{ index = "own" }', "{ git = 1 }", "7", "[]"])
def test_what_is_not_applied_is_one_warning(read, entry):
    inputs = read(f'lib = {entry}\ntorch = {{ index = "t", extra = "gpu" }}')
    assert [(each.rule, each.packages) for each in inputs.findings] == [("source-ignored", ("lib", "torch"))]
    assert [each.url for each in inputs.requirements] == [None, None]

import platform
from importlib.metadata import version

import pytest

from envforge.core.errors import InputError
from envforge.targets.interpreter import describe_interpreter, installed_versions
from support.machines import install, make_venv


def test_this_interpreter(tmp_path, monkeypatch):
    install(tmp_path, here="1.0")
    monkeypatch.syspath_prepend(tmp_path)
    versions = installed_versions()
    assert versions["tomli-w"] == version("tomli_w")
    assert "here" not in versions


def test_a_venv_by_folder_executable_and_name(tmp_path, monkeypatch):
    make_venv(tmp_path / "env")
    monkeypatch.setenv("PATH", str(tmp_path / "env/bin"))
    for spelling in ("env", tmp_path / "env/bin/python", "python"):
        interpreter = describe_interpreter(spelling)
        assert interpreter.prefix == str(tmp_path / "env")
        assert interpreter.executable == str(tmp_path / "env/bin/python")
        assert interpreter.version == platform.python_version()


def test_a_lived_in_environment(tmp_path, monkeypatch):
    site = make_venv(tmp_path / "env")
    install(site, Torch_XLA="2.9.0", torch="2.9.0+cpu", shadowed="1.0", odd="not-a-version")
    (site / "torch.py").write_text("raise SystemExit('imported')")
    (site / "noisy.pth").write_text("import sys; print('hello', end='')\n")
    (site / "old-0.1.egg-info").write_text("Name: old\nVersion: 0.1\n")
    (site / "emptied-1.0.dist-info").mkdir()
    (site / "~umpy-1.0.dist-info").mkdir()
    (site / "~umpy-1.0.dist-info/METADATA").write_text("Name: numpy\nVersion: 1.0\n")
    install(tmp_path / "first", shadowed="2.0")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "first"))
    install(tmp_path, here="1.0")
    (tmp_path / "json.py").write_text("raise SystemExit('imported')")
    assert installed_versions("env") == {"old": "0.1", "shadowed": "2.0", "torch": "2.9.0+cpu", "torch-xla": "2.9.0"}


@pytest.mark.parametrize(
    ("python", "message"),
    [("nowhere", "was not found"), (".", "holds no working Python"), ("broken", "no libpython"), ("plain", "denied")],
)
def test_what_is_not_a_python(machine, tmp_path, python, message):
    machine.program("broken", "echo no libpython >&2; exit 127")
    (tmp_path / "plain").write_text("text")
    with pytest.raises(InputError, match=message):
        describe_interpreter(python)

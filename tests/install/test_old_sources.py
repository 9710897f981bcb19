from pathlib import Path

import pytest

from support.fake_stack import THIS_PYTHON
from support.wheels import make_sdist, source_tree

BUILD_SYSTEM = '[build-system]\nrequires = ["tool"]\nbuild-backend = "tool"\n'


def test_source_that_todays_tools_refuse_is_locked_and_built_with_those_of_its_time(envforge, stack):
    backend = source_tree("old", "1.0")["backend.py"]
    stack.add("tool", "1.0", files={"tool.py": backend}, uploaded="2020-01-01T00:00:00Z")
    stack.add("tool", "2.0", files={"tool.py": "raise SystemExit('too old')"}, uploaded="2026-10-01T00:00:00Z")
    sdist = make_sdist("old", "1.0", dynamic=True, tree={"pyproject.toml": BUILD_SYSTEM})
    stack.add_file("old", *sdist, uploaded="2021-01-01T00:00:00Z")
    outcome = envforge("build", "old", "-t", "cpu", "--python", THIS_PYTHON, "--venv", "env", "--no-validate")
    assert outcome.status == 0, outcome.stderr
    assert Path(f"env/lib/python{THIS_PYTHON}/site-packages/old-1.0.dist-info").is_dir()


@pytest.mark.parametrize("is_update", [False, True])
def test_source_whose_requirements_uv_cannot_parse_is_installed_and_stays_installed(envforge, stack, is_update):
    sdist = make_sdist("old", "1.0", dynamic=True, requires=["opencv-python (>=3.) ; extra == 'all'"], extras=["all"])
    stack.add_file("old", *sdist, uploaded="2021-01-01T00:00:00Z")
    options = ["-t", "cpu", "--python", THIS_PYTHON, "--venv", "env", "--", "python", "-c"]
    if is_update:
        assert envforge("run", "torch", *options, "pass").status == 0
    outcome = envforge("run", "torch", "old", *options, "import old; print(old.__version__)")
    assert (outcome.status, outcome.stdout) == (0, "1.0\n"), outcome.stderr
    assert "Updating" not in envforge("run", "old", "torch", *options, "import old").stderr

from pathlib import Path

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

import dataclasses
import pickle
from pathlib import Path

import pytest

from envforge.commands.build import Build
from envforge.commands.dockerfile import write_dockerfile
from envforge.commands.validate import export_probe
from envforge.core.options import ImageOptions, InputOptions, Request, ValidationOptions
from envforge.core.reporting import Reporter
from envforge.core.target import TargetOptions
from support.fake_stack import THIS_PYTHON
from support.live import LiveEnvironment

REQUEST = Request(InputOptions(("torch",)), TargetOptions("gcp-vm", THIS_PYTHON))
BUILD = Build(REQUEST, ValidationOptions(), Reporter())
WORKFLOWS = {
    "venv": lambda: BUILD.in_venv(None),
    "system": lambda: BUILD.in_place(str(LiveEnvironment({"torch-xla": "2.9.0"}).root), dry_run=True),
    "dockerfile": lambda: write_dockerfile(REQUEST, None, ImageOptions(), Reporter()),
    "probe": lambda: export_probe(Path("probe.py")),
}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_result_is_immutable_and_survives_pickling(stack, name):
    result = WORKFLOWS[name]()
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.to_json(), hash(copy)) == (result.to_json(), hash(result))  # a list or a dict inside has no hash
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.findings = ()

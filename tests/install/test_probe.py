from envforge.core.options import ValidationOptions
from envforge.core.reporting import Reporter
from envforge.core.target import Target
from envforge.install.probe import run_validation
from support.fake_stack import THIS_PYTHON, FakeEnvironment

CPU = Target("cpu", "cpu", THIS_PYTHON)


def validate(python, target=CPU):
    return run_validation(python, target=target, lock=None, options=ValidationOptions(), reporter=Reporter())


def test_a_failure_is_traced_to_the_matrix(tmp_path):
    env = FakeEnvironment(tmp_path / "env").add_torch("2.9.0")
    env.add("torch-xla", "2.8.1", source="raise ImportError('_XLAC.so: undefined symbol')")
    result = validate(env.python, Target("colab-tpu", "tpu", THIS_PYTHON))
    cause = result.to_json()["causes"][0]
    assert (result.ok, cause["class"], set(cause["packages"])) == (False, "environment", {"torch", "torch-xla"})


def test_what_the_interpreter_prints_at_start_is_ignored(tmp_path):
    env = FakeEnvironment(tmp_path / "env").add_torch()
    env.add("chatty", "1.0", {"chatty.pth": "import sys; sys.stdout.write('1\\nhello')\n"})
    result = validate(env.python)
    assert (result.ok, result.device, result.causes) == (True, "cpu", ())


def test_an_interpreter_that_cannot_run_the_probe_is_a_failed_stage(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho SyntaxError >&2\n")
    python.chmod(0o755)
    result = validate(python)
    assert not result.ok
    assert [(stage.name, stage.status, stage.log) for stage in result.stages] == [("probe", "failed", "SyntaxError")]


def test_an_interpreter_that_hangs_is_a_failed_stage(tmp_path, monkeypatch):
    monkeypatch.setattr("envforge.install.probe._MOST_STAGES", 0.001)
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\n[ "$1" = -c ] || sleep 600\n')
    python.chmod(0o755)
    (stage,) = validate(python).stages
    assert (stage.name, stage.status, "timed out" in stage.detail) == ("probe", "failed", True)

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from envforge.core.errors import Refusal
from envforge.maintenance.verify import runner
from envforge.maintenance.verify.ledger import Trial
from envforge.maintenance.verify.runner import TrainingRun


@pytest.fixture
def endless(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("import pathlib, time\npathlib.Path(__file__ + '.started').touch()\ntime.sleep(600)\n")
    return TrainingRun(script)


def test_a_trial_that_runs_too_long_is_no_failure_of_its_packages(endless, monkeypatch):
    monkeypatch.setattr(runner, "TIMEOUT", 0.2)
    with pytest.raises(Refusal, match="took more than"):
        endless.run(Path(sys.executable), Trial((), {}, None))


def test_stopping_ends_the_trial_of_another_thread(endless, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        trial = pool.submit(endless.run, Path(sys.executable), Trial((), {}, None))
        while not (trial.done() or (tmp_path / "train.py.started").exists()):
            time.sleep(0.02)
        endless.stop()
        with pytest.raises(Refusal, match="stopped from outside"):
            trial.result()

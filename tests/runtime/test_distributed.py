import pytest

from envforge.runtime.probe.distributed import Rank, blame_ended, blame_stuck

STACK = 'Current thread 0x1 (most recent call first):\n  File "x.py", line 3 in stuck_here'
LOST_PEER = Rank(0, pid=1, error="RuntimeError: Connection reset by peer")


@pytest.mark.parametrize(
    ("status", "error", "words"),
    [
        (-9, "", "was killed (SIGKILL) while training"),
        (-11, "", "crashed (Segmentation fault"),
        (-15, "", "crashed (Terminated"),
        (0, "", "ended while training"),
        (1, "RuntimeError: CUDA error", "failed while training: RuntimeError: CUDA error"),
    ],
)
def test_the_rank_that_ended_is_blamed_before_the_one_that_lost_it(status, error, words):
    said = (
        f"  rank      : 0 (local_rank: 0)\n  exitcode  : 1 (pid: 1)\n  rank : 1 (local_rank: 1)\n  exitcode : {status}"
    )
    assert blame_ended([LOST_PEER, Rank(1, pid=2, phase="training", error=error)], said)[1].startswith(
        f"rank 1 {words}"
    )


def test_the_rank_that_lags_is_blamed():
    ranks = [Rank(0, pid=1, progress=7), Rank(1, STACK, pid=2, progress=5, phase="training")]
    assert blame_stuck(ranks)[1] == 'timed out: rank 1 is stuck while training, at "x.py", line 3 in stuck_here'
    ranks[0].progress = 5
    assert "ranks 0, 1 are stuck" in blame_stuck(ranks)[1]


def test_torchrun_is_blamed_when_no_rank_started():
    assert blame_ended([Rank(0)], "usage\nerror: no such option")[1] == "torchrun failed: error: no such option"
    assert blame_stuck([Rank(0)])[1] == "timed out: torchrun started no rank"

import signal
import subprocess
import sys
from pathlib import Path

KILLED_AT_THE_SECOND_DRAFT = """
import os, pathlib
from envforge.core.files import Edits
drafts = []
os.fsync = lambda file: drafts.append(file) or (drafts[1:] and os.kill(os.getpid(), 9))
Edits().write_all({pathlib.Path(name): b"new" for name in "ab"})
"""


def test_no_file_changes_until_every_draft_is_written():
    for name in "ab":
        Path(name).write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED_AT_THE_SECOND_DRAFT], check=False).returncode == -signal.SIGKILL
    assert [Path(name).read_text() for name in "ab"] == ["old", "old"]

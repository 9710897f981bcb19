"""How a process makes sure that it does not outlive its starter."""

from __future__ import annotations

import os
import shutil
import signal
import sys


def die_with_stdin(*, close: int | None = None, remove: str | None = None) -> None:
    """End this process group once stdin closes. Only the starter holds it open, and it closes however that ends.

    A separate process watches, as a hung one may never free the GIL.
    """
    if os.getpgrp() != os.getpid():
        os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun sends it to the group, and a stuck rank may ignore it
        if close is not None:
            os.close(close)
        sys.stdin.read()
        if remove:
            shutil.rmtree(remove, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

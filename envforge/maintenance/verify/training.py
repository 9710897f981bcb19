"""Run the probe, or the user's script, in a trial's environment, and read its errors."""

from __future__ import annotations

import hashlib
import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from subprocess import PIPE

from packaging.utils import canonicalize_name

from envforge.core.data import read_compat
from envforge.core.errors import Refusal
from envforge.core.processes import start_process
from envforge.core.target import Backend, backends, default_backend
from envforge.install.probe import probe_file
from envforge.maintenance.verify.ledger import without_paths

TIMEOUT = 900
ERROR_LENGTH = 400
_ONE_THREAD = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_IMPORT_EACH = "import importlib.util, sys; [__import__(m) for m in sys.argv[1:] if importlib.util.find_spec(m)]"
_EXCEPTION = re.compile(r"(?m)^Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\S.*(?:\n\S.*)?)")


class TrainingRun:
    """Several threads may run it at once, each in its own environment."""

    def __init__(self, script: Path | None) -> None:
        self._script = script
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False
        path = script or probe_file()
        # An edited script is another experiment.
        self.name = f"{path.name} {hashlib.sha256(path.read_bytes()).hexdigest()[:8]}"

    def run(
        self, python: Path, asked: Sequence[str], installed: Collection[str]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The errors, of which there are none if it trained, and the packages that they pass through."""
        script, accelerator = self._script, _backend_of(installed).accelerator
        arguments = [str(script), *asked] if script else [str(probe_file()), "--json", "--accelerator", accelerator]
        status, printed, log = self._execute([str(python), *arguments])
        unprobed = [name.replace("-", "_") for name in asked if name not in read_compat("probe.toml")["first-use"]]
        importing = status == 0 and not script and bool(unprobed)
        if importing:  # or a rule about a package that the probe never touches would seem false
            status, printed, log = self._execute([str(python), "-c", _IMPORT_EACH, *unprobed])
        if status == 0:
            return (), ()
        if script or importing:
            errors = _EXCEPTION.findall(log)
        else:
            stages = [json.loads(line)["stage"] for line in printed.splitlines() if line.startswith('{"stage"')]
            failed = [stage for stage in stages if stage["status"] == "failed"]
            errors, log = [stage["detail"] for stage in failed], failed[0]["log"] if failed else log
        ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        errors = errors or [": ".join([ending, *log.strip().splitlines()[-1:]])]
        cleaned = tuple(dict.fromkeys(without_paths(error)[:ERROR_LENGTH] for error in errors))
        return cleaned, _blamed(cleaned[0], log, installed)

    def stop(self) -> None:
        """End the runs of all threads. Ctrl-C does not reach them, as each has its own process group."""
        self._stopped = True
        for process in list(self._running):
            process.kill()

    def _execute(self, command: list[str]) -> tuple[int, str, str]:
        """A busy machine, a lack of memory or Ctrl-C is no evidence against the packages, and raises Refusal."""
        try:
            with (
                tempfile.TemporaryDirectory(prefix="envforge-trial-") as scratch,
                start_process(
                    command, timeout=TIMEOUT, stdout=PIPE, stderr=PIPE, cwd=scratch, env=_variables()
                ) as process,
            ):
                self._running.add(process)
                if self._stopped:
                    process.kill()
                printed, log = process.communicate()
                self._running.discard(process)
        except subprocess.TimeoutExpired:
            raise Refusal("trial-stopped", f"the trial took more than {TIMEOUT} s") from None
        status = process.returncode
        if -status in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM) or status == 128 + signal.SIGINT:
            raise Refusal("trial-stopped", "the trial was stopped from outside")
        return status, printed.decode(errors="replace"), log.decode(errors="replace")


def _variables() -> dict[str, str]:
    # Dropping PYTHON* keeps other packages out, and lets the venv keep its bytecode for the next trial.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    variables |= dict.fromkeys(_ONE_THREAD, "1")
    variables |= {"CUDA_VISIBLE_DEVICES": "", "PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "HF_HUB_OFFLINE": "1"}
    return variables


def _backend_of(installed: Collection[str]) -> Backend:
    """A trial has no accelerator, but it runs through the back end whose plug-in is installed."""
    with_plugin = (each for each in backends().values() if each.packages and each.packages[0] in installed)
    return next(with_plugin, default_backend("cpu"))


def _blamed(error: str, log: str, installed: Collection[str]) -> tuple[str, ...]:
    """Those that the error names, then those of the first traceback from the inside out."""
    first = _EXCEPTION.search(log)
    frames = re.findall(r"site-packages/(\w+)", first[0] if first else log)
    words = map(canonicalize_name, [*re.findall(r"[A-Za-z][\w-]+", error), *reversed(frames)])
    return tuple(dict.fromkeys(word for word in words if word in installed))

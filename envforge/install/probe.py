"""Run the probe under another interpreter, and name the causes of what fails."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path
from typing import IO, Any

from envforge.core.errors import InputError
from envforge.core.files import write_atomically
from envforge.core.lock import Lock
from envforge.core.options import ValidationOptions
from envforge.core.reporting import Reporter
from envforge.core.target import Target, TargetOptions
from envforge.core.validation import Stage, ValidationResult
from envforge.formats.lock_requirements import render_requirements
from envforge.logs.causes import find_causes
from envforge.targets.interpreter import describe_interpreter
from envforge.targets.load import load_target

NOT_VALIDATED = ValidationResult(True, None, (Stage("validate", "skipped", 0.0, "--no-validate was given"),))
SOURCES = Path(__file__).parents[1] / "runtime" / "probe"
_NEIGHBOUR = re.compile(r"(?m)^from envforge\.runtime\.probe\.(\w+) import (?:\([^)]*\)|.*)\n")
_FUTURE = "from __future__ import annotations\n"
_SIGNATURE = "# Written by envforge from the modules of envforge.runtime.probe.\n"
_HEAD = f'''{_SIGNATURE}"""Does this interpreter's PyTorch stack train? Run it with --help.

This file stands alone: it needs only the standard library of Python 3.8, so it can be copied to wherever the
environment is. A supervisor runs the stages in a worker process, which makes a crash or a hang a result.
With --json it prints one object per line: {{"running": STAGE}}, {{"stage": {{...}}}} and finally {{"ok": ...}}.
"""

{_FUTURE}
import os
import sys

if __name__ == "__main__":  # a stray random.py or datasets.py beside this file must not be imported
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.dirname(os.path.realpath(__file__))]
'''
_TAIL = 'if __name__ == "__main__":\n    sys.exit(start(sys.argv[1:]))\n'


def run_validation(
    python: Path, *, target: Target | None, lock: Lock | None, options: ValidationOptions, reporter: Reporter
) -> ValidationResult:
    """Train in the environment of `python`, as `target` would; None means this machine.

    With a `lock`, the installed versions must match it, and only its packages must import. A failed, crashed or
    hung stage is a result and not an exception.
    """
    if not options.timeout > 0:
        raise InputError("usage", "the timeout must be above 0 seconds")
    if options.nproc is not None and options.nproc < 1:
        raise InputError("usage", "--nproc must be at least 1")
    target = target or load_target(TargetOptions())
    command = [str(python), str(probe_file()), "--json", "--device", options.device, "--timeout", str(options.timeout)]
    # A lost GPU or a stale driver makes this machine pass for one with no GPU, so the probe looks for itself.
    if lock or (target.name, target.accelerator) != ("local", "cpu"):
        command += ["--accelerator", target.accelerator]
    command += ["--nproc", str(options.nproc)] if options.nproc else []
    command += ["--require-accelerator"] if options.require_accelerator else []
    with tempfile.TemporaryDirectory(prefix="envforge-validate-") as scratch:
        if lock:
            pins = Path(scratch, "requirements.txt")
            pins.write_text(render_requirements(lock, folder=pins.parent), encoding="utf-8")
            command += ["--lock", str(pins)]
        stages, summary = _run_probe(command, reporter)
    if summary.get("ok"):
        return ValidationResult(True, summary["device"], stages)
    reporter.status("Looking for the cause")
    # `--device` may have overruled the target's accelerator.
    tested = dataclasses.replace(target, accelerator=summary.get("accelerator", target.accelerator))
    versions = {}
    with contextlib.suppress(InputError):  # an interpreter too broken to describe itself: the stages show that
        interpreter = describe_interpreter(python)
        versions, tested = interpreter.installed_versions(), dataclasses.replace(tested, python=interpreter.version)
    return ValidationResult(False, summary.get("device"), stages, find_causes(stages, summary, versions, tested))


def _run_probe(command: list[str], reporter: Reporter) -> tuple[tuple[Stage, ...], dict[str, Any]]:
    """The stages, and the probe's last word, which is empty if the probe itself died."""
    stages, summary = [], {}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log) as probe,
    ):
        assert probe.stdout
        for event in _events(probe.stdout):
            if "running" in event:
                reporter.status(f"Validating: {event['running']}")
            elif "stage" in event:
                stages.append(Stage(**event["stage"]))
            elif "ok" in event:
                summary = event
        if not summary:
            detail = f"the probe, which needs Python 3.8 or newer, ended early with status {probe.wait()}"
            log.seek(0)
            stages.append(Stage("probe", "failed", 0.0, detail, log.read().decode(errors="replace").strip()))
    return tuple(stages), summary


def _events(stream: IO[bytes]) -> Iterator[dict[str, Any]]:
    for line in stream:
        with contextlib.suppress(ValueError):  # a sitecustomize or a .pth file may print too
            yield json.loads(line[line.index(b'{"') :])


@functools.cache
def probe_source() -> str:
    """Each module comes after those that it imports from, which makes those imports needless."""
    texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(SOURCES.glob("[a-z]*.py"))}
    order = TopologicalSorter({name: _NEIGHBOUR.findall(text) for name, text in texts.items()}).static_order()
    parts = [f"# ---- {name}\n{_NEIGHBOUR.sub('', texts[name]).replace(_FUTURE, '')}" for name in order]
    return "\n\n".join([_HEAD, *parts, _TAIL])


@functools.cache
def probe_file() -> Path:
    """A copy that lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="envforge-bundle-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_probe(Path(folder, "probe.py"))
    return Path(folder, "probe.py")


def write_probe(path: Path) -> None:
    """It replaces an earlier probe, and nothing else."""
    try:
        in_the_way = path.exists() and not (path.is_file() and path.read_bytes().startswith(_SIGNATURE.encode()))
    except OSError:
        in_the_way = True
    if in_the_way:
        raise InputError("file-in-the-way", f"{path} is not a probe that envforge wrote", hint="choose another name")
    write_atomically(path, probe_source())

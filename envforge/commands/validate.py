"""`validate`: train in an environment, against its lock and target. Or write the probe that does so anywhere."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envforge.core.options import ValidationOptions
from envforge.core.reporting import Reporter
from envforge.core.target import TargetOptions
from envforge.core.validation import NOTHING_RAN, ValidationResult
from envforge.formats.lock_file import read_lock
from envforge.install.probe import run_validation, write_probe
from envforge.install.venv import LOCK_NAME
from envforge.targets.interpreter import describe_interpreter
from envforge.targets.load import load_target


@dataclass(frozen=True)
class ProbeResult:
    path: Path

    def to_json(self) -> dict[str, Any]:
        return {**NOTHING_RAN.to_json(), "probe": str(self.path)}


def export_probe(path: Path) -> ProbeResult:
    write_probe(path)
    return ProbeResult(path)


def validate_environment(
    env: str | None, lock_file: str | None, chosen: TargetOptions, options: ValidationOptions, reporter: Reporter
) -> ValidationResult:
    """No `env` means the active venv, else this Python. No `lock_file` means the one that it was built from."""
    interpreter = describe_interpreter(env if env is not None else os.environ.get("VIRTUAL_ENV") or None)
    python, built_from = Path(interpreter.executable), Path(interpreter.prefix, LOCK_NAME)
    path = Path(lock_file) if lock_file else built_from if built_from.is_file() else None
    lock = read_lock(path) if path else None
    target = load_target(chosen, recorded=lock.target if lock else None, broken_ok=True)
    reporter.note(f"Validating {python} for {target.name}" + (f", against {path}" if lock else ""))
    return run_validation(python, target=target, lock=lock, options=options, reporter=reporter)

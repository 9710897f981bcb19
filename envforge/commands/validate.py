"""Find the environment to validate, with the lock and the target that it answers to."""

from __future__ import annotations

import os
from pathlib import Path

from envforge.core.options import ValidationOptions
from envforge.core.reporting import Reporter
from envforge.core.target import TargetOptions
from envforge.core.validation import ValidationResult
from envforge.formats.lock_file import read_lock
from envforge.install.probe import run_validation
from envforge.install.venv import LOCK_NAME
from envforge.targets.interpreter import describe_interpreter
from envforge.targets.load import load_target


def validate_environment(
    env: str | None, lock_file: str | None, chosen: TargetOptions, options: ValidationOptions, reporter: Reporter
) -> ValidationResult:
    """No `env` means the active venv, else this Python. No `lock_file` means the one that it was built from."""
    interpreter = describe_interpreter(env if env is not None else os.environ.get("VIRTUAL_ENV") or None)
    python, built_from = Path(interpreter.executable), Path(interpreter.prefix, LOCK_NAME)
    path = Path(lock_file) if lock_file else built_from if built_from.is_file() else None
    lock = read_lock(path) if path else None
    target = load_target(chosen, recorded=lock.target if lock else None)
    reporter.note(f"Validating {python} for {target.name}" + (f", against {path}" if lock else ""))
    return run_validation(python, target=target, lock=lock, options=options, reporter=reporter)

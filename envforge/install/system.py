"""Carry out a plan in an interpreter that envforge did not make."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from envforge.core.distributions import IndexSettings
from envforge.core.errors import DiskError, EnvforgeError, Refusal
from envforge.core.reporting import Reporter
from envforge.index.pip_config import pip_settings
from envforge.install.live import RELOCK_HINT, has_older_glibc
from envforge.install.plan import InstallPlan
from envforge.install.uv import login_variables, run_uv, write_listing
from envforge.targets.interpreter import Interpreter, describe_interpreter

_TRUE = ("1", "true", "yes", "on")


def apply_plan(plan: InstallPlan, interpreter: Interpreter, settings: IndexSettings, reporter: Reporter) -> None:
    """Everything is downloaded, checked and built before the first change. `settings` includes the lock's indexes."""
    if not plan.install and not plan.remove:
        return
    offline = dataclasses.replace(settings, offline=True)
    with tempfile.TemporaryDirectory(prefix="envforge-system-") as scratch:
        where = [f"--python={interpreter.executable}", *(["--break-system-packages"] if _may_override(plan) else [])]
        _require_changeable(interpreter, where, offline)
        install = ["pip", "install", *where, *_install_arguments(plan, Path(scratch, "requirements.txt"))]
        if plan.install:
            reporter.status(f"Downloading {len(plan.install)} packages")
            _download(plan, [*install, f"--target={scratch}/trial", "--link-mode=symlink"], settings, reporter)
        change = functools.partial(run_uv, reporter=reporter, variables=login_variables(plan.lock), unstoppable=True)
        reporter.status("Changing the environment")
        with _uninterrupted():
            # Removal comes first, as a package that goes may share files with one that comes.
            if plan.remove:
                change(["pip", "uninstall", *where, *plan.remove], offline)
            if plan.install:
                install += [f"--reinstall-package={name}" for name in plan.displaced if name not in plan.remove]
                try:
                    change(install, offline)
                except EnvforgeError:  # uv may be set to keep no cache, or the index may forbid one
                    change(install, settings)
    _require_done(plan, interpreter)


def _may_override(plan: InstallPlan) -> bool:
    """A Python that the operating system manages is changed only where the user's installer would change it."""
    switches = (pip_settings().get("break-system-packages", ""), os.environ.get("UV_BREAK_SYSTEM_PACKAGES", ""))
    return "google-colab" in plan.live.preinstalled or any(switch.lower() in _TRUE for switch in switches)


def _require_changeable(interpreter: Interpreter, where: list[str], settings: IndexSettings) -> None:
    try:
        run_uv(["pip", "install", *where, "--dry-run", "-r", os.devnull], settings, Reporter())
    except Refusal as error:
        if "externally managed" not in error.message:
            raise
        raise Refusal(
            "externally-managed",
            f"the operating system manages {interpreter.executable}",
            hint="use --venv, or allow it with PIP_BREAK_SYSTEM_PACKAGES=1",
        ) from error
    homes = [folder for folder in interpreter.search_path if folder.endswith("-packages")]
    if homes and not any(os.access(home, os.W_OK) for home in homes if home.startswith(interpreter.prefix)):
        raise DiskError("cannot-write", f"cannot write to {homes[0]}", hint="use --venv, or run as its owner")


def _install_arguments(plan: InstallPlan, listing: Path) -> list[str]:
    # Where the locked wheel does not fit, a source archive must not quietly take its place.
    wheels = [f"--only-binary={each.name}" for each in plan.install if not each.from_source and not each.url]
    return [*wheels, *write_listing(plan.lock, plan.install, listing)]


def _download(plan: InstallPlan, arguments: list[str], settings: IndexSettings, reporter: Reporter) -> None:
    """A trial installation into a scratch folder fills uv's cache."""
    try:
        run_uv(arguments, settings, reporter, login_variables(plan.lock))
    except Refusal as error:
        if has_older_glibc(plan.lock.target, plan.live) and "manylinux" in error.message:
            message = f"the lock needs a newer glibc than {plan.live.glibc}: {error.message}"
            raise Refusal("wrong-glibc", message, hint=RELOCK_HINT) from error
        raise


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Stopping halfway would leave neither the old environment nor the new."""
    earlier = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def _require_done(plan: InstallPlan, interpreter: Interpreter) -> None:
    """uv manages one folder, and Python searches several."""
    now, before = describe_interpreter(interpreter.executable).installed_versions(), plan.live.preinstalled
    stuck = [name for name in plan.remove if name in now]
    stuck += [each.name for each in plan.install if each.version != now.get(each.name) == before.get(each.name)]
    if stuck:
        raise Refusal(
            "shadowed",
            f"{interpreter.executable} still finds the old {', '.join(stuck)}, outside its own site-packages",
            hint="remove that copy from PYTHONPATH, the user's site-packages or the system's; or use --venv",
        )

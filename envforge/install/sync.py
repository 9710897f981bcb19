"""Bring a venv up to date with a lock, by installing only the difference."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError
from envforge.core.files import write_atomically
from envforge.core.frozen import FrozenDict
from envforge.core.lock import Lock
from envforge.core.reporting import Reporter
from envforge.formats.lock_file import read_lock
from envforge.formats.lock_requirements import render_requirements
from envforge.install.command import hook_files
from envforge.install.plan import InstallPlan
from envforge.install.system import apply_plan
from envforge.install.uv import run_uv
from envforge.install.venv import LOCK_NAME, build_venv
from envforge.runtime.pins import Pin, installed_versions, is_installed
from envforge.targets.interpreter import describe_interpreter


def sync_venv(
    lock: Lock, directory: Path, settings: IndexSettings, reporter: Reporter, tools: Sequence[str] = ()
) -> None:
    """The lock must be complete. `tools` are installed beside it, and change none of its pins.

    Packages that the user installed by hand stay, unless the Python changes.
    """
    home = site_packages(directory, lock)
    earlier = _built_from(directory)
    if earlier and earlier.target.python_minor == lock.target.python_minor:
        _install_difference(earlier, lock, directory, home, settings, reporter)
    else:
        reporter.note(f"Building {directory.name}: {len(lock.packages)} packages on Python {lock.target.python_minor}")
        build_venv(lock, directory, settings, reporter)
    for name, text in hook_files().items():
        write_atomically(home / name, text)
    if tools:
        _install_tools(tools, lock, directory, settings, reporter)


def site_packages(venv: Path, lock: Lock) -> Path:
    return venv / f"lib/python{lock.target.python_minor}/site-packages"


def _built_from(directory: Path) -> Lock | None:
    """None unless it is a venv of ours whose Python still exists."""
    try:
        return read_lock(directory / LOCK_NAME) if (directory / "bin/python").exists() else None
    except InputError:
        return None


def _install_difference(
    earlier: Lock, lock: Lock, directory: Path, home: Path, settings: IndexSettings, reporter: Reporter
) -> None:
    path = [str(home)]
    installed = installed_versions(path)
    before = {package.name: package for package in earlier.packages}
    # Two builds of torch may differ only in their label, which a pin without one does not see.
    install = tuple(
        each
        for each in lock.packages
        if not is_installed(Pin(each.name, each.version, each.url), installed, path)
        or (before.get(each.name, each).version, before.get(each.name, each).editable) != (each.version, each.editable)
    )
    unwanted = (before.keys() - lock.versions.keys()) | set(lock.remove)
    remove = FrozenDict(dict.fromkeys(sorted(unwanted & installed.keys()), "the lock no longer has it"))
    if install or remove:
        reporter.note(f"Updating {directory.name}: {len(install)} to install, {len(remove)} to remove")
        plan = InstallPlan(lock, lock.target.with_preinstalled(installed), install, remove, ())
        apply_plan(plan, describe_interpreter(directory), settings, reporter)
    write_atomically(directory / LOCK_NAME, render_requirements(lock, folder=directory.absolute()))


def _install_tools(
    tools: Sequence[str], lock: Lock, directory: Path, settings: IndexSettings, reporter: Reporter
) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
        pins.writelines(f"{name}=={version}\n" for name, version in lock.versions.items())
        pins.flush()
        run_uv(["pip", "install", f"--python={directory}", f"--constraint={pins.name}", *tools], settings, reporter)

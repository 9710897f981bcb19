"""Install old source releases, which today's setuptools and Cython often refuse to build."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from envforge.core.distributions import IndexSettings
from envforge.core.errors import Refusal
from envforge.core.lock import Lock, LockedPackage
from envforge.core.reporting import Reporter
from envforge.index.client import Index
from envforge.index.releases import release_date
from envforge.install.uv import login_variables, run_uv, write_listing
from envforge.targets.pythons import build_tools_date


def run_install(
    command: Sequence[str],
    lock: Lock,
    packages: Sequence[LockedPackage],
    python: Path,
    settings: IndexSettings,
    reporter: Reporter,
) -> None:
    """Run uv's `command`, which installs `packages`. If a build fails, try once more with older tools."""
    try:
        run_uv(command, settings, reporter, login_variables(lock))
    except Refusal as error:
        if error.id != "build-failed" or not _build_with_old_tools(lock, packages, python, settings, reporter):
            raise
        run_uv(command, settings, reporter, login_variables(lock))


def _build_with_old_tools(
    lock: Lock, packages: Sequence[LockedPackage], python: Path, settings: IndexSettings, reporter: Reporter
) -> bool:
    """Build each with the tools of its own time, into uv's cache. True if installing again may now succeed."""
    built = False
    for package in (each for each in packages if each.from_source and not each.url):
        with Index(settings, Reporter()) as index:
            released = release_date(index.release(package.name, Version(package.version)))
        date = build_tools_date(released, lock.target.python_minor)
        if date is None:
            continue
        reporter.status(f"Building {package.name} {package.version} with the tools of {date}")
        with tempfile.TemporaryDirectory(prefix="envforge-source-") as scratch:
            listing = write_listing(lock, [package], Path(scratch, "requirements.txt"))
            options = [f"--python={python}", f"--target={scratch}/site", f"--exclude-newer={date}"]
            try:
                run_uv(["pip", "install", *options, *listing], settings, reporter)
            except Refusal:
                continue  # the caller has the first failure to report
        built = True
    return built

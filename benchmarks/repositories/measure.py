"""Clone one project, and try to train it with each tool."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from uv import find_uv_bin

from benchmarks.repositories.listing import Project
from envforge.core.target import TargetOptions
from envforge.targets.load import load_target

SETUP = (sys.executable, "-m", "envforge", "setup", "--json")
OFFLINE = ("unshare", "-n" if os.geteuid() == 0 else "-rn")
LIMIT_SECONDS, TIMED_OUT = 1800, 124  # for each step, and the status of `timeout`
TRAINS = "Trains"
# The same judge for uv's venv as for envforge's: the trial of `envforge run --steps 2`.
TRIAL = """\
import pathlib, sys
from envforge.install.command import Command
attempt = Command(tuple(sys.argv[2:]), steps=2, unattended=True).run(pathlib.Path(sys.argv[1]))
sys.exit(0 if attempt.status == 0 and attempt.steps and attempt.steps.trains else 1)
"""
# Runs a command with the folder $0 added to /. The new root lies in a private mount namespace, so the machine's stays.
WITH_FOLDER_AT_ROOT = (
    'root=$(mktemp -d) && mount -t tmpfs none "$root" && for folder in /*/ "$0"; do '
    'place="$root/$(basename "$folder")"; mkdir -p "$place" && mount --rbind "$folder" "$place" || exit; '
    'done && exec unshare -R "$root" -w "$PWD" "$@"'
)


class NotPrepared(Exception):
    """The clone or its data could not be made, which says nothing about either tool."""


class Clone:
    """A project in `folder`/NAME, with each step's output in a file beside it."""

    def __init__(self, project: Project, folder: Path, target: Sequence[str] = ("cpu",)) -> None:
        """`target` is what follows `-t`."""
        self._setup, self._target = [*SETUP, "-t", *target], target[0]
        self.project, self.folder, self.root = project, folder, folder / project.name

    def prepare(self, source: str) -> None:
        owner, name = self.project.repository.split("/")
        pattern = source if "{name}" in source else source.rstrip("/") + "/{owner}/{name}"
        address = pattern.format(owner=owner, name=name)
        self.folder.mkdir(parents=True)
        if subprocess.call(["git", "clone", "--quiet", "--shared", "--no-checkout", "--", address, self.root]):
            raise NotPrepared(f"cannot clone {address}")
        # A mirror may lack the largest files. git then fails, but checks out the rest.
        self._run("checkout", ["git", "checkout", "--quiet", "--detach", self.project.commit])
        if not self._head("%H").startswith(self.project.commit):
            raise NotPrepared(f"{address} has no commit {self.project.commit}")
        if self.project.data:
            self._make_data(self.project.data)

    def _make_data(self, script: str) -> None:
        """It runs off the network too, since it may import the project's model to save random weights."""
        uv = [find_uv_bin(), "--no-config"]
        has_packages = "# /// script" in Path(script).read_text(encoding="utf-8")
        if has_packages and self._run("data", [*uv, "sync", "--script", script]):
            raise NotPrepared(f"cannot install the packages of {Path(script).name}")
        if self._run("data", [*OFFLINE, *uv, "run", "--offline", "--no-project", "--script", script]):
            raise NotPrepared(f"{Path(script).name} failed")

    def finds_script(self) -> bool:
        """Whether `setup` names the list's training script when it is given no command."""
        self._run("dry-run", [*self._setup, "--dry-run"])
        words = self._answer("dry-run").get("command") or []
        return self.project.script in map(os.path.normpath, words)

    def with_envforge(self) -> str:
        try:
            status = self._run("setup", [*self._setup, "--", *self._offline_command()])
        finally:
            shutil.rmtree(self.root / f".venv-{self._target}", ignore_errors=True)
        if status == 0:
            return TRAINS
        if status == TIMED_OUT:
            return "Out of time"
        return "Does not train" if self._answer("setup").get("attempts") else "Not installed"

    def with_uv(self) -> str:
        if (self.root / "requirements.txt").exists():
            inputs = ["--requirement", "requirements.txt"]
        elif (self.root / "setup.py").exists() or (self.root / "pyproject.toml").exists():
            inputs = ["--editable", "."]
        else:
            return "No file to install"
        uv, venv, date = find_uv_bin(), self.folder / "venv", self._head("%cI")
        target = load_target(TargetOptions(self._target))
        python = target.python_minor if target.overlay else python_at(date)  # an image has only its own
        try:
            if self._run("venv", [uv, "venv", "--no-project", "--python", python, venv]):
                raise NotPrepared(f"uv finds no Python {python}")
            status = self._run("install", [uv, "pip", "install", "--python", venv, "--exclude-newer", date, *inputs])
            if status:
                return "Out of time" if status == TIMED_OUT else "Not installed"
            failed = self._run("trial", [sys.executable, "-c", TRIAL, venv, *self._offline_command()])
            return "Does not train" if failed else TRAINS
        finally:
            shutil.rmtree(venv, ignore_errors=True)

    def _offline_command(self) -> list[str]:
        loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"] if self.project.loopback else []
        folder = self.project.at_root
        mounting = ["unshare", "-m", "sh", "-c", WITH_FOLDER_AT_ROOT, folder] if folder else []
        return [*OFFLINE, *loopback, *mounting, *self.project.words]

    def _head(self, placeholder: str) -> str:
        return subprocess.check_output(
            ["git", "log", "-1", f"--format={placeholder}"], cwd=self.root, text=True
        ).strip()

    def _run(self, step: str, words: Sequence[str | Path]) -> int:
        with (self.folder / f"{step}.out").open("w") as out, (self.folder / f"{step}.err").open("w") as err:
            return subprocess.call(
                ["timeout", str(LIMIT_SECONDS), *words],
                cwd=self.root,
                env=os.environ | self.project.variables | offline_builds(),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    def _answer(self, step: str) -> dict:
        return json.loads((self.folder / f"{step}.out").read_text() or "{}")


def offline_builds() -> dict[str, str]:
    """The variables under which a tool can download, and the build code that it starts cannot."""
    return {
        "PYTHONPATH": str(Path(__file__).resolve().with_name("offline")),
        "GIT_ALLOW_PROTOCOL": os.environ.get("GIT_ALLOW_PROTOCOL", "file"),  # a project's git lines name any host
        "BENCHMARK_PREFIX": sys.prefix,
        "BENCHMARK_NETWORK": os.readlink("/proc/self/ns/net"),
    }


def python_at(date: str) -> str:
    """The newest Python that was a year old then, and so had wheels. Python 3.N came out by October of 2011 + N."""
    year_before = datetime.fromisoformat(date.replace("Z", "+00:00")) - timedelta(days=365)
    return f"3.{max(6, year_before.year - 2011 - (year_before.month < 10))}"

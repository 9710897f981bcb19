"""Prove adapters: a script must print under the new releases, with the adapter, what it prints under the old."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from envforge.core.data import COMPAT_DIR, TEMPLATES_DIR, cache_dir, read_compat
from envforge.core.distributions import IndexSettings
from envforge.core.errors import Refusal
from envforge.core.reporting import Reporter
from envforge.formats.adapter_wheel import wheel_files
from envforge.install.uv import find_python, run_uv
from envforge.maintenance.verify.runner import TIMEOUT, trial_variables
from envforge.matrix.adapters import Adapter

SHOWN = 600  # characters of an output


class Proof(NamedTuple):
    adapter: str
    environment: str  # the new one
    holds: bool | None  # None if an environment could not be made
    detail: str = ""

    def __str__(self) -> str:
        verdict = {True: "proved", False: "FAILED", None: "not run"}[self.holds]
        return f"{verdict} {self.adapter} in {self.environment}" + (f": {self.detail}" if self.detail else "")


class _Output(NamedTuple):
    printed: str
    error: str

    def __str__(self) -> str:
        return f"{self.printed}{self.error}"[-SHOWN:]


def environments() -> dict[str, Mapping[str, Any]]:
    files = (read_compat(f"adapters/{path.name}") for path in sorted((COMPAT_DIR / "adapters").glob("*.toml")))
    return {name: table for file in files for name, table in file.get("environments", {}).items()}


def prove(chosen: Sequence[Adapter], settings: IndexSettings, reporter: Reporter) -> Iterator[Proof]:
    """Each environment is made once. The adapters for one are installed together, as in a lock."""
    outputs: dict[tuple[str, bool], Mapping[str, _Output]] = {}
    refusals: dict[str, str] = {}
    for name in dict.fromkeys(name for adapter in chosen for name in (adapter.old, *adapter.new)):
        reporter.status(f"Running the adapters' proofs in {name}")
        here = [adapter for adapter in chosen if name in (adapter.old, *adapter.new)]
        needed = [adapter for adapter in here if name in adapter.new]
        try:
            outputs[name, False], outputs[name, True] = _run_in(environments()[name], here, needed, settings)
        except Refusal as refusal:
            refusals[name] = f"{name} could not be made: {refusal.message}"
    for adapter in chosen:
        for name in adapter.new:
            if refusal_text := refusals.get(adapter.old) or refusals.get(name):
                yield Proof(adapter.id, name, None, refusal_text)
                continue
            old, bare, adapted = (
                outputs[key][adapter.id] for key in ((adapter.old, False), (name, False), (name, True))
            )
            fault = _fault(adapter, old, bare, adapted)
            yield Proof(adapter.id, name, not fault, fault)


def _fault(adapter: Adapter, old: _Output, bare: _Output, adapted: _Output) -> str:
    if old.error or not old.printed:
        return f"the proof prints no result in {adapter.old}\n{old}"
    if adapted != old:
        return f"the results differ\n--- {adapter.old}\n{old}\n--- with the adapter\n{adapted}"
    if bare == old:
        return "the proof passes without the adapter"
    if bare.error and not adapter.mends(bare.error):
        return f"`--repair` would not know this error\n{bare.error[-SHOWN:]}"
    return ""


def _run_in(
    environment: Mapping[str, Any], here: Sequence[Adapter], needed: Sequence[Adapter], settings: IndexSettings
) -> tuple[Mapping[str, _Output], Mapping[str, _Output]]:
    """The proofs' outputs without any adapter, and then with those that are `needed`."""
    cache_dir().mkdir(parents=True, exist_ok=True)  # uv links files only within the file system of its cache
    with tempfile.TemporaryDirectory(prefix="proofs-", dir=cache_dir()) as folder:
        venv, python = Path(folder, "venv"), environment["python"]

        def install(packages: Sequence[str]) -> None:
            cutoff = [f"--exclude-newer={environment['date']}"] if "date" in environment else []
            if packages:
                run_uv(["pip", "install", f"--python={venv}", *cutoff, *packages], settings, Reporter())

        run_uv(["venv", "--no-project", f"--python={find_python(python)}", str(venv)], settings, Reporter())
        install(environment["packages"])
        bare = _outputs(venv, environment.get("imports", []), here)
        install([name for adapter in needed for name in adapter.needs])
        for path, text in wheel_files(needed).items():
            file = venv / "lib" / f"python{python}" / "site-packages" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        return bare, _outputs(venv, environment.get("imports", []), needed) if needed else {}


def _outputs(venv: Path, imports: Sequence[str], adapters: Sequence[Adapter]) -> dict[str, _Output]:
    question = json.dumps({"imports": imports, "proofs": {adapter.id: adapter.proof for adapter in adapters}})
    command = [venv / "bin/python", TEMPLATES_DIR / "run_proofs.py"]
    ended = subprocess.run(
        command, input=question, capture_output=True, text=True, cwd=venv, env=trial_variables(), timeout=TIMEOUT
    )
    if ended.returncode:
        return {adapter.id: _Output("", ended.stderr) for adapter in adapters}
    return {name: _Output(*output) for name, output in json.loads(ended.stdout.splitlines()[-1]).items()}

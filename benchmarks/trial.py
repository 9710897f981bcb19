"""What it costs to protect a large project in a trial: `python -m benchmarks.trial`. A missed goal is only marked."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import Job, run_once

FILES, CHECKPOINT_BYTES, GOAL_SECONDS = 100_000, 5 * 10**9, 3
# The folder of data file number N.
LAYOUTS = {
    "one folder": lambda number: "data",
    "400 folders": lambda number: f"data/{number % 400}",
    "beside the script": lambda number: ".",
}
SCRIPT = """\
import glob
open(next(glob.iglob("**/*.jpg", recursive=True))).read()
open("out/last.pt", "rb").read(1000)
open("out/last.pt", "w").write("new")
"""
DRIVER = """\
import pathlib, sys
from envforge.install.command import Command
sys.exit(Command(("python", "train.py"), trial=sys.argv[2] == "trial").run(pathlib.Path(sys.argv[1])).status)
"""


def make_project(project: Path, layout: str) -> None:
    (project / "out").mkdir(parents=True)
    for number in range(FILES):
        folder = project / LAYOUTS[layout](number)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").touch()
    (project / "train.py").write_text(SCRIPT)


def measure(venv: Path, kind: str, runs: int, **variables: str) -> tuple[float, float]:
    """The median time and CPU time of the whole command, with its set-up and clean-up."""
    timings = []
    for _ in range(runs):
        with open("out/last.pt", "wb") as checkpoint:
            os.posix_fallocate(checkpoint.fileno(), 0, CHECKPOINT_BYTES)
        timings.append(run_once(Job([sys.executable, "-c", DRIVER, venv, kind]), os.environ | variables))
        if kind == "trial" and os.path.getsize("out/last.pt") != CHECKPOINT_BYTES:
            sys.exit("the trial changed the checkpoint")
    seconds, cpu_seconds, _ = map(statistics.median, zip(*timings, strict=True))
    return seconds, cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trial")
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
    print("| Data files | Plain run (CPU) | Added by default (CPU) | Added with no overlay (CPU) |\n|---|---|---|---|")
    for layout in LAYOUTS:
        with tempfile.TemporaryDirectory(prefix="envforge-bench-") as folder:
            venv, project = Path(folder, "venv"), Path(folder, "project")
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
            make_project(project, layout)
            os.chdir(project)
            plain, plain_cpu = measure(venv, "plain", runs)
            cells = [layout, f"{plain:.2f} s ({plain_cpu:.2f})"]
            for overlay in ("", "off"):
                seconds, cpu_seconds = measure(venv, "trial", runs, ENVFORGE_OVERLAY=overlay)
                mark = ", MISSED" if seconds - plain >= GOAL_SECONDS else ""
                cells.append(f"{seconds - plain:.2f} s ({cpu_seconds - plain_cpu:.2f}){mark}")
            os.chdir("/")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

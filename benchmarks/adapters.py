"""What adapters cost: real torch with every adapter but the CUDA stand-in, beside the same files with none."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.timing import Failed, Job, compare

START_GOAL_SECONDS = 0.05
# envforge is imported in a child, since a child's peak memory starts at ours.
_PREPARE = """
import json, sys
from pathlib import Path
from envforge.core.data import read_compat
from envforge.formats.adapter_wheel import build_wheel
from envforge.formats.lock_adapters import write_wheel
from envforge.install.uv import find_python
from envforge.matrix.adapters import adapters
colab = read_compat("adapters/environments.toml")["environments"]["colab"]
ids = tuple(sorted(name for name in adapters() if not name.startswith("cuda")))
wheel = write_wheel(build_wheel(ids), Path(sys.argv[1]))
print(json.dumps([str(find_python(colab["python"])), colab["packages"], str(wheel), len(ids)]))
"""
_MODULES = "import sys; loaded = list(sys.modules); import json; print(json.dumps(loaded))"
_TRAIN = """
import json, sys, time
import numpy, torch, torchvision
torch.set_num_threads(1)
# A small model, in which any work for each call would show.
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(1568, 10)
)
optimizer = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)
pictures = torchvision.datasets.FakeData(8 * 402, (3, 16, 16), transform=torchvision.transforms.ToTensor())
batches = iter(torch.utils.data.DataLoader(pictures, batch_size=8))

def step():
    start = time.process_time()
    inputs, labels = next(batches)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(inputs), labels).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    return time.process_time() - start

seconds = sorted(step() for _ in range(400))[40]  # a quick one, which other work on the machine disturbed least
files = []
sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename))
step()
sys.setprofile(None)
adapted = sum("_envforge_adapters" in file for file in files)
print(json.dumps({"seconds": seconds, "calls": len(files), "adapted": adapted, "modules": list(sys.modules)}))
"""


def adapter_rows(folder: Path, runs: int, environment: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    """The rows of the benchmark's table."""

    def answer(python: Path, program: str, *arguments: Path) -> Any:
        return json.loads(_output([python, "-c", program, *arguments], environment))

    base, packages, wheel, count = answer(Path(sys.executable), _PREPARE, folder)
    pythons = _two_venvs(folder, base, packages, wheel, environment)
    loaded = [answer(python, _MODULES) for python in pythons]  # this compiles the bytecode too
    ours, plain = compare([Job([python, "-c", "pass"]) for python in pythons], 6 * runs, environment)
    is_met = ours.seconds - plain.seconds < START_GOAL_SECONDS
    times = [f"{timing.seconds * 1000:.0f} ms ({timing.cpu_seconds * 1000:.0f})" for timing in (ours, plain)]
    goal = f"{START_GOAL_SECONDS * 1000:.0f} ms more, {'met' if is_met else '**missed**'}"
    yield f"Python's start, {count} adapters", times[0], "none", times[1], f"{ours.seconds / plain.seconds:.2f}", goal
    yield _imports_row("Further imports at the start", *loaded)

    adapted, others = zip(*([answer(python, _TRAIN) for python in pythons] for _ in range(runs)), strict=True)
    yield _imports_row("Further imports in training", adapted[0]["modules"], others[0]["modules"])
    steps = [[run["seconds"] * 1000 for run in side] for side in (adapted, others)]
    times = [f"{statistics.median(side):.2f} ms of CPU ({min(side):.2f} to {max(side):.2f})" for side in steps]
    ratio = statistics.median(steps[0]) / statistics.median(steps[1])
    goal = f"within the spread, {'met' if min(steps[0]) <= max(steps[1]) else '**missed**'}"
    yield "A training step", times[0], "none", times[1], f"{ratio:.2f}", goal
    yield "Calls of adapters in a step", f"{adapted[0]['adapted']} of {adapted[0]['calls']}", "", "", "", "none"


def _two_venvs(folder: Path, base: str, packages: list[str], wheel: str, environment: Mapping[str, str]) -> list[Path]:
    """The Pythons with and without the wheel. They share one copy of the libraries."""
    uv, libraries = Path(sys.executable).with_name("uv"), folder / "libraries"
    _output([uv, "pip", "install", f"--python={base}", f"--target={libraries}", *packages], environment)
    venvs = [folder / "adapted", folder / "plain"]
    for venv in venvs:
        _output([base, "-m", "venv", "--without-pip", venv], environment)
        next(venv.glob("lib/*/site-packages")).joinpath("libraries.pth").write_text(str(libraries))
    _output([uv, "pip", "install", f"--python={venvs[0]}", wheel], environment)
    return [venv / "bin/python" for venv in venvs]


def _imports_row(title: str, adapted: list[str], plain: list[str]) -> tuple[str, ...]:
    further = {name for name in {*adapted} - {*plain} if not name.startswith("_envforge_adapters")}
    foreign = sorted(name for name in further if name.partition(".")[0] not in sys.stdlib_module_names)
    found = f"{len(further) - len(foreign)} of the standard library; {', '.join(foreign) or 'no other'}"
    return title, found, "", "", "", f"no library, {'**missed**' if foreign else 'met'}"


def _output(command: list[str | Path], environment: Mapping[str, str]) -> str:
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"exit {done.returncode}: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout

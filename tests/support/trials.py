"""A torch with just enough of an optimizer for `run --steps`, and a small project to run."""

import subprocess
import sys
from pathlib import Path

OPTIMIZER = """
import math

class Gradient(float):
    is_sparse = False
    def isfinite(self): return self
    def all(self): return math.isfinite(self)

class Weight:
    device = "cpu"
    def __init__(self, grad=1.0): self.grad = None if grad is None else Gradient(grad)

class Optimizer:
    def __init__(self, weights): self.param_groups = [{"params": weights}]

class SGD(Optimizer):
    def step(self): pass
"""
TORCH = {"torch/__init__.py": "", "torch/optim/__init__.py": "", "torch/optim/optimizer.py": OPTIMIZER}
ENVFORGE = [sys.executable, "-m", "envforge"]
LOCK, VENV = Path("requirements.cpu.txt"), Path(".venv-cpu")


def project(script, requirements="torch\n"):
    Path("requirements.txt").write_text(requirements)
    Path("train.py").write_text(script)


def arguments(*options, command=("python", "train.py")):
    return ["run", "requirements.txt", "-t", "cpu", *options, "--", *command]


def start(*options, command=("python", "train.py"), **popen):
    return subprocess.Popen([*ENVFORGE, *arguments(*options, command=command)], text=True, **popen)


def installed():
    return sorted(path.stem for path in VENV.glob("lib/*/site-packages/*.dist-info"))

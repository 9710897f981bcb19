"""Whose calls of `torch.load` get the old default. `matrix verify` proves the loading itself."""

import subprocess
import sys
from pathlib import Path

from envforge.formats.adapter_wheel import wheel_files
from envforge.matrix.adapters import adapters

INSTALLED = {
    "torch/__init__.py": "from torch.serialization import load\n",
    "torch/serialization.py": "add_safe_globals = len\ndef load(f, *, weights_only=None):\n    return weights_only\n",
    "library.py": "import torch\ndef restore():\n    return torch.load('a.pt')\n",
}
SCRIPT = """import site; site.addsitedir('site-packages')
import library, torch
print(torch.load('a.pt'), torch.load('a.pt', weights_only=True), library.restore())
"""


def test_only_the_projects_own_calls_that_do_not_choose_are_trusted():
    chosen = [adapters()["torch-load-objects"], adapters()["torch-load-plain-values"]]
    for path, text in {**INSTALLED, **wheel_files(chosen)}.items():
        Path("site-packages", path).parent.mkdir(parents=True, exist_ok=True)
        Path("site-packages", path).write_text(text)
    Path("train.py").write_text(SCRIPT)
    ended = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True)
    assert ended.stdout.split() == ["False", "True", "None"], ended.stderr

"""Run each adapter's proof in a process and a folder of its own, and print what each printed and how it failed."""

import importlib
import json
import os
import runpy
import sys
import tempfile
import traceback
from pathlib import Path


def run(source: str) -> "list[str]":
    """The process is forked, so that torch is imported only once."""
    with tempfile.TemporaryDirectory() as folder:
        script, printed, error = (Path(folder, name) for name in ("proof.py", "printed.txt", "error.txt"))
        script.write_text(source)
        if not os.fork():
            os.chdir(folder)
            sys.argv, sys.path[0], sys.stdout = [str(script)], folder, printed.open("w", buffering=1)
            try:
                runpy.run_path(str(script), run_name="__main__")
            except BaseException:
                error.write_text(traceback.format_exc())
            os._exit(0)
        crash = "the process crashed" if os.wait()[1] else ""
        return [printed.read_text(), error.read_text() if error.exists() else crash]


question = json.load(sys.stdin)
for module in question["imports"]:
    importlib.import_module(module)
print(json.dumps({name: run(source) for name, source in question["proofs"].items()}))

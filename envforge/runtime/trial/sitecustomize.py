"""Start the hook in a Python that has no .pth file for it. A trial puts this file's folder on PYTHONPATH."""

import contextlib
import importlib
import sys

importlib.import_module("_envforge_trial.trial.hook").install()

# The hook has left sys.path, so this finds the module that this one hid.
this = sys.modules.pop("sitecustomize")
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module("sitecustomize")
sys.modules.setdefault("sitecustomize", this)

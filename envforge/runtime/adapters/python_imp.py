"""The part of the imp module that loads a source file or reloads a module."""

import importlib.machinery
import importlib.util
import sys
import types
from typing import Any

reload = importlib.reload
new_module = types.ModuleType


def load_source(name: str, pathname: str) -> Any:
    """A module that is already loaded under that name is run again in place."""
    loader = importlib.machinery.SourceFileLoader(name, pathname)
    spec: Any = importlib.util.spec_from_file_location(name, pathname, loader=loader)
    is_new = name not in sys.modules
    module = sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    module.__spec__, module.__loader__, module.__file__ = spec, loader, pathname
    try:
        loader.exec_module(module)
    except BaseException:
        if is_new:
            del sys.modules[name]
        raise
    return sys.modules[name]

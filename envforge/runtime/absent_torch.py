"""Stands in for torch while `lock` asks a setup.py for its dependencies. It has no GPU, and compiles nothing.

It is copied into the build's venv as torch.py.
"""

import importlib
import sys
from types import ModuleType
from unittest.mock import MagicMock

__version__ = "2.99.0"  # no real release, so it shows if it gets into the answer
__path__ = []  # type: list[str]

_setuptools = importlib.import_module("setuptools")
_build_ext = importlib.import_module("setuptools.command.build_ext").build_ext


def _extension(name: str, sources: object, *_: object, **__: object) -> object:
    return _setuptools.Extension(name, list(map(str, sources)))  # type: ignore[call-overload]


def _add(name: str, **members: object) -> None:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __path__=[], __getattr__=__getattr__)
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)


def __getattr__(name: str) -> object:
    if name.startswith("__") and name != "__config__":
        raise AttributeError(name)
    return MagicMock(name=name)


_add("torch.version", __version__=__version__, cuda=None, hip=None)
_add("torch.cuda", is_available=lambda: False, device_count=lambda: 0)
_add("torch.__config__", parallel_info=str, show=str)
_add("torch.utils")
_add("torch.utils.hipify")
_add(
    "torch.utils.cpp_extension",
    BuildExtension=type("BuildExtension", (_build_ext,), {"with_options": classmethod(lambda cls, **_: cls)}),
    CppExtension=_extension,
    CUDAExtension=_extension,
    CUDA_HOME=None,
    ROCM_HOME=None,
    include_paths=lambda *_, **__: [],
)

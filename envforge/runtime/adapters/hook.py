"""Apply adapters to each module as it is imported. docs/reference/matrix.md describes their keys."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import os
import sys
from typing import Any

from ..trial.patching import AfterImport, Function


def install(adapters: list[dict[str, Any]]) -> None:
    """Called as Python starts, by the wheel's .pth file. It imports no library."""
    if any(isinstance(finder, MovedModules) for finder in sys.meta_path):  # Python may read a .pth file twice
        return
    imports, moved = AfterImport(), MovedModules()
    sys.meta_path.insert(0, imports)
    sys.meta_path.append(moved)
    for adapter in adapters:
        for name, value in adapter.get("variables", {}).items():
            os.environ.setdefault(name, value)
        for name, source in adapter.get("modules", {}).items():
            moved.sources[name] = source
            if "." in name:  # it was there as an attribute too, with no import of its own
                parent, _, last = name.rpartition(".")
                imports.add(parent, functools.partial(_restore, last, name))
        for kind, change in _CHANGES.items():
            for place, how in adapter.get(kind, {}).items():
                module, _, path = place.partition(":")
                imports.add(module, functools.partial(change, path, how))


class MovedModules:
    """An import hook that answers for a module which is gone with another one."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return importlib.machinery.ModuleSpec(name, self) if name in self.sources else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = _load(self.sources[module.__name__])


def _load(source: str) -> Any:
    """Import `module` or `module:dotted.name`. A module that starts with a dot lies beside this one."""
    module, _, path = source.partition(":")
    return functools.reduce(getattr, filter(None, path.split(".")), importlib.import_module(module, __package__))


def _owner(module: Any, path: str) -> tuple[Any, str]:
    """The module or class that holds the last part of `path`, or None if this release lacks that class."""
    *classes, name = path.split(".")
    owner = sys.modules.get(module.__name__, module)  # a lazy package puts another object in its own place
    return functools.reduce(lambda outer, inner: getattr(outer, inner, None), classes, owner), name


def _restore(path: str, source: str, module: Any) -> None:
    """Give a module or a class a name. A module's is looked up at its first use, since that may import much."""
    owner, name = _owner(module, path)
    if "." in path:
        if owner is not None:
            setattr(owner, name, _load(source))
        return
    namespace = vars(owner)
    namespace.pop(name, None)  # some removed names stay, only to raise an error
    if not isinstance(namespace.get("__getattr__"), _LateNames):
        namespace["__getattr__"] = _LateNames(owner)
    namespace["__getattr__"].sources[name] = source


class _LateNames:
    """A module's `__getattr__`, which gives the restored names and passes any other on."""

    def __init__(self, module: Any) -> None:
        self.sources: dict[str, str] = {}
        self._namespace = vars(module)
        self._earlier = self._namespace.get("__getattr__")
        lazy = getattr(type(module), "__getattr__", None)
        if lazy:  # such a package may run its own file again, and so be replaced by another object of this class
            type(module).__getattr__ = lambda other, name: (
                self(name) if name in self.sources and other.__name__ == module.__name__ else lazy(other, name)
            )

    def __call__(self, name: str) -> Any:
        if name in self.sources:
            return self._namespace.setdefault(name, _load(self.sources[name]))
        if self._earlier:
            return self._earlier(name)
        raise AttributeError(f"module {self._namespace['__name__']!r} has no attribute {name!r}")


def _wrap(wrapper_of: Function, path: str, how: Any, module: Any) -> None:
    """Replace a function or a method by `wrapper_of(how, original)`, if this release has it."""
    owner, name = _owner(module, path)
    if not hasattr(owner, name):
        return
    stored: Any = next((vars(base)[name] for base in getattr(owner, "__mro__", ()) if name in vars(base)), None)
    decorator: Any = type(stored) if isinstance(stored, (classmethod, staticmethod)) else None
    original = stored.__func__ if decorator else getattr(owner, name)
    wrapper = functools.wraps(original)(wrapper_of(how, original))
    vars(wrapper)["__prepare_scriptable__"] = lambda: original  # TorchScript cannot compile a wrapper
    setattr(owner, name, decorator(wrapper) if decorator else wrapper)


def _ignoring(keywords: list[str], function: Function) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        return function(*arguments, **{name: value for name, value in given.items() if name not in keywords})

    return call


def _renaming(new_names: dict[str, str], function: Function) -> Function:
    def call(*arguments: Any, **given: Any) -> Any:
        return function(*arguments, **{new_names.get(name, name): value for name, value in given.items()})

    return call


def _by_position(names: list[str], function: Function) -> Function:
    """`names` are the old parameters in order. Those that are "" are still passed by position."""
    kept = names.count("")

    def call(*arguments: Any, **given: Any) -> Any:
        named = dict(zip(names[kept:], arguments[kept:]))  # noqa: B905 (Python 3.8 has no `strict`)
        return function(*arguments[:kept], *arguments[len(names) :], **named, **given)

    return call


_CHANGES: dict[str, Function] = {
    "names": _restore,
    "wrapped": functools.partial(_wrap, lambda source, function: _load(source)(function)),
    "ignored": functools.partial(_wrap, _ignoring),
    "renamed": functools.partial(_wrap, _renaming),
    "positional": functools.partial(_wrap, _by_position),
    "patched": lambda _, source, module: _load(source)(sys.modules.get(module.__name__, module)),
}

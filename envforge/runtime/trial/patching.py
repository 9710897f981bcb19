"""Change a library when the script imports it."""

import importlib.util
import sys
from typing import Any, Callable  # noqa: UP035 (Python 3.8 cannot subscript the one in collections.abc)

Function = Callable[..., Any]


def replace(dotted: str, wrap: Callable[[Function], Function], module: Any) -> None:
    """Wrap a module's `function` or `Class.method`, if this release has it."""
    class_name, _, name = dotted.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    stored = getattr(owner, "__dict__", {}).get(name)
    if isinstance(stored, classmethod):  # a subclass must still get itself
        setattr(owner, name, classmethod(wrap(stored.__func__)))
    elif hasattr(owner, name):
        setattr(owner, name, wrap(getattr(owner, name)))


class AfterImport:
    """An import hook that changes a module once it has run. It imports nothing that the script does not."""

    def __init__(self) -> None:
        self.changes: dict[str, list[Callable[[Any], None]]] = {}
        self.finding: set[str] = set()

    def add(self, name: str, change: Callable[[Any], None]) -> None:
        """Call `change` with the module of that name, once it is imported."""
        if name in sys.modules:
            change(sys.modules[name])
        self.changes.setdefault(name, []).append(change)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.changes or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.finding.discard(name)
        if spec is None or not hasattr(spec.loader, "exec_module"):  # a folder of logs may be named wandb
            return spec
        execute = spec.loader.exec_module

        def execute_and_change(module: Any) -> None:
            execute(module)
            for change in self.changes.get(module.__name__, ()):
                change(module)

        spec.loader.exec_module = execute_and_change
        return spec

"""Give a source release what its build imports without declaring it. Usually that is torch, to compile against."""

from __future__ import annotations

import json
import re
from pathlib import Path

from envforge.core.files import write_atomically
from envforge.core.lock import Lock, LockedPackage
from envforge.matrix.load import load_matrix
from envforge.matrix.modules import distributions_of

_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")


class BuildNeeds:
    """What failed builds have shown so far, as options of `uv pip install`."""

    def __init__(self, lock: Lock, settings_file: Path) -> None:
        self._locked = {package.name: package for package in lock.packages}
        self._is_overlay, self._file = lock.overlay, settings_file
        self._needs: dict[str, list[str]] = {}
        self._in_place: list[str] = []

    def learn(self, package: str, output: str) -> bool:
        """True if the output of this package's failed build shows something new to try."""
        missing = _MISSING_MODULE.search(output)
        choices = distributions_of(missing[1]) if missing else ()
        name = next((each for each in choices if each in self._locked), next(iter(choices), None))
        if name is None or name in self._needs.get(package, ()) or package in self._in_place:
            return False
        if name == "torch" and self._is_overlay and self._locked[name].preinstalled:
            self._in_place.append(package)  # the image's build of torch is on no index
            return True
        beside = (each for each in load_matrix().stacks["extension-build"] if each in self._locked and name == "torch")
        self._needs[package] = list(dict.fromkeys([*self._needs.get(package, ()), name, *beside]))
        lines = (f"{json.dumps(each)} = {json.dumps(self._pins(each))}\n" for each in self._needs)
        write_atomically(self._file, "".join(["[extra-build-dependencies]\n", *lines]))
        return True

    @property
    def options(self) -> list[str]:
        in_place = [f"--no-build-isolation-package={name}" for name in self._in_place]
        return [*in_place, *([f"--config-file={self._file}"] if self._needs else [])]

    def _pins(self, package: str) -> list[str]:
        return [_pin(self._locked[name]) if name in self._locked else name for name in self._needs[package]]


def _pin(package: LockedPackage) -> str:
    return f"{package.name} @ {package.url}" if package.url else f"{package.name}=={package.version}"

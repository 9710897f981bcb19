"""The small wheel that carries a lock's adapters. The same adapters give the same bytes on any machine."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from envforge import runtime
from envforge.matrix.adapters import Adapter

PACKAGE = "_envforge_adapters"
_RUNTIME = Path(runtime.__file__).parent
_OWN_SOURCE = re.compile(r"""["']\.(\w+)[:"']""")
_OWN_IMPORT = re.compile(r"(?m)^\s*from \.(\w+) import ")


def wheel_files(chosen: Iterable[Adapter]) -> dict[str, str]:
    """The text of each file that the wheel installs, by its path. Only the code of these adapters is among them."""
    table = [{"id": adapter.id, **adapter.actions} for adapter in sorted(chosen, key=lambda adapter: adapter.id)]
    listing = "ADAPTERS = [\n" + "".join(f"    {row!r},\n" for row in table) + "]\n"
    files = {"__init__.py": f'"""The adapters of an envforge lock, which says why each is here."""\n\n{listing}'}
    files |= {"trial/__init__.py": "", "adapters/__init__.py": "", "trial/patching.py": _source("trial/patching.py")}
    waiting = ["hook", *_OWN_SOURCE.findall(listing)]
    while waiting:
        if (path := f"adapters/{waiting.pop()}.py") not in files:
            files[path] = _source(path)
            waiting += _OWN_IMPORT.findall(files[path])
    start = f"import {PACKAGE}.adapters.hook; {PACKAGE}.adapters.hook.install({PACKAGE}.ADAPTERS)\n"
    return {f"{PACKAGE}.pth": start, **{f"{PACKAGE}/{path}": files[path] for path in sorted(files)}}


def _source(path: str) -> str:
    return (_RUNTIME / path).read_text(encoding="utf-8")

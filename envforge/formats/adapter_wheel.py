"""The small wheel that carries a lock's adapters. The same adapters give the same bytes on any machine."""

from __future__ import annotations

import base64
import functools
import hashlib
import io
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from envforge import runtime
from envforge.core.lock import ADAPTERS, AdapterWheel
from envforge.matrix.adapters import Adapter, adapters

PACKAGE = "_envforge_adapters"
_RUNTIME = Path(runtime.__file__).parent
_OWN_SOURCE = re.compile(r"""["']\.(\w+)[:"']""")
_OWN_IMPORT = re.compile(r"(?m)^\s*from \.(\w+) import ")


@functools.cache
def build_wheel(ids: tuple[str, ...]) -> AdapterWheel | None:
    """The wheel of these adapters, or None if one of them is unknown."""
    if not adapters().keys() >= set(ids):
        return None
    files = wheel_files(adapters()[name] for name in ids)
    # PyPI accepts no local label, so nobody can publish this version.
    version = "1+h" + hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    info = f"envforge_adapters-{version}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {ADAPTERS}\nVersion: {version}\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nGenerator: envforge\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = "".join(_record_line(*file) for file in files.items()) + f"{info}/RECORD,,\n"
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:  # not compressed, since builds of zlib differ in their output
        for path, text in files.items():
            member = zipfile.ZipInfo(path)  # dated 1980
            member.create_system, member.external_attr = 3, 0o100644 << 16  # a plain Unix file, even on Windows
            archive.writestr(member, text)
    return AdapterWheel(ids, version, hashlib.sha256(packed.getvalue()).hexdigest(), packed.getvalue())


def _record_line(path: str, text: str) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    return f"{path},sha256={digest},{len(text.encode())}\n"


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

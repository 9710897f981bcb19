"""Have macOS refuse a command's changes to the user's files. The program that is refused names the file."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from envforge.core.data import read_compat
from envforge.runtime.trial.tree import ScratchTree

PROGRAM = "/usr/bin/sandbox-exec"
_SYSTEM_CACHES = "/private/var/folders"  # Metal's, for one


def launcher(tree: ScratchTree, scratch: Path, venv: Path) -> tuple[str, ...]:
    """The words to put before a command, or none if they do not work here."""
    if not os.path.exists(PROGRAM):
        return ()
    old = (f"{folder}/{name}" for folder, names in tree.temporary.items() for name in sorted(names))
    rules = [  # the last that matches counts
        "(version 1)\n(allow default)\n(deny file-write*)",
        *_rules("allow", [_SYSTEM_CACHES, *tree.temporary]),
        *_rules("deny", old),
        *_rules("allow", [*sorted(tree.shared), str(scratch)]),
        f'(allow file-write* (require-all (subpath {_quoted(str(venv))}) (regex #"/__pycache__(/|$)")))',
        *(f'(deny process-exec (regex #"/{name}$"))' for name in read_compat("trial.toml")["network"]["tools"]),
    ]
    profile = scratch / "profile.sb"
    profile.write_text("\n".join(rules), errors="surrogateescape")
    words = (PROGRAM, "-f", str(profile))
    probe = subprocess.run([*words, "/usr/bin/touch", scratch / "probe.txt"], capture_output=True)
    return () if probe.returncode else words


def _rules(verdict: str, paths: Iterable[str]) -> list[str]:
    return [f"({verdict} file-write* (subpath {_quoted(path)}))" for path in paths]


def _quoted(path: str) -> str:
    return json.dumps(path, ensure_ascii=False)

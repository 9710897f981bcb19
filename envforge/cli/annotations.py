"""In GitHub Actions, a workflow command puts a finding on its line of the pull request."""

from __future__ import annotations

import os

from envforge.core.findings import Finding
from envforge.core.host import relative_path

_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}


def annotation(finding: Finding) -> str | None:
    """None elsewhere, and for a finding that is about no file."""
    file, line, cell = finding.origin
    if os.environ.get("GITHUB_ACTIONS") != "true" or file is None or not os.path.isfile(file):
        return None
    properties = {
        "file": relative_path(file, os.environ.get("GITHUB_WORKSPACE") or None),
        "line": str(line) if line and cell is None else "",  # a cell's lines are not those of its file
        "title": finding.rule + ("" if cell is None else f" in cell {cell}"),
    }
    listed = ",".join(
        f"{name}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value
    )
    message = finding.message + (f"\nfix: {finding.fix}" if finding.fix else "")
    return f"::{_LEVELS[finding.severity]} {listed}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

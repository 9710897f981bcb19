"""Lines of a requirements file that `lock` leaves out, since no index has what their author meant."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path

from envforge.core.findings import Finding
from envforge.core.requirements import Inputs, Requirement
from envforge.matrix.modules import imports_table


def without_stale_lines(inputs: Inputs) -> Inputs:
    files = {each.origin.file for each in inputs.requirements if each.origin.file and not each.step}
    if not files:
        return inputs
    from envforge.formats.projects import project_name

    own = {file: project_name(Path(file).parent) for file in files}
    kept, findings = [], list(inputs.findings)
    for each in inputs.requirements:
        if each.origin.file in files and (reason := _why_stale(each, own[each.origin.file])):
            message = f"{each.name} {reason}, so it is left out"
            finding = Finding("stale-line", "warning", (each.name or "",), message, "delete the line")
            findings.append(dataclasses.replace(finding, origin=each.origin))
        else:
            kept.append(each)
    return dataclasses.replace(inputs, requirements=kept, findings=findings)


def _why_stale(requirement: Requirement, own_name: str | None) -> str | None:
    name, table = requirement.name, imports_table()["stale"]
    if name is None or requirement.url:
        return None
    if name == own_name:
        return "is this project itself, and the index's package of that name may be a stranger's"
    if name in table["from-the-system"]:
        return "comes from the Linux distribution that the file was frozen on"
    if name in table["from-conda"]:
        return "is conda's: pip's wheels bring their own libraries"
    if name in sys.stdlib_module_names and name not in table["backports"]:
        return "comes with Python"
    return None

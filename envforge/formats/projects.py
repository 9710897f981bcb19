"""Look inside a local project, whose own build is never run, for the requirements that its files spell out."""

from __future__ import annotations

import ast
import dataclasses
import os
import re
from pathlib import Path

from packaging.utils import canonicalize_name

from envforge.core.errors import InputError, Origin
from envforge.core.requirements import Inputs, Requirement
from envforge.core.text import read_text
from envforge.formats.inputs import read_inputs
from envforge.formats.requirement import parse_requirement
from envforge.index.network import local_path

_NAME = re.compile(r"""\bname\s*=\s*["']([\w.-]+)["']""")


def with_projects_opened(inputs: Inputs) -> Inputs:
    """Each project gives way to its requirements, so that a finding has their line and a fix can edit it."""
    opened = dataclasses.replace(inputs, requirements=[], findings=list(inputs.findings), pythons=list(inputs.pythons))
    for requirement in inputs.requirements:
        folder = local_path(requirement.url) if requirement.url and requirement.url.startswith("file:") else None
        is_plain = folder and folder.is_dir() and not (requirement.marker or requirement.no_deps)
        inside = (
            _declared_inputs(folder, requirement)
            if folder and is_plain and not _may_be_required(folder, requirement, inputs)
            else None
        )
        if inside is None:
            opened.requirements.append(requirement)
            continue
        new = (each for each in inside.requirements if each not in inputs.requirements)
        opened.requirements += [dataclasses.replace(each, step=requirement.step) for each in new]
        opened.findings += inside.findings
        opened.pythons += inside.pythons
        opened.index_url = opened.index_url or inside.index_url
        opened.extra_index_urls = [*opened.extra_index_urls, *inside.extra_index_urls]
        opened.package_indexes = [*opened.package_indexes, *inside.package_indexes]
        opened.first_index |= inside.first_index
    return opened


def _may_be_required(folder: Path, requirement: Requirement, inputs: Inputs) -> bool:
    """Might something else require the project itself, as peft would a checkout of transformers?"""
    from envforge.matrix.modules import known_distributions

    others = [each for each in inputs.requirements if each is not requirement]
    texts = (read_text(file) for name in ("pyproject.toml", "setup.py") if (file := folder / name).is_file())
    names = {canonicalize_name(name) for text in texts for name in _NAME.findall(text)[:1]}
    names.add(canonicalize_name(folder.name))
    is_named = any(each.name in names or (each.url or "").startswith("file:") for each in others)
    return is_named or (bool(others) and not known_distributions().isdisjoint(names))


def _declared_inputs(folder: Path, requirement: Requirement) -> Inputs | None:
    shown = Path(os.path.relpath(folder)) if folder.is_relative_to(Path.cwd()) else folder
    try:
        return read_inputs([str(shown / "pyproject.toml")], extras=sorted(requirement.extras))
    except InputError:
        pass  # there is none, or it leaves the dependencies to the build
    try:
        return None if requirement.extras else _from_setup(shown / "setup.py")
    except (InputError, SyntaxError, ValueError, RecursionError):
        return None


def _from_setup(path: Path) -> Inputs | None:
    """`install_requires` as a list of strings, or as whatever a script makes of the requirements.txt that it names."""
    text = read_text(path)
    tree = ast.parse(text)
    values = [each.value for each in ast.walk(tree) if isinstance(each, ast.keyword) and each.arg == "install_requires"]
    if len(values) != 1:
        return None
    value = values[0]
    if isinstance(value, ast.Name) and len(re.findall(rf"\b{value.id}\b(?!=)", text)) == 2:
        assigned = (each for each in tree.body if isinstance(each, ast.Assign))
        value = next((each.value for each in assigned if ast.unparse(each.targets[0]) == ast.unparse(value)), value)
    if isinstance(value, ast.List | ast.Tuple) and all(isinstance(each, ast.Constant) for each in value.elts):
        lines = [(str(ast.literal_eval(each)), Origin(str(path), each.lineno)) for each in value.elts]
        return Inputs(requirements=[parse_requirement(*line) for line in lines])
    if re.search(r"""["'/]requirements\.txt["']""", text):
        return read_inputs([], requirement_files=[str(path.with_name("requirements.txt"))])
    return None

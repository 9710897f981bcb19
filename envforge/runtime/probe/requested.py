"""The stage that imports each package that the user asked for, by the modules that it really installs."""

from __future__ import annotations

import ast
import contextlib
import re
import socket
import traceback
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from ..pins import Installed, installed_packages, normalised
from .packages import known_packages, missing_from_machine
from .stage import Failed, Probe, Skipped, describe_error

MOST_MODULES = 12  # of one package
_MODULE_FILE = re.compile(r"(?m)^((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.so),")


def check_requested(probe: Probe) -> str:
    if probe.pins is None:
        raise Skipped("no lock says which packages were asked for")
    if "torch" in probe.broken:
        raise Skipped("torch does not import")
    installed, first_use = installed_packages(), known_packages()["first-use"]
    names = [name for name in probe.requested if name in installed and name not in first_use]
    faults, unproved = [], []
    for name in names:
        probe.report(importing=name)
        try:
            import_package(installed[name], probe)
        except Skipped as reason:
            unproved.append(f"{name} ({reason})")
        except Failed as fault:
            faults.append(f"{name}: {fault}")
    not_proved = [f"not proved: {', '.join(unproved)}"] if unproved else []
    if faults:
        raise Failed("; ".join([*faults, *not_proved]))
    if unproved:
        raise Skipped(not_proved[0])
    return f"imported {', '.join(names)}" if names else "the imports stage covers all that was asked for"


def import_package(package: Installed, probe: Probe) -> None:
    modules = modules_of(package)
    if not modules:
        raise Skipped("it lists no module")
    excuses = []
    for module in modules:
        with no_network() as refused:
            try:
                import_module(module)
            except (Exception, SystemExit) as error:
                lacking = (
                    "the network" if refused else missing_from_machine(package.name, error, probe, any_package=True)
                )
                lacking = lacking or optional_dependency(package, module, error)
                if lacking is None:
                    traceback.print_exc()
                    raise Failed(f"`import {module}` gives {describe_error(error)}") from None
                excuses.append(f"{module} needs {lacking}")
    if excuses:
        raise Skipped(excuses[0])


def optional_dependency(package: Installed, module: str, error: BaseException) -> str | None:
    """A part of a package may serve a library that the user does not have. So may a helper that a freeze lists."""
    missing = getattr(error, "name", None) if isinstance(error, ModuleNotFoundError) else None
    return missing if missing and "." not in missing and ("." in module or is_a_dependency(package)) else None


def is_a_dependency(package: Installed) -> bool:
    line = re.compile(rf"(?mi)^Requires-Dist: {package.name.replace('-', '[-_.]')}(?![\w.-])(?!.*extra ==)")
    return any(line.search(read(each.metadata / "METADATA")) for each in installed_packages().values())


def modules_of(package: Installed) -> list[str]:
    """Its top-level modules. Where one is only a folder for others, importing it proves nothing, so those stand in."""
    junk = known_packages()["not-modules"]
    files = _MODULE_FILE.findall(read(package.metadata / "RECORD"))
    paths = [path for path in files if not any(re.fullmatch(junk, part) for part in path.split("/"))]
    listed = [name for name in read(package.metadata / "top_level.txt").split() if not re.fullmatch(junk, name)]
    tops = sorted({path.partition("/")[0] for path in paths} or listed)  # an editable install records no sources
    own = [top for top in tops if normalised(top) == package.name] or tops
    found = [module for top in own for module in real_modules(top, paths, package.metadata.parent)]
    return [module.replace("/", ".") for module in found[:MOST_MODULES]]


def real_modules(folder: str, paths: list[str], root: Path) -> list[str]:
    inside = [path[len(folder) + 1 :] for path in paths if path.startswith(f"{folder}/")]
    if not inside or has_code(read(root / folder / "__init__.py")):
        return [folder]
    children = sorted({f"{folder}/{path.partition('/')[0]}" for path in inside if "/" in path})
    if not (root / folder / "__init__.py").exists():  # a namespace, such as `google`
        parts = [module for child in children for module in real_modules(child, paths, root)]
    else:
        parts = [child for child in children if has_code(read(root / child / "__init__.py"))]
    # Loose files beside subpackages are often scripts.
    return parts or [f"{folder}/{path}" for path in inside if "/" not in path and path != "__init__"] or [folder]


def has_code(source: str) -> bool:
    """More than a docstring and a version?"""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return True
    return not all(map(is_label, statements))


def is_label(statement: ast.stmt) -> bool:
    """A docstring, a constant, or an import such as that of `__version__`."""
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or all(each.name.startswith("__") for each in statement.names)
    return isinstance(statement, (ast.Expr, ast.Assign)) and isinstance(statement.value, (ast.Constant, ast.List))


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


@contextlib.contextmanager
def no_network() -> Iterator[list[object]]:
    """Some packages call home on import. Yields the list of the hosts that were refused."""
    refused: list[object] = []
    look_up = socket.getaddrinfo

    def refuse(host: object, *arguments: object, **keywords: object) -> Any:
        refused.append(host)
        raise socket.gaierror("validation uses no network")

    socket.getaddrinfo = refuse
    try:
        yield refused
    finally:
        socket.getaddrinfo = look_up

"""The causes for a name that installing would not supply: a wrong one, another platform's or the project's own."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from envforge.analysis import history
from envforge.core.validation import AddPackage, Cause
from envforge.logs.packages import named_package, traceback_packages
from envforge.logs.repairs import MISSING_MODULE
from envforge.logs.scanner import LogMatch
from envforge.logs.signatures import vocabulary
from envforge.logs.stack import USER
from envforge.matrix.modules import distribution_meant_by, imports_table


def own_module(match: LogMatch) -> Cause | None:
    """Return the cause for a missing module that is this project's own. The index's package may be a stranger's."""
    missing = MISSING_MODULE.search(match.line)
    # With a dot, the package itself was found.
    if missing is None or match.line[missing.end() :].startswith("."):
        return None
    from envforge.formats.projects import is_own_package

    if not is_own_package(missing[1]):
        return None
    message = f"{missing[1]} is this project's own code, and Python does not find it"
    fix = "add `-e .`, or put its folder in `[run] path` of envforge.toml"
    return Cause("own-package-missing", "user-code", (), message, fix)


def with_name_clash(cause: Cause, match: LogMatch) -> Cause:
    """Add that a library may hide the user's folder, if the script imports a module that it never had."""
    top, name = match.captured.get("module", ""), match.captured.get("name")
    may_clash = top in vocabulary()["folders"] and MISSING_MODULE.search(match.line)
    if not may_clash or match.frames[-1:] != (USER,) or history.records(f"{top}.{name}"):
        return cause
    return replace(
        cause,
        message=f"{cause.message}, or means a {top}/ folder of the project's own, which the installed package hides",
        fix=f"if the project has a {top}/ folder, put an __init__.py in it and its parent first on PYTHONPATH, "
        f"or rename it. Otherwise {cause.fix}",
    )


def wrong_name(match: LogMatch) -> Cause | None:
    """Return the cause for asking an installer for a module, such as cv2, or for a placeholder, such as sklearn."""
    signature, name = match.signature, named_package(match)
    if not (signature and signature.requested and name and (meant := distribution_meant_by(name))):
        return None
    if signature.lists_releases and name not in imports_table()["stale"]["renamed"]:
        return None  # the name has real releases, and one of them may be what is wanted
    message = f"{name} is the wrong name to install: the package is {meant}"
    fix = f"install {meant} in its place. If another package asks for {name}, upgrade that one"
    return Cause("wrong-package-name", "environment", (meant,), message, fix, (AddPackage(meant),))


def for_another_platform(match: LogMatch, platforms: Iterable[str]) -> Cause | None:
    """Return the cause for a missing package or standard module that the log's platform cannot have."""
    if not (match.signature and (match.signature.missing or match.signature.requested)):
        return None
    module, package, words = match.captured.get("module"), named_package(match), vocabulary()
    for system, modules in words["standard-only-on"].items():
        if module in modules:
            callers = tuple(traceback_packages(match)[:1]) if match.frames[-1:] != (USER,) else ()
            message = f"{module} is part of Python only on {system}, and no package supplies it"
            other_way = f"try another release of {callers[0]}" if callers else f"change the code to do without {module}"
            fix = f"run it on {system}{', such as WSL' if system == 'Unix' else ''}, or {other_way}"
            return Cause("module-of-another-system", "environment", callers, message, fix)
    for platform in platforms:
        if package and (instead := words["not-built-for"].get(platform, {}).get(package)):
            message = f"{package} has no build for this platform, so installing it cannot work"
            return Cause("not-built-for-this-platform", "environment", (package,), message, instead)
    return None

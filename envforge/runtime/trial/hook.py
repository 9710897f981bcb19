"""Set up a Python process for the trial whose folder ENVFORGE_TRIAL names."""

import functools
import json
import os
import sys
import types
from typing import Any

from . import uploads
from .connections import watch_connections
from .hosted import Host
from .patching import AfterImport, Function, replace
from .process import OTHER_PYTHON, OUTSIDE_VIEW, SETTINGS, UNGUARDED_PROGRAM, VARIABLE, Process
from .redirect import Redirection, rename_across_mounts, replace_in_os
from .steps import StepCounter
from .tree import ScratchTree

this_trial = types.SimpleNamespace()  # its `process` and `settings`, for runtime/notebook.py


def install() -> None:
    """Called as Python starts, by the venv's .pth file or else by sitecustomize.py."""
    folder = os.environ[VARIABLE]
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    if any(isinstance(finder, AfterImport) for finder in sys.meta_path):  # Python may read a .pth file twice
        return
    try:
        _set_up(folder)
    except Exception:  # Python would print it and run the script all the same
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def _set_up(folder: str) -> None:
    with open(os.path.join(folder, SETTINGS)) as file:
        settings = json.load(file)
    process = Process(folder, settings["envforge"])
    if process.is_abandoned():
        os._exit(1)
    for name, value in settings["variables"].items():  # the script may have started this process without them
        os.environ.setdefault(name, value)
    imports = AfterImport()
    sys.meta_path.insert(0, imports)
    process.watch(imports)
    if os.path.realpath(sys.prefix) != settings["venv"]:
        imports.add("torch", lambda module: process.refuse(OTHER_PYTHON, sys.executable))
    imports.add("subprocess", functools.partial(replace, "Popen.__init__", functools.partial(_passing_on, folder)))
    if settings["tree"]:
        Redirection(ScratchTree(**settings["tree"])).install(settings["native"], imports)
    elif os.readlink("/proc/self/ns/mnt") == settings["real_mounts"]:  # a service, such as Slurm's, started it
        process.refuse(OUTSIDE_VIEW, sys.executable)
    else:
        for name in ("rename", "replace"):
            replace_in_os(name, rename_across_mounts)
    if settings["unsafe"]:
        _refuse_programs(settings["unsafe"], settings["refuses_shells"], process, imports)
    if settings["steps"]:
        StepCounter(process, settings["steps"], settings["runners"]).install(imports)
    if settings["stands_in"]:
        from ..adapters.cuda import StandIn

        StandIn(lambda device: process.report(stand_in=device)).install(imports)
    watch_connections(process, settings["network"], imports)
    uploads.switch_off(settings["uploads"], imports, folder)
    if settings["host"]:
        Host(process, settings["host"]).install(imports)
    this_trial.process, this_trial.settings = process, settings


def _refuse_programs(names: "list[str]", shells: bool, process: Process, imports: AfterImport) -> None:
    """Stop before a shell or a tool that writes, where the system offers nothing to hold them back."""

    def checked(initialise: Function) -> Function:
        @functools.wraps(initialise)
        def start(child: Any, args: Any, *arguments: Any, **keywords: Any) -> None:
            args = [args] if isinstance(args, (str, bytes, os.PathLike)) else list(args)
            program = os.fsdecode(args[0])
            if os.path.basename(program) in names or (shells and (keywords.get("shell") or program.endswith(".sh"))):
                process.refuse(UNGUARDED_PROGRAM, program)
            initialise(child, args, *arguments, **keywords)

        return start

    imports.add("subprocess", functools.partial(replace, "Popen.__init__", checked))
    if shells:
        replace_in_os("system", lambda system, command: process.refuse(UNGUARDED_PROGRAM, os.fsdecode(command)))


def _passing_on(folder: str, initialise: Function) -> Function:
    """Keep a child in the trial even if the script gives it variables of its own."""

    @functools.wraps(initialise)
    def start(*arguments: Any, **keywords: Any) -> None:
        if keywords.get("env") is not None:
            keywords["env"] = {**keywords["env"], VARIABLE: folder}
        initialise(*arguments, **keywords)

    return start

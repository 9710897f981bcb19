"""The hook behind `run --steps`: count optimizer steps in any script, and end it after the last.

A .pth file in the venv imports this file alone, in every Python process of the command, so it has no relative import.
The folder that ENVFORGE_STEPS names holds the settings, and receives the reports.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import sys
import threading
from typing import TYPE_CHECKING, Any

VARIABLE = "ENVFORGE_STEPS"
SETTINGS, REPORTS, DONE = "settings.json", "reports.jsonl", "done"
CLEANUP_SECONDS = 15  # for the script's `finally` blocks and exit handlers

if TYPE_CHECKING:  # Python 3.8 cannot subscript it
    from collections.abc import Callable

    Function = Callable[..., Any]


class EnoughSteps(SystemExit):
    """The trial is over. `except Exception` does not catch it, and Python exits with status 0."""


class StepCounter:
    def __init__(self, folder: str, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self.steps = 0
        self.thread = threading.local()

    def watch(self, module: Any) -> None:
        """Each optimizer class has a `step` of its own, and torch had no hooks for it before 2.0."""
        initialise = module.Optimizer.__init__

        @functools.wraps(initialise)
        def watched(optimizer: Any, *arguments: Any, **keywords: Any) -> None:
            initialise(optimizer, *arguments, **keywords)
            kind = type(optimizer)
            if not getattr(kind.step, "counted_by_envforge", False):
                kind.step = self.counted(kind.step)

        module.Optimizer.__init__ = watched

    def counted(self, step: Function) -> Function:
        @functools.wraps(step)
        def counted_step(optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
            if getattr(self.thread, "in_step", False):  # one optimizer wraps another
                return step(optimizer, *arguments, **keywords)
            if self.steps >= self.limit:  # the script caught EnoughSteps
                exit_now()
            self.thread.in_step = True
            try:
                result = step(optimizer, *arguments, **keywords)
            finally:
                self.thread.in_step = False
            # A loss scaler calls a fused optimizer even on an overflow, and tells it to do nothing.
            if not getattr(optimizer, "found_inf", False):
                self.record(optimizer)
            return result

        counted_step.counted_by_envforge = True  # type: ignore[attr-defined]
        return counted_step

    def record(self, optimizer: Any) -> None:
        """After the step, since a closure, as Lightning passes, computes the gradients inside it."""
        self.steps += 1
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        trained = [weight for weight in weights if weight.grad is not None]
        report = {
            "steps": self.steps,
            "devices": sorted({str(weight.device) for weight in trained or weights}),
            "finite": all(is_finite(weight.grad) for weight in trained) if trained else None,
        }
        with open(os.path.join(self.folder, REPORTS), "a") as reports:
            reports.write(json.dumps(report) + "\n")
        if self.steps >= self.limit:
            open(os.path.join(self.folder, DONE), "w").close()
            # An exception does not end a process from a thread, or from a notebook's kernel.
            timer = threading.Timer(CLEANUP_SECONDS, exit_now)
            timer.daemon = True
            timer.start()
            raise EnoughSteps(0)


def is_finite(gradient: Any) -> bool:
    if hasattr(gradient, "to_local"):  # a shard: asking the other ranks could wait for ever
        gradient = gradient.to_local()
    return bool((gradient.coalesce().values() if gradient.is_sparse else gradient).isfinite().all())


def exit_now() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(0)


class Unsent(str):
    """What a silenced function returns. Scripts print it, or read a repository's name or address from it."""

    repo_id = repo_url = url = commit_url = oid = property(str)


def silenced(function: Function) -> Function:
    @functools.wraps(function)
    def nothing(*arguments: Any, **keywords: Any) -> Unsent:
        print(f"envforge: {function.__name__}() is switched off in a trial", file=sys.stderr)
        names = (each for each in (keywords.get("repo_id"), *arguments) if isinstance(each, str))
        return Unsent(next(names, "trial"))

    return nothing


def with_keywords(forced: dict[str, Any], function: Function) -> Function:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{**keywords, **forced})

    return call


def with_attributes(forced: dict[str, Any], method: Function) -> Function:
    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        vars(self).update(forced)
        return result

    return call


def replace(dotted: str, wrap: Callable[[Function], Function], module: Any) -> None:
    """Not every release has every name."""
    class_name, _, name = dotted.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    if hasattr(owner, name):
        setattr(owner, name, wrap(getattr(owner, name)))


class AfterImport:
    """An import hook that changes a module once it has run. It imports nothing that the script does not."""

    def __init__(self) -> None:
        self.changes: dict[str, list[Callable[[Any], None]]] = {}
        self.finding: set[str] = set()

    def add(self, name: str, change: Callable[[Any], None]) -> None:
        self.changes.setdefault(name, []).append(change)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.changes or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.finding.discard(name)
        if spec is None or not hasattr(spec.loader, "exec_module"):  # a folder of logs may be named wandb
            return spec
        execute = spec.loader.exec_module

        def execute_and_change(module: Any) -> None:
            execute(module)
            for change in self.changes.get(module.__name__, ()):
                change(module)

        spec.loader.exec_module = execute_and_change
        return spec


def install() -> None:
    folder = os.environ[VARIABLE]
    # Python may read a venv's .pth files twice, and a process may outlive its trial.
    if any(isinstance(finder, AfterImport) for finder in sys.meta_path) or not os.path.isdir(folder):
        return
    if os.path.exists(os.path.join(folder, DONE)):  # a shell script has gone on to its next program
        exit_now()
    with open(os.path.join(folder, SETTINGS)) as file:
        settings = json.load(file)
    hook = AfterImport()
    hook.add("torch.optim.optimizer", StepCounter(folder, settings["steps"]).watch)
    for module, names in settings["silenced"].items():
        for name in names:
            hook.add(module, functools.partial(replace, name, silenced))
    for table, wrap in (("keywords", with_keywords), ("attributes", with_attributes)):
        for module, functions in settings[table].items():
            for name, forced in functions.items():
                hook.add(module, functools.partial(replace, name, functools.partial(wrap, forced)))
    sys.meta_path.insert(0, hook)

"""`verbose=` of the learning-rate schedulers, with the messages of torch 1.7."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from ..trial.patching import Function

_PLATEAU_POSITION = 4  # until 1.6, `verbose` followed `patience`


def accept_verbose(module: Any) -> None:
    base, plateau, restarts = module.LRScheduler, module.ReduceLROnPlateau, module.CosineAnnealingWarmRestarts
    for scheduler in vars(module).values():
        if isinstance(scheduler, type) and issubclass(scheduler, base) and "__init__" in vars(scheduler):
            scheduler.__init__ = _taking_verbose(scheduler.__init__, scheduler is plateau)  # type: ignore[misc]
    # The second flag is ours alone, since a newer subclass may have a `verbose` of its own.
    base.verbose = base._prints_rates = False
    base.print_lr = _print_rate
    base.step = _printing_rates(base.step, counts_epochs=False)
    restarts.step = _printing_rates(restarts.step, counts_epochs=True)
    plateau._reduce_lr = _printing_reductions(plateau._reduce_lr)


def _taking_verbose(initialize: Function, is_plateau: bool) -> Function:
    last = len(inspect.signature(initialize).parameters) - 1

    @functools.wraps(initialize)
    def call(self: Any, *arguments: Any, **given: Any) -> None:
        kept = list(arguments)
        if is_plateau and len(kept) > _PLATEAU_POSITION and isinstance(kept[_PLATEAU_POSITION], bool):
            given["verbose"] = kept.pop(_PLATEAU_POSITION)
        elif len(kept) > last:
            given["verbose"] = kept.pop(last)
        if "verbose" in given:
            verbose = given.pop("verbose")
            self.verbose = self._prints_rates = verbose != "deprecated" and verbose  # the default from 2.2 to 2.6
        initialize(self, *kept, **given)

    return call


def _print_rate(self: Any, is_verbose: bool, group: int, lr: float, epoch: float | None = None) -> None:
    if is_verbose:
        start = "Adjusting" if epoch is None else f"Epoch {epoch:5}: adjusting"
        print(f"{start} learning rate of group {group} to {lr:.4e}.")


def _printing_rates(step: Function, *, counts_epochs: bool) -> Function:
    @functools.wraps(step)
    def call(self: Any, epoch: float | None = None) -> None:
        step(self, epoch)
        if self._prints_rates:
            shown = self.last_epoch if counts_epochs and epoch is None else epoch
            for number, group in enumerate(self.optimizer.param_groups):
                self.print_lr(self.verbose, number, group["lr"], shown)

    return call


def _printing_reductions(reduce: Function) -> Function:
    @functools.wraps(reduce)
    def call(self: Any, epoch: int) -> None:
        before = [float(group["lr"]) for group in self.optimizer.param_groups]
        reduce(self, epoch)
        for number, group in enumerate(self.optimizer.param_groups):
            if self._prints_rates and self.verbose and float(group["lr"]) != before[number]:
                print(f"Epoch {epoch:5}: reducing learning rate of group {number} to {group['lr']:.4e}.")

    return call

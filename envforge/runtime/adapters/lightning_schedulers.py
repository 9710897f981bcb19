"""Lightning before 1.9 accepts only a scheduler that is an instance of torch's `_LRScheduler`."""

import abc
from typing import Any


def restore_base(module: Any) -> None:
    class CountsSchedulers(abc.ABCMeta):  # so that a subclass may also inherit from abc.ABC
        def __instancecheck__(cls, value: Any) -> bool:
            if cls is not module._LRScheduler:
                return super().__instancecheck__(value)
            return isinstance(value, module.LRScheduler) and not isinstance(value, module.ReduceLROnPlateau)

    module._LRScheduler = CountsSchedulers("_LRScheduler", (module.LRScheduler,), {"__module__": module.__name__})

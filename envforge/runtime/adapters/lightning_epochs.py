"""Lightning 1's `training_epoch_end`, `validation_epoch_end` and `test_epoch_end`, under Lightning 2."""

from __future__ import annotations

from typing import Any

# Lightning has imported its callbacks by the time that it imports its Trainer.
from pytorch_lightning.callbacks import Callback

from ..trial.patching import Function

_HOOKS = {"train": "training_epoch_end", "validation": "validation_epoch_end", "test": "test_epoch_end"}


def accept_hooks(verify: Function) -> Function:
    """Hide the hooks from the check that refuses them, and have them called before any other callback."""

    def call(trainer: Any) -> None:
        model = trainer.lightning_module
        hooks = [name for name in _HOOKS.values() if hasattr(type(model), name)]
        vars(model).update(dict.fromkeys(hooks))
        try:
            verify(trainer)
        finally:
            for name in hooks:
                del vars(model)[name]
        if hooks and not any(isinstance(callback, EpochOutputs) for callback in trainer.callbacks):
            trainer.callbacks.insert(0, EpochOutputs())

    return call


class EpochOutputs(Callback):  # type: ignore[misc]
    """Keeps what each step returns, by stage and by data loader."""

    def __init__(self) -> None:
        self.kept: dict[str, dict[int, list[Any]]] = {}

    def _keep(self, stage: str, model: Any, output: Any, loader: int = 0) -> None:
        if hasattr(model, _HOOKS[stage]):
            outputs = self.kept.setdefault(stage, {}).setdefault(loader, [])
            if output is not None:
                outputs.append(output)

    def _hand_over(self, stage: str, model: Any) -> None:
        by_loader = list(self.kept.pop(stage, {}).values())
        if by_loader:
            getattr(model, _HOOKS[stage])(by_loader if len(by_loader) > 1 else by_loader[0])

    def on_train_batch_end(self, trainer: Any, model: Any, output: Any, *_: Any) -> None:
        if output:
            self._keep("train", model, output)

    def on_validation_batch_end(self, trainer: Any, model: Any, output: Any, *step: Any) -> None:
        self._keep("validation", model, output, *step[2:])

    def on_test_batch_end(self, trainer: Any, model: Any, output: Any, *step: Any) -> None:
        self._keep("test", model, output, *step[2:])

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        self._hand_over("train", model)

    def on_validation_epoch_end(self, trainer: Any, model: Any) -> None:
        self._hand_over("validation", model)

    def on_test_epoch_end(self, trainer: Any, model: Any) -> None:
        self._hand_over("test", model)

"""A callback for Lightning's `Trainer`. Importing this module imports Lightning."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

from ._scalars import scalars, warn_if_untracked


def _bases() -> tuple[type, ...]:
    """Lightning is published under two names, and the trainer of one refuses the callbacks of the other."""
    names = ("lightning.pytorch", "pytorch_lightning")
    imported = [name for name in names if name in sys.modules]
    installed = (name for name in names if importlib.util.find_spec(name.partition(".")[0]))
    return tuple(importlib.import_module(name).Callback for name in imported or list(installed) or names[:1])


class Callback(*_bases()):  # type: ignore[misc]
    """Sends `gpualloc.scalars()` to the trainer's loggers every `log_every_n_steps`, and after each epoch, validation,
    test and prediction."""

    _logged_step = 0

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._logged_step = 0
        if trainer.is_global_zero:
            warn_if_untracked()

    def on_train_batch_end(self, trainer: Any, *arguments: Any, **keywords: Any) -> None:
        # With several optimizers the step rises by more than 1, and while gradients accumulate it stands still.
        every = trainer.log_every_n_steps
        if every and trainer.global_step // every > self._logged_step // every:
            self._log(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.global_step != self._logged_step:
            self._log(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._log(trainer)

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer)

    def on_predict_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer)

    def _log(self, trainer: Any) -> None:
        # `pl_module.log` would put each figure in a tensor on the GPU.
        self._logged_step, values = trainer.global_step, scalars()
        for logger in trainer.loggers if values else ():
            # Lightning numbers the step that has just ended from 0.
            logger.log_metrics(dict(values), step=max(trainer.global_step - 1, 0))

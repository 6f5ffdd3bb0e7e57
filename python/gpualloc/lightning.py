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

    _logged_step: int | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._logged_step = None
        if trainer.is_global_zero:
            warn_if_untracked()

    def on_train_batch_end(self, trainer: Any, *arguments: Any, **keywords: Any) -> None:
        step, every = _step(trainer), trainer.log_every_n_steps
        if every and (step + 1) % every == 0 and not trainer.fit_loop._should_accumulate():
            self._log(trainer, step)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        # The count has moved on to the next epoch's first step.
        if (step := max(_step(trainer) - 1, 0)) != self._logged_step:
            self._log(trainer, step)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.sanity_checking:
            self._log(trainer, _step(trainer))

    def on_test_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer, _step(trainer))

    def on_predict_end(self, trainer: Any, pl_module: Any) -> None:
        self._log(trainer, _step(trainer))

    def _log(self, trainer: Any, step: int) -> None:
        # `pl_module.log` would put each figure in a tensor on the GPU.
        self._logged_step, values = step, scalars()
        for logger in trainer.loggers if values else ():
            logger.log_metrics(dict(values), step=step)


def _step(trainer: Any) -> int:
    """The axis of all that Lightning logs. `global_step` runs ahead of it where a batch has several optimizers."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)

"""A callback for Hugging Face's `Trainer`. Importing this module imports `transformers`."""

from __future__ import annotations

import inspect
from typing import Any

from transformers.trainer_callback import CallbackHandler, TrainerCallback

from ._scalars import scalars, warn_if_untracked


class Callback(TrainerCallback):  # type: ignore[misc]
    """When the trainer logs, sends `gpualloc.scalars()` to the loggers of `report_to` and to `state.log_history`."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            warn_if_untracked()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        values = scalars()
        if not values:
            return
        if state.log_history:
            state.log_history[-1].update(values)
        # Adding to `logs` would not do. The loggers have had their turn by now, and the console would print every key.
        for logger in _loggers():
            logger.on_log(args, state, control, **{**kwargs, "logs": dict(values)})


def _loggers() -> list[Any]:
    """The trainer gives a callback no way to the others, so they are taken from the handler that has called it."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not CallbackHandler.call_event.__code__:
        frame = frame.f_back
    callbacks = frame.f_locals["self"].callbacks if frame else []
    return [callback for callback in callbacks if _is_integration(type(callback))]


def _is_integration(kind: type) -> bool:
    return any(base.__module__.startswith("transformers.integrations") for base in kind.__mro__)

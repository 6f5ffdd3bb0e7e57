"""A callback for Hugging Face's `Trainer`. Importing this module imports `transformers`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from transformers.trainer_callback import CallbackHandler, TrainerCallback

from ._scalars import scalars, warn_if_untracked


class Callback(TrainerCallback):  # type: ignore[misc]
    """When the trainer logs, adds `gpualloc.scalars()` to what the loggers of `report_to` get.

    The trainer's own state and results never have them, since its model card would list them as the model's.
    """

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        _wrap_loggers()

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        _wrap_loggers()
        if state.is_world_process_zero:
            warn_if_untracked()

    def on_prediction_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        _wrap_loggers()


def _wrap_loggers() -> None:
    """The loggers have had their turn before any other callback, and some count each call of `on_log` as a step.

    So the figures must join the call that the trainer makes. It gives a callback no way to the others, so they are
    taken from the handler that has called this one.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not CallbackHandler.call_event.__code__:
        frame = frame.f_back
    if frame is None:
        return
    handler = frame.f_locals["self"]
    for logger in filter(_is_integration, handler.callbacks):
        on_log = logger.on_log
        # A logger can serve one trainer after another.
        if isinstance(on_log, functools.partial) and on_log.func is _log_with_figures:
            on_log = on_log.args[0]
        logger.on_log = functools.partial(_log_with_figures, on_log, handler.callbacks)


def _log_with_figures(on_log: Callable[..., Any], callbacks: list[Any], /, *arguments: Any, **keywords: Any) -> Any:
    logs = keywords.get("logs")
    if logs is None or not any(isinstance(callback, Callback) for callback in callbacks):
        return on_log(*arguments, **keywords)
    # A copy would hide the logger's own changes from the callbacks after it.
    logs.update(figures := scalars())
    try:
        return on_log(*arguments, **keywords)
    finally:
        for name in figures:
            logs.pop(name, None)


def _is_integration(callback: Any) -> bool:
    return any(base.__module__.startswith("transformers.integrations") for base in type(callback).__mro__)

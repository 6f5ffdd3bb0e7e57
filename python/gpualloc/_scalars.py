"""This process's figures as a flat dict, for training logs."""

from __future__ import annotations

import functools
import logging

from . import _tracker


def scalars() -> dict[str, int]:
    """Such as `{"gpualloc/cuda0/torch/peak_bytes": 1024}`, for any logger. It is empty in an untracked process.

    Each layer has `live_bytes` and `peak_bytes`. Each category has `live_bytes`, and `at_peak_bytes` for what it held
    at its layer's peak. It is read inside the process and waits for no GPU, so it can be called at every step.
    """
    values = {}
    for key, (peak_bytes, live_bytes) in _tracker.figures().items():
        live_name, peak_name = _names(key)
        values[live_name], values[peak_name] = live_bytes, peak_bytes
    return values


@functools.cache
def _names(key: _tracker.Key) -> tuple[str, str]:
    name, device = key
    start = f"gpualloc/{'host' if device is None else f'cuda{device}'}/{name}"
    return f"{start}/live_bytes", f"{start}/{'peak' if name in _tracker.layers() else 'at_peak'}_bytes"


def warn_if_untracked() -> None:
    """For a callback, which would otherwise log nothing without a word. Training goes on."""
    if not _tracker.is_tracked():
        logging.getLogger("gpualloc").warning(
            "gpualloc's callback logs nothing in an untracked process; start it with `gpualloc run -- python ...`"
        )

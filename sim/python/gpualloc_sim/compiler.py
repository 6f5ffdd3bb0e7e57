"""Settles what Inductor would choose by timing its kernels, which here take no time of their own."""

from __future__ import annotations

import functools
from typing import Any

from gpualloc_sim import driver


def always_pad(pad_mm: Any) -> None:
    """A product with an odd size is padded if that is faster. It needs more memory, so that is the safe answer."""

    def is_faster(*_arguments: Any) -> bool:
        driver.note(b"timed-choice padding")
        return True

    # The second is its older name.
    setattr(pad_mm, "is_padded_faster" if hasattr(pad_mm, "is_padded_faster") else "should_pad", is_faster)


def note_tuning(codecache: Any) -> None:
    """Timings are looked up wherever `max-autotune` has several kernels to choose from."""
    lookup = codecache.PersistentCache.lookup

    @functools.wraps(lookup)
    def noting(*args: Any, **kwargs: Any) -> Any:
        driver.note(b"timed-choice autotuning")
        return lookup(*args, **kwargs)

    codecache.PersistentCache.lookup = noting

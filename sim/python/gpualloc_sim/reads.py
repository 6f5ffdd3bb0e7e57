"""Notes the line at which a program reads values that no kernel computed."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
from types import FrameType

from gpualloc_sim import driver

FLOAT_READ = "uncomputed-read"
STEERING_READ = "uncomputed-value"
SHAPE = "value-dependent-shape"

_FRAMEWORK = ("/gpualloc_sim/", "-packages/torch/", "<frozen ")
_INSTALLED: tuple[str, ...] = (
    *_FRAMEWORK,
    "-packages/",
    "/lib/python3",
    "/lib64/python3",
    "/torchinductor_",
    "<eval_with_key>",
)
# Such a worker is started by `python -c`, whose line is not the user's.
if "--multiprocessing-fork" in getattr(sys, "orig_argv", ()):
    _INSTALLED += ("<string>",)


class Pending(threading.local):
    """What the running operator means by a read of inexact values."""

    kind: str | None = FLOAT_READ
    # The size of its result, if that is what it is about to read.
    count: int | None = None


pending = Pending()


def _nearest(frame: FrameType | None, skipped: tuple[str, ...]) -> str | None:
    while frame is not None and any(part in frame.f_code.co_filename for part in skipped):
        frame = frame.f_back
    return f"{_short_name(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else None


def running_call() -> tuple[int, int] | None:
    """Tells the program's call into native code from its others."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and "/gpualloc_sim/" in frame.f_code.co_filename:
        frame = frame.f_back
    return (id(frame), frame.f_lasti) if frame else None


def _short_name(path: str) -> str:
    """With its package, since a package's file can have the same name as the user's."""
    _, installed, within = path.rpartition("-packages/")
    package, is_folder, _ = within.partition("/")
    return (f"{package}/" if installed and is_folder else "") + os.path.basename(path)


def is_users(file: str) -> bool:
    return not any(part in file for part in _INSTALLED)


def users_line() -> str:
    return _nearest(sys._getframe(), _INSTALLED) or _nearest(sys._getframe(), _FRAMEWORK) or ""


def note(kind: str) -> None:
    """The place is the user's own line, and the line of the package that it called, if any."""
    own, inside = _nearest(sys._getframe(), _INSTALLED), _nearest(sys._getframe(), _FRAMEWORK)
    place = f"{own} via {inside}" if own and own != inside else inside or ""
    driver.note(f"{kind} {place}".strip().encode(errors="replace"))


def _observe(buffer: int, size: int) -> None:
    if pending.count is not None and size in (4, 8):
        ctypes.memmove(buffer, pending.count.to_bytes(size, sys.byteorder), size)
        pending.count = 0
    elif pending.kind is not None:
        note(pending.kind)


# The driver keeps only its address.
_observer = driver.Observer(_observe)


def start() -> None:
    driver.observe_reads(_observer)
    atexit.register(driver.observe_reads, None)

"""See how much GPU memory a program really uses.

`stats`, `keepers` and `region` need a process that `gpualloc run` has started. The rest works in any process.
"""

import importlib
from types import ModuleType

from ._devices import Gpu, Occupant, PickedGpu, devices, pick
from ._errors import Error, NotTrackedError
from ._keepers import keepers
from ._pools import track_cupy, track_rmm
from ._regions import Peak, Region, region
from ._scalars import scalars
from ._stats import load, stats
from ._synchronize import synchronize
from ._tracker import is_tracked, pool_allocated, pool_freed, step
from ._watch import Watch, watch
from .report import Keeper, Process, Report

__all__ = [
    "Error",
    "Gpu",
    "Keeper",
    "NotTrackedError",
    "Occupant",
    "Peak",
    "PickedGpu",
    "Process",
    "Region",
    "Report",
    "Watch",
    "devices",
    "is_tracked",
    "keepers",
    "load",
    "pick",
    "pool_allocated",
    "pool_freed",
    "region",
    "scalars",
    "stats",
    "step",
    "synchronize",
    "track_cupy",
    "track_rmm",
    "watch",
]


def __getattr__(name: str) -> ModuleType:
    """The callbacks import their frameworks, so they are loaded only when they are named."""
    if name not in ("lightning", "transformers"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def load_ipython_extension(shell: object) -> None:
    """`%load_ext gpualloc` adds `%%gpualloc`."""
    from ._magic import register

    register(shell)

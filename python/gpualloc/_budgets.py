"""Judges one test against its `gpu_budget` marks."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass

from . import _stats, _tracker
from ._regions import Peak
from ._sizes import parse_size, show_size
from ._tracker import Key
from .report import Report


@dataclass(frozen=True)
class Start:
    """How things stood when a test began."""

    unix_time_s: float
    #: How many allocations of this process had failed, whether or not a retry succeeded.
    failures: int


@dataclass(frozen=True)
class Budget:
    layer: str
    limit_bytes: int

    def __str__(self) -> str:
        return f"gpu_budget of {show_size(self.limit_bytes)} for {self.layer}"

    def breach(self, peaks: list[Peak], inherited: Counter[Key]) -> str | None:
        """`inherited` is what earlier tests have left, which is not this one's fault."""
        measured = ((_own_bytes(peak, peaks, inherited), peak) for peak in peaks if peak.layer == self.layer)
        own_bytes, worst = max(measured, key=lambda pair: pair[0], default=(0, None))
        if worst is None or own_bytes <= self.limit_bytes:
            return None
        excess, others_bytes = show_size(own_bytes - self.limit_bytes), worst.peak_bytes - own_bytes
        message = f"{self} is broken: it peaked at {show_size(own_bytes)} on {worst.place}, {excess} over"
        if others_bytes:
            message += f", not counting {show_size(others_bytes)} that earlier tests left"
        held_bytes = worst.start_bytes - inherited[worst.layer, worst.device]
        if held_bytes > 0:
            message += f"; {show_size(held_bytes)} was held before the test began"
        frameworks = [peak.layer for peak in peaks if _tracker.layers().get(peak.layer)]
        if self.layer == "driver" and frameworks:
            message += f'; driver includes the framework\'s cache, and layer="{frameworks[0]}" does not'
        return message

    def obstacle(self, peaks: list[Peak], report: Report, start: Start) -> str | None:
        """Why a peak within the limit still proves nothing."""
        reason = (
            _stats.why_unreliable(report)
            or _other_process(report, start.unix_time_s)
            or _ran_out(report, start.failures)
        )
        if not reason and all(peak.layer != self.layer for peak in peaks):
            missing = (warning.message for warning in report.warnings if warning.code == "layer-missing")
            reason = next(missing, f"this process has not used the {self.layer} layer")
        return reason and f"{self} cannot be checked: {reason}"


def _own_bytes(peak: Peak, peaks: list[Peak], inherited: Counter[Key]) -> int:
    own_bytes = peak.peak_bytes - inherited[peak.layer, peak.device]
    if peak.layer != "driver":
        return max(own_bytes, 0)
    # What a framework has served from an earlier test's cache, it would otherwise have taken from the driver.
    pools = (one for one in peaks if one.device == peak.device and _tracker.layers().get(one.layer))
    return max(own_bytes, 0, *(_own_bytes(pool, peaks, inherited) for pool in pools))


def gpu_budget(size: str | int, layer: str | None = None) -> Budget:
    """The arguments of the mark."""
    if layer is None and isinstance(size, str) and "=" in size:
        layer, size = size.split("=", 1)
    return Budget(_tracker.layer_named("driver" if layer is None else layer), parse_size(size))


def _other_process(report: Report, began_at: float) -> str | None:
    """A region measures one process, so it misses one that the test has started."""
    began_s = began_at - report.started_at.timestamp()
    for process in report.processes:
        # Siblings run tests of their own. Among workers, only a child is known to belong to this one.
        related = process.ppid != os.getppid() and "PYTEST_XDIST_WORKER" not in os.environ
        if process.pid != os.getpid() and process.started_s >= began_s and (related or process.ppid == os.getpid()):
            return f"the test used the GPU in another process (pid {process.pid}); `gpualloc run --budget` covers those"
    return None


def _ran_out(report: Report, earlier_failures: int) -> str | None:
    """A request that was refused is in no peak, even if the test caught the error."""
    process, count = _stats.own_process(report), _tracker.failures() - earlier_failures
    if process is None or count <= 0:
        return None
    failures = sorted((one for usage in process.devices for one in usage.failures), key=lambda one: one.at_s)
    refused_bytes = [failure.requested_bytes for failure in failures[-count:] if not failure.recovered]
    return f"the test ran out of memory when it asked for {show_size(max(refused_bytes))}" if refused_bytes else None

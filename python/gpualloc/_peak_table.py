"""The tables that end a pytest run: what each test added, and what it left behind."""

from __future__ import annotations

from typing import Any

import pytest

from . import _tracker
from ._regions import Peak
from ._sizes import show_size
from ._table import table

#: A test's id, a layer, a place such as "cuda:0", and bytes. These are plain values, which pytest-xdist can carry.
Left = tuple[str, str, str, int]


class PeakTable:
    def __init__(self, most: int) -> None:
        self._most = most
        self._peaks: dict[str, list[Peak]] = {}
        self.left: list[Left] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        peaks = [Peak(*values) for values in getattr(report, "gpu_peaks", ())]
        if any(peak.peak_bytes > peak.start_bytes for peak in peaks):
            self._peaks[report.nodeid] = peaks

    def pytest_sessionfinish(self, session: Any) -> None:
        # It is known only after a test's last report, so a worker of pytest-xdist sends it at its end.
        getattr(session.config, "workeroutput", {})["gpualloc_left"] = self.left

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.left.extend(getattr(node, "workeroutput", {}).pop("gpualloc_left", ()))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        used = {peak.layer for peaks in self._peaks.values() for peak in peaks}
        layers = sorted(used, key=_tracker.layer_order)
        rows = [
            ([*(_highest(peaks, layer) for layer in layers), _added(peaks)], test)
            for test, peaks in self._peaks.items()
        ]
        rows.sort(key=lambda row: (row[0][-1], row[0]), reverse=True)
        shown = [[*map(show_size, sizes), test] for sizes, test in rows]
        self._write(terminalreporter, "GPU memory peaks", [*layers, "added", "test"], shown, len(layers) + 1)

        largest_first = sorted(self.left, key=lambda left: left[-1], reverse=True)
        shown = [[show_size(size), f"{layer} on {place}", test] for test, layer, place, size in largest_first]
        self._write(terminalreporter, "GPU memory left behind", ["left", "where", "test"], shown, 1)

    def _write(self, reporter: Any, title: str, heads: list[str], rows: list[list[str]], figures: int) -> None:
        if not rows:
            return
        shown = rows[: self._most] if self._most > 0 else rows
        reporter.write_sep("=", title)
        for line in table([heads, *shown], right=range(figures)):
            reporter.write_line(line)
        if len(shown) < len(rows):
            reporter.write_line(f"({len(rows) - len(shown)} more; --gpu-peaks=0 shows all)")


def _highest(peaks: list[Peak], layer: str) -> int:
    return max((peak.peak_bytes for peak in peaks if peak.layer == layer), default=0)


def _added(peaks: list[Peak]) -> int:
    """The highest rise above the start. Under a framework, `driver` would only show which test filled the cache."""
    in_framework = [peak for peak in peaks if _tracker.layers().get(peak.layer) and peak.peak_bytes > peak.start_bytes]
    return max(peak.peak_bytes - peak.start_bytes for peak in in_framework or peaks)

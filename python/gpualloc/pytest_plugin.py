"""`@pytest.mark.gpu_budget`, and a table of peaks by test. pytest loads this wherever gpualloc is installed."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from dataclasses import astuple
from time import CLOCK_REALTIME, clock_gettime
from typing import Any

import pytest

from . import _stats, _tracker
from ._budgets import Budget, gpu_budget
from ._errors import Error
from ._regions import Peak, Region
from ._sizes import show_size
from ._synchronize import synchronize
from ._table import table


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpualloc").addoption(
        "--gpu-peaks",
        type=int,
        default=10,
        metavar="N",
        help="under `gpualloc run`, show the N tests with the highest GPU memory peaks (default 10; 0 for all)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        'gpu_budget(size, layer="driver"): fail if GPU memory on any device peaks above size during the test. '
        "It needs `gpualloc run -- pytest`.",
    )
    config.pluginmanager.register(_Judge(), "gpualloc-judge")
    config.pluginmanager.register(_PeakTable(config.getoption("gpu_peaks")), "gpualloc-table")


class _Judge:
    """Fails a test that breaks a budget. A second plugin, since it needs two implementations of one hook."""

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        # This runs only if the test has passed, and inside the wrapper below.
        messages = _complaints(item)
        if messages:
            pytest.fail("\n".join(messages), pytrace=False)


#: The region of each test that is running, and when it began.
_measured: dict[pytest.Item, tuple[Region, float]] = {}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    with contextlib.ExitStack() as stack:
        # A test without a budget runs as usual where it cannot be measured.
        with contextlib.suppress(Error):
            _measured[item] = stack.enter_context(Region(item.nodeid)), clock_gettime(CLOCK_REALTIME)
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    if item in _measured:
        region, _ = _measured.pop(item)
        # As plain values, which pytest-xdist carries from its workers.
        outcome.get_result().gpu_peaks = [astuple(peak) for peak in region.peaks]


def _budgets(item: pytest.Item) -> list[Budget]:
    """For each layer, that of the nearest mark."""
    budgets: dict[str, Budget] = {}
    for mark in item.iter_markers("gpu_budget"):
        budget = gpu_budget(*mark.args, **mark.kwargs)
        budgets.setdefault(budget.layer, budget)
    return list(budgets.values())


def _complaints(item: pytest.Item) -> list[str]:
    try:
        budgets = _budgets(item)
    except (TypeError, ValueError) as error:
        return [f'gpu_budget cannot be read: {error}; write it as gpu_budget("2GiB", layer="torch")']
    if not budgets:
        return []
    if not _tracker.is_tracked():
        return ["gpu_budget cannot be checked: this process is not tracked; run `gpualloc run -- pytest`"]
    if item not in _measured:
        return ["gpu_budget cannot be checked: the tracker could not open a region; is GPUALLOC_DIR full or gone?"]
    region, began_at = _measured[item]
    try:
        synchronize()
        peaks, report = region.peaks, _stats.job()
    except Error as error:
        return [f"gpu_budget cannot be checked: {error}"]
    messages = (budget.breach(peaks) or budget.obstacle(peaks, report, began_at) for budget in budgets)
    return [message for message in messages if message]


class _PeakTable:
    def __init__(self, most: int) -> None:
        self._most = most
        #: For each test, each layer's peak on its fullest device.
        self._tests: dict[str, dict[str, Peak]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        peaks = sorted((Peak(*values) for values in getattr(report, "gpu_peaks", ())), key=lambda p: p.peak_bytes)
        if any(peak.peak_bytes > peak.start_bytes for peak in peaks):
            self._tests[report.nodeid] = {peak.layer: peak for peak in peaks}

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._tests:
            return
        layers = sorted({layer for peaks in self._tests.values() for layer in peaks}, key=_tracker.layer_order)

        def sizes(test: str) -> list[int]:
            return [self._tests[test][layer].peak_bytes if layer in self._tests[test] else 0 for layer in layers]

        tests = sorted(self._tests, key=sizes, reverse=True)
        shown = tests[: self._most] if self._most > 0 else tests
        rows = [[*layers, "test"], *([*map(show_size, sizes(test)), test] for test in shown)]
        terminalreporter.write_sep("=", "GPU memory peaks")
        for line in table(rows, right=range(len(layers))):
            terminalreporter.write_line(line)
        if len(shown) < len(tests):
            terminalreporter.write_line(f"({len(tests) - len(shown)} more; --gpu-peaks=0 shows all)")

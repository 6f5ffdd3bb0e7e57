"""`@pytest.mark.gpu_budget`, and a table of peaks by test. pytest loads this wherever gpualloc is installed."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator
from dataclasses import astuple
from time import CLOCK_REALTIME, clock_gettime
from typing import Any

import pytest

from . import _stats, _tracker
from ._budgets import Budget, Start, gpu_budget
from ._errors import Error
from ._leftovers import Leftovers
from ._peak_table import PeakTable
from ._regions import Region, place_of
from ._synchronize import synchronize


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpualloc").addoption(
        "--gpu-peaks",
        type=int,
        default=10,
        metavar="N",
        help="under `gpualloc run`, show the N tests that added or left most GPU memory (default 10; 0 for all)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        'gpu_budget(size, layer="driver"): fail if GPU memory on any device peaks above size during the test. '
        "It needs `gpualloc run -- pytest`.",
    )
    leftovers, table = Leftovers(), PeakTable(config.getoption("gpu_peaks"))
    config.pluginmanager.register(_BudgetCheck(leftovers), "gpualloc-judge")
    config.pluginmanager.register(table, "gpualloc-table")
    if _tracker.is_tracked():
        config.pluginmanager.register(_LeftoverHooks(leftovers, table), "gpualloc-leftovers")


class _LeftoverHooks:
    def __init__(self, leftovers: Leftovers, table: PeakTable) -> None:
        self._leftovers, self._table = leftovers, table

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, Any, None]:
        self._leftovers.begin_test()
        outcome = yield
        # A failure's traceback holds its tensors. pytest drops it as the next test is called, which is inside that
        # test's region. After the last test it stays, for a debugger.
        if nextitem is not None:
            for name in ("last_type", "last_value", "last_traceback", "last_exc"):
                vars(sys).pop(name, None)
        if outcome.excinfo is None and not hasattr(sys, "last_traceback"):
            left = self._leftovers.end_test().items()
            self._table.left.extend((item.nodeid, layer, place_of(device), size) for (layer, device), size in left)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        with contextlib.nullcontext() if fixturedef.scope == "function" else self._leftovers.setting_up(fixturedef):
            yield

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._leftovers.torn_down(fixturedef)


class _BudgetCheck:
    """Fails a test that breaks a budget. A second plugin, since it needs two implementations of one hook."""

    def __init__(self, leftovers: Leftovers) -> None:
        self._leftovers = leftovers

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        # This runs only if the test has passed, and inside the wrapper below.
        messages = _budget_messages(item, self._leftovers)
        if messages:
            pytest.fail("\n".join(messages), pytrace=False)


#: The region of each test that is running, and its start.
_measured: dict[pytest.Item, tuple[Region, Start]] = {}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    with contextlib.ExitStack() as stack:
        # A test without a budget runs as usual where it cannot be measured.
        with contextlib.suppress(Error):
            region = stack.enter_context(Region(item.nodeid))
            _measured[item] = region, Start(clock_gettime(CLOCK_REALTIME), _tracker.failures())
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


def _budget_messages(item: pytest.Item, leftovers: Leftovers) -> list[str]:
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
    region, start = _measured[item]
    try:
        synchronize()
        peaks, report = region.peaks, _stats.job()
    except Error as error:
        return [f"gpu_budget cannot be checked: {error}"]
    inherited = leftovers.inherited()
    messages = (budget.breach(peaks, inherited) or budget.obstacle(peaks, report, start) for budget in budgets)
    return [message for message in messages if message]

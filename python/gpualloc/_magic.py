"""What gpualloc adds to IPython: `%%gpualloc`, names for cells, and the diagnosis after an out-of-memory."""

from __future__ import annotations

import ast
from typing import Any

from IPython.core import magic
from IPython.core.error import UsageError

from . import _stats, _tracker
from ._cells import Cells
from ._errors import Error
from ._regions import Region
from ._sizes import show_size
from ._synchronize import synchronize
from ._table import table


def register(shell: Any) -> None:
    # The tracked kernel has done so already when a notebook says `%load_ext gpualloc`.
    if shell.find_cell_magic("gpualloc"):
        return
    cells, failures = Cells(shell.compile), _Failures()
    shell.events.register("post_run_cell", failures.explain)

    def gpualloc(line: str, cell: str) -> object:
        """Runs the cell, and shows its GPU memory before, at the peak and after, with what it is and who holds it.

        What follows `%%gpualloc` on its line names the cell's region in the report.
        """
        try:
            region = Region(line.strip() or "cell")
        except Error as error:
            raise UsageError(str(error)) from None
        peaks_before = _process_peaks()
        try:
            with region:
                value = _execute(shell, cell, cells.number)
                synchronize()
                return value
        finally:
            # A cell that ran out of memory is the one whose figures are wanted most.
            print(_describe(region, failures, peak_rose=_process_peaks() != peaks_before))

    # Lets a final semicolon hide the cell's value. Older versions of IPython lack it.
    silenceable = getattr(magic, "output_can_be_silenced", lambda function: function)
    shell.register_magic_function(silenceable(gpualloc), "cell", "gpualloc")


class _Failures:
    """Notices each out-of-memory once. A cell that had none costs one call into the tracker."""

    def __init__(self) -> None:
        self._count = _tracker.failures()
        self._shown_s = -1.0

    def is_new(self) -> bool:
        count_before, self._count = self._count, _tracker.failures()
        process = _stats.own_process(_stats.job()) if self._count != count_before else None
        failures = (failure for usage in process.devices for failure in usage.failures) if process else ()
        # The count also rises when an allocator's own retry succeeds.
        last_s = max((failure.at_s for failure in failures if not failure.recovered), default=-1.0)
        shown_s, self._shown_s = self._shown_s, max(self._shown_s, last_s)
        return last_s > shown_s

    def explain(self, _result: object) -> None:
        try:
            if self.is_new():
                print(_stats.describe(["failure"]))
        except Error as error:
            print(f"gpualloc: {error}")


def _process_peaks() -> dict[_tracker.Key, int]:
    """Of the layers whose make-up the summary gives: the frameworks', or `driver` where there is none."""
    peaks = {key: reading.peak_bytes for key, reading in _tracker.figures().items()}
    pools = {key: peak_bytes for key, peak_bytes in peaks.items() if _tracker.layers().get(key[0])}
    return pools or {key: peak_bytes for key, peak_bytes in peaks.items() if key[0] == "driver"}


def _execute(shell: Any, cell: str, number: int) -> object:
    """Gives the last expression's value. `shell.run_cell` would swallow an exception, and "Run All" would go on."""
    # The first line stands for `%%gpualloc`, so that lines have the numbers that the notebook shows.
    source = "\n" * (1 + len(cell) - len(cell.lstrip("\n"))) + shell.transform_cell(cell)
    name = shell.compile.cache(source, number)
    module = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    exec(shell.compile(module, name, "exec"), shell.user_global_ns, shell.user_ns)
    return last and eval(shell.compile(ast.Expression(last.value), name, "eval"), shell.user_global_ns, shell.user_ns)


def _describe(region: Region, failures: _Failures, *, peak_rose: bool) -> str:
    try:
        peaks, report = [peak for peak in region.peaks if peak.peak_bytes], _stats.job()
        # The make-up of a peak is recorded only for the process's highest.
        parts = ["failure"] if failures.is_new() else ["peak", "now"] if peak_rose else ["now"]
        details = _stats.describe(parts)
    except Error as error:
        return f"gpualloc: {error}"
    rows = [["gpualloc", "(simulated)" if report.simulated else "", "before", "peak", "after"]]
    for peak in peaks:
        rows.append([peak.place, peak.layer, *map(show_size, (peak.start_bytes, peak.peak_bytes, peak.end_bytes))])
    lines = table(rows, right=range(2, 5)) if peaks else ["gpualloc: no GPU memory was in use"]
    lines += ["", details] if details else []
    reason = _stats.why_unreliable(report)
    return "\n".join([*lines, f"gpualloc: {reason}"] if reason else lines)

"""`%%gpualloc`."""

from __future__ import annotations

import ast
from typing import Any

from IPython.core import magic
from IPython.core.error import UsageError

from . import _stats
from ._errors import Error
from ._regions import Region
from ._sizes import show_size
from ._synchronize import synchronize
from ._table import table


def register(shell: Any) -> None:
    def gpualloc(line: str, cell: str) -> object:
        """Runs the cell, and shows its GPU memory before, at the peak and after.

        What follows `%%gpualloc` on its line names the cell's region in the report.
        """
        try:
            region = Region(line.strip() or "cell")
        except Error as error:
            raise UsageError(str(error)) from None
        try:
            with region:
                value = _execute(shell, cell)
                synchronize()
                return value
        finally:
            # A cell that ran out of memory is the one whose figures are wanted most.
            print(_describe(region))

    # Lets a final semicolon hide the cell's value. Older versions of IPython lack it.
    silenceable = getattr(magic, "output_can_be_silenced", lambda function: function)
    shell.register_magic_function(silenceable(gpualloc), "cell", "gpualloc")


def _execute(shell: Any, cell: str) -> object:
    """Gives the last expression's value. `shell.run_cell` would swallow an exception, and "Run All" would go on."""
    source = shell.transform_cell(cell)
    name = shell.compile.cache(source, shell.execution_count)
    module = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    exec(shell.compile(module, name, "exec"), shell.user_global_ns, shell.user_ns)
    return last and eval(shell.compile(ast.Expression(last.value), name, "eval"), shell.user_global_ns, shell.user_ns)


def _describe(region: Region) -> str:
    try:
        peaks, report = [peak for peak in region.peaks if peak.peak_bytes], _stats.job()
    except Error as error:
        return f"gpualloc: {error}"
    rows = [["gpualloc", "(simulated)" if report.simulated else "", "before", "peak", "after"]]
    for peak in peaks:
        rows.append([peak.place, peak.layer, *map(show_size, (peak.start_bytes, peak.peak_bytes, peak.end_bytes))])
    lines = table(rows, right=range(2, 5)) if peaks else ["gpualloc: no GPU memory was in use"]
    doubt = _stats.doubt(report)
    return "\n".join([*lines, f"gpualloc: {doubt}"] if doubt else lines)

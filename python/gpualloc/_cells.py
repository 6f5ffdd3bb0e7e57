"""Tells the job which cell each of IPython's made-up file names stands for."""

from __future__ import annotations

import contextlib
import linecache
import os
from pathlib import PurePath
from typing import Any

from . import _stats


class Cells:
    def __init__(self, compiler: Any) -> None:
        #: Of the cell that was compiled last.
        self.number = 0
        self._cache = compiler.cache
        # No event gives a cell's file name, and only this call pairs it with the cell's number.
        compiler.cache = self._cache_and_record
        for name, number in getattr(compiler, "_filename_map", {}).items():
            _record(name, number, "".join(linecache.getlines(name)))

    def _cache_and_record(self, transformed_code: str, number: int = 0, *more: Any, **options: Any) -> str:
        name: str = self._cache(transformed_code, number, *more, **options)
        self.number = number
        _record(name, number, transformed_code)
        return name


def _record(name: str, number: int, source: str) -> None:
    """cli/src/track/job/cells.rs reads this. If it cannot be written, the cell only goes without its number."""
    file = "-".join(["cell", *PurePath(name).parts[-2:]])
    for folder in _stats.job_folders():
        with (
            contextlib.suppress(OSError),
            open(os.path.join(folder, file), "w", encoding="utf-8", errors="replace") as out,
        ):
            out.write(f"{number}\n{source}")

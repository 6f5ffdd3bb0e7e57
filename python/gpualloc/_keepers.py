"""The variables that keep this process's GPU memory."""

from __future__ import annotations

import html

from . import _stats, _tracker
from ._errors import Error
from ._sizes import show_size
from ._table import table
from .report import Keeper

_HEADINGS = ("size", "blocks", "kept by", "in", "kind")


class Keepers(list[Keeper]):
    """A list that shows itself as a table."""

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (show_size(one.live_bytes), str(one.live_blocks), one.path or one.cycle or "", one.function or "", one.kind)
            for one in self
        ]

    def __repr__(self) -> str:
        return "\n".join(table([_HEADINGS, *self._rows()], right=range(2))) if self else "[]"

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        return f"<table>{row('th', _HEADINGS)}{''.join(row('td', cells) for cells in self._rows())}</table>"


def keepers() -> list[Keeper]:
    """Searches now for what keeps the memory of PyTorch and JAX, on all devices. The largest come first."""
    has_searched = _tracker.search_for_keepers()
    devices = _stats.stats().devices
    if not has_searched:
        pools = (usage.layers[name] for usage in devices for name in ("torch", "jax") if name in usage.layers)
        if any(counter.live_bytes for counter in pools):
            raise Error(
                "cannot search for keepers: the job has --no-keepers, --no-categories or --no-stacks, "
                "or this Python or PyTorch is one that gpualloc cannot read"
            )
        return Keepers()
    found = (keeper for usage in devices for keeper in usage.keepers or ())
    return Keepers(sorted(found, key=lambda keeper: -keeper.live_bytes))

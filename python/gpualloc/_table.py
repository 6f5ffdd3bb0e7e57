"""Plain tables, for pytest and notebooks."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]], right: range) -> list[str]:
    """The lines of a table whose columns in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    align = [str.rjust if column in right else str.ljust for column in range(len(widths))]
    return ["  ".join(pad(cell, width) for pad, cell, width in zip(align, row, widths)).rstrip() for row in rows]

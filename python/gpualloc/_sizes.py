"""Sizes, spelled as the command spells them."""

from __future__ import annotations

import re

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def parse_size(size: str | int) -> int:
    """Text needs a unit, and every unit is binary. An int is bytes."""
    if isinstance(size, int) and not isinstance(size, bool) and size >= 0:
        return size
    spelled = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(|b|[kmgtp]i?b?)", str(size).strip().lower(), re.ASCII)
    if not spelled:
        raise ValueError(f"{size!r} is not a size such as 8GiB or 512MiB")
    number, unit = spelled.groups()
    if not unit and float(number) != 0:
        raise ValueError(f"a size needs a unit, such as {number}MiB")
    return int(float(number) * (1 << 10 * "bkmgtp".index(unit[:1] or "b")) + 0.5)


def show_size(size_bytes: int) -> str:
    value, power = float(size_bytes), 0
    while value >= 1023.5 and power + 1 < len(_UNITS):
        value, power = value / 1024, power + 1
    decimals = 0 if power == 0 or value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:.{decimals}f} {_UNITS[power]}"

"""Tells whether a batch may need more memory than those before it."""

from __future__ import annotations

import collections
import math
from typing import Any

# How deep tensors lie in a batch's containers and objects.
DEEPEST = 4

Measures = collections.Counter[str]


def measure(batch: Any) -> Measures:
    """For each place in it, the sum of the elements there and the largest of each dimension."""
    measures: Measures = collections.Counter()

    def add(place: str, shape: tuple[int, ...]) -> None:
        measures[place] += math.prod(shape)
        for dimension, extent in enumerate(shape):
            name = f"{place}:{len(shape)}:{dimension}"
            measures[name] = max(measures[name], extent)

    def visit(place: str, value: Any, depth: int) -> None:
        if isinstance(shape := getattr(value, "shape", None), tuple):
            add(place, shape)
        elif isinstance(value, (str, bytes)):
            add(place, (len(value),))
        elif isinstance(value, (list, tuple)) and depth < DEEPEST:
            add(f"{place}#", (len(value),))
            for item in value:
                visit(f"{place}*", item, depth + 1)
        elif depth < DEEPEST:
            parts = value.items() if callable(getattr(value, "items", None)) else getattr(value, "__dict__", {}).items()
            for key, item in parts:
                visit(f"{place}.{key}", item, depth + 1)

    visit("", batch, 0)
    return measures


def elements(batch: Any) -> int:
    return sum(size for name, size in measure(batch).items() if ":" not in name)


def _covers(larger: Measures, smaller: Measures) -> bool:
    return all(larger[name] >= size for name, size in smaller.items())


class Largest:
    """The batches that no other has exceeded in every measure."""

    def __init__(self) -> None:
        self.all: list[Measures] = []

    def add(self, batch: Measures) -> bool:
        """Gives whether it is one of them."""
        if any(_covers(known, batch) for known in self.all):
            return False
        self.all = [batch, *(known for known in self.all if not _covers(batch, known))]
        return True

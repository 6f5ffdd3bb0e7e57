"""What tests leave on the GPU after their teardown, so that it is charged to them and not to later tests."""

from __future__ import annotations

import contextlib
import gc
from collections import Counter
from collections.abc import Iterator

from . import _tracker
from ._synchronize import synchronize
from ._tracker import Key


class Leftovers:
    """Of one process. Differences of `Counter`s are taken with `subtract`, which keeps what is negative."""

    def __init__(self) -> None:
        #: What was live before the first test, which no test has left.
        self._before_tests: Counter[Key] | None = None
        #: What the set-up of each fixture took that outlasts its test.
        self._fixtures: dict[object, Counter[Key]] = {}
        self._left: Counter[Key] = Counter()

    def inherited(self) -> Counter[Key]:
        """What the tests so far have left, by layer and device."""
        return +self._left

    def begin_test(self) -> None:
        if self._before_tests is None:
            self._before_tests = _live()

    def end_test(self) -> Counter[Key]:
        """What this test has left in use. A framework's cache is not in use."""
        if self._rise():
            # Garbage in a cycle, and frees that JAX has only queued, are no leak.
            gc.collect()
            # An error of the device is for a test to report.
            with contextlib.suppress(Exception):
                synchronize()
        rise = self._rise()
        self._left = self._unowned()
        return rise

    @contextlib.contextmanager
    def setting_up(self, fixture: object) -> Iterator[None]:
        before = self._unowned()
        try:
            yield
        finally:
            # A fixture that this one has asked for meanwhile has an entry of its own by now.
            taken = self._unowned()
            taken.subtract(before)
            self._fixtures[fixture] = +taken

    def torn_down(self, fixture: object) -> None:
        self._fixtures.pop(fixture, None)

    def _unowned(self) -> Counter[Key]:
        unowned = _live()
        for owned in (self._before_tests or Counter(), *self._fixtures.values()):
            unowned.subtract(owned)
        return unowned

    def _rise(self) -> Counter[Key]:
        now = self._unowned()
        cached = {"driver", "pinned"} if any(_tracker.layers().get(layer) for layer, _ in now) else set()
        now.subtract(self._left)
        return Counter({key: size for key, size in now.items() if size > 0 and key[0] not in cached})


def _live() -> Counter[Key]:
    figures = _tracker.figures()
    live = Counter({key: reading.live_bytes for key, reading in figures.items() if key[0] in _tracker.layers()})
    # PyTorch makes cuBLAS's workspace for the first test that needs it, and keeps it for all.
    live.subtract({("torch", device): one.live_bytes for (name, device), one in figures.items() if name == "workspace"})
    return live

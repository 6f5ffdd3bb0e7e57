"""Named stretches of the program, each with its own peak."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from . import _stats, _tracker
from ._errors import Error
from ._sizes import show_size


@dataclass(frozen=True)
class Peak:
    """One layer on one device during a region. `device` is the N of `cuda:N`, or None for `pinned`."""

    layer: str
    device: int | None
    #: Live when the region began.
    start_bytes: int
    #: The most that was live, earlier blocks included.
    peak_bytes: int
    #: Live when it ended, or now if it is open.
    end_bytes: int

    @property
    def place(self) -> str:
        return place_of(self.device)


def place_of(device: int | None) -> str:
    return "host" if device is None else f"cuda:{device}"


class Region:
    """What `region` gives. It can be read while it is open and after it has ended, from any thread."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a region needs a name, as in `with gpualloc.region("forward"):`, not {name!r}')
        _tracker.require()
        self.name = name
        self._handle: int | None = None
        self._pid = os.getpid()
        self._first: dict[_tracker.Key, _tracker.Reading] = {}
        self._last: dict[_tracker.Key, _tracker.Reading] | None = None

    def __enter__(self) -> Region:
        if self._handle is not None:
            raise Error(f"region {self.name!r} is already open; call gpualloc.region again to nest it")
        self._handle, self._pid, self._last = _tracker.begin(self.name), os.getpid(), None
        self._first = _tracker.read(self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._handle is not None:
            self._last = _tracker.read(self._handle, end=True)
            self._handle = None

    @property
    def peaks(self) -> list[Peak]:
        """Every layer that the process has used, by device."""
        peaks = []
        for key, reading in self._readings().items():
            start_bytes = self._first[key].live_bytes if key in self._first else 0
            peaks.append(Peak(*key, start_bytes, reading.peak_bytes, reading.live_bytes))
        return sorted(peaks, key=lambda peak: (peak.device is None, peak.device, _tracker.layer_order(peak.layer)))

    def peak_bytes(self, layer: str = "driver", device: object = None) -> int:
        """The most that was live in `layer` while the region was open, earlier blocks and all threads included.

        `device` is 0, "cuda:0" or a `torch.device`. Without it, this is the peak of the fullest device.
        """
        layer, ordinal = _tracker.layer_named(layer), _ordinal(device)
        peaks = self.peaks
        chosen = [peak for peak in peaks if peak.layer == layer]
        if not chosen and _tracker.layers().get(layer) and any(peak.peak_bytes for peak in peaks):
            _refuse_hidden_layer()
        return max((peak.peak_bytes for peak in chosen if ordinal is None or peak.device in (ordinal, None)), default=0)

    def __repr__(self) -> str:
        entered = self._handle is not None or self._last is not None
        peaks = self.peaks if entered and self._pid == os.getpid() else []
        shown = "".join(f", {peak.layer} on {peak.place} {show_size(peak.peak_bytes)}" for peak in peaks)
        return f"<Region {self.name!r}{shown}>"

    def _readings(self) -> dict[_tracker.Key, _tracker.Reading]:
        handle = self._handle
        # Another thread may end it meanwhile, so the final readings are looked at last.
        readings = None if handle is None else _tracker.read(handle)
        if self._last is not None:
            return self._last
        if readings is None:
            raise Error(f"region {self.name!r} was never entered; use it in a `with` statement")
        if self._pid != os.getpid():
            raise Error(f"region {self.name!r} was opened before a fork, and measures only the parent")
        return readings


def region(name: str) -> Region:
    """Measures a `with` block, which also appears in the report under `name`.

    Regions nest, count all threads, and reset nobody else's peak.
    """
    return Region(name)


def _ordinal(device: object) -> int | None:
    if device is None:
        return None
    spelled = re.fullmatch(r"(?:cuda:|gpu:)?(\d+)", str(device))
    if not spelled:
        raise ValueError(f'{device!r} does not name one GPU; use a number such as 0, or "cuda:0"')
    return int(spelled[1])


def _refuse_hidden_layer() -> None:
    """A framework whose allocator cannot be seen has not used 0 bytes."""
    report = _stats.job()
    process = _stats.own_process(report)
    for warning in report.warnings:
        if process and warning.process == process.id and warning.code == "layer-missing":
            raise Error(warning.message)

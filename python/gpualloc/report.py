"""The types of a report. They have the fields of docs/report.schema.json, which describes each one.

Sizes are bytes, times ending in `_s` count from `Report.started_at`, and what is unknown is None. `layers` maps a
layer's name to its figures, and lacks a layer that was never used.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Optional


@dataclass(frozen=True)
class Counter:
    live_bytes: int
    peak_bytes: int
    peak_at_s: Optional[float]
    allocs: Optional[int]
    frees: Optional[int]
    exact: bool
    limit_bytes: Optional[int]
    reclaimed_bytes: int = 0
    peak_step: Optional[int] = None
    peak_phase: Optional[str] = None


@dataclass(frozen=True)
class Frame:
    function: Optional[str]
    file: Optional[str]
    line: Optional[int]
    library: Optional[str]
    text: Optional[str] = None


@dataclass(frozen=True)
class Largest:
    """The largest block that a site has ever allocated."""

    bytes: int
    shape: list[int]
    dtype: str


@dataclass(frozen=True)
class Site:
    """A place that allocates. Its stack is innermost first."""

    layer: str
    library: Optional[str]
    live_bytes: int
    at_peak_bytes: int
    allocs: int
    stack: list[Frame]
    reclaimed_bytes: int = 0
    live_blocks: Optional[int] = None
    category: Optional[str] = None
    module: Optional[str] = None
    largest: Optional[Largest] = None


@dataclass(frozen=True)
class CategoryUsage:
    """The blocks of one layer that serve one purpose, such as `parameters`."""

    layer: str
    name: str
    live_bytes: int
    at_peak_bytes: int
    exact: bool


@dataclass(frozen=True)
class Module:
    """A part of a model. `at_peak_bytes` is by category, without its children's. `class_` is the JSON's `class`."""

    path: str
    class_: str
    at_peak_bytes: dict[str, int]


@dataclass(frozen=True)
class Thread:
    tid: Optional[int]
    name: str
    layers: dict[str, Counter]


@dataclass(frozen=True)
class Library:
    name: str
    live_bytes: int
    at_peak_bytes: int
    reclaimed_bytes: int = 0
    version: Optional[str] = None


@dataclass(frozen=True)
class Share:
    name: str
    bytes: int


@dataclass(frozen=True)
class Breakdown:
    """How the layers add up at the peak of `layer`."""

    layer: str
    in_use_bytes: int
    cached_bytes: int
    other_libraries_bytes: int
    unattributed_bytes: Optional[int]
    other_libraries: list[Share]
    stream_pools_bytes: int = 0
    outside_pools_bytes: Optional[int] = None


@dataclass(frozen=True)
class Holder:
    live_bytes: int
    stack: list[Frame]


@dataclass(frozen=True)
class Keeper:
    """The blocks that one variable keeps. `kind` is "variable", "graph", "garbage" or "native"."""

    path: Optional[str]
    function: Optional[str]
    kind: str
    live_bytes: int
    live_blocks: int
    cycle: Optional[str] = None
    package: Optional[str] = None


@dataclass(frozen=True)
class KeptSite:
    site: int
    live_bytes: int
    live_blocks: int
    in_eval: bool
    run_backward: bool


@dataclass(frozen=True)
class UnusedCopy:
    of: str
    bytes: int
    seen_at_steps: int


@dataclass(frozen=True)
class Kept:
    """A keeper, with the evidence from which waste and growth are judged."""

    keeper: Keeper
    is_model: bool
    is_optimizer: bool
    sites: list[KeptSite] = field(repr=False)
    earlier_step_bytes: int
    unused_gradient_bytes: int
    unviewed_bytes: int
    copy: Optional[UnusedCopy]


@dataclass(frozen=True)
class Search:
    """One walk of Python's objects, for one layer."""

    layer: str
    occasion: str
    at_s: float
    took_s: float
    steps: int
    objects: int
    cut_short: bool
    has_optimizer: bool
    has_trainable_input: bool
    found: list[Kept] = field(repr=False)


@dataclass(frozen=True)
class Waste:
    """Memory that is held for nothing."""

    kind: str
    bytes: int
    keeper: Keeper
    copy_of: Optional[str]
    stack: list[Frame] = field(repr=False)


@dataclass(frozen=True)
class Growth:
    """A line whose blocks kept accumulating, or whose one block kept being replaced by a larger one."""

    layer: str
    library: Optional[str]
    category: Optional[str]
    grown_bytes: int
    live_blocks: int
    bytes_per_step: Optional[int]
    bytes_per_s: int
    since_s: float
    released: bool
    stack: list[Frame] = field(repr=False)
    bytes_per_pass: Optional[int] = None
    uncertainty: Optional[str] = None
    keepers: Optional[list[Keeper]] = None


@dataclass(frozen=True)
class Progress:
    """How far a process had come."""

    allocs: int
    process_allocs: int
    process_frees: int
    steps: int
    passes: int
    backward_passes: int
    captures: int
    at_s: float


@dataclass(frozen=True)
class SiteHistory:
    site: Optional[int]
    held: list[list[int]]


@dataclass(frozen=True)
class LayerHistory:
    """What the sites of one layer held in each stretch of the run."""

    layer: str
    stretches: list[Progress] = field(repr=False)
    now: Progress
    sites: list[SiteHistory] = field(repr=False)


@dataclass(frozen=True)
class OlderBlocks:
    site: int
    first_use: int
    older_bytes: int
    live_bytes: int
    earlier_live_bytes: int


@dataclass(frozen=True)
class Pin:
    pinned_bytes: int
    live_bytes: int
    stack: list[Frame]


@dataclass(frozen=True)
class PoolMap:
    """Where a pool's free bytes lay when a request failed."""

    segments: int
    largest_gap_bytes: int
    other_streams_bytes: int
    private_pools_bytes: int
    pinned_by: list[Pin] = field(repr=False)
    private_pools: list[Holder] = field(repr=False)
    joinable_bytes: Optional[int] = None


@dataclass(frozen=True)
class PoolUse:
    streams: int
    graph_pools: int
    shared_graph_pools: int
    expandable_segments: bool
    graph_pool_bytes: int = 0


@dataclass(frozen=True)
class EarlierFailure:
    """An attempt that had failed before, and whose blocks were still held."""

    at_s: float
    requested_bytes: int
    held_bytes: int
    stack: list[Frame] = field(repr=False)
    holders: list[Holder] = field(repr=False)


@dataclass(frozen=True)
class Failure:
    """An allocation that failed for lack of memory, and the state at that instant."""

    layer: str
    requested_bytes: int
    live_bytes: int
    cached_bytes: Optional[int]
    other_libraries_bytes: Optional[int]
    other_processes_bytes: Optional[int]
    host_bytes: Optional[int]
    device_free_bytes: Optional[int]
    cause: Optional[str]
    tid: Optional[int]
    thread_name: Optional[str]
    at_s: float
    recovered: bool
    stack: list[Frame]
    holders: list[Holder]
    step: Optional[int] = None
    phase: Optional[str] = None
    categories: dict[str, int] = field(default_factory=dict)
    other_libraries: list[Share] = field(default_factory=list)
    layers: dict[str, int] = field(default_factory=dict)
    growth: list[Growth] = field(default_factory=list)
    pool: Optional[PoolMap] = None
    earlier_failure: Optional[EarlierFailure] = None
    later_allocs: Optional[int] = None
    own_job_bytes: Optional[int] = None
    possible_growth: list[Growth] = field(default_factory=list, repr=False)
    older_blocks: list[OlderBlocks] = field(default_factory=list, repr=False)
    progress: Optional[Progress] = field(default=None, repr=False)
    shape: Optional[list[int]] = None
    dtype: Optional[str] = None
    input: Optional[Largest] = None
    fitted_input: Optional[Largest] = None
    keepers: Optional[list[Keeper]] = field(default=None, repr=False)
    search: Optional[Search] = field(default=None, repr=False)
    waste: list[Waste] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class RegionPeak:
    peak_bytes: int


@dataclass(frozen=True)
class Region:
    """All the regions of one name."""

    name: str
    count: int
    layers: dict[str, RegionPeak]


@dataclass(frozen=True)
class StepEnd:
    step: int
    ended_s: float


@dataclass(frozen=True)
class Timeline:
    start_s: float
    interval_s: float
    layers: dict[str, list[Optional[int]]]
    categories: dict[str, list[int]] = field(default_factory=dict)
    steps: list[StepEnd] = field(default_factory=list)


@dataclass(frozen=True)
class Usage:
    """What one process did on one device. `ordinal` is the N of its `cuda:N`."""

    uuid: str
    ordinal: int
    layers: dict[str, Counter]
    last_alloc_s: Optional[float]
    threads: list[Thread] = field(repr=False)
    libraries: list[Library] = field(repr=False)
    sites: list[Site] = field(repr=False)
    breakdowns: list[Breakdown] = field(repr=False)
    failures: list[Failure] = field(repr=False)
    failures_dropped: int = field(repr=False)
    regions: list[Region] = field(repr=False)
    timeline: Timeline = field(repr=False)
    categories: list[CategoryUsage] = field(default_factory=list, repr=False)
    modules: list[Module] = field(default_factory=list, repr=False)
    growth: list[Growth] = field(default_factory=list, repr=False)
    pool_use: Optional[PoolUse] = field(default=None, repr=False)
    exported: list[Holder] = field(default_factory=list, repr=False)
    possible_growth: list[Growth] = field(default_factory=list, repr=False)
    growth_verdict: Optional[str] = None
    histories: list[LayerHistory] = field(default_factory=list, repr=False)
    keepers: Optional[list[Keeper]] = field(default=None, repr=False)
    searches: list[Search] = field(default_factory=list, repr=False)
    waste: list[Waste] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Doubt:
    """Something that a simulated process did which the simulator gets wrong."""

    code: str
    message: str


@dataclass(frozen=True)
class Process:
    """One program in one process. `devices` has only those that it used."""

    id: str
    host: str
    pid: int
    ppid: int
    command: list[str]
    rank: Optional[int]
    running: bool
    started_s: float
    ended_s: Optional[float]
    rss_bytes: Optional[int]
    peak_rss_bytes: Optional[int]
    layers: dict[str, Counter]
    sites: list[Site] = field(repr=False)
    devices: list[Usage]
    steps: Optional[int] = None
    folded: bool = False
    doubts: list[Doubt] = field(default_factory=list, repr=False)
    growth: list[Growth] = field(default_factory=list, repr=False)
    settings: dict[str, str] = field(default_factory=dict, repr=False)
    possible_growth: list[Growth] = field(default_factory=list, repr=False)
    growth_verdict: Optional[str] = None
    histories: list[LayerHistory] = field(default_factory=list, repr=False)

    def device(self, ordinal: int) -> Usage:
        """What it did on `cuda:ordinal`. Raises KeyError if it has not used that device."""
        for usage in self.devices:
            if usage.ordinal == ordinal:
                return usage
        raise KeyError(f"process {self.pid} has not used cuda:{ordinal}")


@dataclass(frozen=True)
class Device:
    """One GPU, with the `driver` layer of the whole job."""

    uuid: str
    host: str
    name: str
    nvml_index: Optional[int]
    total_bytes: int
    layers: dict[str, Counter]


@dataclass(frozen=True)
class Exit:
    code: Optional[int]
    signal: Optional[int]


@dataclass(frozen=True)
class Warning:
    code: str
    message: str
    process: Optional[str]


@dataclass(frozen=True)
class IdleDevice:
    uuid: str
    host: str
    nvml_index: int
    free_bytes: int


@dataclass(frozen=True)
class Report:
    """What a job did with GPU memory. `complete` is False if anything went uncounted."""

    format: str
    version: int
    run_id: Optional[str]
    command: list[str]
    host: str
    started_at: datetime
    duration_s: float
    simulated: bool
    exit: Optional[Exit]
    complete: bool
    warnings: list[Warning]
    devices: list[Device]
    processes: list[Process]
    idle_devices: list[IdleDevice] = field(default_factory=list)

"""The trace, held to the JSON trace event format: Perfetto publishes its own processor in no package."""

import json

from harness.binary import GIB
from harness.reports import failure, process, report, torch_usage

# What the format requires of metadata, counter and instant events.
KEYS = {"M": {"name", "pid", "args"}, "C": {"name", "pid", "ts", "args"}, "i": {"name", "pid", "tid", "ts", "s"}}


def test_each_layer_of_each_rank_is_a_counter_track(show):
    timeline = dict(start_s=0.5, interval_s=0.25, layers={"torch": [1, 1, GIB, 2], "nvml": [None, 5, None, 6]})
    used = torch_usage(GIB, timeline=timeline, failures=[failure(7, 1)])
    ranks = [process(used, rank=rank, host=host) for rank, host in enumerate("ab")]
    events = json.loads(show(report(*ranks, simulated=True), flags=["--perfetto", "-"]).stdout)["traceEvents"]
    assert all(KEYS[event["ph"]] <= event.keys() for event in events)

    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert list(names.values()) == [f"rank {at}: python train.py on {'ab'[at]} (simulated GPUs)" for at in (0, 1)]
    for pid in names:
        tracks = {}
        for event in events:
            if event["pid"] == pid:
                tracks.setdefault(event["name"], []).append((event["ts"], *event["args"].values()))
        assert tracks["GPU 0 torch"] == [(500_000, 1), (1_000_000, GIB), (1_250_000, 2), (3_000_000, 0)]
        assert tracks["GPU 0 nvml"] == [(750_000, 5), (1_250_000, 6), (3_000_000, 0)]
        assert tracks["out of memory: GPU 0 torch"] == [(2_000_000, 1, 7, "model.py:90 expand")]

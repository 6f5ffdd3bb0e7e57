"""Makes up reports, for the situations that a run on one machine cannot produce at will."""

import json
import uuid

from harness.binary import GIB


def frame(file, line, function, library=None):
    return dict(function=function, file=file, line=line, library=library)


def site(size, *stack, layer="torch", library=None, live=0):
    return dict(layer=layer, library=library, live_bytes=live, at_peak_bytes=size, allocs=1, stack=list(stack))


def counter(peak, live=0, **more):
    return dict(live_bytes=live, peak_bytes=peak, peak_at_s=1.0, allocs=1, frees=0, exact=True) | more


def usage(*sites, gpu=0, **more):
    """Its layers, libraries and timeline follow from its sites."""

    def sums(key, name):
        own = [site for site in sites if site[key] == name]
        return sum(site["at_peak_bytes"] for site in own), sum(site["live_bytes"] for site in own)

    layers = {name: counter(*sums("layer", name)) for name in sorted({site["layer"] for site in sites})}
    libraries = {site["library"]: sums("library", site["library"]) for site in sites if site["layer"] == "driver"}
    steps = {name: [0, layer["peak_bytes"], layer["live_bytes"]] for name, layer in layers.items()}
    return {
        "uuid": f"GPU-{gpu}",
        "ordinal": gpu,
        "layers": layers,
        "threads": [],
        "libraries": [dict(name=name, at_peak_bytes=peak, live_bytes=live) for name, (peak, live) in libraries.items()],
        "sites": list(sites),
        "breakdowns": [],
        "failures": [],
        "failures_dropped": 0,
        "regions": [],
        "timeline": dict(start_s=0.0, interval_s=1.0, layers=steps),
    } | more


def pool(size, library="libc10_cuda.so"):
    """The driver's side of a framework, which is never freed."""
    return site(size, layer="driver", library=library, live=size)


def torch_usage(size, **more):
    return usage(site(size, frame("/project/model.py", 88, "attention")), pool(size), **more)


def failure(requested, live, **more):
    facts = dict(layer="torch", requested_bytes=requested, live_bytes=live, cached_bytes=0, tid=7, at_s=2.0)
    return facts | dict(recovered=False, stack=[frame("/project/model.py", 90, "expand")], holders=[]) | more


def process(*usages, pid=100, host="node", **more):
    identity = dict(id=f"{host}:{pid}", host=host, pid=pid, ppid=1, command=["python", "train.py"], rank=None)
    return identity | dict(running=False, started_s=0.0, ended_s=3.0, layers={}, devices=list(usages)) | more


def report(*processes, code=0, **more):
    """Processes on one card are taken to have peaked together."""
    devices = {}
    for one in processes:
        for used in one["devices"]:
            card = dict(uuid=used["uuid"], host=one["host"], name="Card", nvml_index=used["ordinal"])
            card |= dict(total_bytes=80 * GIB, layers={"driver": counter(0)})
            driver = devices.setdefault((one["host"], used["uuid"]), card)["layers"]["driver"]
            driver["peak_bytes"] += used["layers"].get("driver", counter(0))["peak_bytes"]
    return {
        "format": "gpualloc-report",
        "version": 1,
        "run_id": uuid.uuid4().hex,
        "command": ["python", "train.py"],
        "host": processes[0]["host"] if processes else "node",
        "started_at": "2026-01-01T00:00:00Z",
        "duration_s": 3.0,
        "simulated": False,
        "exit": dict(code=code, signal=None),
        "complete": True,
        "warnings": [],
        "devices": list(devices.values()),
        "processes": list(processes),
    } | more


def save(folder, *reports):
    """The paths of new files, one for each report."""
    paths = [folder / f"{uuid.uuid4().hex}.json" for _ in reports]
    for path, one in zip(paths, reports):
        path.write_text(json.dumps(one))
    return paths

"""Holds a report against itself, and against the simulator's own count."""


def codes(report):
    return {warning["code"] for warning in report["warnings"]}


def live_and_peak(owner, layer="driver"):
    counter = owner["layers"].get(layer, {"live_bytes": 0, "peak_bytes": 0})
    return [counter["live_bytes"], counter["peak_bytes"]]


def assert_adds_up(owner, *required_layers):
    """Sites, threads and libraries account for every byte of each layer. `owner` is a process, or its use of a card."""
    assert set(required_layers) <= set(owner["layers"])
    is_process = "devices" in owner
    for layer, counter in owner["layers"].items():
        if layer == "nvml":
            continue
        sites = [site for site in owner["sites"] if site["layer"] == layer]
        for rows in [sites, owner["libraries"]] if layer == "driver" else [sites]:
            assert sum(row["live_bytes"] for row in rows) == counter["live_bytes"]
            assert sum(row["at_peak_bytes"] for row in rows) == counter["peak_bytes"]
        assert sum(site["allocs"] for site in sites) == counter["allocs"]
        if not is_process:
            threads = [thread["layers"][layer] for thread in owner["threads"] if layer in thread["layers"]]
            for figure in ["live_bytes", "allocs", "frees"]:
                assert sum(thread[figure] for thread in threads) == counter[figure]
            assert max(owner["timeline"]["layers"][layer]) == counter["peak_bytes"]
    for usage in owner.get("devices", []):
        assert_adds_up(usage)


def assert_counted(report, count, peaks=True):
    """`count` is what print_count() gave. Where threads race, the two may see different peaks."""
    (process,) = (process for process in report["processes"] if process["pid"] == count["pid"])
    devices = {usage["ordinal"]: usage for usage in process["devices"]}
    for layer in ["driver", "managed", "graph", "pinned"]:
        for ordinal, expected in enumerate(count[layer]):
            found = live_and_peak(process if layer == "pinned" else devices.get(ordinal, {"layers": {}}), layer)
            assert found[: 1 + peaks] == expected[: 1 + peaks], f"{layer} on {ordinal}"
    assert report["complete"], report["warnings"]
    assert_adds_up(process)

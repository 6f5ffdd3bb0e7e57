"""What a server's memory is, wherever it lies."""

import sys

from harness import frameworks, programs
from harness.binary import GIB

SCRIPT = programs.path("serving/memories.py")


def scenario(gpualloc, name):
    run = frameworks.run(gpualloc, "models", SCRIPT, name)
    return run, run.printed, run.usage()


def test_a_transformers_cache_is_its_keys_and_values(gpualloc):
    _, size_bytes, usage = scenario(gpualloc, "generating")
    assert {row["name"]: row["live_bytes"] for row in usage["categories"]}["kv-cache"] == size_bytes
    assert usage["growth"] == []


def test_memory_outside_the_framework_has_its_line_and_the_categories_add_up_to_the_drivers_peak(gpualloc):
    run, expected, usage = scenario(gpualloc, "outside")
    rows = {row["name"]: row["at_peak_bytes"] for row in usage["categories"] if row["layer"] == "driver"}
    assert sum(rows.values()) == usage["layers"]["driver"]["peak_bytes"]
    assert (rows["other"], rows["parameters"], rows.get("cached", 0)) == (GIB, *expected.values())
    line = f"1.00 GiB  memories.py:{frameworks.line_of(SCRIPT, 'outside')}"
    assert line in run.stderr and line in gpualloc("report", gpualloc.report_path, "--by", "line").stdout


def test_what_cuda_graphs_take_is_their_private_pools(gpualloc):
    _, size_bytes, usage = scenario(gpualloc, "graphs")
    assert usage["pool_use"]["graph_pool_bytes"] == size_bytes > 0


def test_a_spawned_worker_is_named_by_its_own_code(gpualloc):
    script = gpualloc.folder / "spawns.py"
    script.write_text("""import ctypes, multiprocessing
def work():
    ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), 1 << 20)
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=work).start()""")
    (site,) = gpualloc.run(sys.executable, script).usage()["sites"]
    assert site["stack"][0]["function"] == "work" and site["stack"][-1]["function"] == "spawn_main"

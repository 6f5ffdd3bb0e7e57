import pytest
from harness import frameworks
from harness.frameworks import simulated, versions

MODES = {
    "default": {},
    "growing": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    "cuda_async": {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async"},
}


def workload(gpualloc, environment, ending, env=None):
    status = int(ending in ("exception", "out-of-memory"))
    return frameworks.run(gpualloc, environment, "jax_workload.py", ending, env=env, status=status)


def assert_equals_memory_stats(run):
    assert run.report["complete"] and not {"layer-missing", "untested-version"} & run.warnings
    for ordinal, stats in enumerate(run.printed):
        counter = run.usage(ordinal)["layers"]["jax"]
        assert counter["peak_bytes"] == stats["peak_bytes_in_use"] > 0
        assert counter["limit_bytes"] == stats["bytes_limit"]
        assert max(run.usage(ordinal)["timeline"]["layers"]["jax"]) == counter["peak_bytes"]


@versions("jax", "jax-old", "jax-new")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ending", ["exit", "exception", "os._exit"])
def test_the_peak_equals_memory_stats(gpualloc, environment, mode, ending):
    assert_equals_memory_stats(workload(gpualloc, environment, ending, MODES[mode]))


@versions("jax", "jax-old", "jax-new")
def test_a_compiled_program_gets_its_breakdown_and_advice(gpualloc, environment):
    run = workload(gpualloc, environment, "jit")
    assert_equals_memory_stats(run)
    (breakdown,) = run.usage()["breakdowns"]
    assert breakdown["in_use_bytes"] + breakdown["cached_bytes"] == run.printed[0]["pool_bytes"]
    assert "JAX took" in run.stderr and "XLA_PYTHON_CLIENT_MEM_FRACTION" in run.stderr


@simulated
@pytest.mark.parametrize("environment, allocator", [("jax", "vmm"), ("jax-old", "platform")])
def test_a_mode_with_no_stats_says_so_and_keeps_its_driver_figures(gpualloc, environment, allocator):
    run = workload(gpualloc, environment, "exit", {"XLA_PYTHON_CLIENT_ALLOCATOR": allocator})
    assert run.printed == [None, None]
    assert "keeps no memory stats" in run.stderr
    assert "jax" not in run.usage()["layers"] and run.usage()["layers"]["driver"]["peak_bytes"] >= 40 << 20


@simulated
@versions("jax", "jax-old", "jax-new")
def test_running_out_of_the_pool_is_reported(gpualloc, environment):
    run = workload(gpualloc, environment, "out-of-memory")
    (failure,) = (failure for failure in run.usage()["failures"] if not failure["recovered"])
    assert (failure["layer"], failure["cause"]) == ("jax", "size" if environment == "jax-new" else "limit")
    assert failure["requested_bytes"] == pytest.approx(run.printed[0]["bytes_limit"], rel=0.01)
    largest, *_ = failure["holders"]
    assert largest["live_bytes"] == 3 << 20
    assert frameworks.line_of("jax_workload.py", "kept") in [frame["line"] for frame in largest["stack"]]

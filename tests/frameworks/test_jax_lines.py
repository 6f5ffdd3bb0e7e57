"""JAX's memory is charged to the lines that asked for it, and adds up to JAX's own figures."""

from harness import frameworks, package
from harness.binary import MIB
from harness.frameworks import line_of, simulated, versions

SCRIPT = "jax_lines.py"


def lines(gpualloc, environment, *arguments, env=None, **options):
    env = {"PYTHONPATH": str(package.SOURCE), **(env or {})}
    run = frameworks.run(gpualloc, environment, SCRIPT, *arguments, env=env, **options)
    assert run.report["complete"] and run.printed["donated"]
    for ordinal, stats in enumerate(run.printed["stats"]):
        counter = run.usage(ordinal)["layers"]["jax"]
        assert counter["peak_bytes"] == stats["peak_bytes_in_use"] == total(sites(run, ordinal), "at_peak_bytes")
        assert counter["live_bytes"] == total(sites(run, ordinal))
        assert counter["allocs"] == stats["num_allocs"]
    return run


def is_from(stack, marker):
    return any(frame["file"].endswith(SCRIPT) and frame["line"] == line_of(SCRIPT, marker) for frame in stack)


def sites(run, ordinal=0, marker=None, title=""):
    own = [site for site in run.usage(ordinal)["sites"] if site["layer"] == "jax"]
    marked = [site for site in own if marker is None or is_from(site["stack"], marker)]
    return [site for site in marked if not title or site["stack"][0]["function"] == title]


def total(rows, figure="live_bytes"):
    return sum(row[figure] for row in rows)


@simulated
@versions("jax", "jax-old", "jax-new")
def test_buffers_and_temporaries_are_charged_to_their_lines(gpualloc, environment):
    run = lines(gpualloc, environment)
    account = run.printed
    on_first = dict(weights=0, train=account["weights"], batch=account["batch"], odd=1024, deleted=0, offloaded=0)
    on_first |= dict(retried=account["batch"], sharded=4 * MIB, doubled=4 * MIB)
    assert {marker: total(sites(run, 0, marker)) for marker in on_first} == on_first
    on_second = dict(copied=account["batch"], sharded=4 * MIB, doubled=4 * MIB)
    assert {marker: total(sites(run, 1, marker)) for marker in on_second} == on_second

    at_peak = total(sites(run, 0, "again", "temporaries of jit_step"), "at_peak_bytes")
    assert 0 <= at_peak - account["temporaries"] < 256
    assert total(sites(run, 0, "again", "results of jit_step"), "at_peak_bytes") == account["weights"]
    assert total(sites(run, title="in no array"), "at_peak_bytes") < account["stats"][0]["peak_bytes_in_use"] / 20
    assert "temporaries of jit_step" in run.stderr

    (batch,) = sites(run, 0, "batch")
    assert batch["largest"] == {"bytes": account["batch"], "shape": [64, 512], "dtype": "float32"}
    (below_peak,) = (region for region in run.usage()["regions"] if region["name"] == "below the peak")
    assert (
        account["temporaries"] < below_peak["layers"]["jax"]["peak_bytes"] < run.usage()["layers"]["jax"]["peak_bytes"]
    )


@simulated
def test_sites_add_up_without_stacks_and_when_another_thread_launches(gpualloc):
    run = lines(gpualloc, "jax", env={"PJRT_GPU_ENABLE_ASYNC_DISPATCH": "1"}, flags=["--no-stacks"])
    assert [site["stack"] for site in sites(run)] == [[]]

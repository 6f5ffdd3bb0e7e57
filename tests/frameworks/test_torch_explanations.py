import pytest
from harness import frameworks, programs
from harness.binary import GIB, MACHINE, MIB
from harness.checks import assert_adds_up
from harness.frameworks import simulated, versions

SCRIPT = "torch_stories.py"


def tell(gpualloc, environment, *stories, env=None):
    """The run, and for each story its facts and its first device in the report."""
    run = frameworks.run(gpualloc, environment, SCRIPT, *stories, env=env)
    accounts = frameworks.accounts(run)
    return run, *((accounts[story][0], accounts[story][1]["devices"][0]) for story in stories)


@pytest.fixture
def second_library():
    return {"SECOND_LIBRARY": str(programs.build("frameworks/second_library.c", shared=True, driver=True))}


def lines(stack):
    return [frame["line"] for frame in stack if frame["file"] == str(frameworks.SCRIPTS / SCRIPT)]


@versions("torch", "torch-old")
def test_sites_name_the_line_and_the_backward_pass(gpualloc, environment):
    run, (facts, usage), (gradient, in_backward) = tell(gpualloc, environment, "lines", "backward")
    top = max((site for site in usage["sites"] if site["layer"] == "torch"), key=lambda site: site["at_peak_bytes"])
    assert lines(top["stack"])[0] == frameworks.line_of(SCRIPT, "the top site")
    assert (top["at_peak_bytes"], top["live_bytes"], top["allocs"]) == (facts["top_bytes"], 0, 3)
    assert_adds_up(usage, "torch")

    held = [site for site in in_backward["sites"] if site["live_bytes"] and site["category"] != "workspace"]
    (site,) = (site for site in held if site["stack"][0]["file"] == "<backward pass>")
    assert site["live_bytes"] == gradient["gradient_bytes"] and site["stack"][0]["function"] == "MmBackward0"
    assert lines(site["stack"])[0] == frameworks.line_of(SCRIPT, "the product")
    assert "pt_autograd_0" in [thread["name"] for thread in in_backward["threads"]]


@simulated
@versions("torch", "torch-old")
def test_each_term_of_the_breakdown_equals_its_known_value(gpualloc, environment, second_library):
    _, (facts, usage) = tell(gpualloc, environment, "breakdown", env=second_library)
    taken = facts["live"] + facts["cached"] + facts["other"]
    *of_pools, of_all = usage["breakdowns"]
    assert (of_all["layer"], of_all["in_use_bytes"]) == ("driver", facts["other"] + 500 * MIB)
    assert of_pools == [
        {
            "layer": "torch",
            "in_use_bytes": facts["live"],
            "cached_bytes": facts["cached"],
            "stream_pools_bytes": 0,
            "other_libraries_bytes": facts["other"],
            "other_libraries": [{"name": "libsecond_library.so", "bytes": facts["other"]}],
            "unattributed_bytes": facts["total"] - facts["free"] - taken,
        }
    ]
    assert facts["cached"] > 0
    assert usage["layers"]["nvml"]["peak_bytes"] >= facts["total"] - facts["free"]
    assert not usage["layers"]["nvml"]["exact"]
    assert [library["name"] for library in usage["libraries"]] == ["libsecond_library.so", "libc10_cuda.so"]
    assert sum(library["at_peak_bytes"] for library in usage["libraries"]) == usage["layers"]["driver"]["peak_bytes"]


def assert_failure(facts, usage, cause):
    (failure,) = (failure for failure in usage["failures"] if not failure["recovered"])
    keys = ["layer", "requested_bytes", "live_bytes", "cached_bytes", "device_free_bytes", "tid", "cause"]
    expected = ["torch", facts["requested"], facts["live"], facts["cached"], facts["free"], facts["tid"], cause]
    assert [failure[key] for key in keys] == expected
    assert frameworks.line_of(SCRIPT, "the last straw") in lines(failure["stack"])
    return failure


@simulated
@versions("torch", "torch-old")
def test_an_out_of_memory_says_who_asked_who_held_and_why(gpualloc, environment, second_library):
    env = {**second_library, "RANK": "3"}
    run, large, fragmented, limited = tell(gpualloc, environment, "too_large", "fragmented", "limited", env=env)
    assert_failure(*fragmented, "fragmentation")
    assert_failure(*limited, "limit")
    failure = assert_failure(*large, "size")
    assert (failure["other_libraries_bytes"], failure["other_processes_bytes"]) == (large[0]["other"], 0)
    assert failure["thread_name"] == "a very hungry thread"
    (holder,) = failure["holders"]
    assert holder["live_bytes"] == GIB
    assert frameworks.line_of(SCRIPT, "the largest holder") in lines(holder["stack"])
    assert "out-of-memory" in run.warnings and "rank 3" in run.stderr


@simulated
@versions("torch")
def test_a_neighbour_is_blamed_with_its_size(gpualloc, environment):
    program = programs.build("frameworks/neighbour.c", driver=True)
    neighbour = gpualloc.start("run", "--simulate", MACHINE, "--", program, 10 * GIB)
    neighbours_bytes = int(neighbour.stdout.readline())
    _, crowded = tell(gpualloc, environment, "crowded")
    assert assert_failure(*crowded, "neighbour")["other_processes_bytes"] == neighbours_bytes


@simulated
@versions("torch", "torch-old")
@pytest.mark.parametrize("expandable", [False, True])
def test_a_failure_that_the_retry_absorbed_is_not_fatal(gpualloc, environment, expandable):
    env = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
    run, (facts, usage) = tell(gpualloc, environment, "absorbed", env=env)
    assert (facts["retries"], facts["ooms"]) == (1, 0)
    assert [failure["recovered"] for failure in usage["failures"]] == [True]
    assert "out-of-memory" not in run.warnings


@simulated
@versions("torch")
def test_a_context_on_an_unused_device_is_pointed_out_unless_the_device_is_chosen_first(gpualloc, environment):
    run, (facts, _), *_ = tell(gpualloc, environment, "stray", "lines", "device_chosen_first")
    (warning,) = (warning for warning in run.report["warnings"] if warning["code"] == "stray-context")
    assert f":{facts['pid']}:" in warning["process"] and "cuda:0" in warning["message"]
    assert "choose the device before the first CUDA call" in warning["message"]

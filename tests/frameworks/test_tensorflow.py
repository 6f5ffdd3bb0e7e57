from harness import frameworks
from harness.checks import assert_adds_up
from harness.frameworks import simulated


def workloads(gpualloc, *names, env=None):
    run = frameworks.run(gpualloc, "tensorflow", "tensorflow_workload.py", *names, env=env)
    assert run.report["complete"]
    accounts = frameworks.accounts(run)
    return run, *((accounts[name][0], {u["ordinal"]: u for u in accounts[name][1]["devices"]}) for name in names)


def assert_equals_memory_info(usage, info):
    counter = usage["layers"]["tensorflow"]
    assert (counter["live_bytes"], counter["peak_bytes"]) == (info["current"], info["peak"])
    assert_adds_up(usage, "tensorflow")


def test_the_layer_equals_get_memory_info_by_device_and_thread_and_survives_a_reset(gpualloc):
    run, (facts, usages), (reset, after_reset) = workloads(gpualloc, "threads", "reset")
    for ordinal, info in enumerate(facts["devices"]):
        assert_equals_memory_info(usages[ordinal], info)
    held = {str(row["tid"]): row["layers"].get("tensorflow", {}).get("live_bytes") for row in usages[0]["threads"]}
    assert len(set(facts["held"].values())) == 3 and facts["held"].items() <= held.items()
    assert_equals_memory_info(after_reset[0], reset)

    (breakdown,) = usages[0]["breakdowns"]
    pool_bytes = breakdown["in_use_bytes"] + breakdown["cached_bytes"]
    assert pool_bytes + breakdown["other_libraries_bytes"] == usages[0]["layers"]["driver"]["peak_bytes"]
    assert pool_bytes >= usages[0]["layers"]["tensorflow"]["limit_bytes"]
    assert "TensorFlow took" in run.stderr


@simulated
def test_the_layer_lands_on_the_right_card_and_a_failure_names_the_limit(gpualloc):
    _, (info, usages), (facts, limited) = workloads(gpualloc, "second_card_only", "out_of_memory")
    assert [ordinal for ordinal, usage in usages.items() if "tensorflow" in usage["layers"]] == [1]
    assert_equals_memory_info(usages[1], info)

    assert limited[0]["layers"]["tensorflow"]["limit_bytes"] == facts["limit"]
    (failure,) = limited[0]["failures"]
    told = [failure[key] for key in ("layer", "requested_bytes", "live_bytes", "cause", "recovered")]
    assert told == ["tensorflow", facts["requested"], facts["current"], "limit", False]

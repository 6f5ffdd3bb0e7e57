"""Steps and phases are right, categories add up however a run ends, and finding them out harms nothing."""

import json

import pytest
from harness import environments, frameworks, programs, system
from harness.binary import MIB
from harness.checks import assert_adds_up
from harness.frameworks import simulated, versions

SCRIPT = "torch_steps.py"


def by_name(usage, key):
    return {row["name"]: row[key] for row in usage["categories"]}


def assert_categories_add_up(usage):
    counter, timeline = usage["layers"]["torch"], usage["timeline"]
    assert sum(by_name(usage, "live_bytes").values()) == counter["live_bytes"]
    assert sum(by_name(usage, "at_peak_bytes").values()) == counter["peak_bytes"]
    assert [sum(values) for values in zip(*timeline["categories"].values())] == timeline["layers"]["torch"]


@versions("torch", "torch-old")
def test_peaks_and_failures_have_their_step_phase_and_categories(gpualloc, environment):
    names = ["largest_third_step", "small_batches", "own_steps", "full_in_first_step", "failed_backward"]
    names += ["shards_in_turn"]
    # The newest PyTorch has no TorchScript compiler.
    names += ["scripted"] * (environment == "torch-old")
    run = frameworks.run(gpualloc, environment, SCRIPT, *names, "killed_in_backward", status=1)
    accounts = frameworks.accounts(run)
    usages = {name: process["devices"][0] for name, (_, process) in accounts.items()}
    killed = run.report["processes"][-1]["devices"][0]
    for usage in [*usages.values(), killed]:
        assert_categories_add_up(usage)
    assert by_name(killed, "live_bytes")["gradients"] == 3 * 4 * MIB

    exact = {name: all(by_name(usage, "exact").values()) for name, usage in usages.items()}
    assert exact == {name: name != "scripted" for name in names}

    def moment(name):
        counter = usages[name]["layers"]["torch"]
        return accounts[name][1]["steps"], counter["peak_step"], counter["peak_phase"]

    assert moment("largest_third_step") == (4, 3, "backward")
    assert moment("small_batches") == (2, 1, "optimizer")
    assert moment("shards_in_turn") == (3, 3, "backward")
    assert moment("own_steps") == (3, 2, None)

    facts, process = accounts["full_in_first_step"]
    (failure,) = usages["full_in_first_step"]["failures"]
    assert (process["steps"], failure["step"], failure["phase"]) == (None, 1, "optimizer")
    assert sum(failure["categories"].values()) == failure["live_bytes"]
    found = [failure["categories"][name] for name in ["parameters", "gradients", "optimizer"]]
    assert found == [facts["weights"], facts["weights"], facts["state"]]

    top = usages["failed_backward"]["sites"]
    (site,) = (site for site in top if site["layer"] == "torch" and site["live_bytes"] == 16 * MIB)
    assert accounts["failed_backward"][0]["error"] and site["category"] == "other"
    assert site["stack"][1]["line"] == frameworks.line_of(SCRIPT, "after the failure")
    assert site["largest"] == {"bytes": 16 * MIB, "shape": [4096, 1024], "dtype": "float32"}


@simulated
@versions("torch", "torch-old")
def test_compiling_func_transforms_and_the_profiler_behave_as_without_the_tracker(gpualloc, environment):
    command = frameworks.python(environment), frameworks.SCRIPTS / SCRIPT, "delicate"
    plain = json.loads(programs.run_untracked(gpualloc, *command).stdout)
    tracked = frameworks.run(gpualloc, environment, SCRIPT, "delicate").printed
    assert {**tracked, "pid": 0} == {**plain, "pid": 0}
    assert (tracked["graphs"], tracked["breaks"]) == (1, {}) and any(size for _, size in tracked["events"])


def test_with_an_unknown_layout_totals_stay_exact_and_categories_are_marked_as_guesses(gpualloc):
    first = programs.build("frameworks/decoy.c", "-DFIRST", shared=True, name="libfirst.so")
    second = programs.build("frameworks/decoy.c", shared=True)
    script = f'LD_PRELOAD={first}:$LD_PRELOAD:{second} exec "$@"'
    command = frameworks.python("torch"), frameworks.SCRIPTS / SCRIPT, "largest_third_step"
    run = gpualloc.run("sh", "-c", script, "-", *command, machine=frameworks.WHERE)
    usage = run.usage()
    assert usage["layers"]["torch"]["peak_bytes"] == run.printed["peak"] and run.report["complete"]
    assert_adds_up(usage, "torch")
    assert_categories_add_up(usage)
    assert not any(by_name(usage, "exact").values())
    assert by_name(usage, "at_peak_bytes")["parameters"] == 4 * 4 * MIB


@simulated
@pytest.mark.parametrize("failure", ["EINTR:when=1+2", "ENOSYS"])
def test_gradients_and_categories_are_right_where_the_kernel_will_not_copy_memory(gpualloc, failure):
    inject = "--trace=process_vm_readv", f"--inject=process_vm_readv:error={failure}"
    strace = system.program("strace"), "--follow-forks", "--seccomp-bpf", "-o", "/dev/null", *inject
    run = gpualloc.run(*strace, frameworks.python("torch"), frameworks.SCRIPTS / SCRIPT, "forward_and_backward")
    live = by_name(run.usage(), "live_bytes")
    assert live["gradients"] == run.printed["gradients"] == 4 * 4 * MIB
    # Each of the four layers saves its result.
    assert live["activations"] >= 4 * 64 * 1024 * 4 and all(by_name(run.usage(), "exact").values())


def test_without_categories_there_are_still_sites_and_steps(gpualloc):
    run = frameworks.run(gpualloc, "torch", SCRIPT, "small_batches", flags=["--no-categories"])
    assert (run.usage()["categories"], run.usage()["modules"], run.process["steps"]) == ([], [], 2)
    assert all(site["stack"] for site in run.usage()["sites"])


@simulated
@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_has_the_steps_that_it_counts_itself(gpualloc, stage):
    env = dict(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    env |= {"PYTHONPATH": str(environments.site_packages("deepspeed")), "HOME": str(gpualloc.folder)}
    command = environments.python("models"), frameworks.SCRIPTS / "deepspeed_steps.py", stage
    run = gpualloc.run(*system.only_loopback(), *command, env=env)
    assert run.printed == run.process["steps"] == 3


def test_equal_blocks_in_a_changing_order_keep_their_own_lines_modules_and_categories(gpualloc):
    run = frameworks.run(gpualloc, "torch", "torch_shuffled.py")
    usage = run.usage()
    found = {module["path"]: module["at_peak_bytes"]["temporaries"] for module in usage["modules"]}
    outside = (site for site in usage["sites"] if site["category"] == "other")
    found |= {site["stack"][0]["function"]: site["at_peak_bytes"] for site in outside}
    assert found == run.printed

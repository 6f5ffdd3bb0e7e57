"""Calls that are easy to count wrongly, or to disturb."""

import pytest
from harness.binary import MIB
from harness.checks import live_and_peak
from harness.tracking import build, run_both_ways


def case(gpualloc, name, **options):
    return run_both_ways(gpualloc, build("counting", runtime=True), name, **options)


def test_a_free_from_another_thread_and_device_goes_to_those_that_allocated(gpualloc):
    run = case(gpualloc, "freed_elsewhere")
    (thread,) = run.usage(0)["threads"]
    assert (thread["tid"], live_and_peak(thread)) == (run.process["pid"], [0, 4 * MIB])


def test_virtual_memory_needs_no_context_and_is_pinned_on_the_host(gpualloc):
    run = case(gpualloc, "no_context")
    assert [usage["ordinal"] for usage in run.process["devices"]] == [1]
    assert live_and_peak(run.process, "pinned") == [4 * MIB, 4 * MIB]


def test_odd_calls_keep_their_results_and_errno_and_only_successes_count(gpualloc):
    counter = case(gpualloc, "odd_calls").usage()["layers"]["driver"]
    assert (counter["allocs"], counter["frees"]) == (3, 2)


def test_an_address_that_passes_between_threads_keeps_exact_totals(gpualloc):
    threads = case(gpualloc, "same_address", peaks=False).usage()["threads"]
    assert sorted(live_and_peak(thread) for thread in threads) == [[size, size] for size in range(600, 608)]


def test_the_trackers_own_questions_do_not_invalidate_a_capture(gpualloc):
    (failure,) = case(gpualloc, "capture").usage()["failures"]
    assert failure["device_free_bytes"] is not None


def test_a_thread_with_a_small_stack_can_allocate(gpualloc):
    assert case(gpualloc, "small_stack").usage()["sites"][0]["stack"]


def test_memory_from_another_process_counts_only_there(gpualloc):
    exporter, importer = case(gpualloc, "exporter").report["processes"]
    assert [live_and_peak(process["devices"][0])[1] for process in (exporter, importer)] == [8 * MIB, MIB]


def test_constructors_destructors_and_exit_handlers_are_counted(gpualloc):
    library = build("lifetime", "-DLIBRARY", shared=True)
    run = run_both_ways(gpualloc, build("lifetime", "-Wl,--no-as-needed", library))
    assert run.usage()["layers"]["driver"]["allocs"] == 5


@pytest.mark.parametrize("sanitizer", ["address", "leak"])
def test_a_sanitized_program_runs_and_is_blamed_for_no_leak(gpualloc, sanitizer):
    # The threads race to set the tracker up, and only some runs have a loser.
    for _ in range(10):
        run = gpualloc.run(build("load", f"-fsanitize={sanitizer}"), "threads", 4)
        assert live_and_peak(run.usage())[0] == run.printed["driver"][0][0]
        assert "Sanitizer" not in run.stderr

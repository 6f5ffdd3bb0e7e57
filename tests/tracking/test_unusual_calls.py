"""Calls under the loader's lock, by a jump, through a second driver or at exit: each is harmless and counted."""

import shutil

import pytest
from harness import programs, system
from harness.binary import MIB
from harness.checks import assert_counted, live_and_peak
from harness.tracking import build, run_both_ways


@pytest.mark.parametrize("case", ["in_another_thread", "in_a_forked_child"])
def test_no_event_lookup_or_dlclose_waits_for_the_loaders_lock(gpualloc, case):
    run = run_both_ways(gpualloc, build("loader_lock"), case)
    assert all(site["stack"] for site in run.usage()["sites"])


def test_libraries_that_fail_to_load_do_not_disturb_the_reading_of_the_list(gpualloc):
    unresolved = build("plugin", shared=True, driver=False)
    run_both_ways(gpualloc, build("loader_lock"), "beside_failing_loads", unresolved)


@pytest.mark.parametrize("binding", [[], ["-fno-plt", "-Wl,-z,now,-z,relro"]])
def test_a_tail_call_reaches_its_own_runtime(gpualloc, binding):
    def plugin(name, number):
        runtime = build("runtime", f"-DNUMBER={number}", shared=True, driver=False, name=f"libcudart{number}.so")
        return build("tail_calls", "-DLIBRARY", "-O2", *binding, runtime, shared=True, driver=False, name=name)

    run_both_ways(gpualloc, build("tail_calls"), plugin("a.so", 1), plugin("b.so", 2), plugin("c.so", 2))


def escape(gpualloc, how, then):
    library = programs.build("tracking/escapes.cpp", "-DLIBRARY", shared=True)
    return gpualloc.run(programs.build("tracking/escapes.cpp", library, driver=True), how, then)


@pytest.mark.parametrize("how", ["jump", "throw"])
@pytest.mark.parametrize(("then", "peak"), [("level", 9), ("deeper", 9), ("nothing", 1)])
def test_counting_goes_on_after_a_call_that_never_returned_and_the_report_is_incomplete(gpualloc, how, then, peak):
    run = escape(gpualloc, how, then)
    assert live_and_peak(run.usage())[1] == peak * MIB
    assert "uncounted" in run.warnings and not run.report["complete"]


def test_a_call_that_passes_two_hooks_counts_once(gpualloc):
    run = escape(gpualloc, "stay", "deeper")
    assert live_and_peak(run.usage()) == [9 * MIB, 9 * MIB] and run.report["complete"]


@pytest.mark.parametrize("order", [1, -1])
def test_calls_through_a_thin_driver_in_front_of_the_real_one_count_once(gpualloc, order):
    thin = build("copies", "-DLIBRARY", "-Wl,-Bsymbolic", shared=True, driver=False, name="libcuda.so")
    run = gpualloc.run(build("copies", driver=False), *[thin, "libcuda.so.1"][::order])
    (usage,) = run.process["devices"]
    assert live_and_peak(usage) == [5 * MIB, 13 * MIB] and run.report["complete"]


def test_a_second_copy_of_the_driver_is_asked_about_its_own_contexts(gpualloc, tmp_path):
    copy = shutil.copy(programs.simulated_libraries() / "libcuda.so.1", tmp_path / "libcuda.so")
    run = gpualloc.run(build("copies", driver=False), "libcuda.so.1", copy)
    assert [live_and_peak(run.usage(ordinal)) for ordinal in (0, 1)] == [[MIB, 3 * MIB], [4 * MIB, 12 * MIB]]
    assert run.report["complete"]


@pytest.mark.parametrize(
    ("case", "live", "reclaimed"),
    [("reset", 0, 100), ("released", 0, 100), ("released_late", 100, 0)]
    + [("freed_late", 0, 0), ("released_then_freed_late", 0, 0)],
)
def test_a_block_is_a_leak_unless_the_program_tried_to_free_it(gpualloc, case, live, reclaimed):
    leaks = live + reclaimed > 0
    run = gpualloc.run(build("exits"), case, flags=["--max-leak", "0"], status=123 if leaks else 0)
    counter = run.usage()["layers"]["driver"]
    assert (counter["live_bytes"], counter["reclaimed_bytes"]) == (live * MIB, reclaimed * MIB)
    assert ("keep_weights" in run.stderr.partition("Never freed: 100 MiB")[2]) == leaks


def test_a_coroutine_in_the_heap_is_not_taken_for_an_unlimited_stack(gpualloc):
    run = gpualloc.run("sh", "-c", 'ulimit -s unlimited && exec "$0"', build("coroutine"))
    assert_counted(run.report, run.printed)


def test_valgrind_can_search_all_of_a_tracked_programs_memory(gpualloc):
    run = gpualloc.run(
        system.program("valgrind"), "--leak-check=summary", build("steps"), "mib=1", "print", timeout=120
    )
    assert "LEAK SUMMARY" in run.stderr
    assert_counted(run.report, run.printed)

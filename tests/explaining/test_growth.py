"""Growth is found without being asked for, and nothing else is taken for it."""

import json
import os
import signal
import sys

import pytest
from harness import frameworks, programs
from harness.binary import KIB, MIB
from harness.checks import codes
from harness.tracking import finish, hear, stats

SEEDS = int(os.environ.get("GPUALLOC_TEST_LOOPS", "100"))
SOURCE = programs.path("explaining/native.c")


def is_from(growth, marker):
    return frameworks.line_of(SOURCE, marker) in [frame["line"] for frame in growth["stack"]]


def test_generated_loops_get_their_planted_line_and_sound_ones_no_alarm(gpualloc):
    script = programs.path("explaining/torch_loops.py")
    run = gpualloc.run(frameworks.python("torch"), script, SEEDS, machine="200GiB", flags=["-q"], timeout=850)
    loops = [json.loads(line) for line in run.stdout.splitlines()]
    assert len(loops) == 2 * SEEDS
    assert [loop for loop in loops if not loop["leak"] and (loop["lines"] or loop["warned"])] == []

    def is_found(loop):
        return loop["warned"] and frameworks.line_of(script, loop["leak"]) in loop["lines"][0]

    missed = [loop for loop in loops if loop["leak"] and not is_found(loop)]
    assert len(missed) <= SEEDS // 100, missed


def test_growth_that_is_freed_at_the_end_passes_max_leak_and_breaks_max_growth(gpualloc, native):
    run = gpualloc.start_run(native, "leaks", flags=["--max-leak", "0", "--html", "page.html"])
    report = finish(gpualloc, run)
    (growth,) = report["processes"][0]["devices"][0]["growth"]
    assert is_from(growth, "leaked") and growth["layer"] == "driver" and growth["bytes_per_step"] is None
    assert (growth["grown_bytes"], growth["live_blocks"]) == (pytest.approx(300 * MIB, rel=0.01), 300)
    assert "growing" in codes(report) and report["complete"]

    line = f"native.c:{frameworks.line_of(SOURCE, 'leaked')}"
    summary = " ".join(gpualloc("report", gpualloc.report_path, "--max-growth", "310MiB").stdout.split())
    assert f"Growing: {line} keeps" in summary and "the card is full in" in summary
    assert line in gpualloc("report", gpualloc.report_path, "--max-growth", "290MiB", status=123).stderr


def test_a_running_job_shows_its_growth_and_so_does_one_that_is_killed(gpualloc, native):
    run = gpualloc.start_run(native, "leaks")
    pid = hear(run)["pid"]
    assert "Growing: native.c" in gpualloc("stats").stdout
    (seen,) = stats(gpualloc)["processes"][0]["devices"][0]["growth"]
    os.kill(pid, signal.SIGKILL)
    report = finish(gpualloc, run, status=-signal.SIGKILL)
    assert report["processes"][0]["devices"][0]["growth"] == [seen] and is_from(seen, "leaked")


def test_one_block_that_is_replaced_by_larger_ones_is_growth(gpualloc, native):
    run = gpualloc.run(native, "replaces")
    (growth,) = run.usage()["growth"]
    assert is_from(growth, "replaced") and growth["grown_bytes"] == pytest.approx(100 * MIB, rel=0.05)


def test_growth_that_begins_late_in_a_long_run_is_found(gpualloc, native):
    (growth,) = gpualloc.run(native, "leaks_late").usage()["growth"]
    assert growth["grown_bytes"] == pytest.approx(1000 * MIB, rel=0.1)


def test_pinned_memory_grows_too(gpualloc, native):
    run = gpualloc.run(native, "pins", flags=["--max-growth", "50MiB"], status=123)
    assert [growth["layer"] for growth in run.process["growth"]] == ["pinned"]


@pytest.mark.parametrize("case", ["converts_then_works", "takes_over"])
def test_loading_is_not_growth(gpualloc, native, case):
    assert gpualloc.run(native, case, flags=["--max-growth", "0"]).usage()["growth"] == []


def test_a_pile_that_may_be_a_model_raises_no_alarm_and_passes_no_gate_that_it_exceeds(gpualloc, native):
    run = gpualloc.run(native, "loads", flags=["--max-growth", "100MiB"], status=123)
    assert (run.usage()["growth_verdict"], run.usage()["growth"], run.warnings) == ("unsure", [], set())
    assert "cannot be checked" in run.stderr and "gpualloc.step()" in run.stderr
    gpualloc("report", gpualloc.report_path, "--max-growth", "201MiB")


def test_the_gate_counts_more_lines_than_have_a_history_of_their_own(gpualloc):
    program = programs.path("explaining/many_lines.py")
    run = gpualloc.run(sys.executable, program, 5000, 12, flags=["-q", "--max-growth", "3500MiB"], status=123)
    grown_bytes = sum(line["grown_bytes"] for line in run.usage()["growth"] + run.usage()["possible_growth"])
    assert run.usage()["growth_verdict"] == "growing" and grown_bytes == pytest.approx(5000 * 12 * 64 * KIB, rel=0.1)


def test_a_short_leaking_run_is_unsure_and_says_what_would_decide(gpualloc):
    program = programs.path("explaining/many_lines.py")
    run = gpualloc.run(sys.executable, program, 100, 3, flags=["--max-growth", "10MiB"], status=123)
    assert run.usage()["growth_verdict"] == "unsure" and "a longer run would decide" in run.stderr


def test_real_decoding_loading_and_serving_are_steady_and_a_leak_beside_them_is_not(play):
    sound = ["one_request", "requests", "longer_inputs", "ring_buffer", "loaded_model", "server_start", "deep_pass"]
    runs = play("torch_inference.py", [*sound, "kept_logits"], "24GiB", "models")
    assert {name: runs[name].usage["growth_verdict"] for name in sound} == dict.fromkeys(sound, "steady")
    (growth,) = runs["kept_logits"].usage["growth"]
    assert growth["bytes_per_pass"] == 16 * 64 * 1024 * 4 and "more each pass" in runs["kept_logits"].summary


LONG_RISES = ["unrolled", "one_deep_pass", "plain_functions", "converted", "accumulated", "generated"]
LEAKS = ["inference", "late_evaluation", "doubling", "no_optimizer"]


def test_one_long_rise_is_no_growth_and_a_loop_without_steps_can_have_some(play):
    runs = play("torch_rises.py", LONG_RISES + LEAKS, "24GiB")
    assert [name for name in LONG_RISES if runs[name].usage["growth"]] == []
    for name in LEAKS:
        (growth,) = runs[name].usage["growth"]
        assert runs[name].line(name) in runs[name].lines(growth["stack"]), name
    assert runs["no_optimizer"].usage["layers"]["torch"]["peak_step"] is None


@pytest.mark.parametrize("case, cause", [("leaks_until_full", "growth"), ("piles_up", "unknown")])
def test_a_native_leak_that_fills_the_card_is_named_and_freeing_cures_it(gpualloc, native, case, cause):
    run = gpualloc.run(native, case, machine="4GiB", status=1)
    assert run.usage()["failures"][-1]["cause"] == cause and "smaller" not in run.stderr
    assert "Free each block once it has been used" in run.stderr
    gpualloc.run(native, case, "cure", machine="4GiB")

import math
import mmap
import os
import shutil
import subprocess

import pytest
from harness import programs, system
from harness.binary import MIB


def place(source, marker):
    path = programs.path(source)
    (line,) = (number for number, text in enumerate(path.read_text().splitlines(), 1) if f"/* {marker} */" in text)
    return str(path), line


def leaked(run):
    """The frames of the one site that still holds memory."""
    (site,) = (site for site in run.usage()["sites"] if site["live_bytes"])
    assert (site["live_bytes"], site["at_peak_bytes"], site["allocs"]) == (15 * MIB, 0, 3)
    return [(frame["function"], frame["file"], frame["line"]) for frame in site["stack"]]


# On aarch64 this signs return addresses and marks where a jump may land.
HARDENED = "-mbranch-protection=standard" if "QEMU_LD_PREFIX" in os.environ else "-fcf-protection"


@pytest.mark.parametrize(
    "flags", [["-O0"], ["-O2"], ["-O2", "-no-pie", "-fno-plt", "-gz"], ["-O2", HARDENED]], ids=" ".join
)
def test_a_leak_in_c_is_reported_with_its_function_and_line(gpualloc, flags):
    source = "sites/leak.c"
    run = gpualloc.run(programs.build(source, *flags, runtime=True))
    assert leaked(run) == [
        ("device_buffer", *place(source, "the call")),
        ("load_batch", *place(source, "the leak")),
        ("main", *place(source, "the loop")),
    ]
    assert f"leak.c:{place(source, 'the call')[1]}" in run.stderr.partition("freed")[2]


def test_cpp_names_are_demangled(gpualloc, tmp_path):
    (tmp_path / "leak.cpp").write_text(f'#include "{programs.path("sites/leak.c")}"')
    run = gpualloc.run(programs.build(str(tmp_path / "leak.cpp"), runtime=True))
    assert ("model::load_batch", *place("sites/leak.c", "the leak")) in leaked(run)


def test_a_leak_in_rust_is_reported_with_its_function_and_line(gpualloc, tmp_path):
    source, program = "sites/leak.rs", tmp_path / "leak"
    rustc = [system.program("rustc"), "--edition=2024", "-g", "-L", programs.simulated_libraries(), "-o", program]
    subprocess.run([*rustc, programs.path(source)], check=True, timeout=300)
    run = gpualloc.run(program)
    expected = [("leak::load_batch", *place(source, "the call")), ("leak::main", *place(source, "the leak"))]
    assert leaked(run)[:2] == expected
    assert "leak::load_batch" in run.stderr.partition("freed")[2]


def test_without_debug_information_functions_are_still_named(gpualloc):
    run = gpualloc.run(programs.build("sites/leak.c", "-O2", "-g0", runtime=True))
    assert leaked(run) == [("load_batch", None, None), ("main", None, None)]


def test_no_stacks_keeps_the_library(gpualloc):
    run = gpualloc.run(programs.build("sites/leak.c", "-O2", runtime=True), flags=["--no-stacks"])
    assert [(site["library"], site["stack"], site["allocs"]) for site in run.usage()["sites"]] == [("leak", [], 4)]


def churn(gpualloc, program, events):
    job = gpualloc.start_run(program, events)
    assert job.stdout.readline() == "done\n"
    return job


def test_a_program_that_is_rebuilt_while_it_runs_gets_no_wrong_names(gpualloc, tmp_path):
    program = shutil.copy(programs.build("sites/churn.c", driver=True), tmp_path)
    job = churn(gpualloc, program, 4)
    os.replace(shutil.copy(programs.build("sites/leak.c", "-O2", runtime=True), tmp_path), program)
    job.communicate(timeout=60)
    sites = gpualloc.report()["processes"][0]["devices"][0]["sites"]
    assert {(frame["library"], frame["function"]) for site in sites for frame in site["stack"]} == {("churn", None)}


def test_a_hundred_million_events_need_no_more_room_than_a_million(gpualloc):
    rooms = []
    for events in (1_000_000, 100_000_000):
        job = churn(gpualloc, programs.build("sites/churn.c", driver=True), events)
        # In pages, as shared memory counts. On a disk, st_blocks also has the file system's own records.
        files = (gpualloc.folder / "state").glob("job-*/*")
        rooms.append(sum(math.ceil(file.stat().st_size / mmap.PAGESIZE) for file in files))
        job.communicate(timeout=60)
        (usage,) = gpualloc.report()["processes"][0]["devices"]
        assert usage["layers"]["driver"]["allocs"] + usage["layers"]["driver"]["frees"] == events
        assert len(usage["sites"]) == 2 and len(usage["timeline"]["layers"]["driver"]) <= 1024
    assert rooms[0] == rooms[1] > 0


def test_sites_behind_a_static_runtime_are_named_after_the_programs_functions(gpualloc):
    run = gpualloc.run(programs.build("sites/static_runtime.c", "-O0", "-g0", driver=True))
    sites = [(site["library"], site["stack"][0]["function"], site["live_bytes"]) for site in run.usage()["sites"]]
    assert sites == [("static_runtime", "load_weights", 300 * MIB), ("static_runtime", "make_scratch", 20 * MIB)]
    assert "load_weights" in run.stderr and "libcudart_static" not in run.stderr


def test_the_trackers_own_frames_are_left_out_where_one_hook_runs_inside_another(gpualloc):
    plugin = programs.build("sites/unloaded.c", "-DPLUGIN", shared=True, driver=True)
    run = gpualloc.run(programs.build("sites/unloaded.c", driver=True), plugin)
    (site,) = run.usage()["sites"]
    assert (site["stack"][0]["function"], site["stack"][-1]["function"]) == ("save_state", "main")
    assert programs.TRACKER not in [frame["library"] for frame in site["stack"]]

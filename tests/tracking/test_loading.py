"""Lookups give what they would without the tracker, and the tracker gets into a program or says that it did not."""

import json
import os
import shutil

import pytest
from harness import system
from harness.binary import BINARY, MACHINE, MIB
from harness.checks import assert_counted, live_and_peak
from harness.tracking import build, plugin, run_both_ways


def same_lookups(gpualloc, *arguments, flags=(), machine=None):
    program = build("lookups", *flags, driver=False)
    run = gpualloc.run(program, *arguments, machine=machine)
    env = {"LD_LIBRARY_PATH": gpualloc.run("printenv", "LD_LIBRARY_PATH").stdout.strip()} if machine else {}
    assert run.stdout == gpualloc(*arguments, binary=program, env=env).stdout
    return run


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_chain_of_rtld_next_lookups_is_unchanged(gpualloc, level):
    second = build("chain", level, "-DNUMBER=2", shared=True, driver=False, name="libsecond.so")
    first = build("chain", level, "-DNUMBER=1", "-Wl,--no-as-needed", second, shared=True, driver=False)
    assert "finds its own: 1" in same_lookups(gpualloc, "next", first, flags=[level]).stdout


def test_names_like_the_drivers_belong_to_the_library_that_is_asked(gpualloc):
    run = same_lookups(gpualloc, "lookalikes", build("lookalike", shared=True, driver=False), machine=MACHINE)
    assert run.stdout.count("liblookalike.so") == 4
    assert run.report["complete"]


def test_a_probe_for_cuda_fails_where_there_is_none(gpualloc):
    lines = same_lookups(gpualloc, "absent").stdout.splitlines()
    assert len(lines) == 15 and all("nothing, error 1" in line for line in lines)


def test_an_unknown_variant_is_passed_through_and_makes_the_report_incomplete(gpualloc):
    driver = build("lookalike", "-Wl,-Bsymbolic", shared=True, driver=False, name="libcuda.so.1")
    run = same_lookups(gpualloc, "unknown_variant", driver)
    assert "it returns 9" in run.stdout and "cuMemCreate: nothing, error 1" in run.stdout
    assert "unknown-function" in run.warnings and not run.report["complete"]


def test_a_program_without_cuda_runs_and_is_said_to_have_used_none(gpualloc):
    run = gpualloc.run("sh", "-c", "echo ok", machine=None)
    assert (run.stdout, run.warnings) == ("ok\n", {"no-cuda-activity"})
    assert "no cuda use" in run.stderr.lower()


def plugins(gpualloc, case, **options):
    return run_both_ways(gpualloc, build("plugins"), case, plugin(1), plugin(2), **options)


def test_each_caller_reaches_its_own_runtime_and_is_counted_though_the_driver_is_reached_unseen(gpualloc):
    libraries = plugins(gpualloc, "side_by_side").usage()["libraries"]
    assert {row["name"]: row["live_bytes"] for row in libraries} == {"libplugin1.so": 2 * MIB, "libplugin2.so": 4 * MIB}


@pytest.mark.parametrize(("case", "rounds"), [("unloading", [200]), ("unloading_beside_a_namespace", [20, 20])])
def test_libraries_that_come_and_go_are_each_charged_their_own(gpualloc, case, rounds):
    held = {row["name"]: row["live_bytes"] for row in plugins(gpualloc, case, peaks=False).usage()["libraries"]}
    for number in (1, 2):
        assert held[f"libplugin{number}.so"] == sum(sum(range(999 + number, 1000 + count, 2)) for count in rounds)


@pytest.mark.parametrize("name", ["with space", "with:colon"])
def test_awkward_install_and_cache_paths_work(gpualloc, tmp_path, name):
    (tmp_path / name).mkdir()
    env = {"XDG_CACHE_HOME": str(tmp_path / name), "GPUALLOC_DIR": str(tmp_path / name / "state,1")}
    run = gpualloc.run(build("steps"), "mib=1", "print", env=env, binary=shutil.copy(BINARY, tmp_path / name))
    assert_counted(run.report, run.printed)


def test_the_users_own_preload_still_loads(gpualloc):
    preload = build("lookalike", "-DcuMemAlloc_v2=other", "-DcuGetProcAddress_v2=another", shared=True, driver=False)
    run = gpualloc.run(build("steps"), "mib=1", "exec", "cat", "/proc/self/maps", env={"LD_PRELOAD": str(preload)})
    assert str(preload) in run.stdout
    assert live_and_peak(run.usage()) == [MIB, MIB]


@pytest.mark.parametrize("option", ["noexec", "ro"])
def test_a_cache_that_cannot_hold_libraries_is_passed_over(gpualloc, tmp_path, on_own_mount, option):
    unshare, *arguments = on_own_mount(tmp_path / "cache", option)
    arguments += gpualloc.run_arguments([build("steps"), "mib=1"])
    gpualloc(*arguments, binary=unshare, env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert live_and_peak(gpualloc.report()["devices"][0])[1] == MIB


def test_a_static_command_runs_with_a_warning(gpualloc):
    run = gpualloc.run(build("layouts", "-static", driver=False), machine=None)
    assert "not-injected" in run.warnings and not run.report["complete"]


def test_a_setgid_command_runs_with_a_warning(gpualloc, tmp_path):
    others = [65534] if os.geteuid() == 0 else [group for group in os.getgroups() if group != os.getgid()]
    if not others:
        pytest.skip("this user has no second group")
    command = shutil.copy(system.program("echo"), tmp_path)
    os.chown(command, -1, others[0])
    os.chmod(command, 0o2710)
    run = gpualloc.run(command, "ok", machine=None)
    assert run.stdout == "ok\n" and "not-injected" in run.warnings


def test_a_nested_run_counts_each_event_once_in_both_reports(gpualloc, tmp_path):
    inner = [BINARY, "run", "-o", "inner.json", "--", build("steps"), "mib=2", "mib=3", "free", "print"]
    run = gpualloc.run(build("steps"), "mib=1", "exec", *inner)
    inner = json.loads((tmp_path / "inner.json").read_text())
    for report, processes in [(run.report, 2), (inner, 1)]:
        assert_counted(report, run.printed)
        assert len(report["processes"]) == processes
        assert live_and_peak(report["devices"][0]) == [0, 5 * MIB]

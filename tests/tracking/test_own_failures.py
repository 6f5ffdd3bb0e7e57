"""gpualloc's own limits, files and faults do not change what happens to the program."""

import contextlib
import json
import os
import resource
import signal
import socket
import sys
from pathlib import Path

import pytest
from harness import programs
from harness.binary import MIB
from harness.checks import assert_counted, codes, live_and_peak
from harness.processes import eventually
from harness.tracking import build, finish, hear, resume, stats

FAILED, GATE_BROKEN = 125, 123


def limit(kind, soft, hard):
    return lambda: resource.setrlimit(kind, (soft, hard))


def use_cpu_time(gpualloc, run, until):
    """Asks the run for its report, which takes its CPU time and none of the program's, until `until()` holds."""
    (path,) = (gpualloc.folder / "state").glob("job-*/socket")
    folder = os.open(path.parent, os.O_RDONLY)
    while run.poll() is None and not until():
        with socket.socket(socket.AF_UNIX) as line, contextlib.suppress(ConnectionError):
            line.connect(f"/proc/self/fd/{folder}/socket")
            line.sendall(b"\1")
            line.makefile("rb").read()
    os.close(folder)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def only_waits(run):
    return Path(f"/proc/{run.pid}/cmdline").read_bytes().startswith(b"gpualloc-wait")


def test_gpuallocs_own_soft_cpu_limit_is_not_the_programs(gpualloc):
    soft_limit = limit(resource.RLIMIT_CPU, 1, resource.RLIM_INFINITY)
    run = gpualloc.start_run(build("steps"), "mib=1", "check", preexec_fn=soft_limit)
    count = hear(run)
    assert resource.prlimit(count["pid"], resource.RLIMIT_CPU)[0] == 1
    use_cpu_time(gpualloc, run, until=lambda: cpu_seconds(run.pid) > 1.2)
    assert_counted(finish(gpualloc, run), count)


def test_near_its_hard_cpu_limit_gpualloc_only_waits(gpualloc):
    run = gpualloc.start_run(build("steps"), "check", "exit=7", preexec_fn=limit(resource.RLIMIT_CPU, 1, 1))
    hear(run)
    use_cpu_time(gpualloc, run, until=lambda: only_waits(run))
    assert "tracking has ended" in run.communicate(timeout=60)[1]
    assert run.returncode == 7


@pytest.mark.parametrize("fault", [signal.SIGSEGV, signal.SIGBUS])
def test_after_a_crash_signals_are_still_passed_on_and_the_run_fails(gpualloc, fault):
    run = gpualloc.start_run(build("signals"))
    run.stdout.readline()
    stats(gpualloc)
    run.send_signal(fault)
    while "tracking has ended" not in (line := run.stderr.readline()):
        assert line
    for number in signal.SIGTERM, signal.SIGRTMAX:
        run.send_signal(number)
        assert int(run.stdout.readline()) == number
    assert run.wait(timeout=60) == FAILED


def test_a_failed_allocation_does_not_end_the_run_before_the_program(gpualloc):
    script = 'echo; read _; "$0" sites 16000; read _; exit 7'
    run = gpualloc.start_run("sh", "-c", script, build("load"))
    run.stdout.readline()
    stats(gpualloc)
    # Enough for a new image, and far too little for the stacks of so many sites.
    resource.prlimit(run.pid, resource.RLIMIT_DATA, (6 * MIB, 6 * MIB))
    resume(run)
    eventually(lambda: only_waits(run))
    stderr = run.communicate(timeout=60)[1]
    assert "memory allocation of" in stderr and "tracking has ended" in stderr
    assert run.returncode == 7


def test_without_threads_the_program_runs_and_is_counted(gpualloc):
    # Only a simulated run needs a thread, to read from the Hub for its program.
    run = gpualloc.run(build("steps"), "mib=1", "print", flags=["--network"], env={"RUST_MIN_STACK": str(1 << 60)})
    assert_counted(run.report, run.printed)


def test_stats_are_served_again_after_descriptors_ran_out(gpualloc):
    run = gpualloc.start_run(build("steps"), "mib=1", "check")
    hear(run)
    stats(gpualloc)
    usual = resource.prlimit(run.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(run.pid, resource.RLIMIT_NOFILE, (0, usual[1]))
    # The `accept` that is waiting has its descriptor already. The one after it fails.
    stats(gpualloc)
    resource.prlimit(run.pid, resource.RLIMIT_NOFILE, usual)
    assert "unattended" not in codes(stats(gpualloc))


def test_with_a_cold_cache_and_a_limit_on_file_size_the_program_runs_untracked(gpualloc, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    small = limit(resource.RLIMIT_FSIZE, 50_000, 50_000)
    run = gpualloc.run("grep", "SigIgn", "/proc/self/status", machine=None, env=env, preexec_fn=small)
    assert run.stdout == gpualloc("SigIgn", "/proc/self/status", binary="grep").stdout
    # A fallback folder may hold the library already.
    assert run.report["complete"] or "the program is not tracked" in run.stderr


def test_each_pipe_ends_when_the_program_closes_it(gpualloc):
    (extra, extra_end), (gate_end, gate) = os.pipe(), os.pipe()
    script = f"import os; [os.close(n) for n in (0, 1, {extra_end})]; os.read({gate_end}, 1)"
    run = gpualloc.start_run(sys.executable, "-c", script, pass_fds=[extra_end, gate_end])
    os.close(extra_end)
    os.close(gate_end)
    assert run.stdout.read() == "" and os.read(extra, 1) == b""
    with pytest.raises(BrokenPipeError):
        # A write that is under way when the last reader closes gives its length so far, and only the next fails.
        for _ in range(2):
            os.write(run.stdin.fileno(), bytes(MIB))
    assert run.poll() is None
    os.close(gate)
    os.close(extra)
    assert run.wait(timeout=60) == 0


def test_a_sanitized_program_starts_when_a_script_sets_its_own_options(gpualloc):
    program = build("steps", "-fsanitize=address")
    run = gpualloc.run("env", "ASAN_OPTIONS=detect_leaks=0", program, "mib=1", "print")
    assert_counted(run.report, run.printed)


@pytest.mark.parametrize("whole_folder", [False, True], ids=["the file", "its folder"])
def test_a_deleted_library_is_put_back_and_no_budget_passes(gpualloc, tmp_path, whole_folder):
    script = 'echo; read _; exec "$0" mib=3'
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    run = gpualloc.start_run("sh", "-c", script, build("steps"), flags=["--budget", "1GiB"], env=env)
    run.stdout.readline()
    (library,) = (tmp_path / "cache").rglob(programs.TRACKER)
    library.parent.rename(tmp_path / "gone") if whole_folder else library.unlink()
    eventually(library.exists)
    report = finish(gpualloc, run, status=GATE_BROKEN)
    assert "not-injected" in codes(report) and not report["complete"]
    assert live_and_peak(report["devices"][0])[1] == 3 * MIB


def test_runs_that_unpack_the_library_at_once_are_all_complete(gpualloc, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    runs = [gpualloc.start("run", "-q", "-o", "-", "--", "cat", env=env) for _ in range(8)]
    assert all(json.loads(run.communicate(timeout=60)[0])["complete"] for run in runs)

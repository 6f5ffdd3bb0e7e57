"""Whatever happens to the live state, the program runs on, and the report says what it missed."""

import json
import os
import random
import shutil
import signal

import pytest
from harness.binary import MIB
from harness.checks import assert_counted, codes, live_and_peak
from harness.processes import eventually, state_of
from harness.tracking import build, finish, hear, resume, stats


def job_folders(gpualloc):
    return sorted((gpualloc.folder / "state").glob("job-*"))


def test_leftovers_junk_and_links_are_neither_trusted_nor_followed(gpualloc, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "precious").write_text("kept")
    state = tmp_path / "state"
    names = [state / f"job-{digit * 32}" for digit in "0123"]
    names[0].mkdir(parents=True)
    (names[0] / "job.json").write_text('{"run_id": ')
    (names[0] / "process-1").write_bytes(b"gpualloc" * 3)
    (names[0] / "process-2").symlink_to(outside / "precious")
    os.mkfifo(names[0] / "process-3")
    names[1].symlink_to(outside)
    names[2].write_text("junk")
    os.mkfifo(names[3])
    if os.geteuid() == 0:
        os.chown(shutil.copytree(outside, state / f"job-{'4' * 32}"), 65534, 65534)

    run = gpualloc.start_run(build("steps"), "mib=1", "check")
    count = hear(run)
    assert_counted(stats(gpualloc), count)
    assert live_and_peak(finish(gpualloc, run)["devices"][0]) == [0, MIB]
    assert [path.read_text() for path in outside.iterdir()] == ["kept"]


@pytest.mark.parametrize("kib", [16, 96, 320])
def test_a_full_state_folder_makes_the_report_incomplete(gpualloc, tmp_path, on_own_mount, kib):
    # The simulated machine keeps its own files elsewhere.
    command = [*on_own_mount(tmp_path / "small", f"size={kib}k"), "run", "-o", "inner.json", "--"]
    steps = [build("steps"), "mib=1", "managed=1", "device=1", "mib=1", "print"]
    outer = ["env", "-u", "GPUALLOC_JOB", f"GPUALLOC_DIR={tmp_path / 'small'}"]
    run = gpualloc.run(*outer, *command, *steps)
    report = json.loads((tmp_path / "inner.json").read_text())
    assert run.printed["driver"] == [[MIB, MIB]] * 2
    assert "state-unavailable" in codes(report) and not report["complete"]


@pytest.mark.parametrize("kib", [0, 100])
def test_a_limit_on_file_size_does_not_kill_the_program(gpualloc, kib):
    gpualloc.run(build("steps"))
    run = gpualloc.run("bash", "-c", f'ulimit -f {kib}; exec "$0" mib=1 print', build("steps"))
    assert run.printed["driver"][0] == [MIB, MIB]
    assert "state-unavailable" in run.warnings and not run.report["complete"]


def test_a_program_runs_on_when_its_state_is_deleted(gpualloc):
    steps = build("steps")
    run = gpualloc.start_run(steps, "mib=1", "check", "mib=2", "device=1", "mib=1", "exec", steps, "mib=1")
    hear(run)
    stats(gpualloc)
    shutil.rmtree(*job_folders(gpualloc))
    report = finish(gpualloc, run)
    assert "state-unavailable" in codes(report) and not report["complete"]
    assert live_and_peak(report["processes"][0]["devices"][0]) == [3 * MIB, 3 * MIB]


def test_closing_every_descriptor_and_changing_folder_loses_nothing(gpualloc):
    steps = ["mib=1", "close", "chdir", "device=1", "mib=2", "managed=1", "check"]
    run = gpualloc.start_run(build("steps"), *steps, env={"GPUALLOC_DIR": "state"})
    count = hear(run)
    report = stats(gpualloc)
    assert_counted(report, count)
    assert report["processes"][0]["running"]


def test_a_program_outlives_a_killed_gpualloc_and_the_next_run_clears_up(gpualloc):
    run = gpualloc.start_run(build("steps"), "mib=1", "check", "device=1", "mib=2", "check")
    hear(run)
    run.kill()
    run.wait()
    gpualloc.run("true")
    resume(run)
    count = hear(run)
    report = stats(gpualloc)
    assert codes(report) == {"unattended"}
    assert_counted({**report, "complete": True}, count)
    resume(run)
    eventually(lambda: state_of(count["pid"]) == "Z")
    gpualloc.run("true")
    assert job_folders(gpualloc) == []


def test_a_stopped_gpualloc_holds_up_neither_the_program_nor_stats(gpualloc):
    run = gpualloc.start_run(build("steps"), "check", "mib=1", "check")
    hear(run)
    run.send_signal(signal.SIGSTOP)
    eventually(lambda: state_of(run.pid) == "T")
    resume(run)
    count = hear(run)
    assert_counted({**stats(gpualloc), "complete": True}, count)


def test_random_bytes_in_a_stats_file_never_crash_or_hang_gpualloc(gpualloc):
    run = gpualloc.start_run(
        build("steps"), "mib=1", "managed=1", "device=1", "mib=2", "check", "_exit=0", flags=["--html", "page.html"]
    )
    hear(run)
    (folder,) = job_folders(gpualloc)
    chance = random.Random(1)
    seen = set()
    for path in [*folder.glob("device-*"), *folder.glob("process-*")]:
        original = path.read_bytes()
        used = [at for at in range(0, len(original), 8) if any(original[at : at + 8])]
        with open(path, "r+b", buffering=0) as file:
            for _ in range(30 if path.name.startswith("process") else 2):
                os.pwrite(file.fileno(), original, 0)
                for at in chance.choices(used, k=chance.choice([1, 4, 16])):
                    os.pwrite(file.fileno(), chance.choice([b"\xff" * 8, chance.randbytes(8), chance.randbytes(1)]), at)
                seen |= codes(stats(gpualloc))
                gpualloc("stats")
    assert "state-damaged" in seen and "unattended" not in seen
    assert finish(gpualloc, run)["exit"]["code"] == 0

import json
import os
import socket
from pathlib import Path

import jsonschema
import pytest
from harness import programs
from harness.cache import ROOT
from harness.processes import eventually


def holder(gpualloc, *flags):
    """A job that holds 1 MiB until its input ends."""
    job = gpualloc.start_run(programs.build("frameworks/neighbour.c", driver=True), 1 << 20, flags=flags)
    job.stdout.readline()
    return job


def test_a_command_that_never_uses_cuda_runs_as_usual(gpualloc):
    run = gpualloc.run("sh", "-c", 'echo "$0"; exit 3', "--quiet", machine=None, status=3)
    assert run.stdout == "--quiet\n"
    assert len(run.stderr.splitlines()) == 1 and "no CUDA use was seen" in run.stderr
    assert (run.warnings, run.report["complete"], run.report["devices"]) == ({"no-cuda-activity"}, True, [])


def test_the_two_dashes_can_be_left_out(gpualloc):
    assert gpualloc("run", "-q", "echo", "-o", "x").stdout == "-o x\n"


@pytest.mark.parametrize(
    "arguments, status, cause",
    [
        ([], 2, "COMMAND"),
        (["--no-such-flag", "--", "touch", "ran"], 2, "--no-such-flag"),
        (["--simulate", "8000", "--", "touch", "ran"], 2, "8000MiB"),
        (["-o", "%x.json", "--", "touch", "ran"], 2, "after %"),
        (["-o", "same", "--html", "./same", "--", "touch", "ran"], 2, "same file"),
        (["-o", "missing/run.json", "--", "touch", "ran"], 125, "does not exist"),
        (["--html", ".", "--", "touch", "ran"], 125, "is a folder"),
        (["--", "no-such-command"], 127, "command not found"),
        (["--", "touch ran"], 127, "separate words"),
        (["--", "train.py"], 127, "python train.py"),
        (["--", "./train.py"], 126, "not executable"),
        (["--", "/"], 126, "it is a folder"),
        (["--", "./orphan"], 127, "interpreter"),
    ],
)
def test_a_mistake_gets_one_line_and_its_status_before_anything_starts(gpualloc, tmp_path, arguments, status, cause):
    (tmp_path / "train.py").touch()
    (tmp_path / "orphan").write_text("#!/no/such/shell\ntouch ran")
    (tmp_path / "orphan").chmod(0o755)
    (line,) = gpualloc("run", *arguments, status=status).stderr.splitlines()
    assert cause in line
    assert not (tmp_path / "ran").exists() and not list(tmp_path.glob("state/job-*"))


def test_the_summary_is_printed_even_if_the_report_cannot_be_written(gpualloc, tmp_path):
    (tmp_path / "out").mkdir()
    stderr = gpualloc("run", "-o", "out/run.json", "--", "rmdir", "out", status=125).stderr
    assert "exited 0" in stderr and "cannot write out/run.json" in stderr


def test_quiet_leaves_only_the_warning_about_simulation(gpualloc):
    assert gpualloc("run", "-q", "--", "true").stderr == ""
    (line,) = gpualloc("run", "-q", "--simulate", "8GiB", "--", "true").stderr.splitlines()
    assert "kernels compute nothing" in line


def test_patterns_name_the_files(gpualloc, tmp_path):
    env = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "5"}
    job = gpualloc.start("run", "-o", "%h-%p-%j-%r-%%.json", "--html", "%r.html", "--", "true", env=env)
    assert job.wait(60) == 0
    assert (tmp_path / f"{socket.gethostname()}-{job.pid}-77-5-%.json").exists() and (tmp_path / "5.html").exists()


def test_a_pipe_gets_the_report_once_after_the_programs_own_output(gpualloc):
    said, report = gpualloc("run", "-o", "/dev/stdout", "--", "echo", "hello").stdout.split("\n", 1)
    assert (said, json.loads(report)["exit"]["code"]) == ("hello", 0)


def test_the_report_is_saved_while_the_job_runs_and_follows_the_schema(gpualloc):
    job = holder(gpualloc)
    eventually(gpualloc.report_path.exists)
    early = gpualloc.report()
    job.communicate(timeout=60)
    assert early["exit"] is None and early["devices"][0]["layers"]["driver"]["live_bytes"] == 1 << 20
    assert gpualloc.report()["devices"][0]["layers"]["driver"]["live_bytes"] == 0
    for report in (early, gpualloc.report()):
        jsonschema.validate(report, json.loads((ROOT / "docs" / "report.schema.json").read_text()))


def test_stats_finds_a_job_by_any_of_its_processes(gpualloc, tmp_path):
    assert "no tracked job" in gpualloc("stats").stdout and gpualloc("stats", "--json").stdout == "[]\n"
    first, second = holder(gpualloc), holder(gpualloc, "--no-stacks")
    reports = json.loads(gpualloc("stats", "--json").stdout)
    assert len(reports) == 2 and gpualloc("stats").stdout.count("taken from the driver") == 2
    for pid in (second.pid, reports[1]["processes"][0]["pid"]):
        assert [report["run_id"] for report in json.loads(gpualloc("stats", pid, "--json").stdout)] == [
            reports[1]["run_id"]
        ]

    assert str(first.pid) in gpualloc("stats", "-o", "now.json", status=2).stderr
    gpualloc("stats", first.pid, "-o", "now.json")
    assert json.loads((tmp_path / "now.json").read_text())["run_id"] == reports[0]["run_id"]
    assert "not part of a tracked job" in gpualloc("stats", os.getpid(), status=125).stderr


def test_host_memory_is_the_kernels_figure(gpualloc):
    holder(gpualloc)
    (process,) = json.loads(gpualloc("stats", "--json").stdout)[0]["processes"]
    status = dict(line.split(":") for line in Path(f"/proc/{process['pid']}/status").read_text().splitlines())
    expected = [int(status[key].split()[0]) * 1024 for key in ("VmRSS", "VmHWM")]
    assert [process["rss_bytes"], process["peak_rss_bytes"]] == pytest.approx(expected, abs=256 << 10)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_flags(gpualloc, shell):
    assert "no-stacks" in gpualloc("completions", shell).stdout

"""Whether a program outlived a failure is told by what it did, and no gate passes a run that had one."""

import json

from harness import frameworks, programs
from harness.processes import eventually, read_line

SCRIPT = programs.path("explaining/torch_endings.py")


def test_a_slow_clean_up_that_allocates_is_no_survival(gpualloc):
    job = gpualloc.start_run(frameworks.python("torch"), SCRIPT, "cleans_up", machine="8GiB")
    read_line(job.stdout)

    def has_lingered():
        (report,) = json.loads(gpualloc("stats", "--json").stdout)
        return report["duration_s"] > report["processes"][0]["devices"][0]["failures"][-1]["at_s"] + 2

    eventually(has_lingered)
    summary = job.communicate("\n", timeout=120)[1]
    assert job.returncode == 1 and "survived" not in summary and "Likely cause: size" in summary


def test_a_program_that_trains_on_has_survived_whatever_ends_it(gpualloc):
    run = gpualloc.run(frameworks.python("torch"), SCRIPT, "trains_on", machine="8GiB", status=1)
    assert "which the program survived" in run.stderr and "Likely cause" not in run.stderr


def test_a_death_behind_a_pipe_is_no_survival_and_passes_no_gate(gpualloc, native):
    command = ["sh", "-c", f"{native} two_large | cat"]
    gates = ["--budget", "1T", "--max-leak", "1T", "--max-growth", "1T"]
    gpualloc.run(*command, machine="8GiB", flags=gates)
    fitted = gpualloc.report_path.rename(gpualloc.folder / "fitted.json")
    run = gpualloc.run(*command, machine="4GiB", flags=gates, status=123)
    assert run.stderr.count("cannot be checked: the run ran out of memory") == 3
    assert "survived" not in run.stderr and "Likely cause: size" in run.stderr

    for name, pair in ("new", [fitted, gpualloc.report_path]), ("old", [gpualloc.report_path, fitted]):
        diff = gpualloc("diff", *pair, "--max-growth", "5%", status=123)
        assert f"cannot be checked: the {name} run ran out of memory" in diff.stderr and "Out of memory" in diff.stdout
        shown = json.loads(gpualloc("diff", *pair, "--json").stdout)["out_of_memory"]
        assert shown == {"old": name == "old", "new": name == "new"}

"""Builds the programs of tests/tracking/programs, and takes them from one check to the next."""

import json

from harness import programs
from harness.checks import assert_counted
from harness.processes import eventually


def build(source, *flags, driver=True, **options):
    return programs.build(f"tracking/{source}.c", *flags, driver=driver, **options)


def plugin(number, *flags):
    """A library that is linked to a CUDA runtime of its own, which marks each call with `number`."""
    # The builds differ in size, so that an address which was right for one is wrong for the other.
    padding = f"-falign-functions={64 * number**4}"
    runtime = build("runtime", f"-DNUMBER={number}", padding, shared=True, driver=False, name=f"libcudart{number}.so")
    return build("plugin", runtime, *flags, shared=True, driver=False, name=f"libplugin{number}.so")


def script(text):
    """A shell command in which `$0` is the program that takes steps."""
    return ["bash", "-c", text, build("steps")]


def hear(process):
    """What the program printed at its next check."""
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def resume(process):
    process.stdin.write("\n")
    process.stdin.flush()


def finish(gpualloc, process, status=0):
    """Lets a run go past all its checks, and gives its report."""
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == status, stdout + stderr
    return gpualloc.report()


def stats(gpualloc):
    (report,) = json.loads(gpualloc("stats", "--json").stdout)
    return report


def sampled_stats(gpualloc):
    """The first report for which NVML has been read. `stats` does not wait long for NVML to start."""

    def sampled():
        report = stats(gpualloc)
        return any(device["nvml_index"] is not None for device in report["devices"]) and report

    return eventually(sampled)


def run_both_ways(gpualloc, program, *arguments, peaks=True, **options):
    """Runs a program that ends by printing its count. All else that it prints is the same without the tracker."""
    plain = programs.run_untracked(gpualloc, program, *arguments, **options)
    run = gpualloc.run(program, *arguments, **options)
    assert run.stdout.splitlines()[:-1] == plain.stdout.splitlines()[:-1]
    assert_counted(run.report, run.printed, peaks)
    return run

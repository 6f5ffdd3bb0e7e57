import pytest
from harness import conda, programs

SCRIPT = programs.path("sites/python_stacks.py")
MOST_FRAMES = 128


def run_on(gpualloc, version):
    run = gpualloc.run(conda.python(version), SCRIPT)
    assert run.usage()["layers"]["driver"]["live_bytes"] == sum(map(int, run.printed["stacks"]))
    assert run.report["complete"]
    return run


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
def test_every_stack_and_thread_name_is_the_one_that_python_gives(gpualloc, version):
    run = run_on(gpualloc, version)
    recorded = {
        str(site["live_bytes"]): [[frame["function"], frame["file"], frame["line"]] for frame in site["stack"]]
        for site in run.usage()["sites"]
    }
    assert recorded == {size: stack[:MOST_FRAMES] for size, stack in run.printed["stacks"].items()}
    assert [thread["name"] for thread in run.usage()["threads"]][1:] == run.printed["threads"]
    assert not run.warnings


@pytest.mark.parametrize("version", ["3.8", "3.14t"])
def test_an_unknown_or_free_threaded_python_runs_unharmed_with_native_stacks(gpualloc, version):
    run = run_on(gpualloc, version)
    assert run.warnings == {"unknown-python"}
    frames = [frame for site in run.usage()["sites"] for frame in site["stack"]]
    assert frames and all(frame["library"] for frame in frames)

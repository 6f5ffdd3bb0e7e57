import shutil
import sys

import pytest
from harness import frameworks, programs
from harness.frameworks import simulated
from harness.processes import read_line

pytestmark = simulated

LOAD = "import ctypes, sys; library = ctypes.CDLL(sys.argv[1]); assert library.start() == 0\n"
UNWRAPPED = """
library.GetPjrtApi.restype = ctypes.c_void_p
assert library.GetPjrtApi() == ctypes.addressof(ctypes.c_char.in_dll(library, "table"))
"""
FUTURES = {
    "torch": ("libc10_cuda.so", ""),
    "jax": ("xla_cuda_plugin.so", UNWRAPPED),
    "tensorflow": ("libtensorflow_framework.so.2", "assert library.allocate() == 0"),
}


@pytest.mark.parametrize("layer", FUTURES)
def test_a_framework_from_the_future_runs_unharmed_and_the_report_says_what_is_missing(gpualloc, layer):
    name, use = FUTURES[layer]
    library = programs.build("frameworks/future.c", shared=True, driver=True, name=name)
    run = gpualloc.run(sys.executable, "-c", LOAD + use, library)
    assert run.usage()["layers"]["driver"]["peak_bytes"] == 1 << 26 and run.report["complete"]
    assert run.warnings == {"layer-missing"} and f"there is no {layer} layer" in " ".join(run.stderr.split())


@pytest.mark.parametrize(
    "layer, folder, line, named",
    [
        ("jax", ".", '_version = "0.99.1"', "JAX 0.99.1 is not among"),
        ("torch", "lib", "__version__ = '9.0.0+cu200'", "PyTorch 9.0.0+cu200 is not among"),
    ],
)
def test_a_release_that_was_never_tested_is_named(gpualloc, layer, folder, line, named):
    name, package = FUTURES[layer][0], gpualloc.folder / "package"
    (package / folder).mkdir(parents=True)
    (package / "version.py").write_text(line)
    library = shutil.copy(programs.build("frameworks/future.c", shared=True, driver=True, name=name), package / folder)
    run = gpualloc.run(sys.executable, "-c", LOAD, library)
    assert "untested-version" in run.warnings and named in " ".join(run.stderr.split())


def test_pytorch_without_its_allocator_keeps_its_driver_figures(gpualloc):
    run = frameworks.run(gpualloc, "torch", "torch_counts.py", "three_mib", env={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
    assert run.usage()["layers"]["driver"]["peak_bytes"] == 3 << 20
    assert run.warnings == {"layer-missing"}


def on_a_future_python(source):
    """A command that trains with PyTorch for as long as `source` makes it."""
    library = programs.build("frameworks/future_python.c", shared=True)
    program = "import torch\nnet = torch.nn.Linear(8, 8).cuda()\nsgd = torch.optim.SGD(net.parameters())\n"
    program += "def step(): net(torch.ones(8, device='cuda')).sum().backward(); sgd.step()\n"
    return (
        "sh",
        "-c",
        f'LD_PRELOAD=$LD_PRELOAD:{library} exec "$@"',
        "-",
        frameworks.python("torch"),
        "-c",
        program + source,
    )


def test_run_names_an_unknown_python_while_the_program_runs(gpualloc):
    run = gpualloc.start_run(*on_a_future_python("step(); print(flush=True); input()"))
    run.stdout.readline()
    assert "simulating" in read_line(run.stderr) and "3.99.0" in read_line(run.stderr)
    run.communicate("\n", timeout=60)
    (process,) = gpualloc.report()["processes"]
    categories = process["devices"][0]["categories"]
    assert process["steps"] is None and categories and not any(row["exact"] for row in categories)


def test_fit_names_an_unknown_python_and_does_not_wait_for_steps_that_it_cannot_see(gpualloc):
    flags = "--on", "1GiB", "--no-protect", "--timeout", "60s"
    done = gpualloc("fit", *flags, "--", *on_a_future_python("while True: step()"), status=125)
    assert "3.99.0" in done.stderr and "no step can be seen" in done.stderr and "--timeout" not in done.stderr

import sys

import pytest
from harness import frameworks, programs
from harness.frameworks import simulated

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


def test_pytorch_without_its_allocator_keeps_its_driver_figures(gpualloc):
    run = frameworks.run(gpualloc, "torch", "torch_counts.py", "three_mib", env={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
    assert run.usage()["layers"]["driver"]["peak_bytes"] == 3 << 20
    assert run.warnings == {"layer-missing"}

"""NVIDIA's own libraries of CUDA 12 and 13, and the public functions that they have."""

import functools
import re

from harness import conda, environments, symbols

# What the simulator calls each file of its own, and how the names of NVIDIA's files for it start.
STANDS_IN_FOR = {
    "libcuda.so.1": ["libcuda.so"],
    "libcudart.so.12": ["libcudart.so"],
    "libcudart.so.13": ["libcudart.so"],
    "libnccl.so.2": ["libnccl.so"],
    "stubs.so": [
        f"lib{name}.so"
        for name in ["cublas", "cublasLt", "cudnn", "cufft", "curand", "cusolver", "cusparse", "cusparseLt", "nvrtc"]
    ],
}
NVML = "libnvidia-ml.so.1"


def driver():
    return conda.prefix("driver", "cuda-compat-impl=595.45.04") / "cuda-compat" / "libcuda.so.1"


@functools.cache
def headers():
    """All of them, without their comments."""
    files = sorted((environments.site_packages("nvidia") / "nvidia").glob("*/include/**/*.h"))
    return re.sub(r"/\*.*?\*/|//[^\n]*", " ", "\n".join(file.read_text(errors="replace") for file in files), flags=re.S)


def public_functions(simulated):
    """Those that NVIDIA's libraries export, and of which its headers name some variant."""
    named = set(re.findall(r"\b(?:__)?(?:cu|nccl|nvml|nvrtc)\w+", headers()))
    if simulated == NVML:
        # Only the driver's installer has this library.
        return set(re.findall(r"DECLDIR\s*\*?\s*(nvml\w+)\s*\(", headers()))
    installed = [driver(), *(environments.site_packages("nvidia") / "nvidia").glob("*/lib/*")]
    libraries = [file for file in installed if file.name.startswith(tuple(STANDS_IN_FOR[simulated]))]
    exported = {name.partition("@")[0] for library in libraries for name in symbols.exports(library)}
    # The compiler writes the calls of those that start with two underscores.
    return {name for name in exported if name.startswith("__cuda") or {name, symbols.base_name(name)} & named}

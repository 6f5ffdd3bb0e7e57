"""Keeps compiled and tuned code out of real caches where files are not protected, even if a script names its own."""

from __future__ import annotations

import os

# Each makes XLA save what it has tuned or compiled.
XLA_CACHE_FLAGS = (
    "--xla_gpu_per_fusion_autotune_cache_dir",
    "--xla_gpu_experimental_autotuner_cache_dir",
    "--xla_gpu_dump_autotune_results_to",
    "--xla_gpu_kernel_cache_file",
    "--tf_xla_persistent_cache_directory",
)


def keep_in_scratch() -> None:
    # It has a folder for each variable that names a cache.
    caches = os.path.join(os.environ["GPUALLOC_SIM_SCRATCH"], "caches")
    names = os.listdir(caches) if os.path.isdir(caches) else []
    store = type(os.environ).__setitem__

    def store_safely(environment: os._Environ[str], name: str, value: str) -> None:
        if name in names and not value.startswith(caches):
            value = os.path.join(caches, name)
        elif name in ("XLA_FLAGS", "TF_XLA_FLAGS"):
            value = " ".join(flag for flag in value.split(" ") if not flag.startswith(XLA_CACHE_FLAGS))
        store(environment, name, value)

    type(os.environ).__setitem__ = store_safely  # type: ignore[method-assign]
    # A shell script may have set them since gpualloc did.
    os.environ.update({name: os.environ.get(name, "") for name in names})
    os.environ.update({name: os.environ[name] for name in ("XLA_FLAGS", "TF_XLA_FLAGS") if name in os.environ})
    # JAX's folder is most often given in code, by `jax.config.update`.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

"""Gives vLLM's workers what simulated kernels do not: the memory that real ones take, and the results that steer it.

vLLM gives its cache all that it finds free, so memory that is left out would become tokens. docs/accuracy.md has the
published runs from which the estimates come.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from gpualloc_sim import driver
from gpualloc_sim.wrapping import around

# The code and buffers of the libraries that a model loads, and what those for its peers add beside NCCL's own.
LIBRARY_BYTES = 320 << 20
PEER_BYTES = 1400 << 20
# What the driver keeps for each kernel of a captured graph.
GRAPH_KERNEL_BYTES = 36 << 10


def hold(size_bytes: int) -> Callable[[], Any]:
    """Takes memory that no call allocates, as a context does. Gives what releases it."""
    device = torch.cuda.current_device()
    # A plain card of a few GiB stands for no real one.
    size_bytes = min(size_bytes, torch.cuda.get_device_properties(device).total_memory // 8)
    driver.note(b"server-estimate")
    if not driver.hold(device, size_bytes):
        raise ValueError("No memory is left for the driver's own needs. Try decreasing `gpu_memory_utilization`.")
    return lambda: driver.hold(device, -size_bytes)


def add_estimates(module: Any) -> None:
    @around(module.Worker, "load_model")
    def with_libraries(run: Callable[[], Any], worker: Any) -> Any:
        hold(LIBRARY_BYTES + PEER_BYTES * (worker.parallel_config.world_size > 1))
        charge_graphs()
        return run()


def charge_graphs() -> None:
    kernels_before = 0

    @around(torch.cuda.CUDAGraph, "capture_begin")
    def begin(run: Callable[[], Any], _graph: Any) -> None:
        nonlocal kernels_before
        run()
        kernels_before = driver.kernels_captured()

    @around(torch.cuda.CUDAGraph, "capture_end")
    def end(run: Callable[[], Any], graph: Any) -> None:
        run()
        weakref.finalize(graph, hold((driver.kernels_captured() - kernels_before) * GRAPH_KERNEL_BYTES))


def count_samples(module: Any) -> None:
    @around(module.GPUModelRunner, "sample", 3)
    def counted(run: Callable[[], Any], _runner: Any, _states: Any, batch: Any) -> Any:
        """A kernel of Triton's counts each request's new tokens. With none, no request would ever end."""
        result = run()
        if isinstance(result, tuple) and hasattr(batch, "num_computed_prefill_tokens_np"):
            prefilled = batch.num_computed_prefill_tokens_np + batch.num_scheduled_tokens >= batch.prefill_len_np
            result[1][: len(prefilled)].copy_(torch.from_numpy(prefilled))
        return result


def hide_flash_attention_4(module: Any) -> None:
    """It carries NVIDIA's static runtime, which cannot be simulated. vLLM then takes an older one."""
    module._is_fa4_supported = lambda: (False, "it does not run on gpualloc's simulator")

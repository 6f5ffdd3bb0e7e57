"""gpu_workloads.py PACKAGE WORKLOAD...: workloads that run alike on a GPU and on the simulator.

Each gives figures of its own, from the driver, NVML or its framework. None depends on what a kernel computes.
"""

import contextlib
import ctypes
import importlib
import os
import statistics
import sys
import time
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p

import forking

MIB = 1 << 20
OUT_OF_MEMORY = 2
# Long enough for gpualloc to sample NVML.
HOLD_S = 0.5


class ProcessInfo(ctypes.Structure):
    _fields_ = [("pid", c_uint), ("used_bytes", c_uint64), ("gpu_instance", c_uint), ("compute_instance", c_uint)]


def call(library, function, *arguments):
    status = getattr(ctypes.CDLL(library), function)(*arguments)
    assert status == 0, f"{function} gave {status}"


def cuda(function, *arguments):
    call("libcuda.so.1", function, *arguments)


def nvml(function, *arguments):
    call("libnvidia-ml.so.1", function, *arguments)


def open_context():
    context = c_void_p()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
    cuda("cuCtxSetCurrent", context)


def allocate(size):
    return ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(byref(c_uint64()), c_size_t(size))


def free_and_total():
    free, total = c_size_t(), c_size_t()
    cuda("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value, total.value


def listed_bytes():
    """What NVML shows for this process. None where its PIDs are another namespace's."""
    cards, own = c_uint(), []
    nvml("nvmlDeviceGetCount_v2", byref(cards))
    for index in range(cards.value):
        card, count, processes = c_void_p(), c_uint(1024), (ProcessInfo * 1024)()
        nvml("nvmlDeviceGetHandleByIndex_v2", index, byref(card))
        nvml("nvmlDeviceGetComputeRunningProcesses_v3", card, byref(count), processes)
        own += [process.used_bytes for process in processes[: count.value] if process.pid == os.getpid()]
    return sum(own) if own else None


def milliseconds(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def context():
    open_context()
    free, total = free_and_total()
    return {"card as CUDA sees it_bytes": total, "not free with one context_bytes": total - free}


def nvml_cost():
    open_context()
    first = milliseconds(lambda: nvml("nvmlInit_v2"))
    query = statistics.median(milliseconds(listed_bytes) for _ in range(9))
    shutdown = milliseconds(lambda: nvml("nvmlShutdown"))
    again = milliseconds(lambda: nvml("nvmlInit_v2"))
    return {"nvmlInit_ms": first, "listing processes_ms": query, "nvmlShutdown_ms": shutdown, "second init_ms": again}


def rounding():
    open_context()
    figures = {}
    for size in 1, MIB + 1, 64 * MIB + 1:
        before, _ = free_and_total()
        assert allocate(size) == 0
        figures[f"taken for {size} B_bytes"] = before - free_and_total()[0]
    return figures


def driver_out_of_memory():
    open_context()
    assert allocate(64 * MIB) == 0
    free, total = free_and_total()
    assert allocate(2 * total) == OUT_OF_MEMORY
    return {"held_bytes": 64 * MIB, "refused_bytes": 2 * total, "free_bytes": free}


def torch_figures(step):
    """`transient` is what a step took and gave back: temporaries, and workspaces such as cuDNN's."""
    import torch

    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = step()
    torch.cuda.synchronize()
    live, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    del result
    kept = torch.cuda.memory_allocated() - before
    return {"peak_bytes": peak, "transient_bytes": peak - live, "kept by libraries and gradients_bytes": kept}


def forward_and_backward(module, *shape):
    import torch

    module, batch = module.cuda(), torch.ones(shape, device="cuda")

    def step():
        output = module(batch)
        (output[0] if isinstance(output, tuple) else output).sum().backward()
        return output

    return torch_figures(step)


def first_kernel():
    import torch

    return torch_figures(lambda: torch.ones(1, device="cuda") + 1)


def matmul():
    import torch

    matrix = torch.ones(1024, 1024, device="cuda")
    return torch_figures(lambda: matrix @ matrix)


def convolution():
    from torch import nn

    module = nn.Sequential(nn.Conv2d(64, 128, 3), nn.BatchNorm2d(128), nn.Conv2d(128, 128, 3))
    return forward_and_backward(module, 32, 64, 56, 56)


def lstm():
    from torch import nn

    return forward_and_backward(nn.LSTM(256, 256, 2), 64, 32, 256)


def attention():
    from torch import nn

    return forward_and_backward(nn.TransformerEncoderLayer(512, 8, batch_first=True), 8, 512, 512)


def training():
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        with torch.autocast("cuda"):
            model(torch.ones(256, 1024, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return {"peak_bytes": torch.cuda.max_memory_allocated(), "reserved_bytes": torch.cuda.max_memory_reserved()}


def torch_out_of_memory():
    import torch

    free, total = torch.cuda.mem_get_info()
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        torch.empty(2 * total, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    return {"free_bytes": free}


def jax_step():
    import jax

    matrix = jax.numpy.ones((1024, 1024))
    jax.jit(jax.grad(lambda weights: (weights @ weights).sum()))(matrix).block_until_ready()
    stats = jax.devices("gpu")[0].memory_stats()
    return {"peak_bytes": stats["peak_bytes_in_use"], "limit_bytes": stats["bytes_limit"]}


def tensorflow_step():
    import tensorflow

    matrix = tensorflow.ones((1024, 1024))
    (matrix @ matrix).numpy()
    return {"peak_bytes": tensorflow.config.experimental.get_memory_info("GPU:0")["peak"]}


def with_nvml(workload):
    def run():
        try:
            figures = workload()
            nvml("nvmlInit_v2")
            time.sleep(HOLD_S)
            return {**figures, "NVML's own figure at the end_bytes": listed_bytes()}
        except Exception as error:
            return {"error": repr(error)[:200]}

    return run


package, *names = sys.argv[1:]
importlib.import_module(package)
for name in names:
    sys.argv[1:] = [name]
    # A crash of one must not cost the rest.
    with contextlib.suppress(SystemExit):
        forking.run({name: with_nvml(globals()[name])}, dict)

"""Programs that a report should explain. Each gives the facts that the explanation must have."""

import ctypes
import os
import threading

import forking
import torch

MIB, GIB = 1 << 20, 1 << 30


def empty(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")


def state():
    free, total = torch.cuda.mem_get_info()
    live = torch.cuda.memory_allocated()
    return {"live": live, "cached": torch.cuda.memory_reserved() - live, "free": free, "total": total}


def ask_too_much(size):
    try:
        empty(size)  # the last straw
    except torch.cuda.OutOfMemoryError:
        return {"requested": size, "tid": threading.get_native_id(), **state()}
    raise AssertionError("it fitted")


def wait_for_nvml():
    """Asking for the figures makes gpualloc take a sample."""
    os.system(f'"$GPUALLOC_BIN" stats {os.getpid()} > /dev/null')


def second_library(size):
    library = ctypes.CDLL(os.environ["SECOND_LIBRARY"])
    assert library.take(ctypes.c_size_t(size)) == 0


def lines():
    small = torch.empty(3 * MIB, dtype=torch.uint8, device="cuda")
    large = [torch.empty(20 * MIB, dtype=torch.uint8, device="cuda") for _ in range(3)]  # the top site
    del large
    return {"kept": small, "top_bytes": 60 * MIB}


def backward():
    weight = torch.ones(2048, 2048, device="cuda", requires_grad=True)
    product = torch.ones(8, 2048, device="cuda") @ weight  # the product
    product.sum().backward()
    return {"kept": weight, "gradient_bytes": weight.grad.nbytes}


def breakdown():
    first = empty(3 * MIB)
    second_library(100 * MIB)
    peak = empty(30 * MIB)
    facts = {"other": 100 * MIB, **state()}
    wait_for_nvml()
    del first, peak
    second_library(500 * MIB)
    return facts


def too_large():
    held = empty(GIB)  # the largest holder
    second_library(64 * MIB)
    wait_for_nvml()
    facts = {"other": 64 * MIB}
    worker = threading.Thread(target=lambda: facts.update(ask_too_much(state()["total"])), name="a very hungry thread")
    worker.start()
    worker.join()
    return {"kept": held, **facts}


def fragmented():
    total = state()["total"] // GIB * GIB
    empty(total - 2 * GIB)
    pieces = [empty(GIB // 2) for _ in range(2 * (total // GIB - 2))]
    del pieces[::2]
    return {"kept": pieces, **ask_too_much(4 * GIB)}


def limited():
    torch.cuda.set_per_process_memory_fraction(0.1)
    return ask_too_much(state()["total"] // 2)


def absorbed():
    third = state()["total"] // 3 // GIB * GIB
    # The cache of another stream is of no use until it has been given back.
    with torch.cuda.stream(torch.cuda.Stream()):
        empty(2 * third)
    kept = empty(2 * third)
    stats = torch.cuda.memory_stats()
    return {"kept": kept, "retries": stats["num_alloc_retries"], "ooms": stats["num_ooms"]}


def crowded():
    held = empty(MIB)
    wait_for_nvml()
    return {"kept": held, **ask_too_much(8 * GIB)}


def stray():
    torch.cuda.mem_get_info()
    return {"kept": empty(MIB, device=1)}


def device_chosen_first():
    torch.cuda.set_device(1)
    return stray()


forking.run(globals(), lambda facts: {key: value for key, value in facts.items() if key != "kept"})

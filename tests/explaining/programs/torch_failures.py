"""Programs that run out of a 4 GiB card. `NAME+cure` is the same program with the remedy that it should be given."""

import contextlib
import ctypes
import functools
import io
import os

import forking
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

MIB, GIB = 1 << 20, 1 << 30
FACTS = {}


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def layers(count, width):
    with torch.device("cuda"):
        return nn.Sequential(*[nn.Sequential(nn.Linear(width, width, bias=False), nn.GELU()) for _ in range(count)])


def train(model, rows, forward=None, dtype=torch.float32):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        (forward or model)(torch.ones(rows, 1024, device="cuda", dtype=dtype)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def large_batch(cure):
    train(layers(40, 1024), 4096 if cure else 16384)


def deep_model(cure):
    model = layers(60, 1024)

    def in_pieces(x):
        for start in range(0, 60, 6):
            x = checkpoint(model[start : start + 6], x, use_reentrant=False)
        return x

    train(model, 10000, in_pieces if cure else None)


def full_precision(cure):
    dtype = torch.bfloat16 if cure else torch.float32
    train(layers(40, 1024).to(dtype), 16384, dtype=dtype)


def large_model(cure):
    layers(40 if cure else 80, 4096)


def sharded(cure):
    return [layers(1, 4096).to(f"cuda:{index % 2 * cure}") for index in range(80)]


def huge_request(cure):
    for _ in range(4 if cure else 1):
        empty(2 * GIB if cure else 8 * GIB)


def few_large_results(cure):
    kept = []
    for _ in range(8):
        kept.append(empty(GIB)[:8].cpu() if cure else empty(GIB))


def loaded_state(cure):
    sizes = [12 * MIB, 12 * MIB, 48 * MIB, 4096]
    return [empty(size) for _ in range(80) for size in sizes]


def loaded_experts(cure):
    return [empty(size * MIB) for size in [200, 30, 90] * 11 + [16] * 40]


def loaded_cache(cure):
    return empty(2500 * MIB), [empty(64 * MIB) for _ in range(32)]


def loaded_then_large(cure):
    return [(empty(64 * MIB), empty(4096)) for _ in range(40)], empty(2 * GIB)


def loaded_checkpoint(cure):
    saved = io.BytesIO()
    torch.save([torch.empty(4 * MIB, dtype=torch.uint8) for _ in range(60)], saved)
    saved.seek(0)
    return empty(3650 * MIB), torch.load(saved, map_location="cuda")


def loaded_by_hand(cure):
    def load_weights():
        return [empty(64 * MIB) for _ in range(80)]

    return load_weights()


def piled_up(cure):
    kept = []
    for _ in range(40):
        kept.append(empty(256 * MIB))  # piled up
        del kept[: -1 if cure else 0]


def piled_by_two_lines(cure):
    keys, values = [], []
    for _ in range(600):
        keys.append(empty(5_000_000))  # piled keys
        values.append(empty(9_000_000))  # piled values
        del keys[: -1 if cure else 0], values[: -1 if cure else 0]


def piled_products(cure):
    kept = []
    for _ in range(40):
        kept.append(empty(200 * MIB) * 2)
        del kept[: -1 if cure else 0]


def kept_losses(cure):
    model, kept = layers(2, 1024), []
    for _ in range(40):
        loss = model(torch.ones(16384, 1024, device="cuda")).sum()
        kept.append(loss.item() if cure else loss)


def evaluation(cure):
    model = layers(2, 1024)
    with torch.set_grad_enabled(not cure):
        return [model(torch.ones(16384, 1024, device="cuda")).sum() for _ in range(40)]


def kept_outputs(cure):
    model, kept = layers(2, 1024), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(40):
        output = model(torch.ones(32768, 1024, device="cuda"))  # kept outputs
        output.sum().backward()
        optimizer.step()
        kept.append(output.detach().cpu() if cure else output.detach())
        del kept[: -1 if cure else 0]


def detached_outputs(cure):
    model, kept = nn.Sequential(layers(2, 1024), nn.Sigmoid()), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(40):
        output = model(torch.ones(32768, 1024, device="cuda"))
        output.sum().backward()
        optimizer.step()
        kept.append(output.detach().cpu() if cure else output.detach())
        del kept[: -1 if cure else 0]


def short_graphs(cure):
    model, weight, kept = nn.Sigmoid(), torch.ones(32768, 1024, device="cuda", requires_grad=True), []
    for _ in range(40):
        loss = model(weight).sum()
        kept.append(loss.item() if cure else loss)


def evaluation_in_training(cure):
    model, kept = layers(2, 1024), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(40):
        model(torch.ones(16384, 1024, device="cuda")).sum().backward()
        optimizer.step()
        with torch.set_grad_enabled(not cure):
            kept.append(model(torch.ones(16384, 1024, device="cuda")).sum())


def nearly_fits(cure):
    return empty(2000 * MIB), empty(2000 * MIB)


def kept_graphs(cure):
    model, total = layers(2, 1024), 0
    for _ in range(40):
        loss = model(torch.ones(16384, 1024, device="cuda")).sum()  # kept graphs
        total = total + (loss.detach() if cure else loss)


def concatenation(cure):
    gathered = empty(0)
    for _ in range(12):
        batch = empty(400 * MIB)
        gathered = torch.cat([gathered, batch[:MIB] if cure else batch])  # concatenated


def attempt(size):
    first = empty(size)  # the attempt
    second = empty(size)
    return first, second


def retry_in_handler(cure):
    weights = empty(512 * MIB)
    try:
        return weights, attempt(2 * GIB)
    except torch.cuda.OutOfMemoryError:
        if not cure:
            return attempt(GIB)
    return attempt(GIB)


def kept_exceptions(cure):
    model, errors = layers(20, 1024), []
    for rows in (40000, 10000):
        try:
            return model(torch.ones(rows, 1024, device="cuda"))
        except torch.cuda.OutOfMemoryError as error:
            if rows == 10000:
                raise
            errors.append(str(error) if cure else error)


def pinned_segments(cure):
    FACTS["collects_at"] = torch.cuda.memory._snapshot()["allocator_settings"]["garbage_collection_threshold"]
    kept, fillers = [], []
    for _ in range(13):
        empty(256 * MIB)
        kept.append(empty(2 * MIB))  # the pinning line
        fillers.append(empty(254 * MIB))
    fillers.clear()
    ask(GIB)


def pinned_pages(cure):
    early = [empty(2 * MIB) for _ in range(160 * cure)]
    kept, fillers = [], []
    for _ in range(10):
        for _ in range(16):
            kept.append(early.pop() if cure else empty(2 * MIB))
            fillers.append(empty(18 * MIB))
    fillers.clear()
    ask(GIB)


def filled_then_thinned(cure):
    kept = []
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        while True:
            kept.append(empty(5 * MIB))
    del kept[::2]
    ask(GIB)


def other_stream(cure):
    with torch.cuda.stream(torch.cuda.Stream()):
        empty(3 * GIB)
        kept = empty(8 * MIB)
    return kept, empty(100), ask(GIB)


def graphs(cure):
    pool, kept = torch.cuda.graph_pool_handle() if cure else None, []
    for _ in range(6):
        kept.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(kept[-1], pool=pool):
            empty(512 * MIB).fill_(1)  # captured
    ask(GIB)


def unused_graph(cure):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        empty(3 * GIB).fill_(1)
    if cure:
        del graph
    ask(GIB)


def outside_memory_pool(cure):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(3 * GIB)
        if cure:
            return empty(GIB)
    ask(GIB)


def memory_pool(cure):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(3 * GIB)
    if cure:
        del pool
    ask(GIB)


def second_library(cure):
    torch.cuda.synchronize()
    assert ctypes.CDLL(os.environ["SECOND_LIBRARY"]).take(ctypes.c_size_t(GIB if cure else 3 * GIB)) == 0
    ask(GIB)


def tensors_starve_library(cure):
    kept = [empty(3 * GIB)]
    if cure:
        kept.clear()
        torch.cuda.empty_cache()
    ask_library()


def cache_starves_library(cure):
    empty(3 * GIB)
    if cure:
        torch.cuda.empty_cache()
    ask_library()


def ask_library():
    if ctypes.CDLL(os.environ["SECOND_LIBRARY"]).take(ctypes.c_size_t(GIB)) != 0:
        raise MemoryError


def fraction(cure):
    torch.cuda.set_per_process_memory_fraction(0.9 if cure else 0.2)
    ask(GIB)


def small_cache_in_first_pass(cure):
    empty(500 * MIB)
    kept = empty(2 * MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        train(layers(40, 1024), 16384)
    return kept


def ask(size):
    try:
        return empty(size)
    except torch.cuda.OutOfMemoryError:
        FACTS.update(pool_map(size))
        raise


def pool_map(size):
    def gaps(segments):
        return [block["size"] for one in segments for block in one["blocks"] if block["state"] == "inactive"]

    segments, stream = torch.cuda.memory_snapshot(), torch.cuda.current_stream().cuda_stream
    private = [one for one in segments if tuple(one["segment_pool_id"]) != (0, 0)]
    own = [one for one in segments if one not in private and one["stream"] == stream]
    usable = [one for one in own if (one["segment_type"] == "small") == (size <= MIB)]
    figures = {
        "segments": len(segments),
        "largest_gap_bytes": max(gaps(usable), default=0),
        "other_streams_bytes": sum(gaps(one for one in segments if one not in private + own)),
        "private_pools_bytes": sum(gaps(private)),
    }
    return {"map": figures}


def churn(cure):
    import random

    rng, live, streams = random.Random(1), [], [torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    maps = []
    for index in range(1, 1201):
        if len(live) > 60 or (live and rng.random() < 0.45):
            live.pop(rng.randrange(len(live)))
        else:
            with torch.cuda.stream(rng.choice(streams)):
                live.append(empty(int(2 ** rng.uniform(0, 25))))
        if index % 100 == 0:
            with torch.cuda.stream(rng.choice(streams)):
                try:
                    ask(8 * GIB)
                except torch.cuda.OutOfMemoryError:
                    maps.append(FACTS["map"])
    FACTS["maps"] = maps


def outcome(program, cure):
    try:
        program(cure)
    except (torch.cuda.OutOfMemoryError, MemoryError):
        return {"ran_out": True, "live": torch.cuda.memory_allocated(), **FACTS}
    return {"ran_out": False, **FACTS}


PROGRAMS = {name: program for name, program in globals().items() if callable(program)}
SCENARIOS = {
    name + "+cure" * cure: functools.partial(outcome, program, cure)
    for name, program in PROGRAMS.items()
    for cure in (False, True)
}
# It takes seconds, so it is not left for each optimizer to import.
import torch._dynamo  # noqa: E402

forking.run(SCENARIOS, dict)

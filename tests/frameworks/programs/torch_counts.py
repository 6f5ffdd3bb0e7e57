"""Workloads whose figures PyTorch itself gives."""

import collections
import os
import queue
import random
import threading

import forking
import torch

MIB = 1 << 20
peaks_before_reset = collections.Counter()


def empty(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")


def four_bytes():
    return empty(4)


def three_mib():
    return empty(3 * MIB)


def reuse():
    for size in [11 * MIB + 1, 5 * MIB, 700, 0, 12 * MIB]:
        kept = empty(size)
    return kept


def empty_cache():
    empty(100 * MIB)
    torch.cuda.empty_cache()
    return empty(MIB)


def reset_peak():
    empty(50 * MIB)
    peaks_before_reset[0] = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    kept = empty(MIB)
    assert torch.cuda.max_memory_allocated() < peaks_before_reset[0]
    return kept


def random_threads():
    shared, devices = queue.SimpleQueue(), min(torch.cuda.device_count(), 2)

    def work(seed):
        chance = random.Random(seed)
        for _ in range(2000):
            shared.put(empty(int(2 ** chance.uniform(0, 23)), chance.randrange(devices)))
            if chance.random() < 0.95:
                shared.get()

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return shared


def transformer():
    model = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.ones(16, 128, 256, device="cuda")).sum().backward()
        optimizer.step()
    return model, optimizer


def data_loader():
    held = empty(7 * MIB)
    data = torch.utils.data.TensorDataset(torch.zeros(64, 1000))
    loader = torch.utils.data.DataLoader(data, 8, num_workers=2, pin_memory=True, multiprocessing_context="fork")
    return held, [batch.cuda() for (batch,) in loader]


def profiled():
    os.environ["KINETO_LOG_LEVEL"] = "5"
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        kept = empty(3 * MIB)
    seen = sum(event.self_device_memory_usage for event in profile.events())
    assert seen == torch.cuda.memory_allocated() > 0, seen
    return kept


def account(_):
    devices = {}
    for device in range(min(torch.cuda.device_count(), 2)):
        stats = torch.cuda.memory_stats(device)
        if stats.get("allocated_bytes.all.peak"):
            devices[device] = {
                "live": stats["allocated_bytes.all.current"],
                "peak": max(stats["allocated_bytes.all.peak"], peaks_before_reset[device]),
                "allocs": stats["allocation.all.allocated"],
                "reserved": stats["reserved_bytes.all.current"],
                "peak_reserved": stats["reserved_bytes.all.peak"],
            }
    return {"devices": devices}


forking.run(globals(), account)

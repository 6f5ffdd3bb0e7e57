"""Programs that fit, and could take much less. `NAME+cure` is one with the remedy that it should be given."""

import functools
import os
import random
import threading

import forking
import torch
import torch._dynamo
from torch import nn
from torch.utils.checkpoint import checkpoint

MIB = 1 << 20


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def layers(count, width):
    with torch.device("cuda"):
        return nn.Sequential(*[nn.Sequential(nn.Linear(width, width, bias=False), nn.GELU()) for _ in range(count)])


def train(optimizer, loss, accumulation=1, steps=2):
    for _ in range(steps):
        for _ in range(accumulation):
            loss().backward()
        optimizer.step()
        optimizer.zero_grad()


def half_the_batch(cure):
    model = layers(40, 256)
    rows = 32768 if cure else 65536
    train(torch.optim.SGD(model.parameters()), lambda: model(torch.ones(rows, 256, device="cuda")).sum(), 1 + cure)


def checkpointing(cure):
    model = layers(64, 256)

    def loss():
        x = torch.ones(65536, 256, device="cuda")
        for start in range(0, 64, 4):
            x = checkpoint(model[start : start + 4], x, use_reentrant=False) if cure else model[start : start + 4](x)
        return x.sum()

    train(torch.optim.SGD(model.parameters()), loss)


def optimizer_state(cure):
    model = layers(24, 4096)
    optimizer = (torch.optim.Adafactor if cure else torch.optim.Adam)(model.parameters(), foreach=False)
    train(optimizer, lambda: model(torch.ones(8, 4096, device="cuda")).sum())


def optimizer_temporaries(cure):
    model = layers(32, 2048)
    optimizer = torch.optim.Adam(model.parameters(), foreach=not cure)
    train(optimizer, lambda: model(torch.ones(8, 2048, device="cuda")).sum())


def logits(cure):
    head = nn.Linear(64, 32000, bias=False, device="cuda")

    def loss():
        return head(torch.ones(4096 if cure else 8192, 64, device="cuda")).log_softmax(-1).sum()

    train(torch.optim.SGD(head.parameters()), loss, 1 + cure)


def loss_in_pieces(cure):
    head = nn.Linear(64, 32000, bias=False, device="cuda")

    def piece(hidden):
        return nn.functional.cross_entropy(head(hidden), torch.zeros(len(hidden), dtype=torch.long, device="cuda"))

    def loss():
        hidden = torch.ones(8192, 64, device="cuda")
        return sum(checkpoint(piece, rows, use_reentrant=False) for rows in hidden.chunk(16)) if cure else piece(hidden)

    train(torch.optim.SGD(head.parameters()), loss)


@torch.no_grad()
def inference(cure):
    nn.Linear(64, 32000, bias=False, device="cuda")(torch.ones(4096 if cure else 8192, 64, device="cuda")).softmax(-1)


def wide_layer(cure):
    model = nn.Sequential(nn.Linear(1024, 8192), nn.GELU(), nn.Linear(8192, 1024)).cuda()
    train(torch.optim.SGD(model.parameters()), lambda: model(torch.ones(16384, 1024, device="cuda")).sum())


@torch.no_grad()
def small_vocabulary(cure):
    model = nn.Sequential(nn.Embedding(8192, 2048), nn.Linear(2048, 8192)).cuda()
    model(torch.zeros(16384, dtype=torch.long, device="cuda"))


def changing_sizes(cure):
    rng, model = random.Random(0), layers(8, 512)
    rows = iter(sorted(rng.randrange(8192, 65536) for _ in range(4)) * 4)
    train(
        torch.optim.SGD(model.parameters()), lambda: model(torch.ones(next(rows), 512, device="cuda")).sum(), steps=16
    )


def streams(cure):
    for stream in [torch.cuda.Stream() for _ in range(4)]:
        with torch.cuda.stream(stream):
            empty(512 * MIB)
        if cure:
            torch.cuda.empty_cache()


def fewer_streams(cure):
    for stream in [torch.cuda.Stream()] * 4 if cure else [torch.cuda.Stream() for _ in range(4)]:
        with torch.cuda.stream(stream):
            empty(512 * MIB)


def hole(cure):
    first, kept = empty(1024 * MIB), empty(20 * MIB)
    del first
    if cure:
        torch.cuda.empty_cache()
    empty(1536 * MIB)
    del kept


def captured(count, size, pool=None):
    graphs = [torch.cuda.CUDAGraph() for _ in range(count)]
    for graph in graphs:
        with torch.cuda.graph(graph, pool=pool):
            empty(size).fill_(1)
    return graphs


def graph_pools(cure):
    captured(4, 512 * MIB, torch.cuda.graph_pool_handle() if cure else None)


def unused_graph(cure):
    graphs = captured(1, 1024 * MIB)
    if cure:
        graphs.clear()
        torch.cuda.empty_cache()
    empty(1024 * MIB)


def workspaces(cure):
    def multiply():
        for stream in pool:
            with torch.cuda.stream(stream):
                torch.ones(2, 2, device="cuda") @ torch.ones(2, 2, device="cuda")
        together.wait()

    pool, together = [torch.cuda.Stream() for _ in range(4)], threading.Barrier(4)
    threads = [threading.Thread(target=multiply) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def pinned(cure):
    torch.ones(1, device="cuda")
    tensors = [torch.empty(130 * MIB // 2, dtype=torch.float16, pin_memory=not cure) for _ in range(3)]
    for tensor in tensors if cure else []:
        torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), tensor.nbytes, 0)


def exported(cure):
    sender, receiver = torch.multiprocessing.Pipe()
    if (pid := os.fork()) == 0:
        kept = [receiver.recv()]
        receiver.send("has it")
        receiver.recv()
        kept.clear()
        receiver.send("has dropped it")
        os._exit(0)
    sender.send(torch.empty(256 * MIB, dtype=torch.uint8, device="cuda"))  # sent
    sender.recv()
    torch.cuda.ipc_collect()
    live = [torch.cuda.memory_allocated()]
    sender.send("drop it")
    sender.recv()
    live.append(torch.cuda.memory_allocated())
    torch.cuda.ipc_collect()
    os.waitpid(pid, 0)
    return {"live": [*live, torch.cuda.memory_allocated()]}


def modest(cure):
    model = layers(4, 512)
    train(torch.optim.Adam(model.parameters()), lambda: model(torch.ones(64, 512, device="cuda")).sum())


def peaks(program, cure):
    facts = program(cure) or {}
    return {"peak": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved(), **facts}


PROGRAMS = {name: program for name, program in globals().items() if callable(program)}
SCENARIOS = {
    name + "+cure" * cure: functools.partial(peaks, program, cure)
    for name, program in PROGRAMS.items()
    for cure in (False, True)
}
forking.run(SCENARIOS, dict)

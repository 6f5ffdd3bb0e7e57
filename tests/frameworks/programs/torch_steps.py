"""Training that fails, is killed, or uses what a tracker could disturb."""

import ctypes
import os
import signal

import forking
import torch
import torch._dynamo
from torch import nn

WIDTH = 1024
WEIGHT_BYTES = WIDTH * WIDTH * 4
SMALLEST_BLOCK_BYTES = 512


def model(layers=4):
    return nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.ReLU()) for _ in range(layers))).cuda()


def rows(count):
    return torch.ones(count, WIDTH, device="cuda")


def train(net, sizes):
    optimizer = torch.optim.Adam(net.parameters())
    for size in sizes:
        optimizer.zero_grad()
        net(rows(size)).sum().backward()
        optimizer.step()
    return optimizer


def largest_third_step():
    train(model(), [8, 8, 16384, 8])
    return {"peak": torch.cuda.max_memory_allocated()}


def small_batches():
    net = model()
    return {"kept": (net, train(net, [8, 8]))}


def scripted():
    net = torch.jit.script(model())
    return {"kept": (net, net(rows(8)))}


def own_steps():
    for size in [1, 64, 1]:
        rows(size)
        ctypes.CDLL(None).gpualloc_v1_step()
    return {}


def shards_in_turn():
    """As DeepSpeed does, it gives one optimizer each shard of the parameters in turn."""
    net = model()
    optimizer = torch.optim.Adam(net.parameters())
    for size in [8, 8, 16384]:
        net(rows(size)).sum().backward()
        for shard in net.parameters():
            optimizer.param_groups[0]["params"] = [shard]
            optimizer.step()
    return {}


def forward_and_backward():
    net = model()
    net(rows(64)).sum().backward()
    output = net(rows(64))
    return {"kept": (net, output), "gradients": sum(parameter.grad.nbytes for parameter in net.parameters())}


def full_in_first_step():
    torch.set_default_device("cuda")
    net = model(16)
    net(rows(8)).sum().backward()
    room = torch.cuda.memory_reserved() + 5 * WEIGHT_BYTES
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    optimizer = torch.optim.Adam(net.parameters())
    try:
        optimizer.step()
    except torch.cuda.OutOfMemoryError:
        state = sum(
            max(kept.nbytes, SMALLEST_BLOCK_BYTES)
            for own in optimizer.state.values()
            for kept in own.values()
            if kept.is_cuda
        )
        return {"weights": 16 * WEIGHT_BYTES, "state": state}


def killed_in_backward():
    net = model()
    net[0][0].weight.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    train(net, [64])


def failed_backward():
    """The engine's exception leaves our hook, on the thread that then goes on to allocate."""
    weight = rows(1).requires_grad_()
    output = weight.exp()
    output.add_(1)
    try:
        with torch.autograd.set_multithreading_enabled(False):
            output.sum().backward()
    except RuntimeError as error:
        return {"error": "inplace operation" in str(error), "kept": rows(4096)}  # after the failure


def delicate():
    """What Python hooks would change."""
    net, graphs = model(2), []
    compiled = torch.compile(net, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    train(compiled, [8, 8])
    per_row = torch.func.vmap(torch.func.grad(lambda row: net(row).sum()))(rows(4))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        train(net, [8])
    events = sorted((event.name, event.device_memory_usage) for event in profiler.events())
    breaks = dict(torch._dynamo.utils.counters["graph_break"])
    return {"graphs": len(graphs), "breaks": breaks, "shape": list(per_row.shape), "events": events}


forking.run(globals(), lambda facts: {name: value for name, value in facts.items() if name != "kept"})

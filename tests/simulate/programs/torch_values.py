"""Scenarios in which small tensors steer a program."""

import os

import forking
import torch


def on_card_and_cpu(scenario):
    return lambda: [scenario("cuda"), scenario("cpu")]


@on_card_and_cpu
def arithmetic(device):
    ids = torch.tensor([[3, 1, 4, 1], [5, 9, 2, 6]]).to(device)
    torch.ones(8, 8, device=device).square().sum()
    places = torch.arange(4, device=device)
    grid = torch.empty(2, 3, dtype=torch.int32, device=device)
    grid[:, 0], grid[:, 1:] = 7, ids[:, :2]
    grown = torch.zeros(2, dtype=torch.long, device=device).resize_(600)[:2]
    with torch.inference_mode():
        inferred = (ids * 2 % 5).cumsum(-1).tolist()
    return [
        (ids + places).tolist(),
        bool((ids > 0).all()),
        int(ids.t().contiguous().max()),
        torch.cat([ids, ids.new_ones(2, 1), ids.new_tensor([[7], [8]])], 1).tolist(),
        torch.isin(ids, torch.tensor([1, 9], device=device)).tolist(),
        torch.where(ids > 3, ids, -1).masked_fill_(ids == 9, 0).sort().values.tolist(),
        ids[ids > 2].tolist(),
        ids.unique().tolist(),
        places.repeat_interleave(places).tolist(),
        list(torch.ones(2, 4, 8, device=device)[ids > 3].shape),
        torch.nn.functional.one_hot(places).tolist(),
        torch.bincount(ids.flatten()).tolist(),
        sorted(torch.randperm(5, device=device).tolist()),
        torch.equal(ids, ids.clone()),
        ids.to("cpu", torch.float32).tolist(),
        torch.pow(2, places).tolist(),
        [list(torch.pow(10000, places / 4).shape), list(torch.pow(0.5, places).shape)],
        int(torch.searchsorted(places, 2)),
        grid.tolist(),
        grown.tolist(),
        inferred,
    ]


@on_card_and_cpu
def floats(device):
    times = torch.tensor([0.75, 0.5, 0.25, 0.125], dtype=torch.float64).to(device, torch.float32)
    torch.ones(8, 8, device=device).square().sum()
    scaled = torch.cat([times * 1000, torch.full([1], 2.0, device=device)]).flip(0)
    total = torch.tensor(1.5, device=device)
    total += times[1]
    with torch.inference_mode():
        inferred = (torch.tensor([1.0, 4.0]).to(device).sqrt() == 2).tolist()
    large = torch.zeros(1 << 20, dtype=torch.int32, device=device)
    return [
        (scaled == scaled[2]).nonzero().tolist(),
        scaled.half().clone().tolist(),
        total.item(),
        bool(torch.linspace(0, 1, 5, device=device)[1] > 0.2),
        (torch.arange(4, device=device) / 4 + times).tolist(),
        torch.histc(
            (torch.arange(64, device=device) % 4).to(torch.int32 if device == "cuda" else torch.float32), 4, 0, 3
        ).tolist(),
        inferred,
        [int(large.fill_(3)[5]), int(large.sum()), large.zero_().cpu()[-1].item()],
    ]


def random_shares():
    rows, chances = torch.ones(8, 512, 4, device="cuda"), torch.full([8, 512], 0.15, device="cuda")
    return [len(rows[mask]) for mask in (torch.rand(8, 512, device="cuda") < 0.15, chances.bernoulli().bool())]


def spoilt():
    """A known float to which an unknown one is added is no longer known."""
    total = torch.tensor(1.0).cuda()
    total += torch.ones(8, device="cuda").softmax(0)[0]
    return bool(total > 0)


def own_kernels():
    """An operator that is registered late, with a kernel for CUDA beside its generic one."""
    numbers = torch.arange(4, device="cuda")
    library = torch.library.Library("late", "DEF")
    library.define("which(Tensor numbers) -> int")
    library.impl("which", lambda _: 0, "CompositeExplicitAutograd")
    library.impl("which", lambda _: 1, "CUDA")
    return torch.ops.late.which(numbers)


def timing():
    events = [torch.cuda.Event(enable_timing=True) for _ in range(3)]
    for count, event in enumerate(events):
        for _ in range(count):
            torch.empty(8, device="cuda").sin_()
        event.record()
    return [events[0].elapsed_time(event) for event in events[1:]]


@on_card_and_cpu
def transforms(device):
    ids = torch.arange(6, device=device).view(2, 3)
    table = torch.ones(6, 4, device=device)
    gradient = torch.func.grad(lambda weights: weights[ids].sum())(table)
    with torch.profiler.profile() as profile:
        mapped = torch.func.vmap(lambda row: (row * 2).sum())(ids)

    @torch.compile(backend="aot_eager")
    def compiled(weights, rows):
        rows = rows + 1
        return weights[rows % 6].sum() if rows.sum() == 21 else None

    return [
        list(gradient.shape),
        mapped.tolist(),
        any(event.name == "aten::mul" for event in profile.events()),
        compiled(table, ids) is not None,
    ]


def training():
    model = torch.nn.Sequential(torch.nn.Embedding(50, 16), torch.nn.Dropout(), torch.nn.Linear(16, 50)).to("cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        ids = torch.randint(50, (4, 8)).to("cuda")
        logits = model(ids).masked_fill((ids < 0)[..., None], 0)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())
        loss.backward()
        optimizer.step()
        is_healthy = [not torch.isnan(loss), not torch.isinf(loss), bool(torch.isfinite(loss))]
        assert all(is_healthy) or "GPUALLOC_SIM_VALUES" in os.environ
        loss.item()  # logs
    return torch.cuda.memory_stats()


def training_without_values():
    os.environ["GPUALLOC_SIM_VALUES"] = "0"
    return training()


def branching():
    scores = torch.ones(8, device="cuda").softmax(0)
    return bool(scores.argmax() + 1 > 0)  # branches


def selecting():
    scores = torch.ones(8, device="cuda").softmax(0)
    return len(scores[scores > 0.1])  # selects


def convolving():
    return list(torch.nn.Conv2d(3, 4, 3).to("cuda")(torch.ones(1, 3, 8, 8, device="cuda")).shape)


forking.run(globals(), lambda result: {"result": result})

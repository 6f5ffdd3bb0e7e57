"""Scenarios in which integer and bool tensors steer a program. `TEST_DEVICE=cpu` gives the true results."""

import os
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
import forking

DEVICE = os.environ.get("TEST_DEVICE", "cuda")


def arithmetic():
    ids = torch.tensor([[3, 1, 4, 1], [5, 9, 2, 6]]).to(DEVICE)
    torch.ones(8, 8, device=DEVICE).square().sum()
    places = torch.arange(4, device=DEVICE)
    grid = torch.empty(2, 3, dtype=torch.int32, device=DEVICE)
    grid[:, 0], grid[:, 1:] = 7, ids[:, :2]
    grown = torch.zeros(2, dtype=torch.long, device=DEVICE).resize_(600)[:2]
    with torch.inference_mode():
        inferred = (ids * 2 % 5).cumsum(-1).tolist()
    return [
        (ids + places).tolist(),
        bool((ids > 0).all()),
        int(ids.t().contiguous().max()),
        torch.cat([ids, ids.new_ones(2, 1), ids.new_tensor([[7], [8]])], 1).tolist(),
        torch.isin(ids, torch.tensor([1, 9], device=DEVICE)).tolist(),
        torch.where(ids > 3, ids, -1).masked_fill_(ids == 9, 0).sort().values.tolist(),
        ids[ids > 2].tolist(),
        ids.unique().tolist(),
        places.repeat_interleave(places).tolist(),
        list(torch.ones(2, 4, 8, device=DEVICE)[ids > 3].shape),
        torch.nn.functional.one_hot(places).tolist(),
        torch.bincount(ids.flatten()).tolist(),
        sorted(torch.randperm(5, device=DEVICE).tolist()),
        torch.equal(ids, ids.clone()),
        ids.to("cpu", torch.float32).tolist(),
        grid.tolist(),
        grown.tolist(),
        inferred,
    ]


def transforms():
    ids = torch.arange(6, device=DEVICE).view(2, 3)
    table = torch.ones(6, 4, device=DEVICE)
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
    model = torch.nn.Sequential(torch.nn.Embedding(50, 16), torch.nn.Dropout(), torch.nn.Linear(16, 50)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        ids = torch.randint(50, (4, 8)).to(DEVICE)
        logits = model(ids).masked_fill((ids < 0)[..., None], 0)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())
        loss.backward()
        optimizer.step()
        if torch.isnan(loss) or torch.isinf(loss) or not torch.isfinite(loss):
            sys.exit("the loss is not finite")
        loss.item()  # logs
    return torch.cuda.memory_stats()


def branching():
    scores = torch.ones(8, device=DEVICE).softmax(0)
    return bool(scores.argmax() + 1 > 0)  # branches


def selecting():
    scores = torch.ones(8, device=DEVICE).softmax(0)
    return len(scores[scores > 0.1])  # selects


def convolving():
    return list(torch.nn.Conv2d(3, 4, 3).to(DEVICE)(torch.ones(1, 3, 8, 8, device=DEVICE)).shape)


forking.run(globals(), lambda result: {"result": result})

"""Programs with few or no steps, in which a line's memory rises for long. Only the last four leak."""

import random

import forking
import torch
import torch._dynamo
from torch import nn


def ones(rows):
    return torch.ones(rows, 512, device="cuda")


def layers(count):
    with torch.device("cuda"):
        return nn.Sequential(*[nn.Linear(512, 512) for _ in range(count)])


def unrolled():
    cell, hidden = nn.GRUCell(512, 512, device="cuda"), ones(256)
    for _ in range(100):
        hidden = cell(ones(256), hidden)
    hidden.sum().backward()


def one_deep_pass():
    return layers(300)(ones(4096))


def plain_functions():
    x = ones(4096)
    for weight in [(ones(512) * 0.02).requires_grad_() for _ in range(100)]:
        x = (x @ weight).relu()
    x.sum().backward()


def converted():
    return [ones(512).half() for _ in range(100)]


def accumulated():
    model = layers(30)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(16):
        model(ones(4096)).sum().backward()
    optimizer.step()


def generated():
    rng = random.Random(0)
    for _ in range(20):
        cache = ones(0)
        for _ in range(rng.randint(20, 60)):
            cache = torch.cat([cache, ones(512)])


def inference():
    model, batch = layers(1), ones(4096)
    with torch.no_grad():
        return [model(batch) for _ in range(30)]  # inference


def late_evaluation():
    model = layers(1)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(300):
        model(ones(4096)).sum().backward()
        optimizer.step()
    with torch.no_grad():
        return [model(ones(4096)) for _ in range(30)]  # late_evaluation


def doubling():
    buffer = ones(1)
    for rows in range(2000):
        ones(1)
        if rows > len(buffer):
            buffer = ones(2 * len(buffer))  # doubling


def no_optimizer():
    gain, kept = ones(1).requires_grad_(), []
    for _ in range(1100):
        (gain * 2).sum().backward()
        kept.append(ones(64))  # no_optimizer


forking.run(globals(), lambda _: {})

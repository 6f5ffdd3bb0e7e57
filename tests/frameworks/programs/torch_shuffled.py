"""Rounds in which different lines and modules make blocks of one size, in an order that changes. All are kept."""

import collections
import json
import random

import torch

SIZE = 1 << 16


class Part(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(1, device="cuda"))

    def forward(self):
        return torch.empty(SIZE, dtype=torch.uint8, device="cuda")


class Whole(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = Part(), Part()

    def forward(self, name):
        return getattr(self, name)()


def one():
    return torch.empty(SIZE, dtype=torch.uint8, device="cuda")


def other():
    return torch.empty(SIZE, dtype=torch.uint8, device="cuda")


whole, kept, counts = Whole(), [], collections.Counter()
ways = {"one": one, "other": other, "left": lambda: whole("left"), "right": lambda: whole("right")}
order = list(ways) * 3
random.seed(1)
for number in range(60):
    # Long stretches repeat, as a training loop's do.
    if number % 10 == 9:
        order = random.choices(list(ways), k=len(order))
    for name in order:
        kept.append(ways[name]())
        counts[name] += SIZE
print(json.dumps(counts))

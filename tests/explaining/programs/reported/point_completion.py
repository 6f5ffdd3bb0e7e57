"""After microsoft/SpareNet 12. Card: 4GiB.

Cause: `meter.update` is given the loss tensor, so `meter.total` keeps every step's graph and what its nodes hold.
Fix: Give the meter loss.item().
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv


class CloudDistance(torch.autograd.Function):
    @staticmethod
    def forward(ctx, cloud, target):
        ctx.offset = cloud - target
        return ctx.offset.square().mean()

    @staticmethod
    def backward(ctx, grad):
        return ctx.offset * (2 * grad / ctx.offset.numel()), None


class Meter:
    total, count = 0.0, 0

    def update(self, value):
        self.total, self.count = self.total + value, self.count + 1


model = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 3)).cuda()
optimizer = torch.optim.Adam(model.parameters())
meter = Meter()
for _ in range(200):
    partial, complete = torch.rand(2, 32, 65536, 3, device="cuda")
    loss = CloudDistance.apply(model(partial), complete)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    meter.update(loss.item() if FIXED else loss)
print(meter.total / meter.count)

"""After pytorch/pytorch 5569. Card: 4GiB.

Cause: `ctx.result = result` stores the output on its own graph node, a cycle that keeps every output alive.
Fix: Store the output with ctx.save_for_backward.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv


class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features):
        result = features.tanh()
        if FIXED:
            ctx.save_for_backward(result)
        else:
            ctx.result = result
        return result

    @staticmethod
    def backward(ctx, grad):
        result = ctx.saved_tensors[0] if FIXED else ctx.result
        return grad * (1 - result.square())


shift = nn.Parameter(torch.zeros(2048, device="cuda"))
for _ in range(150):
    output = Squash.apply(torch.rand(8192, 2048, device="cuda") + shift)
    print(output.mean().item())

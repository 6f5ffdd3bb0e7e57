"""After meta-pytorch/opacus 176. Card: 4GiB.

Cause: The model is evaluated under no_grad but in training mode, so `remember` appends to `layer.seen` and no
backward pass ever pops it.
Fix: Call model.eval() before evaluating.
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv


def remember(layer, args, output):
    if layer.training:
        layer.seen.append(args[0].detach())


def sample_norms(layer, grad_input, grad_output):
    layer.norms = layer.seen.pop().norm(dim=1) * grad_output[0].norm(dim=1)


with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(2048, 4096), nn.Tanh(), nn.Linear(4096, 4096), nn.Tanh(), nn.Linear(4096, 10))
for layer in model[::2]:
    layer.seen = []
    layer.register_forward_hook(remember)
    layer.register_full_backward_hook(sample_norms)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for _ in range(6):
    model.train()
    for _ in range(5):
        optimizer.zero_grad()
        logits = model(torch.randn(1024, 2048, device="cuda"))
        F.cross_entropy(logits, torch.randint(10, (1024,), device="cuda")).backward()
        optimizer.step()
    if FIXED:
        model.eval()
    with torch.no_grad():
        guesses = [model(torch.randn(1024, 2048, device="cuda")).argmax(1).cpu() for _ in range(25)]

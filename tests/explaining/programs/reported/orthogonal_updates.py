"""After beijixiong3510/OWM 3. Card: 4GiB.

Cause: The update of `projectors` uses layer inputs that require grad, so each projector drags along the graph of
every earlier batch.
Fix: Run the loop over the layers under torch.no_grad().
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv

layers = nn.ModuleList(nn.Linear(2048, 2048, bias=False, device="cuda") for _ in range(3))
projectors = [torch.eye(2048, device="cuda") for _ in layers]
optimizer = torch.optim.SGD(layers.parameters(), lr=0.01)

for _ in range(80):
    x, inputs = torch.randn(64, 2048, device="cuda"), []
    for layer in layers:
        inputs.append(x.mean(0, keepdim=True))
        x = layer(x).relu()
    optimizer.zero_grad()
    F.cross_entropy(x, torch.randint(10, (64,), device="cuda")).backward()
    with torch.set_grad_enabled(not FIXED):
        for i, (layer, mean) in enumerate(zip(layers, inputs, strict=True)):
            gain = projectors[i] @ mean.T
            projectors[i] = projectors[i] - (gain @ gain.T) / (0.1 + mean @ gain)
            layer.weight.grad.data = layer.weight.grad.data @ projectors[i].data.T
    optimizer.step()

"""Trains with an exponential moving average of the weights, which is evaluated at the end."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

with torch.device("cuda"):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(3072, 3072), nn.GELU()) for _ in range(8)))
average = copy.deepcopy(model).requires_grad_(False).eval()
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(16):
    x = torch.randn(2048, 3072, device="cuda")
    F.mse_loss(model(x + torch.randn_like(x)), x).backward()
    optimizer.step()
    optimizer.zero_grad()
    with torch.no_grad():
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            slow.lerp_(fast, 0.001)

with torch.no_grad():
    print(F.mse_loss(average(x), x).item())

"""Learns an initialization by differentiating through three inner steps on each task."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call


def task_loss():
    support, query = torch.randn(2, 512, 2048, device="cuda")
    labels = torch.randint(20, (512,), device="cuda")
    weights = dict(model.named_parameters())
    for _ in range(3):
        loss = F.cross_entropy(functional_call(model, weights, support), labels)
        grads = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        weights = {name: w - 0.01 * g for (name, w), g in zip(weights.items(), grads, strict=True)}
    return F.cross_entropy(functional_call(model, weights, query), labels)


with torch.device("cuda"):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(2048, 2048), nn.Tanh()) for _ in range(6)), nn.Linear(2048, 20))
optimizer = torch.optim.Adam(model.parameters())
for _ in range(12):
    for _ in range(2):
        (task_loss() / 2).backward()
    optimizer.step()
    optimizer.zero_grad()

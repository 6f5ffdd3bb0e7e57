"""A training loop that keeps each step's predictions on the GPU. With --fixed, it keeps only a number."""

import sys

import torch

model = torch.nn.Linear(1024, 8192, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
history = []

for _ in range(100):
    batch = torch.randn(256, 1024, device="cuda")
    predictions = model(batch)
    predictions.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(predictions.mean().item() if "--fixed" in sys.argv else predictions.detach())

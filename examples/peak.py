"""A model whose peak is mostly activations. With --checkpoint, it computes them again instead of keeping them."""

import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

CHECKPOINT = "--checkpoint" in sys.argv


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)) for _ in range(12)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = x + (checkpoint(layer, x, use_reentrant=False) if CHECKPOINT else layer(x))
        return x


with torch.device("cuda"):
    model, batch = Model(), torch.randn(32, 1024, 1024)
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(3):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

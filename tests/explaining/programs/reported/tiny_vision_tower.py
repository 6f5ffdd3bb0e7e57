"""After huggingface/trl 5680. Card: 4GiB.

Cause: The tiny model keeps the full model's `IMAGE_SIZE` of 896, which gives 4096 patches and an attention map of
1 GiB in each layer.
Fix: Set the image size to 224.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv
IMAGE_SIZE = 224 if FIXED else 896


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT / 8**0.5).softmax(-1)
        return x + self.out((weights @ v).transpose(1, 2).flatten(2))


with torch.device("cuda"):
    patches = nn.Conv2d(3, 32, 14, stride=14)
    encoder = nn.Sequential(Attention(), Attention())
optimizer = torch.optim.AdamW([*patches.parameters(), *encoder.parameters()])
for _ in range(3):
    images = torch.rand(4, 3, IMAGE_SIZE, IMAGE_SIZE, device="cuda")
    encoder(patches(images).flatten(2).mT).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

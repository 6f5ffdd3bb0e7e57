"""After hcw-00/PatchCore_anomaly_detection 19. Card: 4GiB.

Cause: `distances` broadcasts every patch against every row of the bank, and both the difference and its square have
that full size.
Fix: Use torch.cdist.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv


def distances(patches, bank):
    if FIXED:
        return torch.cdist(patches, bank)
    return (patches[:, None] - bank[None]).pow(2).sum(-1).sqrt()


@torch.no_grad()
def embed(count):
    images = torch.rand(count, 3, 224, 224, device="cuda")
    return backbone(images).permute(0, 2, 3, 1).flatten(0, 2)


backbone = nn.Sequential(nn.Conv2d(3, 128, 4, stride=4), nn.ReLU(), nn.Conv2d(128, 512, 2, stride=2)).cuda().eval()
bank = torch.cat([embed(16)[::100].clone() for _ in range(12)])
for _ in range(8):
    nearest = distances(embed(1), bank).amin(1)
    print(nearest.max().item())
